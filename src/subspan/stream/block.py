"""A block of events on its way to the scores file."""

from functools import partial

import numpy as np
import polars as pl

from subspan.stream.choose import Scorer
from subspan.stream.detectors.detector import Numbers
from subspan.stream.scores_file import Scores

_CONTRIBUTORS = 3


class Block:
    """Events, the rows that the sound ones among them make, and their scores so far.

    The first `written` of them are in the file already.
    """

    def __init__(self, events: pl.DataFrame, scorer: Scorer, written: int) -> None:
        rows, problems = scorer.encoder(events)
        self._events = events.with_columns(problem=problems)
        self._detector = scorer.detector
        self._places = np.flatnonzero(problems.is_null().to_numpy())
        self.rows = rows[self._places]
        self.taken = 0
        self._scores = np.full(events.height, np.nan, np.float32)
        self._blamed = np.full((events.height, _CONTRIBUTORS), np.nan)
        self._notes = np.full((events.height, _CONTRIBUTORS), np.nan)
        self._counted = 0
        self._written = written

    def record(self, scores: Numbers, blame: Numbers, notes: Numbers | None) -> None:
        """Note the next rows' scores, and the parts that stand out."""
        places = self._places[self.taken : self.taken + len(scores)]
        self.taken += len(scores)
        self._scores[places] = scores
        rows = np.unique(np.flatnonzero(blame > 0) // max(blame.shape[1], 1))
        left = blame[rows]
        for rank in range(_CONTRIBUTORS if len(rows) else 0):
            most = left.argmax(1)
            is_named = left[np.arange(len(rows)), most] > 0
            self._blamed[places[rows], rank] = np.where(is_named, most, np.nan)
            if notes is not None:
                self._notes[places[rows], rank] = notes[rows, most]
            left[np.arange(len(rows)), most] = 0

    def write(self, scores: Scores) -> int:
        """Write the events up to the first unscored one, and return how many more are done."""
        end = (
            int(self._places[self.taken]) if self.taken < len(self._places) else self._events.height
        )
        if self._written < end:
            rows = slice(self._written, end)
            values = pl.Series(self._scores[rows], nan_to_null=True)
            scores.write(self._events[rows], values, partial(self._contributors, rows))
        more = end - self._counted
        self._counted = end
        self._written = max(end, self._written)
        return more

    def _contributors(self, rows: slice) -> pl.Series:
        """Put the parts into words. Few rows have any, and two detectors may name one column."""
        joined = pl.Series(dtype=pl.String).clear(rows.stop - rows.start)
        named = np.flatnonzero(~np.isnan(self._blamed[rows, 0]))
        events = self._events[rows][named]
        blamed = self._blamed[rows][named].T
        names: list[pl.Series] = []
        for parts, notes in zip(blamed, self._notes[rows][named].T, strict=True):
            numbers = pl.Series(parts, nan_to_null=True).cast(pl.Int64)
            words = self._detector.name(events, numbers, notes)
            for earlier in names:
                words = words.set(words.eq(earlier).fill_null(False), None)
            names.append(words)
        text = pl.select(pl.concat_str(names, separator="; ", ignore_nulls=True)).to_series()
        return joined.scatter(named, text) if len(named) else joined
