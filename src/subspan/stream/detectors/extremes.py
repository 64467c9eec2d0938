"""How far a number lies outside the range of its column."""

import numpy as np

from subspan.stream.detectors.detector import Numbers, Verdict
from subspan.stream.detectors.reservoir import Sampled, quantiles
from subspan.stream.encode import Rows, TableEncoder

_NATS_PER_TAIL = 2  # half of what an exponential tail would give, since many are heavier
_SHORTEST_TAIL = 0.4


class Extremes(Sampled):
    """Scores 0 but for a row's furthest value past the range, in lengths of that column's tail.

    Among many columns, one wild value hardly changes a distance or a depth. This is what finds it.
    """

    is_in_nats = True
    usual_share = 1

    def __init__(self, encoder: TableEncoder, seed: int) -> None:
        super().__init__(encoder, seed)
        self.parts = len(encoder.numbers)
        self._ends = np.zeros((2, self.parts), np.float32)
        self._rates = np.zeros((2, self.parts), np.float32)

    def fit(self, sample: Numbers, random: np.random.Generator) -> None:
        least, low, high, most = quantiles(sample, 0.002, 0.1, 0.9, 0.998)
        self._ends = np.stack([least, most])
        trust = len(sample) / (len(sample) + 200)  # a small sample's range is often passed
        tails = np.stack([low - least, most - high]).clip(_SHORTEST_TAIL)
        self._rates = trust * _NATS_PER_TAIL / tails

    def score(self, rows: Rows) -> Verdict:
        scaled = self.scaled(rows)
        below = (self._ends[0] - scaled) * self._rates[0]
        above = (scaled - self._ends[1]) * self._rates[1]
        blame = np.maximum(below, above).clip(0)
        return Verdict(np.asfortranarray(blame).max(1), blame)  # NumPy is slow along short rows
