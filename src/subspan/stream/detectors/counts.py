"""How surprising a category is, by itself and given another."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.optim.gradients import Gradients
from subspan.stream.columns import Column
from subspan.stream.detectors.detector import Detector, Numbers, Verdict
from subspan.stream.detectors.sketch import Keys, Sketch, keys_of, repeats
from subspan.stream.encode import Rows, TableEncoder

_PAIRED = 7  # a column is paired with this many of those that follow it
_CONCENTRATIONS = 4.0 ** np.arange(-2, 11)
_PART_OF_DAY = 4 * 3600
_FITTED = 256  # rows of a batch by which the concentrations are chosen


def surprise(count: Numbers, total: Numbers, distinct: Numbers) -> Numbers:
    """Return the nats for a value seen `count` times, among `total` of so many `distinct` ones.

    Values as rare as this one make up at most distinct · count / total of all. So a new value
    surprises where they are few, and an id that is always new does not.
    """
    # The mean count is rounded to a power of two. If it crept up with each event, every new value
    # would be the most surprising yet, and raise an alert.
    mean = np.exp2(np.rint(np.log2((total + 1) / (distinct + 1))))
    found: Numbers = np.log(mean / (count + 0.5)).clip(0)
    return found


class _Seen(NamedTuple):
    """A batch's keys, and how often each was seen before its row."""

    keys: Keys
    singles: Numbers  # [row, column]
    pairs: Numbers  # [row, pair]
    shares: Numbers  # of each value in its column


class Counts(Detector):
    """Counts values, and pairs of them.

    Given a value c of another column, a value x has the probability

        P(x | c) = (n(c, x) + α P(x)) / (n(c) + α)

    and its surprise is log P(x) / P(x | c). That is 0 for a new c, which is so judged by everyone's
    history. Each pair of columns has the α that has predicted best, which for columns that have
    nothing to do with each other is huge. With `by`, only that column is ever c, and the time of
    day counts as a category. Otherwise a pair is as surprising as the lesser of its two readings.
    """

    is_in_nats = True

    def __init__(self, encoder: TableEncoder, by: Column | None, most_keys: int) -> None:
        self._columns = [*encoder.categories, *(encoder.times if by else ())]
        self._places = encoder.places(self._columns)
        self._is_time = np.array([column.kind == "time" for column in self._columns])
        self.parts = count = len(self._columns)
        self._by = self._columns.index(by) if by else None
        if self._by is None:
            pairs = [(i, j) for i, j in itertools.combinations(range(count), 2) if j - i <= _PAIRED]
        else:
            pairs = [(self._by, j) for j in range(count) if j != self._by]
        self._first, self._second = np.array(pairs, np.int64).reshape(-1, 2).T
        self._sketch = Sketch(1, most_keys)
        self._rows = 0
        self._distinct = np.zeros(count)
        self._fits = np.zeros((2, len(pairs), len(_CONCENTRATIONS)))  # recent log-likelihoods

    def _see(self, rows: Rows) -> _Seen:
        values = rows[:, self._places]
        values[:, self._is_time] = values[:, self._is_time] % 86_400 // _PART_OF_DAY
        singles = keys_of(np.arange(self.parts), values)
        keys = np.hstack([singles, keys_of(singles[:, self._first], singles[:, self._second])])
        counts = self._sketch.get(keys)[..., 0]
        if not self.is_frozen:
            counts += repeats(keys)
        seen, pairs = np.hsplit(counts, [self.parts])
        return _Seen(keys, seen, pairs, (seen + 0.5) / (self._before(rows) + 1))

    def _before(self, rows: Rows) -> Numbers:
        return self._rows + np.arange(len(rows))[:, None] * (not self.is_frozen)

    def _lift(self, seen: _Seen, way: int, concentration: Numbers, rows: slice) -> Numbers:
        """Return P(x | c) / P(x) for [row, pair, α], where c is the first of the pair or not."""
        given, asked = (self._second, self._first) if way else (self._first, self._second)
        evidence = seen.pairs[rows] / seen.shares[rows, asked]
        lift: Numbers = (evidence[..., None] + concentration) / (
            seen.singles[rows, given, None] + concentration
        )
        return lift

    def _concentration(self, way: int) -> Numbers:
        """Return each pair's α. Until the data says otherwise, it is the largest."""
        best: Numbers = _CONCENTRATIONS[::-1][self._fits[way, :, ::-1].argmax(1), None]
        return best

    def score(self, rows: Rows) -> Verdict:
        seen = self._see(rows)
        is_new = seen.singles == 0
        distinct = self._distinct + (is_new.cumsum(0) - is_new) * (not self.is_frozen)
        blame = surprise(seen.singles, self._before(rows), distinct)
        notes = np.full(blame.shape, -1.0)
        odd = -np.log(self._lift(seen, 0, self._concentration(0), slice(None))[..., 0])
        if self._by is None:
            back = -np.log(self._lift(seen, 1, self._concentration(1), slice(None))[..., 0])
            odd = np.minimum(odd, back)
        else:
            # What is rare for everyone counts only as far as this entity's history leaves it open.
            prior = self._concentration(0).T * seen.shares[:, self._second]
            blame[:, self._second] *= prior / (prior + seen.pairs)
            blame[:, self._by] = 0
            blame[:, self._is_time] = 0
            odd[np.isnan(rows[:, self._places][:, self._second])] = 0
        for pair, (given, asked) in enumerate(zip(self._first, self._second, strict=True)):
            is_more = odd[:, pair] > blame[:, asked]
            blame[is_more, asked] = odd[is_more, pair]
            is_first = seen.pairs[:, pair] == 0
            if self._by is not None:
                is_more |= is_first & ~is_new[:, given]
            notes[is_more, asked] = 2 * given + is_first[is_more]
        return Verdict(blame.sum(1), blame, notes, seen)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        seen: _Seen = verdict.work
        some = slice(-_FITTED, None)
        for way in range(2):
            likelihoods = np.log(self._lift(seen, way, _CONCENTRATIONS, some)).sum(0)
            self._fits[way] = 0.8 * self._fits[way] + likelihoods
        self._sketch.count(seen.keys)
        self._distinct += (seen.singles == 0).sum(0)
        self._rows += len(rows)
        return {}

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        names = [column.name for column in self._columns]
        remarks = [f": {how} for this {name}" for name in names for how in ("rare", "first time")]
        remark = pl.Series(["", *remarks]).gather(np.nan_to_num(notes).astype(np.int64) + 1)
        labels = [
            f"{column.name} (time of day)" if column.kind == "time" else column.name
            for column in self._columns
        ]
        return pl.Series(labels).gather(parts) + remark

    def state_dict(self) -> dict[str, Any]:
        return {
            "sketch": self._sketch.state_dict(),
            "rows": self._rows,
            "distinct": self._distinct,
            "fits": self._fits,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sketch.load_state_dict(state["sketch"])
        self._rows = state["rows"]
        self._distinct = state["distinct"]
        self._fits = state["fits"]
