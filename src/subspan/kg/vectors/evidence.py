"""What a model says of a fact, in terms that compare across queries. A bare score does not."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.kg.evaluation.ranks import Ranker, Scores
from subspan.kg.graph.graph import Ids, answers_among, evenly, is_among, locate
from subspan.runtime.progress import OnProgress

Numbers = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
_FEWEST_RIVALS = (
    32  # a smaller type is filled up with other entities, since it is easy to lead a field of none
)


class Context(NamedTuple):
    """What is known of a fact's query. The totals are logs of Σ exp(sharpness · score)."""

    total: Numbers
    """Over the candidates of the right type."""
    open_total: Numbers
    """Over those of them that make no training fact."""
    answers: Numbers
    """How many other answers the query has in training."""


def features(logit: Numbers, context: Context, is_loop: Flags, is_typed: Flags) -> list[Any]:
    """Return the inputs of the calibration for one direction of some facts. The arguments may broadcast."""
    shares = [np.minimum(logit - total, 0) for total in (context.total, context.open_total)]
    return [logit, *shares, np.log1p(context.answers), is_loop, is_typed]


def survey(
    ranker: Ranker, keys: Ids, on_progress: OnProgress | None = None
) -> tuple[Scores, Context]:
    """Return the score of each fact, which may be an inverse, and its context. Each query is scored once."""
    graph = ranker.graph
    size = len(ranker.everyone)
    order = np.argsort(keys)
    queries, first_fact, query_of = np.unique(
        keys[order] // size, return_index=True, return_inverse=True
    )
    first_fact = np.append(first_fact, len(keys))
    tails = keys[order] % size
    scores = np.empty(len(keys), np.float32)
    by_query = np.empty((len(Context._fields), len(queries)), np.float32)

    def work(block: slice) -> None:
        facts = slice(first_fact[block.start], first_fact[block.stop])
        relations, heads = np.divmod(queries[block], size)
        typed = graph.typed(relations[0])
        asked = tails[facts]
        if len(typed) < _FEWEST_RIVALS:
            typed = np.union1d(typed, evenly(ranker.everyone, _FEWEST_RIVALS))
        column, is_typed = locate(asked, typed)
        others = np.unique(asked[~is_typed])
        table = ranker.scores(heads, relations, np.concatenate([typed, others]))
        column[~is_typed] = len(typed) + others.searchsorted(asked[~is_typed])
        scores[order[facts]] = table[query_of[facts] - block.start, column]

        logits = table[:, : len(typed)] * np.float32(ranker.model.settings.sharpness)
        row, answer = answers_among(queries[block], graph.directed_train, size)
        count = np.bincount(row, minlength=len(heads))
        (column, is_typed) = locate(answer, typed)
        taken = row[is_typed], column[is_typed]
        taken_total = np.full(len(heads), -np.inf, np.float32)
        np.logaddexp.at(taken_total, taken[0], logits[taken])
        logits[taken] = -np.inf
        open_total = _log_total(logits)
        by_query[:, block] = np.logaddexp(open_total, taken_total), open_total, count

    ranker.run(work, ranker.blocks(queries // size), "Scoring", on_progress)
    by_fact = np.empty((len(by_query), len(keys)), np.float32)
    by_fact[:, order] = by_query[:, query_of]
    total, open_total, answers = by_fact
    return scores, Context(total, open_total, answers - is_among(keys, graph.directed_train))


def _log_total(logits: Scores) -> Numbers:
    """Return log Σ exp of each row, and overwrite the rows."""
    top = logits.max(1, initial=np.finfo(np.float32).min)
    logits -= top[:, None]
    with np.errstate(divide="ignore"):  # a query may have no open candidate
        totals: Numbers = top + np.log(np.exp(logits, out=logits).sum(1))
    return totals


def evidence(
    ranker: Ranker, keys: Ids, on_progress: OnProgress | None = None
) -> tuple[Scores, Numbers]:
    """Return the scores [direction, fact] of facts, tail first, and their features [fact, direction, feature]."""
    graph = ranker.graph
    size = len(ranker.everyone)
    directed = np.concatenate([keys, graph.inverses(keys)])
    scores, context = survey(ranker, directed, on_progress)
    logits = scores * np.float32(ranker.model.settings.sharpness)
    columns = features(
        logits, context, directed // size % size == directed % size, graph.is_typed(directed)
    )
    return scores.reshape(2, -1), np.stack(columns, 1).reshape(2, len(keys), len(columns)).swapaxes(
        0, 1
    )
