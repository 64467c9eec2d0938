"""A curator's decisions on facts, as a run folder keeps them."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.runtime.errors import DamagedFile, RunError

ACCEPT, REJECT, UNDO = DECISIONS = ("accept", "reject", "undo")
_WAIT = 60  # seconds, for another writer
_COLUMNS = pl.Schema(
    dict.fromkeys(("head", "relation", "tail", "decision", "time"), pl.String)
    | {"applied": pl.Boolean}
)
_CREATE = f"CREATE TABLE IF NOT EXISTS decisions ({', '.join(_COLUMNS)})"
_INSERT = f"INSERT INTO decisions VALUES ({', '.join('?' * len(_COLUMNS))})"
_EMPTY = 0, _COLUMNS.to_frame()
_FACT = ["head", "relation", "tail"]


class Decided(NamedTuple):
    """The decisions that stand, on those facts whose names a graph has. Each has its inverses."""

    accepted: FactIndex
    rejected: FactIndex

    @classmethod
    def of(cls, rows: pl.DataFrame, graph: Graph) -> "Decided":
        """Find the names in what `Decisions.standing` returned."""
        kinds = graph.entities, graph.relations, graph.entities
        ids = np.stack([names.ids(rows[part]) for names, part in zip(kinds, _FACT, strict=True)])
        chosen = (
            (ids >= 0).all(0) & (rows["decision"] == kind).to_numpy() for kind in DECISIONS[:2]
        )
        return cls(*(graph.facts_of(*ids[:, is_its]).index().with_inverses() for is_its in chosen))

    @property
    def both(self) -> FactIndex:
        """All facts that are decided."""
        return (self.accepted + self.rejected).index()


class Decisions:
    """A log in SQLite, which any number of threads and processes may share.

    Rows are only ever added, and a fact's latest one counts. They hold names, and so outlast a new
    numbering of the graph. A row is `applied` once an update has taken it into the graph.
    """

    def __init__(self, path: Path | None) -> None:
        """Without a path, it is empty."""
        self._path = path
        self._read = _EMPTY
        self._lock = threading.Lock()

    @contextmanager
    def _connected(self, mode: str) -> Iterator[sqlite3.Connection]:
        assert self._path
        address = f"{self._path.resolve().as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, _WAIT, uri=True)) as connection, connection:
                yield connection
        except sqlite3.OperationalError as error:
            raise RunError(
                f"Cannot use {self._path}: {error}. Check its folder's permissions and free space."
            ) from None
        except sqlite3.DatabaseError as error:
            raise DamagedFile(f"{self._path} is damaged ({error}). Restore it.") from None

    def record(self, decisions: Iterable[tuple[str, ...]]) -> None:
        """Add rows of head, relation, tail and decision. All are on disk on return, or none."""
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._append((*row, time, False) for row in decisions)

    def _append(self, rows: Iterable[tuple[object, ...]]) -> None:
        with self._connected("rwc") as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_CREATE)
            connection.executemany(_INSERT, rows)

    def _log(self) -> tuple[int, pl.DataFrame]:
        """Return how many rows there are, and each fact's latest. Only new rows are read."""
        if not (self._path and self._path.exists()):
            return _EMPTY
        # After a kill, a reader that may write undoes what was half done.
        with self._lock, self._connected("rw") as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return _EMPTY
            (last,) = connection.execute("SELECT ifnull(max(rowid), 0) FROM decisions").fetchone()
            # There are fewer if someone has put back an earlier file.
            count, latest = self._read if self._read[0] <= last else _EMPTY
            query = "SELECT * FROM decisions WHERE rowid > ? AND rowid <= ? ORDER BY rowid"
            if rows := connection.execute(query, [count, last]).fetchall():
                latest = pl.concat(
                    [latest, pl.DataFrame(rows, _COLUMNS, orient="row", strict=False)]
                )
                latest = latest.unique(_FACT, keep="last", maintain_order=True)
            self._read = last, latest
            return self._read

    @property
    def version(self) -> int:
        """A number that grows with each decision, whoever makes it."""
        return self._log()[0]

    def standing(self) -> pl.DataFrame:
        """Return `head`, `relation`, `tail`, `decision`, `time` and `applied`, oldest first."""
        return self._log()[1].filter(pl.col("decision") != UNDO)

    def inherit(self, earlier: "Decisions", applied: pl.DataFrame) -> None:
        """Copy an earlier run's decisions, but for facts on which this log has a word of its own.

        `applied` is what stood when the update began. Any that were made since are still to apply.
        """
        rows = (
            earlier.standing()
            .drop("applied")
            .join(self._log()[1], on=_FACT, how="anti", maintain_order="left")
        )
        marks = applied.select(*_FACT, "decision", applied=True)
        rows = rows.join(marks, on=[*_FACT, "decision"], how="left", maintain_order="left")
        if rows.height:
            self._append(rows.fill_null(False).iter_rows())


def graph_of(true: pl.DataFrame, false: pl.DataFrame) -> Graph:
    """Return a graph of two tables of head, relation and tail, taking each name as it is."""
    rows = pl.concat([true, false])
    entities = Names("entity", pl.concat([rows["head"], rows["tail"]]).unique().sort())
    relations = Names("relation", rows["relation"].unique().sort())
    ids = entities.ids(rows["head"]), relations.ids(rows["relation"]), entities.ids(rows["tail"])
    facts = Facts.of(*ids, len(entities), len(relations))
    none = facts[:0].index()
    return Graph(
        entities,
        relations,
        facts[: true.height].index(),
        none,
        none,
        false=facts[true.height :].index(),
    )
