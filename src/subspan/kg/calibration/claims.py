"""Probabilities for a list of claims, of which a given share are true.

Only `base_rate`, `negatives` and the classification of `evaluate` ask this question.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from subspan.kg.calibration import features
from subspan.kg.calibration.classification import thresholds
from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.calibration.negatives import corruptions, nonsense, opposing
from subspan.kg.graph.facts import Facts, Flags, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.ranker import Ranker
from subspan.runtime.progress import OnProgress

_MOST_SCORES = 1e9  # some seconds' work; where calibrating would take more, a sample is used
_FEWEST_FACTS = 500


@dataclass(frozen=True)
class Calibration:
    """Tells held-out facts from negatives. A run folder stores it."""

    facts: int
    negatives: int
    given: int
    """How many of the negatives were the user's, and not corruptions."""
    weights: Numbers
    """The coefficients of the logistic regression, in the predictor's own layout."""
    thresholds: Numbers
    """For each relation, the logit above which a fact passes."""
    accuracy: float
    """The accuracy of the verdicts, on the facts and negatives that were fitted."""
    known: int = 0
    """How many of the negatives were the graph's own false facts."""

    @property
    def base_rate(self) -> float:
        """The share of true facts that the probabilities assume."""
        return (self.facts + 1) / (self.facts + self.negatives + 2)

    def probabilities(self, logits: Numbers, base_rate: float | None = None) -> Numbers:
        """Return the probabilities of logits, in a list of facts of which `base_rate` are true.

        By Laplace's rule, n validation facts cannot support odds beyond n + 1 to 1.
        """
        floor = -math.log(self.facts + 1)
        bounded = np.logaddexp(logits, floor) - np.logaddexp(logits + floor, 0)
        probabilities: Numbers = 1 / (1 + np.exp(-bounded - self._shift(base_rate)))
        return probabilities

    def verdicts(self, facts: Facts, logits: Numbers, base_rate: float | None = None) -> Flags:
        """Say of each fact whether it passes its relation's threshold."""
        passes: Flags = logits + self._shift(base_rate) > self.thresholds[facts.relation]
        return passes

    def _shift(self, base_rate: float | None) -> float:
        wanted = self.base_rate if base_rate is None else base_rate
        return math.log(wanted / (1 - wanted)) - math.log(self.base_rate / (1 - self.base_rate))


def fit_for_embeddings(
    ranker: Ranker, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
) -> Calibration:
    """Fit a regression on `features` to tell held-out `facts` from `negatives` or corruptions."""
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
    _, inputs = features.scores_and_features(
        ranker, graph.directed_train, examples, None, on_progress
    )
    truth = np.arange(len(examples)) < len(facts)
    weights = fit_logistic(inputs, truth, examples.relation, relations)
    # The absurd examples all score low, so the fit cannot learn to reject one that scores high.
    incompatible = features.columns_of("is_incompatible", inputs.shape[1] // 2)
    weights[:, incompatible] -= features.INCOMPATIBLE_PENALTY

    logits = features.logits_of(weights, cases, inputs[: len(cases)])
    cuts, accuracy = _thresholds(logits, cases, len(facts), relations)
    counts = len(facts), len(cases) - len(facts), len(given)
    return Calibration(*counts, weights, cuts, accuracy, known)


def fit_for_blend(
    graph: Graph,
    logits_of: Callable[[Facts], Numbers],
    facts: Facts,
    negatives: Facts | None,
    most: float,
) -> Calibration:
    """Fit an offset and a slope for a blend's logits, on at most `most` of the held-out facts."""
    share = min(1, most / len(facts))
    facts = facts.sample(max(1, round(share * len(facts))))
    given = negatives.sample(max(1, round(share * len(negatives)))) if negatives else facts[:0]
    false, known = (given, 0) if given else opposing(graph, facts)
    cases = facts + false
    truth = np.arange(len(cases)) < len(facts)
    logits = logits_of(cases)
    (weights,) = fit_logistic(logits[:, None], truth, np.zeros(len(cases), np.int64), 1)
    weights[1] = max(weights[1], 0.01)  # on a tiny graph, the order must still be kept
    logits = weights[0] + weights[1] * logits
    cuts, accuracy = _thresholds(logits, cases, len(facts), len(graph.relations))
    return Calibration(len(facts), len(false), len(given), weights, cuts, accuracy, known)


def _thresholds(logits: Numbers, cases: Facts, true: int, relations: int) -> tuple[Numbers, float]:
    """Return each relation's threshold, and their accuracy. The first `true` cases are true."""
    truth = np.arange(len(cases)) < true
    cuts = thresholds(logits, truth, cases.relation, relations)
    return cuts, float(np.mean((logits > cuts[cases.relation]) == truth))
