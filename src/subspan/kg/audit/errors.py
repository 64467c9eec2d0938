"""Features that show whether a fact is an error, and which fact was meant.

A low probability is no proof, because many true facts are unusual. An error usually replaces a true
fact, so it also leaves its query lacking an answer. The features therefore compare each fact with
its competitors from both ends. Their weights are learned from corruptions that are made on purpose.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.kg.audit.competitors import Competitors, competitors_of
from subspan.kg.calibration.audit import log_ratios, robust_log_ratios
from subspan.kg.calibration.features import has_incompatible_tail
from subspan.kg.calibration.logistic import fit_logistic, sigmoid
from subspan.kg.calibration.negatives import corruption_pairs, recombined
from subspan.kg.graph.facts import Facts, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.types import Types
from subspan.kg.predictor import Predictor
from subspan.runtime.progress import OnProgress

_MOST_CORRUPTED = 20_000
_FEWEST_CORRUPTED = 2000
_ONE_WAY = -3  # the log of a likelihood ratio
_LARGEST = 10  # input; a logit beyond it says no more
# The share of added errors that are taken to have an incompatible end, and to be self-links.
_ODD = 0.1


class Ratios(NamedTuple):
    """How each fact compares with true facts and with errors."""

    ratios: Numbers
    """[kind, fact]. The log of how much likelier it is among true facts than among errors.

    An error of the first kind replaces a true fact, and one of the second is merely added.
    """
    plain: Numbers
    """The first kind's ratios for the facts that can be checked, by a fit that trusts them all."""
    replacement: Facts
    """The likeliest fact that it stands for, if it replaces one."""
    share: Numbers
    """The chance of that, if so."""


def judge(
    predictor: Predictor, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
) -> Ratios:
    """Judge facts that the predictor did not train on, though its graph knows them."""
    graph = predictor.graph
    sample = facts.sample(_MOST_CORRUPTED)
    sample = Facts.join([sample] * math.ceil(_FEWEST_CORRUPTED / len(sample)))
    made, meant = corruption_pairs(graph, sample, seed=4)
    # The user's own negatives show what an added error is like, for the relations that they have.
    given = negatives or facts[:0]
    unopposed = made[~np.isin(made.relation, given.relation)]
    added = given + unopposed if given else recombined(graph, sample, seed=5)
    cases = Facts.join([facts, made, added])
    originals = Facts.join([facts, meant, added])
    kinds = np.repeat(np.arange(3), [len(facts), len(made), len(added)])
    is_fact, is_made, is_added = (kinds == kind for kind in range(3))

    # Had a fact been replaced, the graph would lack it.
    directed = cases + cases.inverses()
    intended = originals + originals.inverses()
    reopened = np.where(intended.query == directed.query, intended.tail, directed.tail)
    competitors = competitors_of(predictor, directed, reopened, on_progress)
    columns = *_by_model(predictor, directed, competitors), *_by_graph(graph, directed, reopened)
    inputs = np.column_stack(columns).clip(-_LARGEST, _LARGEST)

    is_true = is_fact & graph.is_seen(cases)
    everywhere = np.zeros(len(cases), np.int64)
    plain = log_ratios(inputs, is_true, is_made, cases.relation)
    of_replaced = robust_log_ratios(inputs, is_true, is_made, cases.relation)
    if given:
        of_added = robust_log_ratios(inputs, is_true, is_added, cases.relation)
    else:
        of_added = log_ratios(inputs, is_true, is_added, everywhere)
        # Where a fact lacks its reverse, that may as well be missing as the fact be added.
        is_one_way = (_mutuality(graph)[cases.relation] > 0.5) & ~graph.known.holds(
            _reverses(cases)
        )
        of_added[is_one_way] = np.logaddexp(of_added[is_one_way], _ONE_WAY)
    ratios = np.stack([of_replaced, of_added])
    # A relation with few facts cannot show that none of its true ones is as unusual as this.
    sizes = np.bincount(graph.facts.relation, minlength=len(graph.relations))
    ratios = np.logaddexp(ratios, -np.log(2 * sizes[cases.relation] + 1))

    replacement, features = _replacements(graph, directed, competitors)
    features = np.column_stack([features, ratios[0].clip(-15, 5)])
    is_right = replacement.to_array() == originals.to_array()
    weights = np.zeros(features.shape[1] + 1)
    if made:
        (weights,) = fit_logistic(features[is_made], is_right[is_made], everywhere[is_made], 1)
    share = sigmoid(weights[0] + features[is_fact] @ weights[1:])
    share *= ~graph.known.holds(replacement[is_fact])
    ratios = ratios[:, is_fact]
    ratios[1] = np.minimum(ratios[1], _oddities(graph, facts))
    return Ratios(ratios, plain[is_true], replacement[is_fact], share)


def _oddities(graph: Graph, facts: Facts) -> Numbers:
    """Return log ratios for self-links and facts of incompatible types, and inf for the others."""
    heads, relations, tails = facts.ids()
    is_incompatible = has_incompatible_tail(graph, facts) | has_incompatible_tail(
        graph, facts.inverses()
    )
    is_incompatible |= graph.is_mistyped(facts)
    ratios = np.full(len(facts), np.inf)
    for is_odd in (is_incompatible, heads == tails):
        among_true = (np.bincount(relations, is_odd) - 0.5) / np.bincount(relations).clip(1)
        ratios[is_odd] = np.minimum(ratios[is_odd], np.log(among_true[relations[is_odd]] / _ODD))
    return ratios


def _as_error(graph: Graph, directed: Facts, logits: Numbers) -> Numbers:
    """Turn a missing answer's logit into that of one particular wrong entity in its place."""
    found: Numbers = logits - np.log(graph.types.sizes[directed.relation] + 1)
    return found


def _ends(values: NDArray[Any]) -> list[NDArray[Any]]:
    """Split values into those of the facts and those of their inverses."""
    return np.split(values, 2, axis=-1)


def _by_model(predictor: Predictor, directed: Facts, competitors: Competitors) -> list[Numbers]:
    graph = predictor.graph
    heads, relations, tails = directed.ids()
    own, total, *_ = competitors
    ratios = np.mean(_ends(own), 0) - np.logaddexp(*_ends(_as_error(graph, directed, total)))
    answers = predictor.evidence.count_answers(heads, relations)
    other_heads = predictor.evidence.count_answers(tails, graph.inverse(relations))
    by_end = [
        *own,
        *total,
        *np.minimum(own - total, 0),
        np.log(answers + 0.5),
        np.log(other_heads + 0.5),
    ]
    return [*ratios, *np.minimum(ratios, 0), *np.vstack(_ends(np.array(by_end)))]


def _by_graph(graph: Graph, directed: Facts, reopened: Ids) -> list[NDArray[Any]]:
    """Return features from all other facts, including those that the predictor never saw."""
    known = graph.known
    heads, relations, tails = directed.ids()
    is_known = known.holds(directed)
    is_reopened = reopened != tails
    # Neither the fact nor its original counts among the other uses of its tail.
    uses = known.count_answers(tails, graph.inverse(relations)) - is_known
    uses -= np.roll(is_reopened, len(directed) // 2)
    pairs = np.sort(known.like(known.ids()[0], 0, known.tail).to_array())
    pair = known.like(heads, 0, tails).to_array()
    is_linked = pairs.searchsorted(pair, "right") - pairs.searchsorted(pair) > is_known

    # In a relation that holds both ways, an error lacks its reverse, and so does the original's.
    is_mutual = known.holds(_reverses(directed))
    one_way = _mutuality(graph)[directed.forward_relation] * ~is_mutual
    lacking = _reverses(known[~known.holds(_reverses(known))]).index()
    lacks = lacking.count_answers(heads, relations) > lacking.holds(directed)
    lacks |= is_reopened & known.holds(known.like(reopened, relations, heads))
    is_linked, is_mutual, one_way = (_ends(each)[0] for each in (is_linked, is_mutual, one_way))
    by_reverse = (
        is_mutual,
        one_way,
        one_way * np.any(_ends(lacks), 0),
        one_way * np.all(_ends(lacks), 0),
    )
    # A second use of a tail is as suspect as that is rare in its relation.
    sizes = np.bincount(known.relation, minlength=2 * len(graph.relations))
    repeats = np.log((sizes - Types.seen_in(known).sizes + 1) / (sizes + 1))[relations] * (uses > 0)
    by_end = [uses == 0, repeats, np.log(uses + 0.5), np.log(graph.types.sizes[relations] + 1)]
    return [is_linked, *by_reverse, *np.vstack(_ends(np.array(by_end)))]


def _reverses(facts: Facts) -> Facts:
    head, relation, tail = facts.ids()
    return facts.like(tail, relation, head)


def _mutuality(graph: Graph) -> Numbers:
    """Return about the share of each relation's facts that hold both ways."""
    relations = graph.facts.relation
    mutual = np.bincount(relations, graph.known.holds(_reverses(graph.facts)), len(graph.relations))
    shares: Numbers = mutual / (np.bincount(relations, minlength=len(mutual)) + 2)
    return shares


def _replacements(graph: Graph, directed: Facts, competitors: Competitors) -> tuple[Facts, Numbers]:
    """Return the likelier of each fact's two best competitors, and features of that choice."""
    count = len(directed) // 2
    either = np.logaddexp(*_ends(_as_error(graph, directed, competitors.total)))
    shares = _as_error(graph, directed, competitors.best_logit) - np.tile(either, 2)
    chosen = np.argmax(_ends(shares[0]), 0) * count + np.arange(count)
    heads, relations, _ = directed.ids()
    replacement = graph.facts_of(heads, relations, competitors.best)[chosen].forward()
    shares = shares[:, chosen].clip(-10, -0.01)
    is_mutual = graph.known.holds(_reverses(replacement))
    by_reverse = _mutuality(graph)[replacement.relation] * [is_mutual, ~is_mutual]
    features = shares - np.log1p(-np.exp(shares)), competitors.best_logit[:, chosen], by_reverse
    return replacement, np.vstack(features).T
