"""Spell a database's values as text, in the same way for every dialect."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from subspan.kg.graph.schema import Kind

DATE = r"\d{4}-[01]\d-[0-3]\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
NUMBER = r"-?[0-9]+(\.[0-9]+)?"
NUMERIC = ("integer", "decimal", "float")
_BOOLEANS = {"1": "true", "0": "false"}


def as_text(values: Sequence[Any], kind: Kind) -> pl.Series:
    """Return a column's values as text. SQLite allows a value of any type in any column."""
    types = set(map(type, values)) - {type(None)}
    if types == {int}:
        cells = pl.Series(values, dtype=pl.Int128).cast(pl.String)
    elif types == {str}:
        cells = pl.Series(values, dtype=pl.String)
    else:
        cells = pl.Series([_text_of(value, kind) for value in values], dtype=pl.String)
    if kind == "boolean":
        return cells.replace(_BOOLEANS)
    if kind == "padded":
        return cells.str.strip_chars_end(" ")
    return _short_dates(cells) if kind == "date" else cells


def number_text(number: Decimal) -> str:
    """Spell a number without an exponent or trailing zeros, so that 99.00 is 99."""
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _text_of(value: Any, kind: Kind) -> str | None:
    if value is None:
        return None
    if type(value) is float and 1e-4 <= abs(value) < 1e16:  # it has no exponent, and this is faster
        return repr(value).removesuffix(".0")
    if isinstance(value, float | Decimal):
        return number_text(Decimal(str(value)))
    if isinstance(value, bytes | memoryview):
        return value.hex() if kind == "binary" else None
    return str(int(value) if isinstance(value, bool) else value)


def _short_dates(cells: pl.Series) -> pl.Series:
    """Leave out the zone UTC, a fraction's trailing zeros, and midnight."""
    short = (
        cells.str.replace("T", " ", literal=True)
        .str.replace(r"(Z|\+00(:?00)?)$", "")
        .str.replace(r"\.0+$|(\.\d*[1-9])0+$", "${1}")
        .str.replace(r" 00:00(:00)?$", "")
    )
    return short.zip_with(cells.str.contains(f"^{DATE}$").fill_null(False), cells)
