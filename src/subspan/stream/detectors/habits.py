"""How far a number is from what is usual for its own entity."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from subspan.optim.gradients import Gradients
from subspan.stream.columns import Column
from subspan.stream.detectors.detector import Detector, Numbers, Verdict
from subspan.stream.detectors.sketch import Keys, Sketch, keys_of
from subspan.stream.encode import Rows, TableEncoder

_MEMORY = 500  # values of one key; older ones fade, so that a lasting change becomes usual
_LEAST_VARIANCE = 1e-4
_PRIOR_WEIGHT = 4  # everyone's variance counts as so many of an entity's own values


class Moments(Sketch):
    """The count, the mean and the variance of each key's recent values."""

    def __init__(self, most: int) -> None:
        super().__init__(3, most)

    def observe(self, keys: Keys, values: Numbers) -> None:
        """Take in a value for each key, unless it is NaN. Keys may repeat."""
        is_given = ~np.isnan(values)
        values = values[is_given]
        distinct, group, added = np.unique(keys[is_given], return_inverse=True, return_counts=True)
        count, mean, variance = self.get(distinct).T
        new_mean = np.bincount(group, values) / added
        new_variance = np.bincount(group, (values - new_mean[group]) ** 2) / added
        share = added / (count + added)
        shift = new_mean - mean
        variance += share * (new_variance - variance + (1 - share) * shift**2)
        moments = np.minimum(count + added, _MEMORY), mean + share * shift, variance
        self.put(distinct, np.stack(moments, 1))


def deviation_surprise(squares: Numbers, freedom: Numbers) -> Numbers:
    """Return the nats for a squared deviation, by the tail of Student's t. The fewer values a
    variance rests on, the less a large deviation says."""
    freedom = np.minimum(freedom, 8)
    found: Numbers = freedom / 2 * np.log1p(squares / freedom)
    return found


def _unit(numbers: Numbers) -> float:
    """Return the size below which a column's scale is linear.

    On a logarithmic scale, zeros and negative numbers would be a cluster so far from the rest that
    nothing else could look far.
    """
    sizes = np.abs(numbers[np.abs(numbers) > 0])
    if not len(sizes):
        return 1
    usual = float(np.median(sizes))
    return 2 * usual if (numbers <= 0).any() else usual / 100


class Habits(Detector):
    """Sets each number against its entity's mean and variance, on a logarithmic scale.

    It is a model of random effects. A new entity is expected to be anywhere that entities are, and
    each of its values draws that expectation towards its own mean.
    """

    is_in_nats = True

    def __init__(self, encoder: TableEncoder, by: Column, most_keys: int) -> None:
        self._names = [column.name for column in encoder.numbers]
        self._by = by.name
        (self._place,) = encoder.places([by])
        self.parts = len(self._names)
        self._own = Moments(most_keys)
        # Two keys for each column: its values, and their deviations from their entities' means.
        self._everyone = Moments(64 * self.parts)
        self._common_keys = keys_of(np.arange(2 * self.parts)).reshape(2, -1)
        self._units = np.full(self.parts, np.nan)  # below which the scale is linear

    def _scaled(self, rows: Rows) -> tuple[Keys, Numbers]:
        numbers = rows[:, : self.parts]
        keys = keys_of(np.arange(self.parts), rows[:, self._place, None])
        return keys, np.arcsinh(numbers / self._units)

    def score(self, rows: Rows) -> Verdict:
        keys, values = self._scaled(rows)
        count, mean, variance = np.moveaxis(self._own.get(keys), -1, 0)
        (seen, centre, total), (compared, _, within) = self._everyone.get(self._common_keys).mT
        within = np.where(compared > 0, within, total).clip(_LEAST_VARIANCE)
        between = np.maximum(total - within, within / 4)
        trust = count * between / (count * between + within)
        expected = centre + trust * (mean - centre)
        freedom = (count - 1).clip(0) + _PRIOR_WEIGHT
        spread = (count * variance + _PRIOR_WEIGHT * within) / freedom + (1 - trust) * between
        blame = deviation_surprise(np.nan_to_num(values - expected) ** 2 / spread, freedom)
        blame *= seen > 0
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.sinh(values) / np.sinh(mean)
        sides = np.where(values > expected, np.inf, -np.inf)
        # A ratio means nothing where the usual value cannot be told from 0.
        notes = np.where((mean > np.sqrt(spread)) & (ratios > 0), ratios, sides)
        return Verdict(blame.sum(1), blame, np.where(count > 0, notes, np.nan), (expected, spread))

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        numbers = rows[:, : self.parts]
        for column in np.flatnonzero(np.isnan(self._units) & ~np.isnan(numbers).all(0)):
            self._units[column] = _unit(numbers[:, column])
        keys, values = self._scaled(rows)
        count, mean, _ = np.moveaxis(self._own.get(keys), -1, 0)
        # One wild value must not hide the next, so an entity with a history takes it clipped.
        expected, spread = verdict.work
        reach = np.where(count > 2, 5 * np.sqrt(spread), np.inf)
        values = values.clip(expected - reach, expected + reach)
        deviations = np.where(count > 0, (values - mean) * np.sqrt(count / (count + 1)), np.nan)
        both = np.stack([values, deviations], 1)
        self._everyone.observe(np.broadcast_to(self._common_keys, both.shape), both)
        self._own.observe(keys, values)
        return {}

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        note = pl.lit(pl.Series(notes, dtype=pl.Float64, nan_to_null=True))
        rounded = note.round_sig_figs(2).cast(pl.Float32)  # which prints no stray digits
        ratio = rounded.cast(pl.String).str.strip_suffix(".0") + " times"
        side = pl.when(note > 0).then(pl.lit("above")).otherwise(pl.lit("below"))
        how = pl.when(rounded.is_finite()).then(ratio).when(note.is_not_null()).then(side)
        remark = (": " + how + f" this {self._by}'s usual").fill_null("")
        return pl.Series(self._names).gather(parts) + pl.select(remark).to_series()

    def state_dict(self) -> dict[str, Any]:
        return {
            "own": self._own.state_dict(),
            "everyone": self._everyone.state_dict(),
            "units": self._units,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._own.load_state_dict(state["own"])
        self._everyone.load_state_dict(state["everyone"])
        self._units = state["units"]
