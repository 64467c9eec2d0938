"""Write names, values and comparisons in a database's SQL, so that text always stays text."""

import itertools
import re
from dataclasses import dataclass
from decimal import Decimal

from subspan.kg.graph.schema import Column
from subspan.kg.io.database.values import DATE, NUMERIC, number_text

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"
_EXACT_DIGITS = 15  # a float keeps this many
_TOLERANCE = Decimal("1e-14")
_MAX_PARTS = 500  # SQLite limits an expression's depth
_QUOTES = {"mysql": ("`", "`"), "mariadb": ("`", "`"), "mssql": ("[", "]")}
_BEGIN = {
    "postgresql": ["BEGIN", "SET LOCAL client_encoding = 'UTF8'", "SET LOCAL TIME ZONE 'UTC'"],
    "sqlite": ["BEGIN"],
    "mssql": ["SET XACT_ABORT ON", "BEGIN TRANSACTION"],
    "oracle": [],
}


class Unwritable(Exception):
    """A change cannot be written as SQL. The message says why."""


@dataclass(frozen=True)
class Dialect:
    """The SQL of the database that SQLAlchemy calls `name`."""

    name: str

    @property
    def begin(self) -> list[str]:
        """The statements that start a transaction."""
        return _BEGIN.get(self.name, ["START TRANSACTION"])

    @property
    def from_nothing(self) -> str:
        """What a SELECT of constants needs before its WHERE."""
        return " FROM DUAL" if self.name in ("mysql", "mariadb", "oracle") else ""

    def identifier(self, *parts: str) -> str:
        """Quote the name of a column, or of a table and its schema."""
        opening, closing = _QUOTES.get(self.name, ('"', '"'))
        quoted = []
        for part in parts:
            if re.search(r"[\x00-\x1f]", part):
                raise Unwritable(f"the name {part!r} has a control character")
            self._require_portable(part)
            if self.name == "oracle" and part.islower():  # SQLAlchemy lowers Oracle's capitals
                part = part.upper()
            quoted.append(opening + part.replace(closing, 2 * closing) + closing)
        return ".".join(quoted)

    def value(self, column: Column, text: str) -> str:
        """Return the literal to store in a column. It must fit the column's type."""
        if column.kind in NUMERIC:
            number = _number(text)
            if number is None or (column.kind == "integer" and number != int(number)):
                raise Unwritable(f"{text!r} does not fit {column.name}, which is {column.kind}")
            # PostgreSQL would widen a `real` to compare it with a bare number.
            is_quoted = self.name == "postgresql" and column.kind == "float"
            return self._text(number_text(number)) if is_quoted else number_text(number)
        if column.kind == "boolean":
            if text not in ("true", "false"):
                raise Unwritable(f"{text!r} is neither true nor false")
            return text.upper() if self.name == "postgresql" else str(int(text == "true"))
        if column.kind == "binary":
            return self._bytes(text)
        if column.kind == "date" or column.role == "date":
            if not re.fullmatch(DATE, text):
                raise Unwritable(f"{text!r} is not a date")
            return self._text(text.replace("T", " "))
        return self._text(text)

    def equals(self, column: Column, text: str) -> str:
        """Return the condition that a column holds the value that was read as `text`."""
        name = self.identifier(column.name)
        number = _number(text)
        if number is not None and column.kind in NUMERIC and _is_rounded(column, number):
            margin = abs(number) * _TOLERANCE
            low, high = number_text(number - margin), number_text(number + margin)
            return f"{name} BETWEEN {low} AND {high}"
        if self.name == "sqlite" and column.kind != "binary":
            return self._loosely_equals(column, text, number)
        is_cell = column.role == "relation"
        if self.name == "postgresql" and is_cell and column.kind in ("nested", "other"):
            name = f"CAST({name} AS text)"  # JSON has no =
        return f"{name} = {self.value(column, text)}"

    def _loosely_equals(self, column: Column, text: str, number: Decimal | None) -> str:
        """Compare in SQLite, where a column may hold values of any type."""
        name = self.identifier(column.name)
        literal = self._text(text)
        if column.kind == "boolean" and text in ("true", "false"):
            return f"{name} IN ({self.value(column, text)}, {literal})"
        if "date" in (column.kind, column.role) and re.fullmatch(DATE, text):
            return f"julianday({name}) = julianday({literal})"
        if number is None:
            return f"{name} = {literal}"
        if column.kind in NUMERIC:
            return f"{name} = {number_text(number)}"
        if column.role == "number":
            return f"CAST({name} AS REAL) = {number_text(number)}"
        if column.kind == "other" and number_text(number) == text:
            return f"{name} IN ({text}, {literal})"
        return f"{name} = {literal}"

    def is_empty(self, column: Column) -> str:
        """Return the condition that a cell gave no fact. Empty text gives none either."""
        name = self.identifier(column.name)
        if self.name == "sqlite" or column.kind in ("text", "padded"):
            return f"({name} IS NULL OR {name} = '')"
        return f"{name} IS NULL"

    def _text(self, text: str) -> str:
        """Return a literal on one line, without any character that a person could not see."""
        self._require_portable(text)
        if self.name == "postgresql" and "\0" in text:
            raise Unwritable("PostgreSQL's text cannot hold the character NUL")
        if self.name == "postgresql" and ("\\" in text or not text.isprintable()):
            # Unlike a plain literal, this does not depend on standard_conforming_strings.
            return "E" + _quoted("".join(map(_escaped, text)))
        if text.isprintable():
            return ("N" if self.name == "mssql" else "") + _quoted(text)
        parts = []
        for is_printable, characters in itertools.groupby(text, str.isprintable):
            run = "".join(characters)
            parts += [_quoted(run)] if is_printable else [f"char({ord(c)})" for c in run]
        if len(parts) > _MAX_PARTS:
            raise Unwritable("the text has too many control characters")
        return " || ".join(parts)

    def _require_portable(self, text: str) -> None:
        """Refuse what other databases or their clients interpret, depending on their settings."""
        is_plain = text.isprintable() and not re.search(r"\\|\$\(", text)
        is_plain = is_plain and not (self.name == "oracle" and "&" in text)
        if not (is_plain or self.name in ("sqlite", "postgresql")):
            raise Unwritable(f"{text!r} has a character that is not safe in {self.name}")

    def _bytes(self, digits: str) -> str:
        if not re.fullmatch(r"([0-9a-f]{2})*", digits):
            raise Unwritable(f"{digits!r} is not hexadecimal")
        forms = {"postgresql": "decode('{}', 'hex')", "mssql": "0x{}", "oracle": "HEXTORAW('{}')"}
        return forms.get(self.name, "X'{}'").format(digits)


def _number(text: str) -> Decimal | None:
    return Decimal(text) if re.fullmatch(_NUMBER, text) else None


def _is_rounded(column: Column, number: Decimal) -> bool:
    """Say whether a number may differ from the stored one, because it went through a float."""
    if column.role in ("key", "reference") or len(number.as_tuple().digits) <= _EXACT_DIGITS:
        return False
    return column.role == "number" or number != int(number)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _escaped(character: str) -> str:
    if character.isprintable():
        return character.replace("\\", "\\\\")
    named = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
    return named.get(character, f"\\U{ord(character):08X}")
