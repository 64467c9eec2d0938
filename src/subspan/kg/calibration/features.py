"""The features from which the probabilities of embeddings are computed.

A bare score cannot be compared across queries. So the features say how a fact scores against the
other candidates, and how likely its query is to lack an answer. Each end of the fact has its own.
"""

from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import (
    FactIndex,
    Facts,
    Flags,
    Numbers,
    distinct,
    evenly,
    groups,
    locate,
)
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import Prior
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.progress import OnProgress

# A smaller type is filled up with other entities, since winning among few competitors says little.
_FEWEST_COMPETITORS = 32
NAMES = (
    *("logit", "share", "open_share", "answers", "is_self_link", "is_typed", "is_incompatible"),
    *("query_prior", "has_no_answer"),
)
"""The features of one end. The calibration for claims has no prior, and so only the first seven."""
INCOMPATIBLE_PENALTY = 4
"""Taken off the logit, for each end that has an incompatible type."""


class Context(NamedTuple):
    """What is known of a fact's query. The totals are logs of Σ exp(logit)."""

    total: Numbers
    """Over the candidates of the right type."""
    open_total: Numbers
    """Over those of them that make no training fact. Held-out facts stay in it even when they are
    evidence, as they did in the fit. Otherwise their competitors would look too likely."""
    answers: Numbers
    """How many other answers the query has in the evidence."""
    prior: Numbers | None


def columns_of(name: str, width: int = len(NAMES)) -> list[int]:
    """Return the places of a feature among a regression's weights, which begin with an offset."""
    return [1 + NAMES.index(name), 1 + width + NAMES.index(name)]


def logits_of(weights: Numbers, facts: Facts, inputs: Numbers) -> Numbers:
    """Apply the regression to the facts' features."""
    by_fact = weights[facts.relation]
    logits: Numbers = by_fact[:, 0] + (by_fact[:, 1:] * inputs).sum(1)
    return logits


def scores_and_features(
    ranker: Ranker,
    evidence: FactIndex,
    facts: Facts,
    prior: Prior | None,
    on_progress: OnProgress | None,
) -> tuple[Floats, Numbers]:
    """Return facts' scores [direction, fact], and a row of features for each. Tails come first."""
    directed = facts + facts.inverses()
    scores, context = scores_in_context(ranker, evidence, directed, prior, on_progress)
    head, _, tail = directed.ids()
    graph = ranker.graph
    flags = head == tail, graph.types.allow_tail(directed), has_incompatible_tail(graph, directed)
    columns = np.stack(features(scores * ranker.inverse_temperature, context, *flags), 1)
    return scores.reshape(2, -1), np.hstack(np.split(columns, 2))


def has_incompatible_tail(graph: Graph, facts: Facts) -> Flags:
    """Say of each fact whether its tail has an incompatible type, and no declared one that fits."""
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
    """Return the features for one direction of facts. The arguments may broadcast.

    True facts fall outside their types now and then, and typed corruptions never do, so that counts
    in a fact's favour. `is_incompatible` marks the absurd facts.
    """
    shares = [np.minimum(logit - total, 0) for total in (context.total, context.open_total)]
    found = [logit, *shares, np.log1p(context.answers), is_loop, is_typed, is_incompatible]
    if context.prior is None:
        return found
    return [*found, np.log(context.prior + 1e-4), context.answers == 0]


def scores_in_context(
    ranker: Ranker,
    evidence: FactIndex,
    facts: Facts,
    prior: Prior | None,
    on_progress: OnProgress | None,
) -> tuple[Floats, Context]:
    """Return each fact's score and context. It may be an inverse. Each query is scored once."""
    graph = ranker.graph
    order = facts.order()
    ordered = facts[order]
    first_fact = ordered.query_starts()
    heads, relations, _ = ordered[first_fact[:-1]].ids()
    query_of = np.repeat(np.arange(len(heads)), np.diff(first_fact))
    tails = ordered.tail
    scores = np.empty(len(facts), np.float32)
    by_query = np.empty((3, len(heads)), np.float32)

    def work(block: slice) -> None:
        span = slice(first_fact[block.start], first_fact[block.stop])
        typed = graph.types.tails(relations[block.start])
        unseen = np.log(max(len(typed) / ranker.most_competitors, 1), dtype=np.float32)
        typed = evenly(typed, ranker.most_competitors) if unseen else typed
        if len(typed) < _FEWEST_COMPETITORS:
            typed = np.union1d(typed, evenly(ranker.everyone, _FEWEST_COMPETITORS))
        column, is_typed = locate(tails[span], typed)
        untyped = tails[span][~is_typed]
        others, place = np.unique(untyped, return_inverse=True)
        column[~is_typed] = len(typed) + place
        table = ranker.scores(heads[block], relations[block], np.concatenate([typed, others]))
        scores[order[span]] = table[query_of[span] - block.start, column]

        logits = table[:, : len(typed)] * ranker.inverse_temperature
        row, answer = graph.directed_train.answers(heads[block], relations[block])
        column, is_typed = locate(answer, typed)
        taken = row[is_typed], column[is_typed]
        taken_total = np.full(len(table), -np.inf, np.float32)
        np.logaddexp.at(taken_total, taken[0], logits[taken])
        logits[taken] = -np.inf
        open_total = _log_total(logits) + unseen
        count = evidence.count_answers(heads[block], relations[block])
        by_query[:, block] = np.logaddexp(open_total, taken_total), open_total, count

    size = max(ranker.block, ranker.scores_per_block // ranker.most_competitors)
    blocks = ranker.blocks(relations, size=size)
    for_each_block(ranker, work, blocks, "Scoring", on_progress)
    by_fact = np.empty((len(by_query), len(facts)), np.float32)
    by_fact[:, order] = by_query[:, query_of]
    total, open_total, answers = by_fact
    priors = None
    if prior:
        priors = np.empty(len(facts), np.float32)
        for relation, rows in groups(facts.relation).items():
            priors[rows] = prior(relation).of(facts[rows].ids()[0])
    return scores, Context(total, open_total, answers - evidence.holds(facts), priors)


def _log_total(logits: Floats) -> Numbers:
    """Return log Σ exp of each row, and overwrite the rows."""
    top = logits.max(1, initial=np.finfo(np.float32).min)
    logits -= top[:, None]
    with np.errstate(divide="ignore"):  # a query may have no open candidate
        totals: Numbers = top + np.log(np.exp(logits, out=logits).sum(1))
    return totals
