"""Guess a column's role from its name, its type and a sample of its values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from subspan.kg.graph.schema import Column, Kind
from subspan.kg.io.database.values import DATE, NUMBER, NUMERIC

GIVEN_ROLES = ("key", "relation", "label", "text", "number", "date", "ignore")
SECRET = "it looks like a secret"
EMPTY = "it is empty"

_SECRET_NAME = (
    r"pass(word|wd|phrase|code|hash)|secret(?!ar)|credential|token\b|"
    r"\b(pass|pwd?|pw ?hash|salt|t?otp|pin|cvv|cvc|ssn|jwt|cookie|tokens)\b|"
    r"\b(api|private|access|auth|session|signing|encryption|license|activation|reset) ?key|"
    r"\bsession (id|data)|\b(recovery|backup|reset|verification) codes?|"
    r"\b(card|cc) (number|num|no)\b|\bsecurity (stamp|answer)"
)
_SECRET_NUMBER = r"\b(password|passwd|passcode|pin|cvv|cvc|ssn|otp|(card|cc) (number|num|no))$"
_SECRET_VALUE = r"^(\$(2[abxy]?|argon2\w*|scrypt|[156y])\$|pbkdf2[_:]|eyJ[\w-]+\.eyJ|-----BEGIN )"
_CODE = r"\b(id|code|zip|zipcode|postcode|phone|isbn|no)$"
_FIRST_NAME = "(first|given|fore) ?name"
_LAST_NAME = "(last|family|sur) ?name"
_FEW_NUMBERS = 20
_MAX_DISTINCT_SHARE = 0.7  # of a column of text that is a relation
_MAX_MEAN_LENGTH = 100
_NEARLY_ALL = 0.9


def is_secret(table: str, column: Column) -> bool:
    """Say whether a column's name suggests a password, a token or the like."""
    words = _words(column.name)
    if column.kind in ("boolean", "date"):
        return False
    if column.kind in NUMERIC:
        return bool(re.search(_SECRET_NUMBER, words))
    is_vague = words in ("key", "value", "hash", "digest")  # as in the table auth_token
    return bool(re.search(_SECRET_NAME, f"{_words(table)} {words}" if is_vague else words))


def loose_kind(declared: Kind, values: Sequence[Any]) -> Kind:
    """Return the kind of a SQLite column, whose values need not be of the declared type."""
    types = [type(value) for value in values if value not in (None, "")]
    if not types or declared not in (*NUMERIC, "other"):
        return declared
    if types.count(int) + types.count(float) >= _NEARLY_ALL * len(types):
        return "decimal" if declared == "other" else declared
    return "binary" if 2 * types.count(bytes) > len(types) else "other"


def role_of(column: Column, cells: pl.Series) -> tuple[str, str]:
    """Return the role that a column's filled cells suggest, and the reason if it is `ignore`."""
    count, distinct = len(cells), cells.n_unique()
    if column.kind == "binary":
        return "ignore", "it is binary"
    if not count:
        return "ignore", EMPTY
    if cells.str.contains(_SECRET_VALUE).any():
        return "ignore", SECRET
    if column.kind == "date" or cells.str.contains(f"^{DATE}$").sum() >= _NEARLY_ALL * count:
        return "date", ""
    if column.kind == "boolean":
        return "relation", ""
    is_repeated = distinct <= _MAX_DISTINCT_SHARE * count
    is_code = is_code_name(column.name)
    if column.kind in NUMERIC and not is_code:
        return "relation" if are_few_numbers(cells) else "number", ""
    if is_repeated and cells.str.len_chars().sum() <= _MAX_MEAN_LENGTH * count:
        return "relation", ""
    if is_code and cells.str.contains(f"^{NUMBER}$").all():
        return "ignore", "its codes seldom repeat"
    return "text", ""


def is_code_name(name: str) -> bool:
    """Say whether a column's name suggests codes, which measure nothing even if they are digits."""
    return bool(re.search(_CODE, _words(name)))


def are_few_numbers(cells: pl.Series) -> bool:
    """Say whether a column has so few different numbers that they are categories."""
    return cells.n_unique() <= min(_FEW_NUMBERS, len(cells) / 3)


def label_columns(table: str, cells: Mapping[str, pl.Series]) -> list[str]:
    """Return the columns that make a row's label: a first and a last name, or else one name."""

    def named(pattern: str) -> list[str]:
        return [name for name in cells if re.fullmatch(pattern, _words(name))]

    first, last = named(_FIRST_NAME), named(_LAST_NAME)
    if first and last:
        return [first[0], last[0]]
    own = re.escape(_words(table).removesuffix("s"))
    for pattern in (f"(full |display |{own}s? ?)?name", f"({own}s? )?(title|label)", ".*name"):
        for name in named(pattern):
            if 3 * cells[name].n_unique() > len(cells[name]):  # or it names something else
                return [name]
    return []


def in_label_order(columns: Sequence[Column]) -> list[Column]:
    """Put a last name after the other parts of a label."""
    return sorted(columns, key=lambda column: bool(re.fullmatch(_LAST_NAME, _words(column.name))))


def _words(name: str) -> str:
    """Return `apiKey` or `API_KEY` as `api key`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])", " ", name).lower().strip()
