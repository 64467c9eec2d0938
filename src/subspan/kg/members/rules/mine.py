"""Mine rules: find bodies on one sample of a relation's facts, and count them on another."""

import threading

import numpy as np

from subspan.cluster.divide import sync_map
from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.adjacency import Adjacency
from subspan.kg.graph.facts import FactIndex, Facts, Ids
from subspan.kg.members.rules.bodies import SearchSpace, find_bodies, new_search_space, new_tally
from subspan.kg.members.rules.rules import (
    BAND_EDGES,
    Counts,
    Rules,
    longest_body,
    trie_of,
    with_beginnings,
)
from subspan.kg.members.rules.walk import Walk, count_rules, new_walk
from subspan.kg.members.settings import RuleSettings, sample_scale
from subspan.runtime.progress import OnProgress, Progress


def mine_rules(
    directed: FactIndex,
    graph: Adjacency,
    settings: RuleSettings,
    seed: int,
    on_progress: OnProgress | None = None,
    group: Group = ALONE,
) -> Rules:
    """Return the rules of facts that come with their inverses. This is a collective call."""
    relations = range(2 * directed.relations)
    scratch = threading.local()

    def work(relation: int) -> tuple[Ids, Counts, Counts]:
        if not hasattr(scratch, "walk"):
            scratch.space = new_search_space(directed.entities, settings.longest, settings.paths)
            scratch.walk = new_walk(directed.entities, settings.floor)
        facts = directed.of_relations(relation)
        order = np.random.default_rng([seed, relation]).permutation(len(facts))
        scale = sample_scale(len(facts))
        mined = facts[order[: int(scale * settings.mined)]]
        counted = facts[order[::-1][: int(scale * settings.counted)]].index()
        bodies = _best_bodies(graph, relation, mined, settings, scratch.space)
        hits, tries = count(graph, bodies, relation, counted, scratch.walk)
        is_kept = np.isin(bodies, with_beginnings(bodies[hits.any(1)], len(relations)))
        return bodies[is_kept], hits[is_kept], tries[is_kept]

    largest_first = sorted(relations, key=lambda relation: -len(directed.of_relations(relation)))
    found = {}
    if on_progress:  # results come in batches, and the first may take long
        on_progress(Progress("Mining rules", 0, len(relations)))
    for relation, rules in zip(largest_first, sync_map(work, largest_first, group), strict=True):
        found[relation] = rules
        if on_progress:
            on_progress(Progress("Mining rules", len(found), len(relations)))
    bodies, hits, tries = zip(*map(found.__getitem__, relations), strict=True)
    starts = np.cumsum([0, *map(len, bodies)])
    return Rules(starts, np.hstack(bodies), np.vstack(hits), np.vstack(tries), settings.floor)


def _best_bodies(
    graph: Adjacency, relation: int, facts: Facts, settings: RuleSettings, space: SearchSpace
) -> Ids:
    if not facts:
        return np.empty(0, np.int64)
    relations = len(graph.shifts)
    longest = min(settings.longest, longest_body(relations))
    heads, _, tails = facts.ids()
    tally = new_tally(len(facts), settings.paths)
    find_bodies(graph, relation, heads, tails, longest, settings.paths, space, tally)
    places = np.flatnonzero(tally.bodies != 0)
    best = places[np.argsort(-tally.support[places], kind="stable")[: settings.bodies]]
    return with_beginnings(tally.bodies[best], relations)


def count(
    graph: Adjacency, bodies: Ids, relation: int, facts: Facts, walk: Walk
) -> tuple[Counts, Counts]:
    """Return the hits and tries of a relation's bodies on some of its facts, sorted by head."""
    hits, tries = np.zeros((2, len(bodies), len(BAND_EDGES)), np.int32)
    heads, _, tails = facts.ids()
    trie = trie_of(bodies, len(graph.shifts))
    count_rules(graph, trie, relation, heads, tails, walk, hits, tries)
    return hits, tries
