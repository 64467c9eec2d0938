"""From blocks of text cells to rows of numbers. Nothing here depends on what has been learned."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.stream import cells
from subspan.stream.columns import Column
from subspan.stream.read import Events
from subspan.stream.settings import StreamSettings

Rows = NDArray[np.float64]
"""Events as numbers, one to a row. NaN is a missing value, and a row of them is padding."""
_TOKEN = r"""[^\s,;=|()\[\]{}"']+"""
_DIGITS = r"\b(0x)?[0-9a-f]*\d[0-9a-f]*\b|\d+"
_QUANTITY = r"^([-+]?\d+(?:\.\d+)?)[A-Za-zµ%/]{0,4}[.:]?$"
_MOMENT = (
    r"^(\d\d?:\d\d|\d{4}[-/.]\d\d?[-/.]\d\d|\d\d?[-/]\w{1,3}[-/]\d\d)"
    r"|^(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)$"
)
BLANK = 0.0
"""The shape of a token that has a digit in it, or is part of a date."""


class TableEncoder:
    """A row holds the numbers, then the hashes of the categories, then the times in seconds."""

    def __init__(self, columns: list[Column], events: Events, settings: StreamSettings) -> None:
        self._settings = settings
        self._separator = events.separator
        self._keys = {column.name: events.key(column.name) for column in columns}
        self.numbers, self.categories, self.times = (
            [column for column in columns if column.kind == kind]
            for kind in ("number", "category", "time")
        )
        self.columns = [*self.numbers, *self.categories, *self.times]

    def places(self, columns: Sequence[Column]) -> list[int]:
        """Return where some columns are in a row."""
        place_of = {column.name: place for place, column in enumerate(self.columns)}
        return [place_of[column.name] for column in columns]

    def __call__(self, block: pl.DataFrame) -> tuple[Rows, pl.Series]:
        """Return events as numbers, and each row's problem, if any."""
        keys = self._keys
        values = block.select(
            "line", *(cells.plain_numbers(pl.col(keys[column.name])) for column in self.numbers)
        )
        readings = []
        problems = []
        for column in (*self.numbers, *self.times):
            key = keys[column.name]
            cell = pl.col(key)
            if column.kind == "time":
                reading = cells.times(cell, self._settings.time_format, column.order)
            elif column.decimal == "," or values[key].has_nulls():
                reading = cells.numbers(cell, self._separator, column.decimal)
            else:
                continue
            readings.append(reading.alias(key))
            is_bad = pl.col(key).is_null() & ~cells.is_missing(pl.lit(block[key]))
            problem = f"no {column.kind} in the column {column.name}, but "
            problems.append(pl.when(is_bad).then(problem + pl.lit(block[key]).str.head(50)))
        values = values.with_columns(block.select("problem", *readings))
        rows = np.empty((block.height, len(self.columns)))
        for i, column in enumerate(self.columns):
            key = keys[column.name]
            rows[:, i] = (
                cells.hashed(block[key].fill_null("")) if column.slots else values[key].to_numpy()
            )
        return rows, values.select(pl.coalesce("problem", *problems)).to_series()


class LineEncoder:
    """A row holds a run of `width` numbers for each way in which a line's tokens are seen.

    The network sees their hashes, with digits masked. Templates see each token's shape, and then
    its value: a quantity as the negative of 1 + log(1 + |x|), a moment as NaN, and else its hash.
    """

    def __init__(self, settings: StreamSettings) -> None:
        self._settings = settings
        self.width = settings.tokens + 1

    def _tokens(self, block: pl.DataFrame, end: str) -> pl.Series:
        words = block["0"].fill_null("").str.extract_all(_TOKEN)
        return words.list.head(self._settings.tokens).list.concat(pl.Series([[end]]))

    def __call__(self, block: pl.DataFrame) -> tuple[Rows, pl.Series]:
        """Return lines as numbers, and each one's problem, if any."""
        tokens = self._tokens(block, "\n")
        flat = tokens.explode(empty_as_null=False)
        runs = []
        if "network" in self._settings.detectors:
            masked = flat if self._settings.digits else flat.str.replace_all(_DIGITS, "0")
            runs.append(cells.hashed(masked))
        if "templates" in self._settings.detectors:
            runs += _shapes_and_values(flat)
        rows = np.full((block.height, len(runs), self.width), np.nan)
        is_token = np.arange(self.width) < tokens.list.len().to_numpy()[:, None]
        for place, run in enumerate(runs):
            rows[:, place][is_token] = run
        return rows.reshape(block.height, -1), block["problem"]

    def name(self, block: pl.DataFrame, places: pl.Series) -> pl.Series:
        """Return one token of each line, or null for a place that is null."""
        names = self._tokens(block, "(end)").list.get(places.fill_null(0), null_on_oob=True)
        return names.str.head(50).set(places.is_null(), None)


def _shapes_and_values(tokens: pl.Series) -> list[Rows]:
    is_moment = tokens.str.contains(_MOMENT).to_numpy()
    hashes = cells.hashed(tokens)
    shapes = np.where(is_moment | tokens.str.contains(r"\d").to_numpy(), BLANK, hashes)
    quantities = tokens.str.extract(_QUANTITY).cast(pl.Float64).abs().clip(0, 1e100).to_numpy()
    values = np.where(np.isnan(quantities), hashes, -1 - np.log1p(quantities))
    return [shapes, np.where(is_moment, np.nan, values)]


Encoder = TableEncoder | LineEncoder
