"""How far a row is from the rows most like it."""

import numpy as np

from subspan.compiled import simd
from subspan.compiled.jit import kernel
from subspan.compiled.rows import Floats
from subspan.stream.detectors.detector import Numbers, Verdict
from subspan.stream.detectors.reservoir import Sampled
from subspan.stream.encode import Rows, TableEncoder

_GROUPS = 32


class Neighbours(Sampled):
    """The mean L1 distance to the nearest row in each of 32 random parts of the sample.

    That is much like the distance to the 32 nearest of all, and needs no sorting.
    """

    resolution = 0.1

    def __init__(self, encoder: TableEncoder, seed: int) -> None:
        super().__init__(encoder, seed)
        self.parts = len(encoder.numbers)
        self._panels = np.zeros((1, self.parts, _GROUPS), np.float32)

    def fit(self, sample: Numbers, random: np.random.Generator) -> None:
        # Until the sample is full, the groups overlap.
        starts = np.arange(_GROUPS) * len(sample) // _GROUPS
        members = (starts + np.arange(min(_GROUPS, len(sample) // 2 + 1))[:, None]) % len(sample)
        self._panels = np.ascontiguousarray(sample[members].transpose(0, 2, 1))

    def score(self, rows: Rows) -> Verdict:
        scaled = self.scaled(rows)
        distances = np.empty(len(rows), np.float32)
        _distances(scaled, self._panels, distances)
        return Verdict(distances, np.square(scaled))


@kernel("finds neighbours")
def _distances(rows: Floats, panels: Floats, out: Floats) -> None:
    """`panels` is [member, column, group], so each lane of a vector searches one group."""
    for i in range(len(rows)):
        row = rows[i]
        nearest = simd.fill(np.inf, _GROUPS)
        for panel in panels:
            distances = simd.fill(0, _GROUPS)
            for k in range(len(row)):
                gap = simd.load(panel, k * _GROUPS, _GROUPS) - row[k]
                distances = distances + simd.absolute(gap)
            nearest = simd.minimum(distances, nearest)
        out[i] = simd.total(nearest) / _GROUPS
