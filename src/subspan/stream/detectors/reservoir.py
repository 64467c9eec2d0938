"""A sample of a stream's numbers, and the scale that it gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from subspan.optim.gradients import Gradients
from subspan.runtime import seeds
from subspan.stream.detectors.detector import Detector, Numbers, Verdict
from subspan.stream.encode import Rows, TableEncoder

SIZE = 1024
HORIZON = 30_000  # events; the sample turns over in about that many, and so follows a shift
_ODD_CHANCE = 0.3
_STALE_SHARE = 0.3  # of the sample that is new when a detector is fitted again


class Sampled(Detector):
    """A detector that is fitted, and now and then fitted anew, to a sample of the rows so far."""

    usual_share = 0.8
    """Once the sample is full, a batch's other rows get into it less often."""

    def __init__(self, encoder: TableEncoder, seed: int) -> None:
        self._names = [column.name for column in encoder.numbers]
        self._width = len(self._names)
        self._seed = seeds.derive(seed, type(self).__name__)
        self._sample: Rows = np.empty((0, self._width))
        self._learned = 0
        self._fitted = self._sample  # as it was at the last fit
        self._fits = 0
        self._fresh = 0  # rows that have got into the sample since
        self._centre = np.zeros(self._width)
        self._scale = np.full(self._width, np.nan)

    def fit(self, sample: Numbers, random: np.random.Generator) -> None:
        """Prepare to score against a scaled sample, which is in random order."""
        raise NotImplementedError

    def scaled(self, rows: Rows) -> Numbers:
        """Return the rows' numbers in deviations from the centre, and far out their logarithms.

        A missing number is at the centre.
        """
        numbers = np.asfortranarray(rows[:, : self._width])  # NumPy is slow along short rows
        scaled = ((numbers - self._centre) / self._scale).clip(-1e18, 1e18).astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        # This is arcsinh, whose own function takes ten times as long.
        squashed = np.copysign(np.log(np.abs(scaled) + np.sqrt(scaled * scaled + 1)), scaled)
        return np.ascontiguousarray(squashed)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        """Sample as a reservoir does, but with a least chance for each row to get in."""
        random = np.random.default_rng([self._seed, self._learned])
        # Passing over most of the oddest rows keeps anomalies from vouching for each other.
        share = self.usual_share if len(self._sample) == SIZE else 1
        is_usual = verdict.scores <= np.sort(verdict.scores)[int(share * (len(rows) - 1))]
        taken = np.flatnonzero(is_usual | (random.random(len(rows)) < _ODD_CHANCE))
        room = SIZE - len(self._sample)
        if room:
            self._sample = np.concatenate([self._sample, rows[taken[:room], : self._width]])
        seen = np.minimum(self._learned + 1 + np.arange(len(taken)), HORIZON)
        places = (seen * random.random(len(taken))).astype(np.int64)[room:]
        self._sample[places[places < SIZE]] = rows[taken[room:][places < SIZE], : self._width]
        self._learned += len(rows)
        self._fresh += len(taken[:room]) + int((places < SIZE).sum())
        if self._fresh > _STALE_SHARE * len(self._sample):
            self._fitted = self._sample.copy()
            self._fits += 1
            self._fresh = 0
            self._refit()
        return {}

    def _refit(self) -> None:
        if not self._fits:
            return
        self._centre, self._scale = _centre_and_scale(self._fitted)
        random = np.random.default_rng([self._seed, self._fits, 1])
        self.fit(self.scaled(self._fitted)[random.permutation(len(self._fitted))], random)

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        return pl.Series(self._names).gather(parts)

    def state_dict(self) -> dict[str, Any]:
        counts = [self._learned, self._fits, self._fresh]
        return {"sample": self._sample, "fitted": self._fitted, "counts": counts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sample = state["sample"]
        self._fitted = state["fitted"]
        self._learned, self._fits, self._fresh = state["counts"]
        self._refit()


def quantiles(sample: Numbers, *shares: float) -> Numbers:
    """Return [share, column], leaving NaN out. A column with no value gives NaN."""
    ordered = np.sort(np.ascontiguousarray(sample.T))  # NaN comes last
    last = (~np.isnan(ordered)).sum(1).clip(1) - 1
    places = np.rint(np.array(shares)[:, None] * last).astype(np.int64)
    found: Numbers = ordered[np.arange(len(ordered)), places]
    return found


def _centre_and_scale(sample: Rows) -> tuple[Numbers, Numbers]:
    """Return each column's median, and a deviation that a few wild values cannot inflate.

    That comes from the quartiles, or where those are equal from the values between the outer
    percentiles. A column that has no value yet has NaN, so that it counts for nothing.
    """
    least, low, median, high, most = quantiles(sample, 0.003, 0.25, 0.5, 0.75, 0.997)
    scale = (high - low) / 1.35
    if (is_flat := scale == 0).any():
        gaps = sample[:, is_flat].clip(least[is_flat], most[is_flat]) - median[is_flat]
        scale[is_flat] = np.sqrt(np.nanmean(gaps**2, 0))
    return median, np.where(scale == 0, 1e-3 * np.abs(median).clip(1e-3), scale)
