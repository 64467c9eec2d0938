"""How likely a fact is to be a mistake, and what was meant.

A model's low probability is no proof, since many true facts are unusual. A mistake usually stands
in the place of a true fact, so it also leaves its query lacking an answer. This compares each fact
with what its two queries seem to lack, and learns how much that says from mistakes made on purpose.
"""

from typing import NamedTuple

import numpy as np

from subspan.kg.answers.rivals import Rivals, rivals_of
from subspan.kg.graph.facts import Facts, Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor.calibration import Numbers
from subspan.kg.predictor.logistic import fit_logistic
from subspan.kg.predictor.negatives import spoiled
from subspan.kg.predictor.predictor import Predictor
from subspan.kg.vectors.evidence import has_alien_tail
from subspan.runtime.progress import OnProgress

_MOST_SPOILED = 20_000
_FEWEST_SPOILED = 2000
_PARTS = 4
_SUSPECT = -3.5  # the log of a likelihood ratio
_LARGEST = 10  # input; a logit beyond it says no more
# The shares of mistakes that are taken to have an end of another kind, or to be self-links.
_ALIEN = 0.3
_LOOPS = 0.1


class Verdicts(NamedTuple):
    """What is made of each fact."""

    ratios: Numbers
    """The log of how much likelier it is among true facts than among mistakes."""
    replacement: Facts
    """The likeliest fact that it stands for, if it is a mistake."""
    share: Numbers
    """The chance of that, if so."""


def judge(
    predictor: Predictor, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
) -> Verdicts:
    """Weigh facts that the predictor has not seen, though its graph knows them."""
    graph = predictor.graph
    sample = facts.sample(_MOST_SPOILED)
    made, meant = spoiled(graph, Facts.join([sample] * -(-_FEWEST_SPOILED // len(sample))), seed=4)
    given = negatives or facts[:0]
    cases = Facts.join([facts, made, given])
    originals = Facts.join([facts, meant, given])
    is_fact, is_made, is_given = np.repeat(
        np.eye(3, dtype=np.bool_), [len(facts), len(made), len(given)], 1
    )

    # Had a mistake been made, the graph would lack its original.
    directed = cases + cases.inverses()
    intended = originals + originals.inverses()
    reopened = np.where(intended.query == directed.query, intended.tail, directed.tail)
    rivals = rivals_of(predictor, directed, reopened, on_progress)
    inputs = np.column_stack(
        [*_by_model(predictor, directed, rivals), *_by_graph(graph, directed, reopened)]
    )

    # The user's own negatives show what a mistake is like, for the relations that they have.
    is_false = is_given | (is_made & ~np.isin(cases.relation, given.relation))
    is_true = is_fact & graph.is_seen(cases)
    ratios = _likelihood_ratios(inputs.clip(-_LARGEST, _LARGEST), is_true, is_false, cases)
    # A relation with few facts cannot show that none of its true ones is as unusual as this.
    sizes = np.bincount(graph.facts.relation, minlength=len(graph.relations))
    ratios = np.logaddexp(ratios, -np.log(2 * sizes[cases.relation] + 1))

    replacement, clues = _replacements(graph, directed, rivals)
    clues = np.column_stack([clues, ratios.clip(-15, 5)])
    is_right = replacement.to_array() == originals.to_array()
    weights = np.zeros(clues.shape[1] + 1)
    if made:
        (weights,) = fit_logistic(clues[is_made], is_right[is_made], 0 * made.relation, 1)
    share = probabilities(weights[0] + clues[is_fact] @ weights[1:], 0.5)
    share *= ~graph.known.holds(replacement[is_fact])
    ratios = np.minimum(ratios[is_fact], _oddities(graph, facts))
    return Verdicts(ratios, replacement[is_fact], share)


def share_true(ratios: Numbers) -> float:
    """Estimate the share of true facts from all their ratios, by expectation-maximisation.

    It is drawn towards 98% as by a thousand more facts.
    """
    share = 0.98
    for _ in range(50):
        share = float(probabilities(ratios, share).sum() + 980) / (len(ratios) + 1000)
    return share


def probabilities(ratios: Numbers, base_rate: float) -> Numbers:
    """Return the chances of being true, among facts of which that share is."""
    chances: Numbers = np.exp(-np.logaddexp(0, -ratios - np.log(base_rate / (1 - base_rate))))
    return chances


def _likelihood_ratios(inputs: Numbers, is_true: Flags, is_false: Flags, cases: Facts) -> Numbers:
    """Return the log of how much likelier each case is among true facts than among mistakes.

    Some of the facts are mistakes too, and a fit would learn them by heart. So fits for all
    relations at once, each without a part of the facts, first find the suspects.
    """
    parts = np.random.default_rng(0).integers(_PARTS, size=len(cases))
    is_suspect = np.zeros(len(cases), np.bool_)
    for part in range(_PARTS):
        ratios = _fitted(inputs, is_true & (parts != part), is_false, 0 * parts)
        is_suspect |= (parts == part) & (ratios < _SUSPECT)
    return _fitted(inputs, is_true & ~is_suspect, is_false, cases.relation)


def _fitted(inputs: Numbers, is_true: Flags, is_false: Flags, groups: Ids) -> Numbers:
    if not (is_true.any() and is_false.any()):
        return np.zeros(len(inputs))
    count = int(groups.max()) + 1
    is_used = is_true | is_false
    weights = fit_logistic(inputs[is_used], is_true[is_used], groups[is_used], count)[groups]
    true, false = (np.bincount(groups[rows], minlength=count) + 1 for rows in (is_true, is_false))
    ratios: Numbers = (
        weights[:, 0] + (weights[:, 1:] * inputs).sum(1) - np.log(true / false)[groups]
    )
    return ratios


def _oddities(graph: Graph, facts: Facts) -> Numbers:
    """Return such ratios for the absurd facts, which no typed corruption is like, and else inf."""
    heads, relations, tails = facts.ids()
    is_alien = has_alien_tail(graph, facts) | has_alien_tail(graph, facts.inverses())
    ratios = np.full(len(facts), np.inf)
    for is_odd, share in ((is_alien, _ALIEN), (heads == tails, _LOOPS)):
        among_true = (np.bincount(relations, is_odd)[relations[is_odd]] - 0.5) / np.bincount(
            relations
        )[relations[is_odd]]
        ratios[is_odd] = np.minimum(ratios[is_odd], np.log(among_true / share))
    return ratios


def _mistaken(graph: Graph, directed: Facts, logits: Numbers) -> Numbers:
    """Turn the logits of missing answers into those of a mistake for them, which is one of many."""
    found: Numbers = logits - np.log(graph.types.sizes[directed.relation] + 1)
    return found


def _ends(values: Numbers) -> list[Numbers]:
    """Split what is said of facts and then of their inverses."""
    return np.split(values, 2, axis=-1)


def _by_model(predictor: Predictor, directed: Facts, rivals: Rivals) -> list[Numbers]:
    graph = predictor.graph
    heads, relations, tails = directed.ids()
    own, total, *_ = rivals
    ratios = np.mean(_ends(own), 0) - np.logaddexp(*_ends(_mistaken(graph, directed, total)))
    answers = predictor.evidence.count_answers(heads, relations)
    rival_heads = predictor.evidence.count_answers(tails, graph.inverse(relations))
    by_end = [
        *own,
        *total,
        *np.minimum(own - total, 0),
        np.log(answers + 0.5),
        np.log(rival_heads + 0.5),
    ]
    return [*ratios, *np.minimum(ratios, 0), *np.vstack(_ends(np.array(by_end)))]


def _by_graph(graph: Graph, directed: Facts, reopened: Ids) -> list[Numbers]:
    """Return what all other facts say, those too that the predictor did without."""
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

    # In a relation that holds both ways, a mistake lacks its reverse, and so does the original's.
    is_mutual = known.holds(_reverses(directed))
    one_way = _mutuality(graph)[directed.forward_relation] * ~is_mutual
    lacking = _reverses(known[~known.holds(_reverses(known))]).index()
    lacks = lacking.count_answers(heads, relations) > lacking.holds(directed)
    lacks |= is_reopened & known.holds(known.like(reopened, relations, heads))
    of_fact = [_ends(each)[0] for each in (is_linked, is_mutual, one_way)]
    both = [of_fact[2] * np.any(_ends(lacks), 0), of_fact[2] * np.all(_ends(lacks), 0)]
    by_end = [uses == 0, np.log(uses + 0.5), np.log(graph.types.sizes[relations] + 1)]
    return [*of_fact, *both, *np.vstack(_ends(np.array(by_end)))]


def _reverses(facts: Facts) -> Facts:
    head, relation, tail = facts.ids()
    return facts.like(tail, relation, head)


def _mutuality(graph: Graph) -> Numbers:
    """Return about the share of each relation's facts that hold both ways."""
    relations = graph.facts.relation
    mutual = np.bincount(relations, graph.known.holds(_reverses(graph.facts)), len(graph.relations))
    shares: Numbers = mutual / (np.bincount(relations, minlength=len(mutual)) + 2)
    return shares


def _replacements(graph: Graph, directed: Facts, rivals: Rivals) -> tuple[Facts, Numbers]:
    """Return the likelier of each fact's two best rivals, and the clues to whether it is right."""
    count = len(directed) // 2
    either = np.logaddexp(*_ends(_mistaken(graph, directed, rivals.total)))
    shares = _mistaken(graph, directed, rivals.best_logit) - np.tile(either, 2)
    chosen = np.argmax(_ends(shares[0]), 0) * count + np.arange(count)
    heads, relations, _ = directed.ids()
    replacement = graph.facts_of(heads, relations, rivals.best)[chosen].forward()
    shares = shares[:, chosen].clip(-10, -0.01)
    is_mutual = graph.known.holds(_reverses(replacement))
    by_reverse = _mutuality(graph)[replacement.relation] * [is_mutual, ~is_mutual]
    clues = shares - np.log1p(-np.exp(shares)), rivals.best_logit[:, chosen], by_reverse
    return replacement, np.vstack(clues).T
