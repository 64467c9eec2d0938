"""From cells of text to numbers. Each is read alone, so where a block ends changes nothing."""

import zlib

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.tables.dates import Order, full_dates
from subspan.tables.numbers import Mark, as_numbers, could_group, must_group

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"]
_NORMAL = ["-", "false", "no", "none", "normal", "benign"]
_HUGE = 1e100  # whose square is still finite


def is_missing(cells: pl.Expr) -> pl.Expr:
    """Say which cells hold no value."""
    return cells.str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)


def plain_numbers(cells: pl.Expr) -> pl.Expr:
    """Read numbers as programs write them, which is quick."""
    return cells.cast(pl.Float64, strict=False).fill_nan(None).clip(-_HUGE, _HUGE)


def numbers(cells: pl.Expr, separator: str, decimal: Mark | None = None) -> pl.Expr:
    """Read numbers as people write them too.

    If the `decimal` mark is unknown, 1.234 has one, and so has 1,234 between semicolons.
    """
    commas_group = (
        could_group if decimal == "." or (decimal is None and separator != ";") else must_group
    )
    points_group = could_group if decimal == "," else must_group
    return plain_numbers(as_numbers(cells, commas_group(cells, ","), points_group(cells, ".")))


def times(cells: pl.Expr, form: str | None, order: Order | None = None) -> pl.Expr:
    """Read times as seconds since 1970 by the clock that wrote them, whose zone is left aside."""
    if form:
        return (
            cells.str.to_datetime(form, time_unit="ms", strict=False).dt.epoch("s").cast(pl.Float64)
        )
    written = full_dates(cells, order).floor()
    count = plain_numbers(cells).clip(0, 4e12)
    return pl.coalesce(written, pl.when(count > 1e11).then(count / 1000).otherwise(count))


def is_positive(labels: pl.Expr) -> pl.Expr:
    """Say which labels mark an anomaly. A missing one says neither."""
    word = labels.str.strip_chars().str.to_lowercase()
    is_normal = word.is_in(_NORMAL) | word.str.contains(r"^[-+]?(0+[.,]?0*|\.0+)(e[-+]?\d+)?$")
    return pl.when(is_normal | ~is_missing(labels)).then(~is_normal)


def hashed(values: pl.Series) -> NDArray[np.float64]:
    """Return each value's CRC, or NaN for null. Polars' hash changes between its releases."""
    distinct = values.drop_nulls().unique()
    codes = pl.Series(
        [zlib.crc32(value.encode()) for value in distinct.to_list()], dtype=pl.Float64
    )
    return values.replace_strict(distinct, codes, default=None, return_dtype=pl.Float64).to_numpy()
