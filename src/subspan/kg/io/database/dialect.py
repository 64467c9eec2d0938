"""Write names, values and comparisons in a database's SQL, so that text always stays text."""

import itertools
import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from subspan.kg.graph.schema import Column
from subspan.kg.io.database.values import BOOLEANS, DATE, NUMERIC, fits, number_text, parse_number

_PADDING = " 0:.+Z"  # the characters of midnight, of an empty fraction and of the zone UTC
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

    def table(self, sql_name: tuple[str, ...], has_children: bool) -> str:
        """Name a table's own rows, without those of the tables that inherit from it."""
        return ("ONLY " if has_children else "") + self.identifier(*sql_name)

    def has_spellings(self, column: Column) -> bool:
        """Say whether the text that a value was read as leaves open how it is stored."""
        return self.name == "sqlite" and column.kind in ("date", "boolean", "other")

    def value(self, column: Column, text: str) -> str:
        """Return the literal to store in a column. It must fit the column's type."""
        if not fits(column.limits, text):
            raise Unwritable(f"{text!r} does not fit {column.name}, whose type cannot hold it")
        if column.kind in NUMERIC:
            number = parse_number(text)
            if number is None or (column.kind == "integer" and number != int(number)):
                raise Unwritable(f"{text!r} does not fit {column.name}, which is {column.kind}")
            # PostgreSQL would widen a `real` to compare it with a bare number.
            is_quoted = self.name == "postgresql" and column.kind == "float"
            return self._text(number_text(number)) if is_quoted else number_text(number)
        if column.kind == "boolean":
            if not (truth := BOOLEANS.get(text.lower())):
                raise Unwritable(f"{text!r} is neither true nor false")
            if self.name == "postgresql":
                return truth.upper()
            word = column.booleans[truth == "true"]
            return word if word.isdecimal() else self._text(word)
        if column.kind == "binary":
            return self._bytes(text)
        if column.kind == "date" or column.role == "date":
            if not _is_date(text):
                raise Unwritable(f"{text!r} is not a date")
            return self._text(text.replace("T", " "))
        return self._text(text)

    def equals(self, column: Column, text: str) -> str:
        """Return the condition that a column holds the value that was read as `text`."""
        name = self.identifier(column.name)
        number = parse_number(text)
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
        if column.kind == "boolean" and (truth := BOOLEANS.get(text.lower())):
            words = ", ".join(_quoted(word) for word in BOOLEANS if BOOLEANS[word] == truth)
            return f"lower({name}) IN ({words})"
        if column.role == "date" and re.fullmatch(DATE, text):  # it was read as a point in time
            return f"julianday({name}) = julianday({literal})"
        if column.kind == "date" and re.fullmatch(DATE, text):
            return _is_spelling_of(name, text.replace("T", " "))
        if number is None:
            return f"{name} = {literal}"
        if column.kind in NUMERIC:
            return f"{name} = {number_text(number)}"
        if column.role == "number":
            return f"CAST({name} AS REAL) = {number_text(number)}"
        if column.kind == "other" and number_text(number) == text:
            return f"{name} IN ({text}, {literal})"
        return f"{name} = {literal}"

    def has_no_row(self, table: str, condition: str) -> str:
        """Return the condition that no row of a table meets another condition."""
        query = f"SELECT 1 FROM {table} WHERE {condition}"
        if self.name in ("mysql", "mariadb"):  # they read only a copy of the table that is updated
            query = f"SELECT 1 FROM ({query} LIMIT 1) AS found"
        return f"NOT EXISTS ({query})"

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


def _is_date(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return bool(re.fullmatch(DATE, text))


def _is_spelling_of(name: str, date: str) -> str:
    """Match the dates in SQLite that are read as `date`. Its functions round to milliseconds."""
    cell = f"replace({name}, 'T', ' ')"
    if re.search(" .*[-+]", date):  # with another zone than UTC, nothing was left out
        return f"{cell} = {_quoted(date)}"
    condition = f"rtrim({cell}, '{_PADDING}') = {_quoted(date.rstrip(_PADDING))}"
    if re.search(r" \d\d:\d\d(:00)?$", date):  # 10:30 and 10:30:00 are two names
        condition += f" AND substr({name}, 17, 1) {'=' if date[16:] else '<>'} ':'"
    return condition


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
