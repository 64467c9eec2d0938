"""What the user may say of how a graph is read, and what reading has to say in return."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import polars as pl

from subspan.runtime.errors import InputError, suggest

log = logging.getLogger(__name__)
Triples = Any
"""A path, a glob, a list of those, or `-`; a Polars, pandas or Spark DataFrame; or rows."""
Columns = str | Sequence[str | int]
"""Names, or positions from 1. As one string, they are separated by commas."""
_LITERALS = (
    "statement(s) with a literal are left out of the facts, and describe their subjects. "
    "--keep-literals makes entities of them"
)


class SideFiles(TypedDict, total=False):
    """The tables that describe entities. docs/entities.md explains each."""

    labels: Triples | None
    types: Triples | None
    text: Triples | None
    numbers: Triples | None
    nodes: Triples | None


class ReadOptions(SideFiles, total=False):
    """What settles a table that cannot be read unaided. docs/reading.md explains each."""

    columns: Columns | None
    as_relation: str | None
    subject: str | int | None
    roles: Mapping[str, str] | None
    separate_ids: bool
    header: bool | None
    separator: str | None
    sheet: str | None
    skip_bad_rows: bool
    keep_literals: bool
    false: Triples | None


def require_known(options: Mapping[str, Any], kind: type = ReadOptions) -> None:
    """Refuse an argument that is no reading option."""
    known = kind.__annotations__
    for unknown in options.keys() - known.keys():
        raise InputError(f"Unknown argument {unknown!r}. {suggest(unknown, known)}")


@dataclass
class Tally:
    """What reading met, besides the facts."""

    rows: int = 0
    """Rows of true facts, with repeats."""
    literals: int = 0
    bad_rows: int = 0
    titles: int = 0
    """Also comments and repeated headers."""
    first_bad_row: str = ""
    columns: list[dict[str, str]] = field(default_factory=list)
    """The `source`, `column` and `role` of each column of each table."""
    described: list[pl.DataFrame] = field(default_factory=list)
    """The statements of RDF whose tail is a literal."""
    attributes: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each kind, the `entities` that have it, and its `unmatched` rows."""
    _said: set[str] = field(default_factory=set)

    def note_bad_rows(self, count: int, first: str, are_skipped: bool) -> None:
        """Count bad rows if they are to be skipped, and otherwise refuse the first."""
        if not are_skipped:
            raise InputError(f"{first} Or leave such rows out with --skip-bad-rows.")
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

    def report(self, repeats: int) -> None:
        """Log whatever was left out."""
        notes = {
            "repeated row(s) count once": repeats,
            _LITERALS: self.literals,
            "title, comment or repeated header row(s) are left out": self.titles,
        }
        for note, count in notes.items():
            if count:
                log.info("%s %s.", f"{count:,}", note)
        if self.bad_rows:
            message = "%s bad row(s) are left out. The first: %s"
            log.warning(message, f"{self.bad_rows:,}", self.first_bad_row)
