"""From cells of text to numbers. Each is read alone, so where a block ends changes nothing."""

import zlib
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.tables.numbers import Mark, as_numbers, could_group, must_group

Order = Literal["day first", "month first"]
YEAR_LAST = r"^(\d\d?)[-/](\d\d?)[-/](\d{4})"
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"]
_NORMAL = ["-", "false", "no", "none", "normal", "benign"]
_MONTHS = [f"-{name}-" for name in "jan feb mar apr may jun jul aug sep oct nov dec".split()]  # noqa: SIM905
_HUGE = 1e100  # whose square is still finite
_CLOCK = r"(?:[T _:,-]+(\d\d?)[:.](\d\d)(?:[:.](\d\d))?.*)?$"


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
    if order:
        cells = cells.str.replace(YEAR_LAST, "$3-$2-$1" if order == "day first" else "$3-$1-$2")
    year_first = (
        cells.str.replace(r"^(\d\d?)\.(\d\d?)\.(\d{4})", "$3-$2-$1")
        .str.replace(r"^(\d\d?)[-/ ]([A-Za-z]{3})[A-Za-z]*[-/ ](\d{4})", "$3-$2-$1")
        .str.replace(r"^([A-Za-z]{3})[A-Za-z]* (\d\d?),? (\d{4})", "$3-$1-$2")
        .str.replace_many(
            _MONTHS, [f"-{number}-" for number in range(1, 13)], ascii_case_insensitive=True
        )
    )
    parts = year_first.str.extract_groups(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)" + _CLOCK).struct
    day = pl.concat_str(parts[0], parts[1], parts[2], separator="-").str.to_date(
        "%Y-%m-%d", strict=False
    )
    hour, minute, second = (
        parts[place].cast(pl.Float64, strict=False).fill_null(0) for place in (3, 4, 5)
    )
    shift = (
        pl.when(cells.str.contains(r"(?i)\d ?pm$"))
        .then(12)
        .when(cells.str.contains(r"(?i)\d ?am$"))
        .then(0)
    )
    written = day.dt.epoch("s") + 3600 * pl.coalesce(hour % 12 + shift, hour) + 60 * minute + second
    count = plain_numbers(cells).clip(0, 4e12)
    return pl.coalesce(written, pl.when(count > 1e11).then(count / 1000).otherwise(count))


def order_of(dates: pl.Series) -> Order | None:
    """Say which comes first in dates such as 13/03/2026, if a number above 12 shows it."""
    first, second = (dates.str.extract(YEAR_LAST, part).cast(int).gt(12).any() for part in (1, 2))
    return None if first == second else "day first" if first else "month first"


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
