"""Describe the wide tables that were read, so that their cells can be found again."""

from collections.abc import Sequence
from pathlib import Path

from subspan.kg.graph.schema import Column, Schema, Table
from subspan.kg.io.options import ReadOptions
from subspan.kg.io.roles import Roles
from subspan.kg.io.triples import Reader, Triples, describe, is_path
from subspan.tables.packed import describe_path
from subspan.tables.workbook import Sheet

_ROLES = {"head": "key", "tails": "relation", "list": "list"}


def wide_schema(readers: Sequence[Reader], options: ReadOptions) -> Schema | None:
    """Return the schema of the tables that were read with `subject`, if there are any."""
    tables = [
        _table(reader.source, reader.roles, options)
        for reader in readers
        if reader.roles and reader.roles.places("tails", "list")
    ]
    return Schema(None, tuple(tables)) if tables else None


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
