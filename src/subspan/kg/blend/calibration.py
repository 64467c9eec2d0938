"""A blend's probabilities. Its log-odds already say how likely a fact is to be a missing one."""

from dataclasses import dataclass

import numpy as np

from subspan.kg.calibration.probabilities import Calibration
from subspan.kg.graph.facts import Facts, Flags, Numbers


@dataclass(frozen=True)
class BlendCalibration(Calibration):
    """With a base rate or the user's negatives, it is for a list of facts, as that of vectors is.

    `weights` are then the offset and the slope that turn the one kind of log-odds into the other.
    """

    def is_for_lists(self, base_rate: float | None) -> bool:
        return base_rate is not None or self.given > 0

    def probabilities(self, logits: Numbers, base_rate: float | None = None) -> Numbers:
        if self.is_for_lists(base_rate):
            return super().probabilities(self.in_lists(logits), base_rate)
        probabilities: Numbers = np.exp(-np.logaddexp(0, -logits))
        return probabilities

    def verdicts(self, facts: Facts, logits: Numbers, base_rate: float | None = None) -> Flags:
        if self.is_for_lists(base_rate):
            return super().verdicts(facts, self.in_lists(logits), base_rate)
        return logits > 0

    def in_lists(self, logits: Numbers) -> Numbers:
        """Return the log-odds among true facts and as many negatives."""
        converted: Numbers = self.weights[0] + self.weights[1] * logits
        return converted
