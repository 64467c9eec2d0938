"""The user's rows of names, as ids."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex, Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.io import openke
from subspan.kg.io.options import ReadOptions, ReadReport
from subspan.kg.io.roles import PARTS
from subspan.kg.io.triples import Reader, Triples, describe, is_path, place
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
ASKED = -2  # the id of a `?`; an unknown name's is −1
_SUGGESTED = 10  # looking for the nearest names is slow
_SHOWN = 100


class BadRows(InputError):
    """Some rows of a table could not be answered, though the others were.

    Attributes:
        problems: What is wrong with each bad row, with its line.
        answers: The table that the call would have returned for the good rows alone.

    Example:
        >>> from subspan import kg
        >>> _ = kg.train([("a", "r", "b"), ("b", "r", "c")], "runs/tiny", epochs=1)
        >>> try:
        ...     kg.score("runs/tiny", [("a", "r", "c"), ("A", "r", "c")])
        ... except kg.BadRows as error:
        ...     print(error.answers.height, *error.problems)
        1 Row 1 of the table: Unknown entity 'A'. Did you mean 'a'?
    """

    def __init__(self, problems: list[str], answers: pl.DataFrame) -> None:
        super().__init__(f"{len(problems):,} row(s) got no answer.\n{listed_problems(problems)}")
        self.problems = problems
        self.answers = answers


class NoRows(InputError):
    """A table is empty."""


class Rows(NamedTuple):
    """The good rows of a table, and what is wrong with the others."""

    numbers: Ids
    """Each one's place among all rows, from 0."""
    head: Ids
    relation: Ids
    tail: Ids
    is_false: Flags
    """Whether the table marks it so."""
    problems: list[str]

    def answered_by(self, answers: pl.DataFrame) -> pl.DataFrame:
        """Return the answers, unless there are problems to raise."""
        if self.problems:
            raise BadRows(self.problems, answers)
        return answers


def read_rows(
    graph: Graph, source: Triples, reading: ReadOptions | None = None, names_only: bool = False
) -> pl.DataFrame:
    """Read a table of facts or of queries, as `Reader.rows` gives them.

    With `names_only`, its other columns mean nothing, and are the fields of a column `others`.
    """
    reader = Reader(
        source,
        reading or {},
        ReadReport(),
        first_three=True,
        names_only=names_only,
        as_written=True,
    )
    if is_path(source) and openke.holds_ids(Path(source)):
        blocks = [openke.read_named_facts(Path(source), graph)]
    else:
        blocks = list(reader.rows())
    if not any(block.height for block in blocks):
        raise NoRows(f"{describe(source)} is empty. Write rows of head, relation, tail.")
    rows = pl.concat(blocks)
    if reader.others is None:
        return rows
    others = pl.DataFrame({"line": reader.others[""], "others": reader.others.drop("").to_struct()})
    return rows.join(
        others.unique("line", keep="first"), on="line", how="left", maintain_order="left"
    )


def look_up(graph: Graph, rows: pl.DataFrame, source: Triples, as_queries: bool = False) -> Rows:
    """Find the names or labels in the rows of `source`. Queries have `?` in one place."""
    known = graph.entities, graph.relations, graph.entities
    cells = [rows[role].fill_null("") for role in PARTS]
    ids = np.stack([names.look_up(column) for names, column in zip(known, cells, strict=True)])
    if as_queries:
        ids[np.stack([(column == "?").to_numpy() for column in cells])] = ASKED
    is_misasked = (ids == ASKED).sum(0) != as_queries
    is_bad = rows["problem"].is_not_null().to_numpy() | is_misasked | (ids == -1).any(0)

    problems: list[str] = []
    for row in np.flatnonzero(is_bad).tolist():
        suggesting = len(problems) < _SUGGESTED
        roles = np.flatnonzero(ids[:, row] == -1)
        unknown = (known[role].unknown(cells[role][row], suggesting) for role in roles)
        problem = rows["problem"][row]
        problem = problem or (
            "put ? in exactly one place." if is_misasked[row] else " ".join(unknown)
        )
        problems.append(f"{place(source, rows['line'][row])}: {problem}")
    if is_bad.all():
        raise InputError(listed_problems(problems))
    head, relation, tail = ids[:, ~is_bad]
    is_false = rows["is_false"].fill_null(False).to_numpy()[~is_bad]
    return Rows(np.flatnonzero(~is_bad), head, relation, tail, is_false, problems)


def facts_in(
    graph: Graph, source: Triples, reading: ReadOptions | None = None
) -> tuple[FactIndex, FactIndex]:
    """Return the distinct facts that a table states, and those that it marks as false.

    A bad row is an error, unless `reading` skips those.
    """
    rows = read_rows(graph, source, reading)
    return _facts_of(graph, rows, source, (reading or {}).get("skip_bad_rows", False))


def retractions_in(
    graph: Graph, source: Triples, reading: ReadOptions
) -> tuple[FactIndex, pl.DataFrame]:
    """Return all facts of a table, and its rows by their names, in which an alias stays one."""
    rows = read_rows(graph, source, reading)
    true, false = _facts_of(graph, rows, source, reading.get("skip_bad_rows", False))
    rows = rows.filter(pl.col("problem").is_null())
    kinds = graph.entities, graph.relations, graph.entities
    names = [kind.spelled(rows[part]) for kind, part in zip(kinds, PARTS, strict=True)]
    named = pl.DataFrame(names, dict.fromkeys(PARTS, pl.String), orient="col")
    return true.union(false), named.drop_nulls()


def facts_to_test(graph: Graph, source: Triples) -> tuple[FactIndex, FactIndex, int]:
    """Like `facts_in`, but leave out the facts with an unknown name, and count those."""
    rows = read_rows(graph, source)
    kinds = graph.entities, graph.relations, graph.entities
    is_unknown = np.zeros(rows.height, np.bool_)
    for names, part in zip(kinds, PARTS, strict=True):
        words = rows[part].fill_null("")
        unknown = np.flatnonzero(names.look_up(words) < 0)
        # A label that several names share is ambiguous, which stays an error.
        is_unknown[unknown] |= np.array(
            [not names.with_label(word) for word in words[unknown]], bool
        )
    is_unknown &= rows["problem"].is_null().to_numpy()
    if is_unknown.all():
        return *_facts_of(graph, rows, source, False), 0  # this raises, and names the unknown ones
    count = rows.filter(is_unknown).select(PARTS).n_unique()
    if count:
        first = " ".join(rows.filter(is_unknown).select(PARTS).row(0))
        message = "%s fact(s) have a name that the model never saw, and are left out. The first: %s"
        log.warning(message, f"{count:,}", first)
    return *_facts_of(graph, rows.filter(~is_unknown), source, False), count


def _facts_of(
    graph: Graph, rows: pl.DataFrame, source: Triples, skips_bad_rows: bool
) -> tuple[FactIndex, FactIndex]:
    _, head, relation, tail, is_false, problems = look_up(graph, rows, source)
    if problems and not skips_bad_rows:
        raise InputError(listed_problems(problems))
    if problems:
        log.warning("%s bad row(s) are left out. The first: %s", f"{len(problems):,}", problems[0])
    facts = graph.facts_of(head, relation, tail)
    false = facts[is_false].index()
    return facts.index().without(false), false


def listed_problems(problems: list[str]) -> str:
    """Return a line for each of the first problems."""
    more = [f"And {len(problems) - _SHOWN:,} more rows."] if len(problems) > _SHOWN else []
    return "\n".join(problems[:_SHOWN] + more)
