"""The options for reading a graph, and the counts that reading reports."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import polars as pl

from subspan.kg.graph.attributes import Attributes
from subspan.runtime.errors import InputError, listed, suggest

log = logging.getLogger(__name__)
Triples = Any
"""One table: a path, a Polars or pandas DataFrame, or rows."""
Tables = Any
"""One table or several: also a list of paths, a folder, a glob, `-`, or a Spark DataFrame."""
Columns = str | Sequence[str | int]
"""Names, or positions from 1. As one string, they are separated by commas."""
_LITERALS = (
    "statement(s) with a literal are left out of the facts, and describe their subjects. "
    "`keep_literals=True` makes entities of them"
)


class SideFiles(TypedDict, total=False):
    """The tables that describe entities.

    Attributes:
        labels: A table of ids and their labels.
        types: A table of ids and their types.
        text: A table of ids and their descriptions.
        numbers: A table of ids, attributes, and numbers or dates.
        nodes: A table with a row for each entity, and a header.
    """

    labels: Tables | None
    types: Tables | None
    text: Tables | None
    numbers: Tables | None
    nodes: Tables | None


class ReadOptions(SideFiles, total=False):
    """How to read a table whose layout cannot be guessed.

    Attributes:
        columns: The columns of head, relation and tail, by name or by position from 1: H,R,T.
        as_relation: The rows are pairs, and all have this relation.
        subject: The table is wide: each other column is a relation of this one.
        time: The column that dates each fact, by name or by position from 1. The latest facts are
            then the ones held out.
        roles: A role for a column: truth, denial, qualifier, list or ignore. For Table.Column of a
            database: key, relation, label, text, number, date or ignore.
        tables: The tables and views of a database to read, or a pattern such as sales.*. By
            default all tables of its default schema.
        skip_tables: The tables of a database to leave out, or a pattern.
        separate_ids: Each type, column or wide table has ids of its own.
        false: Facts that are known to be false.
        same: Pairs of names to merge, such as the list that kg duplicates gives. The name with
            most facts is kept, and the others become its aliases.
        null_values: The cells that mean no value, whose facts are left out. By default nan, None,
            NULL, N/A and the like, but not NA. An empty text makes them all names.
        header: Whether the first row is a header. By default it is guessed.
        separator: The character between cells. By default it is guessed.
        sheet: The sheet of a workbook to read. By default all are read.
        skip_bad_rows: Count bad rows and go on, and accept odd IRIs.
        keep_literals: Make entities of RDF's literals.
    """

    columns: Columns | None
    as_relation: str | None
    subject: str | int | None
    time: str | int | None
    roles: Mapping[str, str] | None
    tables: str | Sequence[str] | None
    skip_tables: str | Sequence[str] | None
    separate_ids: bool
    false: Tables | None
    same: Tables | None
    null_values: str | Sequence[str] | None
    header: bool | None
    separator: str | None
    sheet: str | None
    skip_bad_rows: bool
    keep_literals: bool


OTHER_FILES = (*SideFiles.__annotations__, "false", "same")
"""The reading options that take files."""


def names_in(option: str, value: Any) -> list[str]:
    """Return the names in an option that takes one name or a list. None gives no names."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value)]
    names = [str(name) for name in value]
    if not names:
        raise InputError(f"`{option}` is an empty list. Give at least one name, or leave it out.")
    return names


def require_known(options: Mapping[str, Any], kind: type = ReadOptions) -> None:
    """Refuse an argument that is no reading option."""
    known = kind.__annotations__
    for unknown in options.keys() - known.keys():
        raise InputError(f"Unknown argument {unknown!r}. {suggest(unknown, known)}")


@dataclass
class ReadReport:
    """Counts what reading found, besides the facts."""

    rows: int = 0
    """Rows of true facts, with repeats."""
    literals: int = 0
    bad_rows: int = 0
    titles: int = 0
    """Also comments and repeated headers."""
    first_bad_row: str = ""
    columns: list[dict[str, str]] = field(default_factory=list)
    """The `source`, `column` and `role` of each column of each table."""
    tables: list[dict[str, Any]] = field(default_factory=list)
    """What each table of a database, and each of its columns, became."""
    described: list[pl.DataFrame] = field(default_factory=list)
    """The statements of RDF whose tail is a literal."""
    nodes: list[Attributes] = field(default_factory=list)
    """What the files of facts say about their own nodes."""
    node_rows: list[tuple[str, pl.DataFrame]] = field(default_factory=list)
    """The name of each table that lists nodes among its facts, and those rows."""
    attributes: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each kind, the `entities` that have it, and its `unmatched` rows."""
    sources: list[pl.Series] = field(default_factory=list)
    """The entities in each file, sheet or table of true facts, if there are several."""
    incomplete: int = 0
    """Facts that are left out because a name is null, or one of the `placeholders`."""
    placeholders: set[str] = field(default_factory=set)
    real_names: set[str] = field(default_factory=set)
    """Words such as None that turned out to be no placeholders."""
    has_float_ids: bool = False
    _said: set[str] = field(default_factory=set)

    def note_bad_rows(self, count: int, first: str, are_skipped: bool) -> None:
        """Count bad rows if they are to be skipped, and otherwise refuse the first."""
        if not are_skipped:
            raise InputError(f"{first} Or leave such rows out with `skip_bad_rows=True`.")
        self.bad_rows += count
        self.first_bad_row = self.first_bad_row or first

    def say(self, where: str, note: str, level: int = logging.WARNING) -> None:
        """Log a note once, however many files it holds for. Their counts may differ."""
        gist = re.sub(r"(?<=has )[\d,]+|(?<=only )[\d,]+", "", note)
        if gist not in self._said:
            self._said.add(gist)
            log.log(level, "%s: %s", where, note)

    @staticmethod
    def note_merged(count: int) -> None:
        """Say how many names were other spellings of one."""
        if count:
            message = (
                "%s name(s) are merged with one that differs only in blanks or accents' codes."
            )
            log.info(message, f"{count:,}")

    def log(self, repeats: int) -> None:
        """Log whatever was left out."""
        notes = {
            "repeated row(s) count once": repeats,
            _LITERALS: self.literals,
            "title, comment or repeated header row(s) are left out": self.titles,
        }
        for note, count in notes.items():
            if count:
                log.info("%s %s.", f"{count:,}", note)
        if self.incomplete:
            note = (
                f"{self.incomplete:,} row(s) or cell(s) have no head or no tail, and are left out."
            )
            if self.placeholders:
                words = listed([repr(word) for word in sorted(self.placeholders)])
                note += f' They have {words} instead. If that is a name, set `null_values=""`.'
            log.warning("%s", note)
        if self.bad_rows:
            message = "%s bad row(s) are left out. The first: %s"
            log.warning(message, f"{self.bad_rows:,}", self.first_bad_row)
