"""A reviewer's decisions on facts, as a run folder keeps them."""

import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex, Facts, Ids
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import Names
from subspan.runtime.errors import DamagedFile, RunError

log = logging.getLogger(__name__)
ACCEPT, REJECT, UNDO = DECISIONS = ("accept", "reject", "undo")
_WAIT = 60  # seconds, for another writer
_COLUMNS = pl.Schema(
    dict.fromkeys(("head", "relation", "tail", "decision", "time"), pl.String)
    | {"retracted": pl.Boolean}
)
_CREATE = f"CREATE TABLE IF NOT EXISTS decisions ({', '.join(_COLUMNS)})"
_INSERT = f"INSERT INTO decisions VALUES ({', '.join('?' * len(_COLUMNS))})"
_SINCE = "SELECT rowid, * FROM decisions WHERE rowid >= ? ORDER BY rowid"
_FACT = ["head", "relation", "tail"]


class _Log(NamedTuple):
    last: tuple[Any, ...]  # the last row that was read, after its number
    latest: pl.DataFrame  # of each fact


_EMPTY = _Log((), _COLUMNS.to_frame())


class Decided(NamedTuple):
    """The decisions that stand, on those facts whose names a graph has."""

    accepted: FactIndex
    rejected: FactIndex

    @classmethod
    def of(cls, rows: pl.DataFrame, graph: Graph) -> "Decided":
        """Find the names in what `Decisions.standing` returned.

        An accepted fact that an update has since retracted is left out.
        """
        ids = ids_in(graph, rows)
        is_named = (ids >= 0).all(0)
        kinds = (rows["decision"] == ACCEPT) & ~rows["retracted"], rows["decision"] == REJECT
        return cls(*(graph.facts_of(*ids[:, is_named & kind.to_numpy()]).index() for kind in kinds))

    def applied_to(self, graph: Graph) -> Graph:
        """Return the graph with the accepted facts as training facts, and the rejected as false."""
        new = self.accepted.without(graph.known)
        if not (new or self.rejected.without(graph.denied)):
            return graph
        removed = self.rejected.select(graph.known.holds(self.rejected))
        splits: dict[str, Any] = {split: getattr(graph, split).without(removed) for split in SPLITS}
        splits["train"] = splits["train"].union(new)
        false = self.rejected.union(graph.false or new[:0]).without(self.accepted)
        reviewed = replace(graph, false=false, **splits)
        # A reviewer waits for this after each decision, so little is computed anew.
        reviewed.share_types(graph)
        vars(reviewed)["known"] = graph.known.without(removed.with_inverses()).union(
            new, new.inverses()
        )
        return reviewed


def ids_in(graph: Graph, rows: pl.DataFrame) -> Ids:
    """Return the ids [part, row] of a table's heads, relations and tails, or −1 if unknown."""
    kinds = graph.entities, graph.relations, graph.entities
    return np.stack([names.ids(rows[part]) for names, part in zip(kinds, _FACT, strict=True)])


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
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self._append((*row, time, False) for row in decisions)

    def _append(self, rows: Iterable[tuple[object, ...]]) -> None:
        with self._connected("rwc") as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_CREATE)
            connection.executemany(_INSERT, rows)

    def _log(self) -> _Log:
        """Read the rows that are new since the last call."""
        if not self._path.exists():
            return _EMPTY
        # After a kill, a reader that may write undoes what was half done.
        with self._lock, self._connected("rw") as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return _EMPTY
            read = self._read
            rows = connection.execute(_SINCE, read.last[:1] or [0]).fetchall()
            if read.last and rows[:1] != [read.last]:  # someone has put another file in its place
                read = _EMPTY
                rows = connection.execute(_SINCE, [0]).fetchall()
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
        """Return `head`, `relation`, `tail`, `decision`, `time` and `retracted`, oldest first."""
        return self._log().latest.filter(pl.col("decision") != UNDO)

    def on(self, head: str, relation: str, tail: str) -> str | None:
        """Return the decision that stands on one fact."""
        rows = self.standing().filter(head=head, relation=relation, tail=tail)
        return next(iter(rows["decision"]), None)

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
            self._append(rows.select(list(_COLUMNS)).iter_rows())


def applicable(decisions: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions whose names a graph has. Others are from a run that it has replaced."""
    is_named = ids_in(graph, decisions).min(0, initial=0) >= 0
    if not is_named.all():
        log.warning(
            "%s decision(s) have names that this graph lacks, such as: %s. They were made on an "
            "earlier graph in that folder, and are kept but not used.",
            f"{int((~is_named).sum()):,}",
            " ".join(decisions.filter(~is_named).select(_FACT).row(0)),
        )
    return decisions.filter(is_named)


def marked(decisions: pl.DataFrame, retracted: pl.DataFrame) -> pl.DataFrame:
    """Return decisions in which those on some more facts are `retracted`."""
    is_among = pl.struct(_FACT).is_in(retracted.to_struct().implode())
    return decisions.with_columns(pl.col("retracted") | is_among)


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
