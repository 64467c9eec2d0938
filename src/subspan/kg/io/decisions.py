"""A reviewer's decisions on facts, numbers and pairs of names, as a run folder keeps them."""

import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from subspan.runs.migrations import upgrade_decision, upgrade_decisions_table
from subspan.runtime.errors import DamagedFile, InputError, RunError
from subspan.runtime.urls import sqlite_uri

ACCEPT, REJECT, UNDO = DECISIONS = ("accept", "reject", "undo")
_WAIT = 60  # seconds, for another writer
_READER_WAIT = 10  # seconds; subspan's own reads are brief, so a longer one is another program's
_COLUMNS = pl.Schema(
    dict.fromkeys(("head", "relation", "tail", "decision", "time"), pl.String)
    | {"retracted": pl.Boolean, "reviewer": pl.String, "group": pl.String}
)
_QUOTED = ", ".join(f'"{name}"' for name in _COLUMNS)  # `group` is a keyword of SQL
_CREATE = f"CREATE TABLE IF NOT EXISTS decisions ({_QUOTED})"
_INSERT = f"INSERT INTO decisions VALUES ({', '.join('?' * len(_COLUMNS))})"
_SINCE = "SELECT rowid, * FROM decisions WHERE rowid >= ? ORDER BY rowid"
_FACT = ["head", "relation", "tail"]
_LONGEST_REVIEWER = 100

Fact = tuple[str, str, str]


class Decision(NamedTuple):
    """A decision to record. Facts that are decided as one group share the id in `group`."""

    head: str
    relation: str
    tail: str
    decision: str
    reviewer: str | None = None
    group: str | None = None


class Recorded(NamedTuple):
    """The `time` of new decisions, and the rows of `standing` that they replaced."""

    time: str
    previous: dict[Fact, dict[str, Any]]


class Conflict(InputError):
    """The decision on some facts is not the expected one. `standing` has each row, or None."""

    def __init__(self, standing: Mapping[Fact, dict[str, Any] | None]) -> None:
        fact, row = next(iter(standing.items()))
        status = f"{row['decision']}ed" if row else "undecided"
        by = f" by {row['reviewer']}" if row and row["reviewer"] else ""
        more = f", and {len(standing) - 1:,} more changed" if len(standing) > 1 else ""
        super().__init__(
            f"The decision has changed since: {' '.join(fact)} is now {status}{by}{more}."
        )
        self.standing = standing


class _Log(NamedTuple):
    last: tuple[Any, ...]  # the last row that was read, after its number
    latest: pl.DataFrame  # of each fact


_EMPTY = _Log((), _COLUMNS.to_frame())


class Decisions:
    """A log in SQLite, which any number of threads and processes may share.

    Rows are only ever added, and a fact's latest one counts. They hold names, and so outlast a new
    numbering of the graph. A row is `retracted` if an update has since taken its fact out.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read = _EMPTY
        self._lock = threading.Lock()

    @contextmanager
    def _connected(self, mode: str) -> Iterator[sqlite3.Connection]:
        address = sqlite_uri(self._path.resolve(), mode)
        try:
            with closing(sqlite3.connect(address, _WAIT, uri=True)) as connection, connection:
                connection.execute("PRAGMA fullfsync = ON")  # macOS needs it to reach the disk
                yield connection
        except sqlite3.OperationalError as error:
            cure = "Check its folder's permissions and free space."
            if "is locked" in str(error):
                cure = "Another program is using it. Close it there, and try again."
            raise RunError(f"Cannot use {self._path}: {error}. {cure}") from None
        except sqlite3.DatabaseError as error:
            raise DamagedFile(f"{self._path} is damaged ({error}). Restore it.") from None

    def record(
        self, decisions: Iterable[Sequence[Any]], expected: Mapping[Fact, str | None] | None = None
    ) -> Recorded:
        """Add rows with the fields of `Decision`. All are on disk on return, or none.

        Args:
            decisions: The rows.
            expected: For some of their facts, the `time` of the decision that must stand, or None
                if the fact must be undecided.

        Raises:
            Conflict: Something else stands.
        """
        rows = [Decision(*row) for row in decisions]
        reviewers = {name: _reviewer(name) for name in {row.reviewer for row in rows}}
        with self._writing() as connection:
            previous = self.on(row[:3] for row in rows)
            changed = {
                fact: previous.get(fact)
                for fact, time in (expected or {}).items()
                if previous.get(fact, {}).get("time") != time
            }
            if changed:
                raise Conflict(changed)
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            values = ((*row[:4], now, False, reviewers[row.reviewer], row.group) for row in rows)
            _append(connection, values)
        return Recorded(now, previous)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Begin a transaction. Others can read until it commits, but cannot write."""
        with self._connected("rwc") as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(f"PRAGMA busy_timeout = {_READER_WAIT * 1000}")
            yield connection

    def _log(self) -> _Log:
        """Read the rows that are new since the last call."""
        if not self._path.exists():
            return _EMPTY
        # After a kill, a reader that may write undoes what was half done.
        with self._lock, self._connected("rw") as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return _EMPTY
            read = self._read
            rows = _rows_since(connection, read.last[0] if read.last else 0)
            if read.last and rows[:1] != [read.last]:  # someone has put another file in its place
                read = _EMPTY
                rows = _rows_since(connection, 0)
            if new := rows[bool(read.last) :]:
                table = pl.DataFrame([row[1:] for row in new], _COLUMNS, orient="row", strict=False)
                latest = pl.concat([read.latest, table]).unique(
                    _FACT, keep="last", maintain_order=True
                )
                read = _Log(new[-1], latest)
            self._read = read
            return read

    @property
    def version(self) -> object:
        """Something that changes with each decision, whoever makes it."""
        return self._log().last

    def standing(self) -> pl.DataFrame:
        """Return the decisions that stand, the oldest first.

        The columns are `head`, `relation`, `tail`, `decision`, `time`, `retracted`, `reviewer` and
        `group`. The last two may be null.
        """
        return self._log().latest.filter(pl.col("decision") != UNDO)

    def on(self, facts: Iterable[Fact]) -> dict[Fact, dict[str, Any]]:
        """Return the row of `standing` for each of some facts that has one."""
        wanted = pl.DataFrame(list(facts), dict.fromkeys(_FACT, pl.String), orient="row")
        rows = self.standing().join(wanted, on=_FACT, how="semi").to_dicts()
        return {(row["head"], row["relation"], row["tail"]): row for row in rows}

    def inherit(self, earlier: "Decisions", retracted: pl.DataFrame) -> None:
        """Copy an earlier run's decisions, unless this log has later ones on the same facts.

        `retracted` are the facts that the update from that run has taken out of the graph.
        """
        own = self._log().latest.select(*_FACT, own_time="time", own_retracted="retracted")
        rows = earlier._log().latest.join(own, on=_FACT, how="left", maintain_order="left")
        rows = marked(rows, retracted)
        is_later = pl.col("time") > pl.col("own_time").fill_null("")
        is_same = pl.col("time") == pl.col("own_time")
        rows = rows.filter(is_later | (is_same & (pl.col("retracted") != pl.col("own_retracted"))))
        if rows.height:
            with self._writing() as connection:
                _append(connection, rows.select(list(_COLUMNS)).iter_rows())


def _append(connection: sqlite3.Connection, rows: Iterable[tuple[object, ...]]) -> None:
    connection.execute(_CREATE)
    upgrade_decisions_table(connection)
    connection.executemany(_INSERT, rows)


def _rows_since(connection: sqlite3.Connection, first: int) -> list[tuple[Any, ...]]:
    """Return the rows from a number on, each after its number."""
    return [(row[0], *upgrade_decision(row[1:])) for row in connection.execute(_SINCE, [first])]


def _reviewer(name: object) -> str | None:
    """Return a reviewer's name as one line of text, or None if it is blank."""
    line = " ".join(str(name or "").split())
    if len(line) > _LONGEST_REVIEWER or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", line):
        raise InputError(
            f"`reviewer` must be text of at most {_LONGEST_REVIEWER} characters, "
            "without control characters."
        )
    return line or None


def marked(decisions: pl.DataFrame, retracted: pl.DataFrame) -> pl.DataFrame:
    """Return decisions in which those on some more facts are `retracted`."""
    is_among = pl.struct(_FACT).is_in(retracted.to_struct().implode())
    return decisions.with_columns(pl.col("retracted") | is_among)
