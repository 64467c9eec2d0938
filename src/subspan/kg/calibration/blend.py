"""A blend's probabilities. `Scaling` corrects the reranker's logits, and keeps their order."""

from typing import NamedTuple, Self

import numpy as np

from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.graph.facts import Flags, Numbers

_LIKELY = -4  # only logits above this are fitted, since the top of a list matters most
_PRIOR = np.diag([4.0, 25.0, 10.0])  # the precisions of the offset, the slope and the bend
_LEAST_SLOPE = 0.1
_SUREST = 20  # the number of top candidates that show how high a probability can be
_CAUTION = 0.1


class Scaling(NamedTuple):
    """A piecewise linear map of logits. It is fitted out of fold, and stored with the weights."""

    offset: float = 0
    slope: float = 1
    bend: float = 0
    """More slope, for logits above −1."""
    others: float = 0
    """Facts that the whole graph seems to lack, for each test fact."""

    def of_test(self, logits: Numbers) -> Numbers:
        """Return the logit of being a test fact, for candidates while those are hidden."""
        scaled: Numbers = (_terms(logits) * self[:3]).sum(-1)
        return scaled

    def of_missing(self, logits: Numbers) -> Numbers:
        """Return the logit of being missing, if the graph lacks as many as the test has.

        `of_test` counts the facts that the whole graph lacks as false, so even a sure fact is a
        test fact only some of the time. This takes them out of the false ones.
        """
        scaled = self.of_test(logits)
        false = (1 - self.others * np.exp(scaled.clip(max=30))).clip(_CAUTION)
        missing: Numbers = scaled - np.log(false)
        return missing

    @classmethod
    def fit(
        cls, logits: Numbers, is_answer: Flags, weights: Numbers, ratios: Numbers, offset: float
    ) -> Self:
        """Return the scaling that makes the held-out facts likeliest, by Fisher's scoring.

        The arguments are [query, candidate], or broadcast to that. A candidate's odds of being held
        out are its probability times its ratio. `offset` is where the prior puts that.
        """
        is_used = logits > _LIKELY
        weights, ratios = (
            np.broadcast_to(each, logits.shape)[is_used] for each in (weights, ratios)
        )
        x = _terms(logits[is_used])
        start = np.array([offset, 1.0, 0.0])
        fitted = start.copy()
        for _ in range(50):
            chance = sigmoid(x @ fitted)
            held = ratios * chance / (1 + ratios * chance)
            slopes = x * (1 - chance)[:, None]  # of the logits of being held out
            gradient = (weights * (is_answer[is_used] - held)) @ slopes - _PRIOR @ (fitted - start)
            information = slopes.T * (weights * held * (1 - held)) @ slopes + _PRIOR
            fitted += np.linalg.solve(information, gradient).clip(-0.2, 0.2)
        offset, slope, bend = fitted.tolist()
        slope = max(slope, _LEAST_SLOPE)
        scaling = cls(offset, slope, max(bend, _LEAST_SLOPE - slope))

        # The graph is taken to lack as many facts as the test has, so a sure fact would be a test
        # fact half of the time. If the surest are more often, it lacks fewer.
        surest = sigmoid(scaling.of_test(np.sort(logits, None)[-_SUREST:])).mean()
        ceiling = min(max(float(surest), 0.5) + _CAUTION, 1)
        return scaling._replace(others=1 / ceiling - 1)


def _terms(logits: Numbers) -> Numbers:
    logits = logits.astype(np.float64)
    return np.stack([np.ones_like(logits), logits, (logits + 1).clip(0)], -1)
