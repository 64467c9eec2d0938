"""A reviewer's decisions on facts, numbers and pairs of names, as a run folder keeps them."""

import logging
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import Names
from subspan.kg.graph.same import SAME_AS, Pair, as_pairs, is_same_as, pair_of
from subspan.kg.io import numbers
from subspan.runs.migrations import upgrade_decision, upgrade_decisions_table
from subspan.runtime.errors import DamagedFile, InputError, RunError
from subspan.runtime.urls import sqlite_uri

log = logging.getLogger(__name__)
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


class Decided(NamedTuple):
    """The decisions that stand, on those facts whose names a graph has."""

    accepted: FactIndex
    rejected: FactIndex

    @classmethod
    def of(cls, rows: pl.DataFrame, ids: Ids, graph: Graph) -> "Decided":
        """Take what `facts_among` returned, and its `ids_in` the graph.

        An accepted fact that an update has since retracted is left out.
        """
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
    columns = (rows[part].to_list() for part in _FACT)
    return np.stack([names.ids(column) for names, column in zip(kinds, columns, strict=True)])


def pairs_among(standing: pl.DataFrame) -> pl.DataFrame:
    """Return the decisions that say whether two names are one entity."""
    return standing.filter(relation=SAME_AS)


def decided_pairs(standing: pl.DataFrame, graph: Graph) -> tuple[list[Pair], list[Pair]]:
    """Return the accepted and the rejected pairs whose names a graph has, the latest first."""

    def pairs(decision: str) -> list[Pair]:
        rows = pairs_among(standing).filter(decision=decision).reverse()
        spelled = graph.entities.spelled
        return as_pairs(zip(spelled(rows["head"]), spelled(rows["tail"]), strict=True))

    # A graph's own relation of that name has facts, and accepting one only adds it.
    return [] if has_relation(graph, SAME_AS) else pairs(ACCEPT), pairs(REJECT)


def facts_among(standing: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions on facts. If a merge has made two facts one, the later one counts."""
    standing = standing.filter(~numbers.are_numbers(graph, standing))
    if not has_relation(graph, SAME_AS):
        standing = standing.filter(pl.col("relation") != SAME_AS)
    if not graph.entities.aliases:
        return standing
    ids = ids_in(graph, standing)
    is_last = pl.DataFrame(dict(zip(_FACT, ids, strict=True))).to_struct().is_last_distinct()
    is_link_within = (standing["head"] != standing["tail"]) & pl.Series(ids[0] == ids[2])
    is_unnamed = pl.Series(ids.min(0, initial=0) < 0)
    return standing.filter((is_last & ~is_link_within) | is_unnamed)


def numbers_among(standing: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions on numbers, as `numbers.parsed` gives them."""
    rows = numbers.parsed(graph, standing.filter(numbers.are_numbers(graph, standing)))
    return rows.drop_nulls("value").unique(_FACT, keep="last", maintain_order=True)


def with_decided_numbers(graph: Graph, standing: pl.DataFrame) -> Graph:
    """Remove the rejected numbers, and set the accepted ones. A cell's latest accepted one counts.

    If that changes nothing, the same graph is returned.
    """
    rows = numbers_among(standing, graph)
    accepted = rows.filter(decision=ACCEPT).unique(numbers.CELL, keep="last")
    added = accepted.filter(~numbers.are_held(graph, accepted))
    rejected = rows.filter(decision=REJECT)
    removed = rejected.filter(numbers.are_held(graph, rejected))
    if not (added.height or removed.height):
        return graph
    kept = graph.attributes.numbers.join(pl.concat([added, removed]), on=numbers.CELL, how="anti")
    table = pl.concat([kept, added.select(kept.columns)]).sort(numbers.CELL)
    return graph.with_attributes(replace(graph.attributes, numbers=table))


def is_decided(standing: pl.DataFrame, graph: Graph, table: pl.DataFrame) -> Flags:
    """Say of each fact or number in a table whether it is decided, under any alias or spelling."""
    rows = table.select(_FACT)
    is_number = numbers.are_numbers(graph, rows)
    found = np.zeros(rows.height, np.bool_)
    decided = numbers_among(standing, graph).select(_FACT)
    asked = numbers.parsed(graph, rows.filter(is_number)).select(_FACT)
    found[is_number] = asked.to_struct().is_in(decided.to_struct().implode()).to_numpy()
    decided_ids = ids_in(graph, standing)
    facts = graph.facts_of(*decided_ids[:, (decided_ids >= 0).all(0)]).index()
    ids = ids_in(graph, rows)
    is_named = (ids >= 0).all(0)
    found[is_named] = facts.holds(graph.facts_of(*ids[:, is_named]))
    return found


def decided_among(decisions: pl.DataFrame, graph: Graph, facts: FactIndex) -> pl.DataFrame:
    """Return the `head`, `relation` and `tail` of the decisions on some facts, under any alias."""
    ids = ids_in(graph, decisions)
    is_among = (ids >= 0).all(0) & facts.holds(graph.facts_of(*ids.clip(0)))
    return decisions.filter(is_among).select(_FACT)


def has_relation(graph: Graph, name: str) -> bool:
    """Say whether a graph has a relation of exactly that name, or of that IRI."""
    return bool(graph.relations.ids([name])[0] >= 0)


def pairs_in(graph: Graph, given: Sequence[Fact]) -> list[Fact | None]:
    """Return each row that is a pair of known names as it is stored, and None for the others.

    A row of the graph's own relation stays a fact, unless its two names are already merged.
    """
    entities = graph.entities
    places = [place for place, row in enumerate(given) if is_same_as(row[1])]
    heads = entities.spelled(given[place][0] for place in places)
    tails = entities.spelled(given[place][2] for place in places)
    pairs: list[Fact | None] = [None] * len(given)
    for place, head, tail in zip(places, heads, tails, strict=True):
        words = given[place]
        is_own = has_relation(graph, words[1])
        if head is None or tail is None:
            if is_own:
                continue
            raise InputError(entities.unknown(words[0] if head is None else words[2]))
        if is_own and (head == tail or entities.id(head) != entities.id(tail)):
            continue
        if head == tail:
            raise InputError(f"{' '.join(words)} pairs {head!r} with itself. Give two names.")
        first, second = pair_of(head, tail)
        pairs[place] = first, SAME_AS, second
    return pairs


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


def applicable(decisions: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions on facts whose names a graph has. Others are from a replaced run."""
    decisions = facts_among(decisions, graph)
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
