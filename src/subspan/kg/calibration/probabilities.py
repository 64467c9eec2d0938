"""From logits to probabilities and verdicts."""

import math
from dataclasses import dataclass

import numpy as np

from subspan.kg.calibration.classification import thresholds
from subspan.kg.graph.facts import Facts, Flags, Numbers


@dataclass(frozen=True)
class Calibration:
    """What a predictor has learned from held-out facts and negatives. A run folder stores it."""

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

    def is_for_lists(self, base_rate: float | None) -> bool:
        """Say whether the probabilities are for a list of true facts and negatives."""
        return True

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


def verdict_thresholds(
    logits: Numbers, cases: Facts, true: int, relations: int
) -> tuple[Numbers, float]:
    """Return each relation's threshold, and their accuracy. The first `true` cases are true."""
    truth = np.arange(len(cases)) < true
    cuts = thresholds(logits, truth, cases.relation, relations)
    return cuts, float(np.mean((logits > cuts[cases.relation]) == truth))
