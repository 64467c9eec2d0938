"""From ranks to the figures that are reported, and the frequency baseline that they should beat."""

import logging

import numpy as np

from subspan.engine.task import Metrics
from subspan.kg.evaluation.ranks import Ranks
from subspan.kg.graph.graph import Graph, Ids, answers_among, locate

log = logging.getLogger(__name__)


def summarize(ranks: Ranks) -> Metrics:
    """Return the mean reciprocal rank, mean rank and hits of some ranks, or nothing if there are none."""
    if not len(ranks):
        return {}
    hits = {f"hits@{k}": float((ranks <= k).mean()) for k in (1, 3, 10)}
    return {
        "mrr": float((1 / ranks).mean()),
        "mr": float(ranks.mean()),
        **hits,
        "queries": len(ranks),
    }


def baseline_ranks(graph: Graph, keys: Ids) -> Ranks:
    """Return the filtered ranks of facts when entities score by how often they answer that relation in training."""
    size = len(graph.entities)
    (answers, counts) = graph.answer_counts
    ranks = [np.empty(0)]
    relations, starts = np.unique(keys // size**2, return_index=True)
    for relation, facts in zip(
        relations, np.split(keys, starts)[1:], strict=True
    ):  # one at a time, to save memory
        first, end = np.searchsorted(answers, [relation * size, (relation + 1) * size])
        near = slice(
            max(first - 1, 0), end + 1
        )  # a neighbour does no harm, and keeps it from being empty
        ranks.append(_ranks_by_count(graph, facts, answers[near], counts[near]))
    return np.concatenate(ranks)


def _ranks_by_count(graph: Graph, keys: Ids, answers: Ids, counts: Ids) -> Ranks:
    size = len(graph.entities)
    span = int(counts.max()) + 1

    def count_of(facts: Ids) -> Ids:
        places, is_found = locate(facts // size**2 * size + facts % size, answers)
        return np.where(is_found, counts[places % len(counts)], 0)

    def tally(groups: Ids, values: Ids, group: Ids, value: Ids) -> tuple[Ids, Ids, Ids]:
        """Count the members of each `group` that are above `value`, those equal to it, and all."""
        ordered = np.sort(groups * span + values)
        key = group * span
        first, low, high, end = (
            np.searchsorted(ordered, key + at) for at in (0, value, value + 1, span)
        )
        return end - high, high - low, end - first

    own = count_of(keys)
    above, equal, seen = tally(answers // size, counts, keys // size**2, own)
    equal = np.where(own == 0, size - seen, equal)
    # Known answers are filtered out, which removes the fact's own too.
    queries, query = np.unique(keys // size, return_inverse=True)
    row, tail = answers_among(queries, graph.known, size)
    known_above, known_equal, _ = tally(row, count_of(queries[row] * size + tail), query, own)
    ranks: Ranks = 1 + (above - known_above) + (equal - known_equal) / 2
    return ranks


def warn_unless_above(model: Metrics, baseline: Metrics) -> None:
    """Say so plainly when a model does no better than counting."""
    if model and model["mrr"] <= baseline["mrr"]:
        log.warning(
            "The model (MRR %.3f) does not beat ranking by frequency (%.3f). Try another --model or --preset.",
            model["mrr"],
            baseline["mrr"],
        )


def categories(graph: Graph) -> list[str]:
    """Return 1-1, 1-N, N-1 or N-N for each relation. A side is N if the other has 1.5 of it or more, on average."""
    size = len(graph.entities)
    count = 2 * len(graph.relations)
    queries = graph.known // size
    first = queries[np.diff(queries, prepend=-1) > 0]
    is_many = np.bincount(queries // size, minlength=count) >= 1.5 * np.bincount(
        first // size, minlength=count
    ).clip(1)
    tails, heads = np.where(is_many, "N", "1").reshape(2, -1)
    return [f"{head}-{tail}" for head, tail in zip(heads, tails, strict=True)]
