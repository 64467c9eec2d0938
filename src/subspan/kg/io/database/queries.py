"""Select a table's rows, in blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa

from subspan.kg.graph.schema import Column, Reference, Table
from subspan.kg.io.database.catalog import Declaration
from subspan.kg.io.database.values import as_text

_BLOCK = 2**15  # rows
_SAMPLE = 50_000
Values = Sequence[Any]


def sample(
    connection: sa.Connection, table: Declaration, columns: Sequence[Column], key: Sequence[str]
) -> dict[str, Values]:
    """Return the values of a table's first rows, as the driver gives them."""
    if not columns:
        return {}
    names = [column.name for column in columns]
    source = _aliased(table.sql_name, [*names, *key])
    selected = (_selected(source, column, connection) for column in columns)
    query = sa.select(*selected).order_by(*(source.c[name] for name in key)).limit(_SAMPLE)
    rows = connection.execute(_own_rows(query, [source] if table.has_children else [])).all()
    return {name: [row[place] for row in rows] for place, name in enumerate(names)}


def blocks(
    connection: sa.Connection, table: Table
) -> Iterator[tuple[dict[str, pl.Series], dict[Reference, list[pl.Series]]]]:
    """Yield the used columns as text, and the keys found for references to other unique columns."""
    used = [column for column in table.columns if column.role != "ignore"]
    if not used:
        return
    source = _aliased(table.sql_name, [column.name for column in used])
    selected = [_selected(source, column, connection) for column in used]
    joined: sa.FromClause = source
    parents = [source] if table.has_children else []
    indirect = [reference for reference in table.references if not reference.is_to_key]
    for reference in indirect:
        names = [column.name for column in reference.targets + reference.key]
        other = _aliased(reference.sql_name, names)
        parents += [other] if reference.has_children else []
        pairs = zip(reference.targets, reference.columns, strict=True)
        matches = (other.c[target.name] == source.c[name] for target, name in pairs)
        joined = joined.outerjoin(other, sa.and_(*matches))
        selected += [_selected(other, column, connection) for column in reference.key]
    query = _own_rows(sa.select(*selected).select_from(joined), parents)
    if not (table.key or table.is_junction):  # rows are numbered, so their order must be repeatable
        query = query.order_by(*selected[: len(used)])
    with connection.execute(query, execution_options={"yield_per": _BLOCK}) as result:
        for rows in result.partitions():
            values = zip(*rows, strict=True)
            cells = {column.name: as_text(next(values), column.kind) for column in used}
            keys = {each: [as_text(next(values), c.kind) for c in each.key] for each in indirect}
            yield cells, keys


def _aliased(sql_name: Sequence[str], columns: Sequence[str]) -> sa.FromClause:
    """Return a table whose columns have no types, so that SQLAlchemy converts no value."""
    *schema, name = (sa.quoted_name(part, quote=None) for part in sql_name)
    untyped: Any = map(sa.column, dict.fromkeys(columns))
    return sa.table(name, *untyped, schema=schema[0] if schema else None).alias()


def _own_rows(query: sa.Select[Any], parents: Sequence[sa.FromClause]) -> sa.Select[Any]:
    """Leave out the rows of the tables that inherit from these. They are read on their own."""
    for parent in parents:
        query = query.with_hint(parent, "ONLY", "postgresql")
    return query


def _selected(source: sa.FromClause, column: Column, connection: sa.Connection) -> Any:
    # Python has no date for PostgreSQL's `infinity`, and JSON cannot be sorted.
    is_cast = connection.dialect.name == "postgresql" and column.kind in ("date", "nested", "other")
    cell = source.c[column.name]
    return (sa.cast(cell, sa.Text) if is_cast else cell).label(None)
