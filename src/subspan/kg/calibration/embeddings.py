"""The probabilities of embeddings alone: a logistic regression over features of a fact's scores.

A bare score cannot be compared across queries. So the features say how the fact scores against
the other candidates, from both its ends. Each relation has its own weights, an offset and then
slopes, which are drawn towards common ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.calibration.negatives import corruptions, nonsense, opposing
from subspan.kg.calibration.probabilities import Calibration, verdict_thresholds
from subspan.kg.graph.facts import Facts, Flags, Numbers, distinct, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.progress import OnProgress

# A smaller type is filled up with other entities, since winning among few competitors says little.
_FEWEST_COMPETITORS = 32
_MOST_SCORES = 1e9  # some seconds' work; where calibrating would take more, a sample is used
_FEWEST_FACTS = 500
_INCOMPATIBLE_PENALTY = 4  # on the logit, for each end that has an incompatible type


class Context(NamedTuple):
    """What is known of a fact's query. The totals are logs of Σ exp(logit)."""

    total: Numbers
    """Over the candidates of the right type."""
    open_total: Numbers
    """Over those of them that make no training fact."""
    answers: Numbers
    """How many other answers the query has in training."""


def fit_calibration(
    ranker: Ranker, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
) -> Calibration:
    """Fit the regression to tell held-out `facts` from `negatives`, or else from corruptions."""
    graph = ranker.graph
    relations = len(graph.relations)
    candidates = graph.types.sizes.reshape(2, -1).sum(0)[facts.relation].sum()
    share = min(1, max(_MOST_SCORES / max(2.5 * candidates, 1), _FEWEST_FACTS / len(facts)))
    facts = facts.sample(math.ceil(share * len(facts)))
    given = negatives.sample(math.ceil(share * len(negatives))) if negatives else facts[:0]
    # A relation without negatives would seem to be always true.
    unopposed = facts[~np.isin(facts.relation, given.relation)]
    others, known = (corruptions(graph, unopposed, seed=1), 0) if given else opposing(graph, facts)
    cases = facts + given + others

    # With only plausible negatives, the fit would be free to believe an absurd fact. These extra
    # ones are so unlike the others that they hardly move the others' probabilities.
    examples = cases + nonsense(graph, facts, seed=2)
    _, inputs = scores_and_features(ranker, examples, on_progress)
    truth = np.arange(len(examples)) < len(facts)
    weights = fit_logistic(inputs, truth, examples.relation, relations)
    # The absurd examples all score low, so the fit cannot learn to reject one that scores high.
    weights[:, [inputs.shape[1] // 2, -1]] -= _INCOMPATIBLE_PENALTY

    logits = logits_of(weights, cases, inputs[: len(cases)])
    cuts, accuracy = verdict_thresholds(logits, cases, len(facts), relations)
    counts = len(facts), len(cases) - len(facts), len(given)
    return Calibration(*counts, weights, cuts, accuracy, known)


def logits_of(weights: Numbers, facts: Facts, inputs: Numbers) -> Numbers:
    """Apply the regression to the facts' features."""
    by_fact = weights[facts.relation]
    logits: Numbers = by_fact[:, 0] + (by_fact[:, 1:] * inputs).sum(1)
    return logits


def scores_and_features(
    ranker: Ranker, facts: Facts, on_progress: OnProgress | None = None
) -> tuple[Floats, Numbers]:
    """Return facts' scores [direction, fact], and a row of features for each. Tails come first."""
    directed = facts + facts.inverses()
    scores, context = scores_in_context(ranker, directed, on_progress)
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
    """Return the calibration's inputs for one direction of facts. The arguments may broadcast.

    True facts fall outside their types now and then, and typed corruptions never do, so that counts
    in a fact's favour. `is_incompatible`, which comes last, marks the absurd facts.
    """
    shares = [np.minimum(logit - total, 0) for total in (context.total, context.open_total)]
    return [logit, *shares, np.log1p(context.answers), is_loop, is_typed, is_incompatible]


def scores_in_context(
    ranker: Ranker, facts: Facts, on_progress: OnProgress | None = None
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
    by_query = np.empty((len(Context._fields), len(heads)), np.float32)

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
        count = np.bincount(row, minlength=len(table))
        by_query[:, block] = np.logaddexp(open_total, taken_total), open_total, count

    size = max(ranker.block, ranker.scores_per_block // ranker.most_competitors)
    blocks = ranker.blocks(relations, size=size)
    for_each_block(ranker, work, blocks, "Scoring", on_progress)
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
