"""How the tables of a database, or wide tables, became a graph."""

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter

from subspan.kg.graph.facts import Ids

if TYPE_CHECKING:
    from subspan.kg.graph.graph import Graph

Kind = Literal[
    "text", "padded", "integer", "decimal", "float", "boolean", "date", "binary", "nested", "other"
]
"""A column's type. `padded` is CHAR(n), `nested` is JSON or an array, and `other` is an enum, a
UUID or any other type whose values are written as text."""
_KEY_PART = re.compile(r'(?:^|,)("(?:[^"\\]|\\.)*"|[^,"][^,]*)')


@dataclass(frozen=True)
class Limits:
    """What a column's type can hold. None means that there is no such limit."""

    length: int | None = None
    bounds: tuple[str, str] | None = None
    """The least and the largest number."""
    scale: int | None = None
    """How many digits may follow the decimal point."""
    pattern: str | None = None


@dataclass(frozen=True)
class Column:
    """One column, and what it became."""

    name: str
    role: str
    """key, reference, relation, list, label, text, number, date or ignore."""
    kind: Kind = "text"
    relation: str | None = None
    """The name of its relation, or of its attribute if the role is number or date."""
    why: str = ""
    """Why it is ignored."""
    is_nullable: bool = True
    has_default: bool = False
    is_computed: bool = False
    limits: Limits = Limits()
    booleans: tuple[str, str] = ("0", "1")
    """How it spells false and true. SQLite has no type for them."""


@dataclass(frozen=True)
class Reference:
    """A foreign key. Its values are the rows of `table`, which need not have been read."""

    relation: str
    columns: tuple[str, ...]
    table: str
    sql_name: tuple[str, ...]
    targets: tuple[Column, ...]
    """The columns of `table` that `columns` are equal to."""
    key: tuple[Column, ...]
    """The columns that name the rows of `table`."""
    has_children: bool = False
    """That of `table`."""

    @property
    def is_to_key(self) -> bool:
        """Whether its cells hold the key itself, and not some other unique value."""
        return self.targets == self.key

    @property
    def dangling(self) -> str:
        """What stands before the colon in a value that matches no row."""
        targets = ",".join(column.name for column in self.targets)
        return self.table if self.is_to_key else f"{self.table}.{targets}"


@dataclass(frozen=True)
class Table:
    """One table or view of a database, or one wide table."""

    name: str
    key: tuple[str, ...]
    """The columns that name a row. Without any, rows are numbered. A wide table's subject."""
    columns: tuple[Column, ...]
    references: tuple[Reference, ...] = ()
    sql_name: tuple[str, ...] = ()
    """Its name in the database, after that of its schema unless that is the default one."""
    is_junction: bool = False
    """Whether it is the relation `name`, from the first of two `references` to the second."""
    is_view: bool = False
    has_children: bool = False
    """Whether other tables inherit from it. PostgreSQL shows their rows as its own."""
    file: str | None = None
    """A wide table's absolute path. None if it came from memory, a pipe or an archive."""
    sheet: str | None = None
    separator: str | None = None
    """The option of that name, if a wide table was read with it. So is `separate_ids`."""
    separate_ids: bool = False

    def column(self, name: str) -> Column:
        """Return the column of that name."""
        return next(column for column in self.columns if column.name == name)

    def having(self, *roles: str) -> list[Column]:
        """Return the columns that have any of these roles."""
        return [column for column in self.columns if column.role in roles]

    @property
    def cell_relations(self) -> list[str]:
        """The relations of which a row has one value at most."""
        if self.is_junction:
            return []
        references = [reference.relation for reference in self.references]
        return [*references, *(str(column.relation) for column in self.having("relation"))]


@dataclass(frozen=True)
class Schema:
    """The tables of a graph. It never holds a database's address."""

    dialect: str | None
    """SQLAlchemy's name for the kind of database. None for wide tables."""
    tables: tuple[Table, ...]

    def to_state(self) -> NDArray[np.uint8]:
        """Return it as the bytes of JSON."""
        return np.frombuffer(TypeAdapter(Schema).dump_json(self), np.uint8)

    @staticmethod
    def from_state(state: NDArray[Any]) -> "Schema":
        """Undo `to_state`."""
        return TypeAdapter(Schema).validate_json(state.tobytes())


def joined(old: Schema | None, new: Schema | None) -> Schema | None:
    """Return the schema after an update. A database's schema wins over that of wide tables."""
    if not (old and new):
        return old or new
    if (old.dialect is None) != (new.dialect is None):
        return old if old.dialect else new
    tables = {(table.file or table.name, table.sheet): table for table in old.tables + new.tables}
    return Schema(new.dialect, tuple(tables.values()))


def row_names(table: str, key: list[pl.Series]) -> pl.Series:
    """Return names such as `Track:12` or `Stock:3,"a,b"`. A null part gives a null name.

    A part is a JSON string if it would otherwise be ambiguous, or be merged with a similar name.
    """
    odd = r'^$|^["\s]|\s$|[\x00-\x1f]' + ("|," if len(key) > 1 else "")
    parts = []
    for part in key:
        places = (part.str.contains(odd) | (part != part.str.normalize("NFC"))).arg_true()
        quoted = [json.dumps(text) for text in part.gather(places)]
        parts.append(part.clone().scatter(places, quoted) if quoted else part)
    return pl.select(pl.lit(f"{table}:") + pl.concat_str(parts, separator=",")).to_series()


def key_of(row: str, table: str, width: int) -> list[str] | None:
    """Undo `row_names` for a key of `width` columns. Return None for any other name."""
    if not row.startswith(f"{table}:"):
        return None
    text = row[len(table) + 1 :]
    parts = [text] if width == 1 else _KEY_PART.findall(text)
    if len(parts) != width or ",".join(parts) != text:
        return None
    try:
        return [json.loads(part) if part.startswith('"') else part for part in parts]
    except ValueError:
        return None


class Cells(NamedTuple):
    """One table, in a graph's ids."""

    rows: Ids
    """Its rows' entities, in the order of their keys. Numbers are ordered by value."""
    relations: Ids
    """The relations that are one cell of such a row."""


def tables_of(graph: "Graph") -> list[Cells]:
    """Return each table that has rows in the graph. Wide tables of the same columns are one."""
    if graph.schema is None:
        return []
    found = {}
    for table in graph.schema.tables:
        ids = graph.relations.ids(table.cell_relations)
        if graph.schema.dialect:
            found[table.name] = Cells(_typed_rows(graph, table), ids[ids >= 0])
        else:
            columns = repr(sorted(table.cell_relations))
            found[columns] = Cells(_subjects(graph, table), ids[ids >= 0])
    return [cells for cells in found.values() if len(cells.rows)]


def _typed_rows(graph: "Graph", table: Table) -> Ids:
    names = graph.attributes.types["id"]
    names = names.filter(names.str.starts_with(f"{table.name}:")).unique()
    rows = graph.entities.matched(names.to_frame())
    keys = rows["id"].str.strip_prefix(f"{table.name}:")
    return _by_key(rows["place"].to_numpy(), keys, max(len(table.key), 1))


def _subjects(graph: "Graph", table: Table) -> Ids:
    ids = graph.relations.ids(str(column.relation) for column in table.having("relation", "list"))
    is_row = np.zeros(len(graph.entities), np.bool_)
    for relation in ids[ids >= 0].tolist():
        is_row[graph.facts.of_relations(relation).ids()[0]] = True
    rows = np.flatnonzero(is_row)
    keys = graph.entities.of(rows)
    return _by_key(rows, keys.str.strip_prefix(f"{table.key[0]}:"), 1)


def _by_key(rows: Ids, keys: pl.Series, width: int) -> Ids:
    parts = keys.str.splitn(",", width).struct.unnest()
    order = []
    for part in map(pl.col, parts.columns):
        order += [part.cast(pl.Float64, strict=False), part]
    places = parts.select(pl.arg_sort_by(order, nulls_last=True)).to_series()
    return np.asarray(rows[places.to_numpy()], np.int64)
