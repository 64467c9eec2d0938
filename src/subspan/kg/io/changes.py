"""Turn suggestions, audit findings or decisions into changes to the cells of the data."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import Schema
from subspan.kg.io import numbers
from subspan.kg.io.decided import ids_in, is_decided
from subspan.kg.io.decisions import ACCEPT, REJECT
from subspan.kg.io.roles import PARTS
from subspan.runtime.errors import InputError

Row = dict[str, Any]
LIKELY_FILL = 0.8
LIKELY_REPAIR = 0.7
_CELL = ["head", "relation"]
_NO_CELL = "that are not about one cell"
_NO_REPAIR = "without a replacement in the same cell"
_DECIDED = "that a decision overrules"
_ALREADY = "that the data already agrees with"
_REJECTED = "that are rejected without a replacement"


class Change(NamedTuple):
    """One change to one cell, in the graph's names. Numbers and dates are text.

    For the relation of a junction table, `old=None` inserts a row and `new=None` deletes one.
    """

    row: str
    relation: str  # or a number attribute, such as Track.Milliseconds
    old: str | None  # None: the cell is empty
    new: str | None  # None: empty the cell
    probability: float | None
    reason: str
    new_row: str | None = None  # in a junction table: the row that is linked in place of `row`


class Data(NamedTuple):
    """What the database or the table holds. The graph of an updated run may differ from that."""

    graph: Graph
    facts: FactIndex
    numbers: pl.DataFrame
    decisions: pl.DataFrame
    """Those that stand, with at least `head`, `relation`, `tail`, `decision` and `group`."""


def changes_of(
    table: pl.DataFrame, data: Data, schema: Schema
) -> tuple[list[Change], Counter[str]]:
    """Return the changes that a table justifies, and count its other rows by why it does not."""
    columns = set(table.columns) if isinstance(table, pl.DataFrame) else set()
    if not (columns >= set(PARTS) and columns & {"decision", "probability"}):
        raise InputError(
            "Corrections come from the Polars table that `kg complete`, `kg suggest`, `kg audit` "
            "or `kg decide` returns. Give that, with all its columns."
        )
    chooser = _Chooser(data, schema)
    if "decision" in columns:
        changes = chooser.from_decisions(table)
    elif "replacement_tail" in columns:
        changes = chooser.from_findings(table)
    else:
        changes = chooser.from_suggestions(table)
    return changes, +chooser.left_out


class _Chooser:
    def __init__(self, data: Data, schema: Schema) -> None:
        self.left_out: Counter[str] = Counter()
        self._data = data
        self._junctions = [table.name for table in schema.tables if table.is_junction]
        self._cells = [name for table in schema.tables for name in table.cell_relations]
        for table in schema.tables:
            self._cells += [str(column.relation) for column in table.having("number", "date")]

    def from_suggestions(self, table: pl.DataFrame) -> list[Change]:
        """Fill each empty cell with its best value, if that is likely."""
        rows = self._kept(table, pl.col("relation").is_in(self._cells), _NO_CELL)
        rows = self._with_stored(rows).sort("probability", descending=True, maintain_order=True)
        rows = self._kept(rows, pl.col("stored").list.len() == 0, "for a cell that has a value")
        rows = self._kept(rows, pl.col("probability") >= LIKELY_FILL, _unlikely(LIKELY_FILL))
        rows = self._undecided(rows)
        rows = self._kept(
            rows, pl.struct(_CELL).is_first_distinct(), "for a cell that has a likelier value"
        )
        return [
            Change(
                row["head"], row["relation"], None, row["tail"], row["probability"], _reason(row)
            )
            for row in rows.iter_rows(named=True)
        ]

    def from_findings(self, table: pl.DataFrame) -> list[Change]:
        """Replace each doubtful value, or either end of a link, if the replacement is likely."""
        chance = "replacement_probability"
        rows = self._kept(table, pl.col("relation").is_in(self._cells + self._junctions), _NO_CELL)
        head, tail = (pl.col(f"replacement_{end}").cast(pl.String) for end in ("head", "tail"))
        is_same_row = (head == pl.col("head")) | pl.col("relation").is_in(self._junctions)
        rows = self._kept(rows, is_same_row & tail.is_not_null(), _NO_REPAIR)
        rows = self._kept(rows, pl.col(chance) >= LIKELY_REPAIR, _unlikely(LIKELY_REPAIR))
        rows = self._with_stored(rows)
        rows = self._kept(rows, pl.col("tail").is_in("stored"), "about a value that the data lacks")
        rows = rows.with_columns(old_head="head", old="tail", head=head, tail=tail)
        rows = self._undecided(_resolved(self._data.graph, rows))
        changes = []
        for row in rows.iter_rows(named=True):
            values = row["old"], row["tail"], row[chance], _reason(row)
            changes.append(
                _from_row(Change(row["head"], row["relation"], *values), row["old_head"])
            )
        return changes

    def from_decisions(self, table: pl.DataFrame) -> list[Change]:
        """Write each accepted value. A rejection only says which value that replaces."""
        rows = self._kept(table, pl.col("relation").is_in(self._cells + self._junctions), _NO_CELL)
        groups = self._data.decisions.select(*PARTS, "group")
        rows = rows.drop("group", strict=False).join(groups, PARTS, "left", maintain_order="left")
        rows = self._with_stored(rows).unique(PARTS, keep="last", maintain_order=True)
        changes: list[Change] = []
        is_link = pl.col("relation").is_in(self._junctions)
        for decisions in _grouped(rows.filter(~is_link).to_dicts(), _CELL):
            changes += self._updates(decisions)
        for group in _grouped(rows.filter(is_link).to_dicts(), ["relation", "group"]):
            replaces_head = len(group) == 2 and group[0]["tail"] == group[1]["tail"]
            for decisions in [group] if replaces_head else _grouped(group, ["head"]):
                changes += self._links(decisions)
        return changes

    def _links(self, decisions: list[Row]) -> list[Change]:
        """Return the new rows of a junction table. A group of two may replace one by another."""
        new = [row for row in decisions if row["decision"] == ACCEPT and not _is_stored(row)]
        wrong = [row for row in decisions if row["decision"] == REJECT and _is_stored(row)]
        self.left_out[_ALREADY] += len(decisions) - len(new) - len(wrong)
        if len(new) == len(wrong) == 1 and new[0]["group"] is not None:
            return [_from_row(_accepted(new[0], wrong[0]["tail"]), wrong[0]["head"])]
        self.left_out[_REJECTED] += len(wrong)
        return [_accepted(row, None) for row in new]

    def _updates(self, decisions: list[Row]) -> list[Change]:
        """Return the changes to one cell. It has several values if rows share their name."""
        stored = decisions[0]["stored"]
        accepted = [row for row in decisions if row["decision"] == ACCEPT]
        rejected = [row["tail"] for row in decisions if row["decision"] == REJECT]
        wrong = [value for value in stored if value in rejected]
        self.left_out[_ALREADY] += len(rejected) - len(wrong)
        if len(accepted) != 1:
            self.left_out["for a cell that has two accepted values"] += len(accepted)
            self.left_out[_REJECTED] += len(wrong)
            return []
        if not wrong and _is_stored(accepted[0]):
            self.left_out[_ALREADY] += 1
            return []
        return [_accepted(accepted[0], old) for old in wrong or stored or [None]]

    def _kept(self, rows: pl.DataFrame, is_kept: Any, why_not: str) -> pl.DataFrame:
        kept = rows.filter(is_kept)
        self.left_out[why_not] += rows.height - kept.height
        return kept

    def _undecided(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the new values that are undecided, in cells that have no accepted value."""
        graph, _, _, decisions = self._data
        rows = self._kept(rows, ~is_decided(decisions, graph, rows), _DECIDED)
        accepted = _resolved(graph, decisions.filter(decision=ACCEPT)).select(_CELL).to_struct()
        return self._kept(rows, ~pl.struct(_CELL).is_in(accepted.implode()), _DECIDED)

    def _with_stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Resolve the names, and add `stored`: the list of values that each row's cell has."""
        graph = self._data.graph
        rows = _resolved(graph, rows)
        stored: list[list[str]] = [[] for _ in range(rows.height)]
        head, relation, _ = ids_in(graph, rows)
        named = np.flatnonzero((head >= 0) & (relation >= 0))
        places, tails = self._data.facts.answers(head[named], relation[named])
        for place, tail in zip(named[places], graph.entities.of(tails), strict=True):
            stored[place].append(tail)
        is_number = numbers.are_numbers(graph, rows)
        held = numbers.held_by(self._data.numbers, numbers.parsed(graph, rows.filter(is_number)))
        for place, number in zip(np.flatnonzero(is_number), held, strict=True):
            stored[place] = [] if number is None else [number]
        return rows.with_columns(stored=pl.Series(stored, dtype=pl.List(pl.String)))


def _resolved(graph: Graph, rows: pl.DataFrame) -> pl.DataFrame:
    """Give each name and number the one spelling that the graph uses."""
    is_number = numbers.are_numbers(graph, rows)
    as_numbers = numbers.parsed(graph, rows.filter(is_number))["tail"]
    tails = numbers.names_of(graph.entities, rows["tail"])
    tails = tails.scatter(np.flatnonzero(is_number), as_numbers)
    return rows.with_columns(head=numbers.names_of(graph.entities, rows["head"]), tail=tails)


def _grouped(rows: list[Row], columns: list[str]) -> list[list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return list(groups.values())


def _is_stored(row: Row) -> bool:
    return row["tail"] in row["stored"]


def _accepted(row: Row, old: str | None) -> Change:
    by = f" by {row['reviewer']}" if row.get("reviewer") else ""
    return Change(row["head"], row["relation"], old, row["tail"], None, f"accepted{by}")


def _from_row(change: Change, old_row: str) -> Change:
    """Make a change to a link start from the row that has the link now."""
    return change if old_row == change.row else change._replace(row=old_row, new_row=change.row)


def _reason(row: Row) -> str:
    return row.get("reason") or ""


def _unlikely(least: float) -> str:
    return f"with a probability below {least:g}"
