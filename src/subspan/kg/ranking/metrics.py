"""From ranks to the metrics that are reported, and the frequency baseline that they should beat."""

import logging

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, groups, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.kernels import Ranks
from subspan.runtime import progress

log = logging.getLogger(__name__)
Metrics = dict[str, float]


def summarize(ranks: Ranks) -> Metrics:
    """Return the mean reciprocal rank, mean rank and hits, or nothing if there are no ranks."""
    if not len(ranks):
        return {}
    means = {"mrr": 1 / ranks, "mr": ranks} | {f"hits@{k}": ranks <= k for k in (1, 3, 10)}
    return {name: float(values.mean()) for name, values in means.items()} | {"queries": len(ranks)}


def baseline_ranks(graph: Graph, facts: Facts, among: Ids | None = None) -> Ranks:
    """Return filtered ranks when entities, or those `among`, score by how often they answer."""
    is_competitor = np.full(len(graph.entities), among is None)
    if among is not None:
        is_competitor[among] = True
    ranks = np.empty(len(facts))
    done = 0
    for relation, rows in groups(facts.relation).items():
        progress.announce("Ranking by frequency", done, len(facts))
        ranks[rows] = _ranks_by_count(graph, relation, facts[rows], is_competitor)
        done += len(rows)
    return ranks


def _ranks_by_count(graph: Graph, relation: int, facts: Facts, is_competitor: Flags) -> Ranks:
    # An entity answers as often as its query under the inverse has answers.
    inverses = graph.directed_train.of_relations(graph.inverse(relation))
    seen, counts = inverses.heads_and_counts()
    counts = counts[is_competitor[seen]]
    seen = seen[is_competitor[seen]]
    span = len(inverses) + 1

    def count_of(entities: Ids) -> Ids:
        places, is_seen = locate(entities, seen)
        return np.where(is_seen, np.append(counts, 0)[places], 0)

    def halves_above(ordered: Ids, value: Ids, end: Ids | int) -> Ids:
        """Count the numbers from `value` up to `end`: one if equal to `value`, and two if above."""
        start = ordered.searchsorted(value) + ordered.searchsorted(value + 1)
        return 2 * ordered.searchsorted(end) - start

    score = count_of(facts.tail)
    halves = halves_above(np.sort(counts), score, span)
    halves += (score == 0) * (np.count_nonzero(is_competitor) - len(seen))
    # Known answers are filtered out, which removes the fact's own too.
    heads, query = np.unique(facts.ids()[0], return_inverse=True)
    row, known = graph.known.answers(heads, relation)
    by_query = np.sort((row * span + count_of(known))[is_competitor[known]])
    halves -= halves_above(by_query, query * span + score, (query + 1) * span)
    return 1 + halves / 2


def warn_unless_above(model: Metrics, baseline: Metrics) -> None:
    """Say so plainly when a model does no better than counting."""
    if model and model["mrr"] <= baseline["mrr"]:
        log.warning(
            "The model (MRR %.3f) does not beat ranking by frequency (%.3f). "
            "Try another `model` or `preset`.",
            model["mrr"],
            baseline["mrr"],
        )


def categories(graph: Graph) -> list[str]:
    """Return 1-1, 1-N, N-1 or N-N for each relation. N is a mean of 1.5 answers or more."""
    known = graph.known
    facts = np.array([len(known.of_relations(each)) for each in range(2 * known.relations)])
    queries = np.zeros_like(facts)
    for _, first in known.query_firsts():
        queries += np.bincount(first.relation, minlength=len(facts))
    tails, heads = np.where(facts >= 1.5 * queries.clip(1), "N", "1").reshape(2, -1)
    return [f"{head}-{tail}" for head, tail in zip(heads, tails, strict=True)]
