"""The query prior: how likely each query is to lack an answer, estimated from counts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from subspan.cluster.divide import sync_map
from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, distinct, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.sparse import Sparse
from subspan.runtime.progress import OnProgress, Progress

Prior = Callable[[int], Sparse]
"""Gives a relation's plausible heads, with a number above 0 for each."""
_AT_ONCE = 16  # relations
_LEAST_PRIOR = 0.002  # so that unlikely queries are sampled too
_ABSURD_SHARE = 0.25  # of a sample, at most; they teach that such queries have no answer
MISSING = 0.1
"""The share of facts that a graph is taken to lack. It hardly changes the order of queries."""


def prior_from_counts(evidence: FactIndex, relation: int, affinity: Sparse) -> Sparse:
    """Return for each plausible head the rough chance that `evidence` lacks one of its answers.

    A query with n answers lacks one if it should have n + 1. So this counts how often the
    relation's queries that have n answers also have one more (Robbins' formula). For a query with
    no answer, the head's `affinity` is used, capped so that no more queries have lost their only
    answer than still have exactly one.
    """
    answered, counts = evidence.of_relations(relation).heads_and_counts()
    at_least = np.bincount(counts, minlength=counts.max(initial=0) + 2)[::-1].cumsum()[::-1]
    goes_on = (at_least[counts + 1] + 0.5) / (at_least[counts] + 1)
    is_unanswered = ~locate(affinity.ids, answered)[1]
    fits = affinity.values[is_unanswered]
    begins = scaled_down(fits / (1.02 - fits), int((counts == 1).sum()))
    heads = np.append(answered, affinity.ids[is_unanswered])
    order = np.argsort(heads, kind="stable")  # which merges the two sorted parts
    expected = MISSING * np.append((counts + 1) * goes_on, begins)[order]
    return Sparse(heads[order], (expected / (1 + expected)).astype(np.float32))


def scaled_down(values: Numbers, total: float) -> Numbers:
    """Scale values down to a sum of `total` + 1, if they have more."""
    return values * min(1, (total + 1) / max(float(values.sum()), 1))


class Chosen(NamedTuple):
    """The queries with the highest priorities."""

    queries: Facts
    """As facts whose tail is 0, in the order of an index."""
    priorities: Numbers
    threshold: float
    """The highest priority among the others, or 0."""
    eligible: int
    """How many queries had a priority."""


def choose_queries(
    graph: Graph,
    relations: Sequence[int],
    priority: Prior,
    most: int,
    on_progress: OnProgress | None = None,
    group: Group = ALONE,
) -> Chosen:
    """Keep the `most` queries of highest `priority`. This is a collective call."""
    queries: list[Facts] = [graph.train[:0]]
    priorities: list[Numbers] = [np.empty(0, np.float32)]
    held = 0
    threshold = 0.0
    eligible = 0

    def rate(relation: int) -> tuple[Ids, Numbers, int]:
        heads, values = priority(relation)
        is_high = values > threshold
        if np.count_nonzero(is_high) > most + 1:  # one more than is kept may set the threshold
            is_high = values >= np.partition(values, -most - 1)[-most - 1]
        return heads[is_high], values[is_high], len(heads)

    rated = sync_map(rate, relations, group, _AT_ONCE)
    for place, (heads, values, count) in enumerate(rated):  # sync
        queries.append(graph.facts_of(heads, relations[place], 0))
        priorities.append(values)
        held += len(heads)
        eligible += count
        if held > 2 * most or place == len(relations) - 1:
            values = np.concatenate(priorities)
            order = np.argsort(-values, kind="stable")
            threshold = max(threshold, float(values[order[most:]].max(initial=0)))
            queries = [Facts.join(queries)[order[:most]]]
            priorities = [values[order[:most]]]
            held = len(queries[0])
        if on_progress:
            on_progress(Progress("Choosing queries", place + 1, len(relations)))
    order = queries[0].order()
    return Chosen(queries[0][order], priorities[0][order], threshold, eligible)


def sample_queries(
    graph: Graph,
    relations: Sequence[int],
    prior_of: Prior,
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
    count = max(len(taken) // 2, fewest_others)
    seed = int(random.integers(2**62))

    # Queries without a prior are far too many to visit, so they are drawn uniformly.
    total = len(relations) * len(graph.entities)
    draws = random.choice(total, min(int(_ABSURD_SHARE * count), total), replace=False)
    places, heads = np.divmod(draws, len(graph.entities))
    drawn = graph.facts_of(heads, np.array(relations)[places], 0).index()

    # For the rest, priority sampling (Duffield et al. 2007) favours likely ones without bias.
    def priority(relation: int) -> Sparse:
        prior = prior_of(relation)
        heads = distinct(np.append(prior.ids, drawn.of_relations(relation).ids()[0]))
        values = np.full(len(heads), np.inf, np.float32)
        noise = graph.facts_of(prior.ids, relation, 0).uniforms(seed)
        values[heads.searchsorted(prior.ids)] = (prior.values + _LEAST_PRIOR) / noise
        is_other = ~locate(heads, answered.of_relations(relation).ids()[0])[1]
        return Sparse(heads[is_other], values[is_other])

    others, priorities, threshold, _ = choose_queries(
        graph, relations, priority, count, None, group
    )  # sync
    other_weights = np.maximum(1, threshold / (priorities * others.uniforms(seed)))
    other_weights[np.isinf(priorities)] = total / max(len(drawn), 1)
    weights = np.append(np.full(len(taken), len(answered) / max(len(taken), 1)), other_weights)
    order = (taken + others).order()
    return (taken + others)[order], weights[order].astype(np.float32)
