"""What a model says of a fact, in terms that compare across queries. A bare score does not."""

from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.rows import Floats, Scalar
from subspan.kg.graph.facts import Facts, Flags, Numbers, distinct, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor import Predictor
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.progress import OnProgress

# A smaller type is filled up with other entities, since it is easy to lead a field of none.
_FEWEST_COMPETITORS = 32


class Context(NamedTuple):
    """What is known of a fact's query. The totals are logs of Σ exp(sharpness · score)."""

    total: Numbers
    """Over the candidates of the right type."""
    open_total: Numbers
    """Over those of them that make no training fact."""
    answers: Numbers
    """How many other answers the query has in training."""


def evidence(
    predictor: Predictor, sharpness: Scalar, facts: Facts, on_progress: OnProgress | None = None
) -> tuple[Floats, Numbers]:
    """Return facts' scores [direction, fact], and a row of features for each. Tails come first."""
    directed = facts + facts.inverses()
    scores, context = survey(predictor, sharpness, directed, on_progress)
    head, _, tail = directed.ids()
    graph = predictor.graph
    flags = head == tail, graph.types.allow_tail(directed), has_incompatible_tail(graph, directed)
    columns = np.stack(features(scores * sharpness, context, *flags), 1)
    return scores.reshape(2, -1), np.hstack(np.split(columns, 2))


def has_incompatible_tail(graph: Graph, facts: Facts) -> Flags:
    """Say of each fact whether its tail is of another kind, and has no declared type that fits."""
    is_incompatible = graph.types.has_incompatible_tail(facts)
    declared = graph.declared_in_training
    for relation in distinct(facts.relation[is_incompatible]) if declared else ():
        is_its = facts.relation == relation
        is_incompatible[is_its] &= (
            declared.affinity(graph.types.tails(relation))[facts[is_its].tail] == 0
        )
    return is_incompatible


def features(
    logit: Numbers, context: Context, is_loop: Flags, is_typed: Flags, is_incompatible: Flags
) -> list[Any]:
    """Return the calibration's inputs for one direction of facts. The arguments may broadcast.

    True facts fall outside their types now and then, and typed corruptions never do, so that counts
    in a fact's favour. `is_alien`, which comes last, tells the absurd facts from those.
    """
    shares = [np.minimum(logit - total, 0) for total in (context.total, context.open_total)]
    return [logit, *shares, np.log1p(context.answers), is_loop, is_typed, is_incompatible]


def survey(
    predictor: Predictor, sharpness: Scalar, facts: Facts, on_progress: OnProgress | None = None
) -> tuple[Floats, Context]:
    """Return each fact's score and context. It may be an inverse. Each query is scored once."""
    graph = predictor.graph
    order = facts.order()
    ordered = facts[order]
    first_fact = ordered.query_starts()
    heads, relations, _ = ordered[first_fact[:-1]].ids()
    query_of = np.repeat(np.arange(len(heads)), np.diff(first_fact))
    tails = ordered.tail
    scores = np.empty(len(facts), np.float32)
    by_query = np.empty((len(Context._fields), len(heads)), np.float32)

    def work(block: slice) -> None:
        span = slice(first_fact[block.start], first_fact[block.stop])
        typed = graph.types.tails(relations[block.start])
        unseen = np.log(max(len(typed) / predictor.most_competitors, 1), dtype=np.float32)
        typed = evenly(typed, predictor.most_competitors) if unseen else typed
        if len(typed) < _FEWEST_COMPETITORS:
            typed = np.union1d(typed, evenly(predictor.everyone, _FEWEST_COMPETITORS))
        column, is_typed = locate(tails[span], typed)
        untyped = tails[span][~is_typed]
        others, place = np.unique(untyped, return_inverse=True)
        column[~is_typed] = len(typed) + place
        table = predictor.scores(heads[block], relations[block], np.concatenate([typed, others]))
        scores[order[span]] = table[query_of[span] - block.start, column]

        logits = table[:, : len(typed)] * sharpness
        row, answer = graph.directed_train.answers(heads[block], relations[block])
        column, is_typed = locate(answer, typed)
        taken = row[is_typed], column[is_typed]
        taken_total = np.full(len(table), -np.inf, np.float32)
        np.logaddexp.at(taken_total, taken[0], logits[taken])
        logits[taken] = -np.inf
        open_total = _log_total(logits) + unseen
        count = np.bincount(row, minlength=len(table))
        by_query[:, block] = np.logaddexp(open_total, taken_total), open_total, count

    size = max(predictor.block, predictor.scores_per_block // predictor.most_competitors)
    blocks = predictor.blocks(relations, size=size)
    for_each_block(predictor, work, blocks, "Scoring", on_progress)
    by_fact = np.empty((len(by_query), len(facts)), np.float32)
    by_fact[:, order] = by_query[:, query_of]
    total, open_total, answers = by_fact
    return scores, Context(total, open_total, answers - graph.directed_train.holds(facts))


def _log_total(logits: Floats) -> Numbers:
    """Return log Σ exp of each row, and overwrite the rows."""
    top = logits.max(1, initial=np.finfo(np.float32).min)
    logits -= top[:, None]
    with np.errstate(divide="ignore"):  # a query may have no open candidate
        totals: Numbers = top + np.log(np.exp(logits, out=logits).sum(1))
    return totals
