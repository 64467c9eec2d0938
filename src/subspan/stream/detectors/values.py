"""How unusual a number is for its own column."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from subspan.optim.gradients import Gradients
from subspan.stream.detectors.detector import Numbers, Verdict
from subspan.stream.detectors.extremes import Extremes
from subspan.stream.detectors.reservoir import HORIZON
from subspan.stream.encode import Rows, TableEncoder

_SPIKE = 2  # nats
_MOST_CODES = 16
_LEAST_REPEATS = 30  # of the average code, in the sample


class Values(Extremes):
    """Like `Extremes`, with two more things that it learns of each column.

    Some columns have harmless spikes all the time, so each spike makes the next count less. And
    some hold a few codes, such as 200 and 404. There any other number is odd, whatever its size.
    """

    def __init__(self, encoder: TableEncoder, seed: int) -> None:
        super().__init__(encoder, seed)
        self._spikes = np.zeros(self.parts)
        self._codes: dict[int, Numbers] = {}

    def fit(self, sample: Numbers, random: np.random.Generator) -> None:
        super().fit(sample, random)
        self._codes = {}
        for column, numbers in enumerate(np.sort(self._fitted.T)):
            numbers = numbers[~np.isnan(numbers)]
            codes = numbers[np.diff(numbers, prepend=-np.inf) > 0]
            # Codes have gaps between them, unlike counts and flags.
            has_gaps = len(codes) > 1 and np.diff(codes).max() > 2 and (codes % 1 == 0).all()
            if has_gaps and len(codes) <= min(_MOST_CODES, len(numbers) / _LEAST_REPEATS):
                self._codes[column] = codes

    def score(self, rows: Rows) -> Verdict:
        nats = super().score(rows).blame
        for column, codes in self._codes.items():
            numbers = rows[:, column]
            is_new = codes.take(codes.searchsorted(numbers), mode="clip") != numbers
            surprise = math.log(len(self._fitted) / len(codes)) * (is_new & ~np.isnan(numbers))
            np.maximum(nats[:, column], surprise, out=nats[:, column])
        blame = nats / (1 + self._spikes).astype(np.float32)
        return Verdict(np.asfortranarray(blame).max(1), blame, None, nats)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        spikes = np.bincount(np.flatnonzero(verdict.work > _SPIKE) % self.parts, None, self.parts)
        self._spikes = self._spikes * math.exp(-len(rows) / HORIZON) + spikes
        return super().learn(rows, verdict)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"spikes": self._spikes}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._spikes = state["spikes"]
