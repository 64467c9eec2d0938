"""A block of events on its way to the scores file."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from subspan.stream.model import EventModel
from subspan.stream.scores_file import Scores

_CONTRIBUTORS = 3


class Block:
    """Events, the rows that the sound ones among them make, and their scores so far.

    The first `written` of them are in the file already.
    """

    def __init__(self, events: pl.DataFrame, model: EventModel, written: int) -> None:
        rows, problems = model.encode(events)
        self._events = events.with_columns(problem=problems)
        self._model = model
        self._places = np.flatnonzero(problems.is_null().to_numpy())
        self.rows = rows[self._places]
        self.taken = 0
        self._scores = np.full(events.height, np.nan, np.float32)
        self._blamed = np.full((events.height, _CONTRIBUTORS), np.nan)
        self._counted = 0
        self._written = written

    def record(self, scores: np.typing.NDArray[Any], blame: np.typing.NDArray[Any]) -> None:
        """Note the next rows' scores, and the parts that stand out. `blame` is overwritten."""
        places = self._places[self.taken : self.taken + len(scores)]
        self.taken += len(scores)
        self._scores[places] = scores
        rows = np.arange(len(scores))
        for rank in range(_CONTRIBUTORS):
            most = blame.argmax(1)
            self._blamed[places, rank] = np.where(blame[rows, most] > 0, most, np.nan)
            blame[rows, most] = 0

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
        names = (
            self._model.name(self._events[rows], pl.Series(parts, nan_to_null=True).cast(pl.Int64))
            for parts in self._blamed[rows].T
        )
        joined = pl.concat_str(names, separator="; ", ignore_nulls=True)
        return pl.select(joined.replace("", None)).to_series()
