"""The query prior: how likely each query is to lack an answer, estimated from counts."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from subspan.cluster.divide import sync_map
from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.types import PLAUSIBLE
from subspan.runtime.progress import OnProgress, Progress

_AT_ONCE = 16  # relations
_LEAST_PRIOR = 0.002  # so that absurd queries are sampled too, and learn to have no answer
MISSING = 0.1
"""The share of facts that a graph is taken to lack. It hardly changes the order of queries."""


def prior_from_counts(graph: Graph, evidence: FactIndex, relation: int) -> Numbers:
    """Return for each head the rough chance that `evidence` lacks one of its answers.

    A query with n answers lacks one if it should have n + 1. So this counts how often the
    relation's queries that have n answers also have one more (Robbins' formula). For a query with
    no answer, the head's affinity is used, capped so that no more queries have lost their only
    answer than still have exactly one. The chance is 0 for a head of an incompatible type.
    """
    counts = np.zeros(len(graph.entities), np.int64)
    for block in evidence.of_relations(relation).blocks():
        np.add.at(counts, block.ids()[0], 1)
    at_least = np.bincount(counts, minlength=counts.max() + 2)[::-1].cumsum()[::-1]
    goes_on = (at_least[counts + 1] + 0.5) / (at_least[counts] + 1)
    affinity = graph.affinity(graph.inverse(relation))
    begins = np.where(affinity >= PLAUSIBLE, affinity / (1.02 - affinity), 0)
    begins = scaled_down(begins * (counts == 0), int((counts == 1).sum()))
    expected = MISSING * np.where(counts > 0, (counts + 1) * goes_on, begins)
    prior: Numbers = (expected / (1 + expected)).astype(np.float32)
    return prior


def scaled_down(values: Numbers, total: float) -> Numbers:
    """Scale values down to a sum of `total` + 1, if they have more."""
    return values * min(1, (total + 1) / max(float(values.sum()), 1))


class Chosen(NamedTuple):
    """The queries with the highest priorities."""

    queries: FactIndex
    """As facts whose tail is 0, in the order of an index."""
    threshold: float
    """The highest priority among the others, or 0."""
    eligible: int
    """How many queries had a priority above 0."""


def choose_queries(
    graph: Graph,
    relations: Sequence[int],
    priority: Callable[[int], Numbers],
    most: int,
    on_progress: OnProgress | None = None,
    group: Group = ALONE,
) -> Chosen:
    """Keep the `most` queries of highest `priority`, which rates all of a relation's heads."""
    queries: Facts = graph.train[:0]
    values: Numbers = np.empty(0)
    threshold = 0.0
    eligible = 0
    for relation, priorities in _rated(relations, priority, on_progress, group):  # sync
        eligible += int(np.count_nonzero(priorities))
        heads: Ids = np.flatnonzero(priorities > threshold)
        queries += graph.facts_of(heads, relation, 0)
        values = np.concatenate([values, priorities[heads]])
        if len(values) > most:
            order = np.argsort(-values, kind="stable")
            threshold = float(values[order[most]])
            queries = queries[order[:most]]
            values = values[order[:most]]
    return Chosen(queries.index(), threshold, eligible)


def sample_queries(
    graph: Graph,
    relations: Sequence[int],
    prior_of: Callable[[int], Numbers],
    held_out: FactIndex,
    most: int,
    fewest_others: int,
    random: np.random.Generator,
    group: Group = ALONE,
) -> tuple[Facts, Numbers]:
    """Sample `most` queries that have a held-out answer, and some that have none.

    Return them in the order of an index, with the number of queries that each represents.
    """
    heads, directed, _ = held_out.ids()
    answered = held_out.like(heads, directed, 0).index()
    taken = answered[random.permutation(len(answered))[:most]]
    seed = int(random.integers(2**62))

    # Priority sampling (Duffield et al. 2007) draws likely queries more often, without bias.
    def priority(relation: int) -> Numbers:
        draws = np.random.default_rng([seed, relation])
        prior = prior_of(relation) + _LEAST_PRIOR
        prior[answered.of_relations(relation).ids()[0]] = 0
        return prior / (1 - draws.random(len(prior)))

    count = max(len(taken) // 2, fewest_others)
    others, threshold, _ = choose_queries(graph, relations, priority, count, None, group)  # sync

    def prior_of_others(relation: int) -> Numbers:
        return prior_of(relation)[others.of_relations(relation).ids()[0]]  # type: ignore[no-any-return]

    priors = list(sync_map(prior_of_others, relations, group))
    other_weights = np.maximum(1, threshold / (np.concatenate(priors) + _LEAST_PRIOR))
    weights = np.append(np.full(len(taken), len(answered) / max(len(taken), 1)), other_weights)
    order = (taken + others).order()
    return (taken + others)[order], weights[order].astype(np.float32)


def _rated(
    relations: Sequence[int],
    priority: Callable[[int], Numbers],
    on_progress: OnProgress | None,
    group: Group,
) -> Iterator[tuple[int, Numbers]]:
    """Yield each relation with its priorities, which are computed a few at a time."""
    for place, priorities in enumerate(sync_map(priority, relations, group, _AT_ONCE)):
        if on_progress:
            on_progress(Progress("Choosing queries", place + 1, len(relations)))
        yield relations[place], priorities
