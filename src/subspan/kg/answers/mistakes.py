"""How likely a fact is to be a mistake, and what was meant.

A model's low probability is no proof, since many true facts are unusual. A mistake usually stands
in the place of a true fact, so it also leaves its query lacking an answer. This compares each fact
with what its two queries seem to lack, and learns how much that says from mistakes made on purpose.
"""

from typing import NamedTuple

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, locate
from subspan.kg.predictor.calibration import Numbers
from subspan.kg.predictor.logistic import fit_logistic
from subspan.kg.predictor.negatives import nonsense, spoiled
from subspan.kg.predictor.predictor import Predictor
from subspan.kg.predictor.ranks import for_each_block
from subspan.kg.vectors.evidence import has_alien_tail
from subspan.runtime.progress import OnProgress

_SPOILED = 20_000  # facts, from which a mistake is learned
_FEWEST_SPOILED = 2000
_NOTHING = -30  # the logit of a query that has no open answer


class Verdicts(NamedTuple):
    """What is made of each fact."""

    odds: Numbers
    """The log of how much likelier it is among true facts than among mistakes."""
    replacement: Facts
    """The likeliest fact that it stands for, if it is a mistake."""
    share: Numbers
    """The chance of that, if so."""


class _Rivals(NamedTuple):
    """Each fact's logit, and the open answers to its query. The arrays are [opinion, fact]."""

    own: Numbers
    total: Numbers
    best: Ids
    """By the first opinion."""
    best_logit: Numbers


def judge(
    predictor: Predictor,
    facts: Facts,
    negatives: Facts | None,
    base_rate: float,
    on_progress: OnProgress | None,
) -> Verdicts:
    """Weigh facts that the predictor has not seen, though its graph knows them."""
    graph = predictor.graph
    sample = facts.sample(_SPOILED)
    repeats = -(-_FEWEST_SPOILED // len(sample))
    made, meant = spoiled(graph, Facts.join([sample] * repeats), seed=4)
    absurd = nonsense(graph, sample.sample(len(sample) // 4 + 1), seed=5)
    given = negatives or facts[:0]
    cases = Facts.join([facts, made, absurd, given])
    sizes = list(map(len, (facts, made, absurd, given)))
    is_fact, is_made, _, is_given = np.repeat(np.eye(4, dtype=np.bool_), sizes, 1)
    originals = Facts.join([facts, meant, absurd, given])
    rivals = _survey(predictor, cases, originals, on_progress)
    inputs, replacement, clues = _features(predictor, cases, rivals)

    # The user's own negatives show what a mistake is like, for the relations that they have.
    is_false = is_given | (~is_fact & ~np.isin(cases.relation, given.relation))
    is_true = is_fact & graph.is_seen(cases)
    for _ in range(2):  # the second fit does without the facts that the first finds false
        odds = _likelihood_ratios(inputs, is_true, is_false, cases.relation, len(graph.relations))
        is_true &= odds + np.log(base_rate / (1 - base_rate)) > 0

    is_right = replacement.to_array() == originals.to_array()
    clues = np.column_stack([clues, odds.clip(-15, 5)])
    weights = fit_logistic(clues[is_made], is_right[is_made], np.zeros(len(made), np.int64), 1)[0]
    share = (1 + np.tanh((weights[0] + clues[is_fact] @ weights[1:]) / 2)) / 2
    share *= ~graph.known.holds(replacement[is_fact])
    return Verdicts(odds[is_fact], replacement[is_fact], share)


def _likelihood_ratios(
    inputs: Numbers, is_true: Flags, is_false: Flags, relations: Ids, count: int
) -> Numbers:
    is_used = is_true | is_false
    weights = fit_logistic(inputs[is_used], is_true[is_used], relations[is_used], count)[relations]
    true, false = (
        np.bincount(relations[rows], minlength=count) + 1 for rows in (is_true, is_false)
    )
    odds: Numbers = weights[:, 0] + (weights[:, 1:] * inputs).sum(1)
    return odds - np.log(true / false)[relations]


def _survey(
    predictor: Predictor, facts: Facts, originals: Facts, on_progress: OnProgress | None
) -> _Rivals:
    """Look at each fact and then each inverse. Where it replaced an original, that one is open."""
    graph = predictor.graph
    directed = facts + facts.inverses()
    meant = originals + originals.inverses()
    is_reopened = (meant.query == directed.query) & (meant.tail != directed.tail)
    other = np.where(is_reopened, meant.tail, directed.tail)
    order = directed.order()
    first_fact = directed[order].query_starts()
    heads, relations, _ = directed[order[first_fact[:-1]]].ids()
    shape = predictor.opinions, len(directed)
    found = _Rivals(np.empty(shape), np.empty(shape), np.empty(shape[1], np.int64), np.empty(shape))

    def work(block: slice) -> None:
        rows = order[first_fact[block.start] : first_fact[block.stop]]
        given, _, tails = directed[rows].ids()
        relation = int(relations[block.start])
        typed = graph.may_answer(relation)
        candidates = np.union1d(typed, np.append(tails, other[rows]))
        is_closed = np.tile(~locate(candidates, typed)[1], (block.stop - block.start, 1))
        for settled in (graph.known, graph.denied):
            is_closed[settled.cells(heads[block], relation, candidates)] = True
        if not graph.has_loops[relation]:
            is_closed |= heads[block, None] == candidates
        query = heads[block].searchsorted(given)
        own, reopened = candidates.searchsorted([tails, other[rows]])
        for number, table in enumerate(predictor.logits(heads[block], relation, candidates)):
            logits = np.where(is_closed, -np.inf, table.astype(np.float64))
            extra = np.where(is_reopened[rows], table[query, reopened], -np.inf)
            top = logits.max(1, initial=_NOTHING)
            rest = np.exp(logits - top[:, None]).sum(1)[query] - np.exp(
                logits[query, own] - top[query]
            )
            total = np.logaddexp(top[query] + np.log(rest.clip(1e-12)), extra)
            if not number:
                first = logits.argmax(1)
                logits[np.arange(len(first)), first] = -np.inf
                best = np.where(first[query] == own, logits.argmax(1)[query], first[query])
                is_open = ~is_closed[query, best] & (best != own)
                best = np.where(
                    extra > np.where(is_open, table[query, best], -np.inf), reopened, best
                )
                is_open |= is_reopened[rows]
                found.best[rows] = np.where(is_open, candidates[best], tails)
            found.own[number, rows] = table[query, own]
            found.total[number, rows] = total.clip(_NOTHING)
            found.best_logit[number, rows] = np.where(is_open, table[query, best], _NOTHING)

    for_each_block(predictor, work, predictor.blocks(relations), "Scoring", on_progress)
    return found


def _features(
    predictor: Predictor, facts: Facts, rivals: _Rivals
) -> tuple[Numbers, Facts, Numbers]:
    """Return what tells a mistake, the likeliest replacement, and what tells if that is right."""
    graph = predictor.graph
    directed = facts + facts.inverses()
    heads, relations, tails = directed.ids()
    own, total, best_logit = (
        each.clip(_NOTHING, -_NOTHING) for each in (rivals.own, rivals.total, rivals.best_logit)
    )
    choices = np.log(graph.types.sizes[relations] + 1)
    # A mistake is one of many entities that might have been written for the missing answer.
    mistaken = np.logaddexp(*np.split(total - choices, 2, axis=1))
    ratios = sum(np.split(own, 2, axis=1)) / 2 - mistaken
    evidence = predictor.evidence
    by_end = [
        *own,
        *total,
        *np.minimum(own - total, 0),
        np.log(evidence.count_answers(heads, relations) + 0.5),
        np.log(evidence.count_answers(tails, graph.inverse(relations)) + 0.5),
        has_alien_tail(graph, directed),
    ]
    is_loop = (heads == tails)[: len(facts)] & ~graph.has_loops[facts.relation]
    ends = np.split(np.array(by_end), 2, axis=1)
    inputs = np.vstack([*ratios, *np.minimum(ratios, 0), *ends, is_loop]).T

    shares = best_logit - choices - np.tile(mistaken, 2)
    chosen = shares[0].reshape(2, -1).argmax(0) * len(facts) + np.arange(len(facts))
    replacement = graph.facts_of(heads, relations, rivals.best)[chosen].forward()
    shares = shares[:, chosen].clip(-10, -0.01)
    clues = np.vstack([shares - np.log1p(-np.exp(shares)), best_logit[:, chosen]]).T
    return inputs, replacement, clues
