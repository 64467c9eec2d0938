"""The user's rows of names as ids, and facts as rows of names."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.answers.load import TrainedModel
from subspan.kg.graph import openke
from subspan.kg.graph.columns import ROLES
from subspan.kg.graph.graph import Ids, pack, unpack
from subspan.kg.graph.triples import (
    ReadOptions,
    Tally,
    Triples,
    describe,
    is_path,
    place,
    read_rows,
)
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
ASKED = -2  # the id of a `?`; an unknown name's is −1
_NO_ROWS = pl.DataFrame(schema={"line": pl.Int64, **dict.fromkeys((*ROLES, "problem"), pl.String)})
_SUGGESTED = 10
_SHOWN = 100  # looking for the nearest names is slow


class BadRows(InputError):
    """Some rows of a table could not be answered. `problems` lists them, and `answers` is for the others."""

    def __init__(self, problems: list[str], answers: pl.DataFrame) -> None:
        super().__init__(f"{len(problems):,} row(s) got no answer.\n{_listed(problems)}")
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
    problems: list[str]

    def answered_by(self, answers: pl.DataFrame) -> pl.DataFrame:
        """Return the answers, unless there are problems to raise."""
        if self.problems:
            raise BadRows(self.problems, answers)
        return answers


def look_up(
    trained: TrainedModel,
    source: Triples,
    as_queries: bool = False,
    reading: ReadOptions | None = None,
) -> Rows:
    """Read a table of facts, or of queries, which have `?` in one place."""
    if is_path(source) and openke.holds_ids(Path(source)):
        rows = openke.read_named_facts(Path(source), trained.graph)
    else:
        rows = pl.concat([_NO_ROWS, *read_rows(source, reading or {}, Tally(), first_three=True)])
    if not rows.height:
        raise NoRows(f"{describe(source)} is empty. Write rows of head, relation, tail.")
    vocabularies = trained.entities, trained.relations, trained.entities
    names = [rows[role].fill_null("") for role in ROLES]
    ids = np.stack(
        [vocabulary.ids(column) for vocabulary, column in zip(vocabularies, names, strict=True)]
    )
    if as_queries:
        ids[np.stack([(column == "?").to_numpy() for column in names])] = ASKED
    is_bad = (
        rows["problem"].is_not_null().to_numpy()
        | (ids == -1).any(0)
        | ((ids == ASKED).sum(0) != as_queries)
    )

    def problem(row: int, suggesting: bool) -> str:
        if malformed := rows["problem"][row]:
            return str(malformed)
        if (ids[:, row] == ASKED).sum() != as_queries:
            return "put ? in exactly one place."
        return " ".join(
            vocabularies[i].unknown(names[i][row], suggesting)
            for i in np.flatnonzero(ids[:, row] == -1)
        )

    bad = enumerate(np.flatnonzero(is_bad).tolist())
    problems = [
        f"{place(source, rows['line'][row])}: {problem(row, count < _SUGGESTED)}"
        for count, row in bad
    ]
    if is_bad.all():
        raise InputError(_listed(problems))
    head, relation, tail = ids[:, ~is_bad]
    return Rows(np.flatnonzero(~is_bad), head, relation, tail, problems)


def keys_in(trained: TrainedModel, source: Triples, reading: ReadOptions | None = None) -> Ids:
    """Return the distinct facts of a table, sorted. Any bad row is an error."""
    rows = look_up(trained, source, reading=reading)
    if rows.problems and not (reading or {}).get("skip_bad_rows"):
        raise InputError(_listed(rows.problems))
    if rows.problems:
        log.warning(
            "%s bad row(s) are left out. The first: %s", f"{len(rows.problems):,}", rows.problems[0]
        )
    return np.unique(pack(rows.head, rows.relation, rows.tail, len(trained.graph.entities)))


def named(trained: TrainedModel, keys: Ids) -> dict[str, pl.Series]:
    """Return the head, relation and tail of facts, as columns of names."""
    head, relation, tail = unpack(keys, len(trained.graph.entities))
    columns = (
        trained.entities.names(head),
        trained.relations.names(relation),
        trained.entities.names(tail),
    )
    return dict(zip(ROLES, columns, strict=True))


def _listed(problems: list[str]) -> str:
    more = [f"And {len(problems) - _SHOWN:,} more rows."] if len(problems) > _SHOWN else []
    return "\n".join(problems[:_SHOWN] + more)
