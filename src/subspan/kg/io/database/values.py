"""Spell a database's values as text, in the same way for every dialect."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from subspan.kg.graph.schema import Kind, Limits

DATE = r"\d{4}-[01]\d-[0-3]\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
NUMBER = r"-?[0-9]+(\.[0-9]+)?"
NUMERIC = ("integer", "decimal", "float")
_PAIRS = [("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")]
BOOLEANS = {word: truth for pair in _PAIRS for word, truth in zip(pair, _PAIRS[1], strict=True)}
"""The meaning of each spelling, in lower case."""
_ANY_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"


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
        return cells.str.to_lowercase().replace_strict(BOOLEANS, default=cells)
    if kind == "padded":
        return cells.str.strip_chars_end(" ")
    return _short_dates(cells) if kind == "date" else cells


def boolean_spellings(values: Sequence[Any]) -> tuple[str, str]:
    """Return false and true in the style that most of a column's values have."""
    styles: Counter[tuple[str, str]] = Counter()
    for text, count in Counter(map(str, values)).items():
        for false, true in _PAIRS:
            for case in (str.lower, str.upper, str.title):
                styles[case(false), case(true)] += count * (text in (case(false), case(true)))
    return max(styles, key=styles.__getitem__, default=_PAIRS[0])


def fits(limits: Limits, text: str) -> bool:
    """Say whether a column can store a value, without cutting or rounding it."""
    if limits.length is not None and len(text) > limits.length:
        return False
    if limits.pattern is not None and not re.fullmatch(limits.pattern, text):
        return False
    number = parse_number(text)
    if number is None or limits.bounds is None:
        return True
    least, largest = map(Decimal, limits.bounds)
    decimals = len(number_text(number).partition(".")[2])
    return least <= number <= largest and (limits.scale is None or decimals <= max(limits.scale, 0))


def parse_number(text: str) -> Decimal | None:
    """Return None if the text is no number."""
    return Decimal(text) if re.fullmatch(_ANY_NUMBER, text) else None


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
