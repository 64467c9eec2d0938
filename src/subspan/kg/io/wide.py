"""Describe the wide tables that were read, so that their cells can be found again."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import Column, Schema, Table
from subspan.kg.io import headers
from subspan.kg.io.database.roles import are_few_numbers, is_code_name
from subspan.kg.io.options import ReadOptions
from subspan.kg.io.roles import Roles
from subspan.kg.io.triples import Reader, Triples, describe, is_path
from subspan.tables.packed import describe_path
from subspan.tables.workbook import Sheet

_ROLES = {"head": "key", "tails": "relation", "list": "list"}
_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?$"  # a leading zero marks a code
_NEARLY_ALL = 0.9
_NUMBERS = pl.Schema({"place": int, "attribute": str, "value": float, "name": str, "prefix": str})


def wide_schema(readers: Sequence[Reader], options: ReadOptions) -> Schema | None:
    """Return the schema of the tables that were read with `subject`, if there are any."""
    tables = [
        _table(reader.source, reader.roles, options)
        for reader in readers
        if reader.roles and reader.roles.places("tails", "list")
    ]
    return Schema(None, tuple(tables)) if tables else None


def prefix_of(table: Table, column: str) -> str:
    """Return what reading puts before a column's cells to make their names."""
    group = headers.id_group(column)
    return f"{group or column}:" if group or table.separate_ids else ""


def numbers_of(graph: Graph) -> pl.DataFrame:
    """Return the cells of wide tables' columns of numbers, which the graph holds as facts.

    Each has its row's entity as `place`, its relation as `attribute`, its `value`, the `name` of
    its tail, and that name's `prefix`.
    """
    tables = graph.schema.tables if graph.schema and not graph.schema.dialect else ()
    prefixes = {
        str(column.relation): prefix_of(table, column.name)
        for table in tables
        for column in table.having("relation")
        if not (is_code_name(column.name) or headers.id_group(column.name))
    }
    parts = [_NUMBERS.to_frame()]
    for (name, prefix), relation in zip(
        prefixes.items(), graph.relations.ids(prefixes), strict=True
    ):
        if relation < 0:
            continue
        heads, _, tails = graph.facts.of_relations(relation).ids()
        cells = pl.DataFrame({"place": heads, "name": graph.entities.of(tails)})
        text = pl.col("name").str.strip_prefix(prefix)
        cells = cells.filter(text.str.contains(_NUMBER)).with_columns(
            attribute=pl.lit(name), value=text.cast(pl.Float64), prefix=pl.lit(prefix)
        )
        if cells.height >= _NEARLY_ALL * len(heads) and not are_few_numbers(cells["value"]):
            parts.append(cells.select(_NUMBERS.names()).cast(_NUMBERS))
    return pl.concat(parts)


def _table(source: Triples, roles: Roles, options: ReadOptions) -> Table:
    columns = []
    for place, name in enumerate(roles.names):
        role = _ROLES.get(roles.of.get(place, ""), "ignore")
        relation = name.strip() if role in ("relation", "list") else None
        columns.append(Column(name, role, relation=relation))
    is_sheet = isinstance(source, Sheet)
    return Table(
        describe(source),
        key=tuple(roles.names[place] for place in roles.places("head")),
        columns=tuple(columns),
        file=_lasting_path(source.path if is_sheet else source),
        sheet=source.title if is_sheet else None,
        separator=options.get("separator"),
        separate_ids=options.get("separate_ids", False),
    )


def _lasting_path(source: Triples) -> str | None:
    """Return a file's absolute path, unless it is a temporary copy of a pipe or an archive."""
    is_lasting = is_path(source) and describe_path(Path(source)) == str(source)
    return str(Path(source).absolute()) if is_lasting else None
