"""Dates as people write them, read as seconds since 1970."""

from typing import Literal

import polars as pl

Order = Literal["day first", "month first"]
DAYS_IN_YEAR = 365.2425
_YEAR_LAST = r"^(\d\d?)[-/](\d\d?)[-/](\d{4})"
_MONTHS = [f"-{name}-" for name in "jan feb mar apr may jun jul aug sep oct nov dec".split()]  # noqa: SIM905
_NAME = r"([A-Za-z]{3})[A-Za-z]*\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_DATE = r"^(\d{4}|[-+]\d{4,5})[-/.](\d\d?)[-/.](\d\d?)"
_CLOCK = r"(?:[T _:,-]+(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))?.*|Z| UTC)?$"
_ZONE = r"\d:\d\d(?:[.,]\d+)? ?(?:[AaPp][Mm] )?(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?$"
_EXCEL_1970 = 25_569  # the number of that year's first day
# Rewritings to a full date. Wikidata writes 00 for a month or a day that is not known.
_PARTIAL = {
    r"^([-+]?\d{4}-\d\d(?:-\d\d)?) ?[-+]\d\d:?\d\d$": "$1",  # a zone, but no time
    r"^([-+]?\d{4,5})-00-00": "$1-1-1",
    r"^([-+]?\d{4,5}-\d\d)-00": "$1-1",
    r"^([-+]?\d{4,5})[-/](\d\d?)Z?$": "$1-$2-1",
}
# These forms could be codes or versions, so they are read only in a column known to hold dates.
_TERSE = {
    r"^(\d{4})(\d\d)(\d\d)$": "$1-$2-$3",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)[T ]?(\d\d)(\d\d)(\d\d)(Z|[-+]\d+)?$": "$1-$2-$3 $4:$5:$6$7",
    r"^((?:19|20)\d\d)(\d\d)$": "$1-$2-1",
    r"^(\d{4})$": "$1-1-1",
    r"^(\d\d?)[-/](\d{4})$": "$2-$1-1",
    rf"^{_NAME}[- ](\d{{4}})$": "$2-$1-1",
    r"^(\d\d?[-/. ]\w+[-/. ])([0-6]\d)($|[ ,T])": "${1}20$2$3",
    r"^(\d\d?[-/. ]\w+[-/. ])([7-9]\d)($|[ ,T])": "${1}19$2$3",
}


def order_of(dates: pl.Series) -> Order | None:
    """Say which comes first in dates such as 13/03/2026, if a number above 12 shows it."""
    first, second = (dates.str.extract(_YEAR_LAST, part).cast(int).gt(12).any() for part in (1, 2))
    return None if first == second else "day first" if first else "month first"


def full_dates(cells: pl.Expr, order: Order | None) -> pl.Expr:
    """Read dates that have a year, a month and a day, and perhaps a time. Zones are ignored.

    Anything else gives null, and so does 03/04/2020 without an `order`.
    """
    if order:
        cells = cells.str.replace(_YEAR_LAST, "$3-$2-$1" if order == "day first" else "$3-$1-$2")
    year_first = (
        cells.str.replace(r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
        .str.replace(r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4})", "$3-$2-$1")
        .str.replace(rf"^{_DAY}[-/ ]{_NAME},?[-/ ](\d{{4}})", "$3-$2-$1")
        .str.replace(rf"^{_NAME} {_DAY},? (\d{{4}})", "$3-$1-$2")
        .str.replace_many(
            _MONTHS, [f"-{number}-" for number in range(1, 13)], ascii_case_insensitive=True
        )
    )
    parts = year_first.str.extract_groups(_DATE + _CLOCK).struct
    day = pl.concat_str(parts[0], parts[1], parts[2], separator="-").str.to_date(
        "%Y-%m-%d", strict=False
    )
    hour, minute, second = (
        parts[place].cast(pl.Float64, strict=False).fill_null(0) for place in (3, 4, 5)
    )
    shift = (
        pl.when(cells.str.contains(r"(?i)\d ?pm\b"))
        .then(12)
        .when(cells.str.contains(r"(?i)\d ?am\b"))
        .then(0)
    )
    clock = 3600 * pl.coalesce(hour % 12 + shift, hour) + 60 * minute + second
    return pl.when(hour <= 24, minute < 60).then(86400.0 * day.cast(pl.Int32) + clock)


def with_day(cells: pl.Expr) -> pl.Expr:
    """Rewrite a month, such as 2020-03, as its first day."""
    return _rewritten(cells, _PARTIAL)


def any_dates(cells: pl.Series, order: Order) -> pl.Series:
    """Read a column that is known to hold dates, so numbers are dates too. Zones count."""
    cell = pl.col("cell")
    plain = cell.str.normalize("NFKC").str.strip_chars().str.replace_all(r"\s+", " ")
    full = with_day(_rewritten(plain, _TERSE))
    full = full.str.replace(r"^(\d\d?)\.(\d\d?)\.(\d{4})", "$1/$2/$3")  # so that `order` applies
    number = plain.str.replace(",", ".").cast(pl.Float64, strict=False)
    table = cells.to_frame("cell").select(cell=full, number=number)
    written = full_dates(cell, order) - _zone(cell)
    return table.select(pl.coalesce(written, _numbered(pl.col("number")))).to_series()


def _rewritten(cells: pl.Expr, forms: dict[str, str]) -> pl.Expr:
    for pattern, replacement in forms.items():
        cells = cells.str.replace(pattern, replacement)
    return cells


def _zone(cells: pl.Expr) -> pl.Expr:
    """Return by how many seconds each time is ahead of UTC."""
    parts = cells.str.extract_groups(_ZONE).struct
    hours, minutes = (parts[place].cast(pl.Int32, strict=False).fill_null(0) for place in (1, 2))
    return pl.when(parts[0] == "-").then(-60).otherwise(60) * (60 * hours + minutes)


def _numbered(number: pl.Expr) -> pl.Expr:
    """Read years, Excel's days, and Unix time in seconds down to nanoseconds.

    The gaps between their ranges give null, so that a counter is refused and not misread.
    """
    size = number.abs()
    units = 1000.0 ** ((size.log10() - 8) // 3)
    return (
        pl.when(size < 10_000)
        .then((number - 1970) * DAYS_IN_YEAR * 86400)
        .when(number.is_between(15_000, 80_000))
        .then((number - _EXCEL_1970) * 86400)
        .when(size.is_between(1e8, 1e19))
        .then(number / units)
    )
