"""Decide what each table and column of a database becomes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sa

from subspan.kg.graph.schema import Column, Limits, Reference, Schema, Table
from subspan.kg.io.database import queries, roles
from subspan.kg.io.database.catalog import Catalog, Declaration, ForeignKey, spelled
from subspan.kg.io.database.values import NUMERIC, as_text, boolean_spellings, fits
from subspan.kg.io.options import ReadOptions, names_in
from subspan.runtime.errors import InputError, listed, suggest

log = logging.getLogger(__name__)


def map_database(
    connection: sa.Connection, name: str, options: ReadOptions, earlier: Schema | None
) -> Schema:
    """Return a database's schema. What an `earlier` one says is kept, unless an option differs."""
    catalog = Catalog(connection)
    known = earlier.tables if earlier and earlier.dialect else ()
    wanted = names_in("tables", options.get("tables"))
    skipped = names_in("skip_tables", options.get("skip_tables"))
    chosen = catalog.choose(name, wanted or catalog.existing(known), skipped)
    if not wanted and (others := catalog.others(chosen)):
        log.info("%s: not read: %s. Choose with `tables`.", name, listed(others))
    declarations = [catalog.declaration(sql_name) for sql_name in chosen]
    given = _earlier_roles(known) | _given_roles(options.get("roles") or {}, declarations)
    mapper = _Mapper(connection, catalog, given)
    tables = [mapper.table(declaration) for declaration in declarations]
    referred = {reference.table for table in tables for reference in table.references}
    tables = [
        replace(table, is_junction=table.name not in referred and _links_two(table))
        for table in tables
    ]
    return Schema(connection.dialect.name, tuple(tables))


def time_columns(schema: Schema, wanted: str | int | None) -> dict[str, str]:
    """Return the column that `time` names, for each table that has it."""
    if wanted is None:
        return {}
    dates = [(table.name, each.name) for table in schema.tables for each in table.having("date")]
    folded = str(wanted).casefold()
    found = {t: c for t, c in dates if folded in (c.casefold(), f"{t}.{c}".casefold())}
    if not found:
        hint = suggest(str(wanted), map(".".join, dates)) if dates else "It has none."
        raise InputError(f"`time` must name one of the database's columns of dates. {hint}")
    return found


def _find_column(wanted: str, names: list[str]) -> str:
    """Return the `Table.Column` that the user means."""
    if found := spelled(wanted, names):
        return found
    raise InputError(
        f"The tables that are read have no column {wanted!r}. Write it as Table.Column. "
        f"{suggest(wanted, names)}"
    )


def _given_roles(given: Mapping[str, str], declarations: list[Declaration]) -> dict[str, str]:
    names = [f"{table.name}.{column}" for table in declarations for column in table.columns]
    for name, role in given.items():
        if role not in roles.GIVEN_ROLES:
            hint = suggest(role, roles.GIVEN_ROLES)
            raise InputError(f"Unknown role {role!r} for the database's column {name!r}. {hint}")
    return {_find_column(str(name), names): role for name, role in given.items()}


def _earlier_roles(tables: Sequence[Table]) -> dict[str, str]:
    return {
        f"{table.name}.{column.name}": column.role
        for table in tables
        for column in table.columns
        if column.role != "reference" and column.why != roles.EMPTY
    }


def _links_two(table: Table) -> bool:
    """Say whether a table only links two rows. It may also have an id, or else dates."""
    if len(table.references) != 2 or table.having("relation", "label", "text", "number"):
        return False
    linking = {name for reference in table.references for name in reference.columns}
    if not table.key or set(table.key) == linking:
        return True
    has_own_id = len(table.key) == 1 and table.key[0] not in linking
    is_optional = any(table.column(name).is_nullable for name in linking)
    return has_own_id and not is_optional and not table.having("date")


def _as_used(column: Column, values: queries.Values) -> Column:
    """Describe a SQLite column by its values, because its declaration is not enforced."""
    column = replace(column, kind=roles.loose_kind(column.kind, values))
    if column.kind == "boolean":
        return replace(column, booleans=boolean_spellings(values))
    if column.limits.length is not None or column.limits.scale is not None:
        cells = as_text(values, column.kind).drop_nulls().unique()
        if not all(fits(column.limits, cell) for cell in cells):
            return replace(column, limits=Limits())
    return column


class _Mapper:
    def __init__(self, connection: sa.Connection, catalog: Catalog, given: dict[str, str]) -> None:
        self._connection = connection
        self._is_sqlite = connection.dialect.name == "sqlite"
        self._catalog = catalog
        self._given = given

    def table(self, table: Declaration) -> Table:
        key = self._key(table)
        columns = {name: self._by_declaration(table, name) for name in table.columns}
        references = []
        for foreign_key in table.foreign_keys:
            if self._is_to_secret(foreign_key):
                for name in foreign_key.columns:
                    columns[name] = replace(columns[name], role="ignore", why=roles.SECRET)
            elif reference := self._reference(table, foreign_key, columns):
                references.append(reference)
        key = () if any(columns[name].role == "ignore" for name in key) else key
        linking = [name for reference in references for name in reference.columns]
        for name in [*key, *linking]:
            role = columns[name].role or "key"
            columns[name] = replace(columns[name], role="reference" if name in linking else role)
        for reference in references if self._is_sqlite else ():
            for name, target in zip(reference.columns, reference.targets, strict=True):
                if {columns[name].kind, target.kind} & {"date", "boolean"}:  # spell both alike
                    columns[name] = replace(columns[name], kind=target.kind)
        columns |= self._by_sample(table, key, columns)
        for column in columns.values():
            if column.role in ("relation", "number", "date"):
                columns[column.name] = replace(column, relation=f"{table.name}.{column.name}")
        places = list(columns)
        references.sort(key=lambda reference: places.index(reference.columns[0]))
        distinct = {reference.relation: reference for reference in references}
        return Table(
            table.name,
            key,
            tuple(columns.values()),
            tuple(distinct.values()),
            table.sql_name,
            is_view=table.is_view,
            has_children=table.has_children,
        )

    def _by_declaration(self, table: Declaration, name: str) -> Column:
        """Give a column its role, if that can be done without reading it."""
        column = table.columns[name]
        if role := self._given.get(f"{table.name}.{name}"):
            return replace(column, role=role, why="`roles` says so" if role == "ignore" else "")
        if roles.is_secret(table.name, column):
            return replace(column, role="ignore", why=roles.SECRET)
        return column

    def _key(self, table: Declaration) -> tuple[str, ...]:
        """Return the columns that are given the role key, or else the first usable declared key."""
        given = {name: self._by_declaration(table, name).role for name in table.columns}
        chosen = tuple(name for name, role in given.items() if role == "key")
        usable = [key for key in table.keys if all(given[name] != "ignore" for name in key)]
        return next((key for key in usable if set(chosen) <= set(key)), chosen)

    def _is_to_secret(self, foreign_key: ForeignKey) -> bool:
        other = self._catalog.declaration(foreign_key.table)
        targets = filter(None, (spelled(name, other.columns) for name in foreign_key.targets))
        return any(self._by_declaration(other, name).why == roles.SECRET for name in targets)

    def _reference(
        self, table: Declaration, foreign_key: ForeignKey, columns: dict[str, Column]
    ) -> Reference | None:
        """Return None if the user gave its columns another role, or its target has no key."""
        other = self._catalog.declaration(foreign_key.table)
        key = self._key(other)
        targets = [spelled(name, other.columns) or "" for name in foreign_key.targets or key]
        own = foreign_key.columns
        is_wanted = all(columns[name].role in ("", "key", "relation") for name in own)
        if not (is_wanted and key and all(targets) and len(targets) == len(own)):
            return None
        if set(targets) == set(key):
            own = tuple(own[targets.index(name)] for name in key)
            targets = list(key)
        return Reference(
            f"{table.name}.{','.join(own)}",
            own,
            other.name,
            other.sql_name,
            tuple(other.columns[name] for name in targets),
            tuple(other.columns[name] for name in key),
            other.has_children,
        )

    def _by_sample(
        self, table: Declaration, key: tuple[str, ...], columns: dict[str, Column]
    ) -> dict[str, Column]:
        """Give the other columns their roles. Those that are ignored are never selected."""
        found = {}
        for name, column in columns.items():
            if not column.role and column.kind in ("binary", "nested"):
                why = "it is binary" if column.kind == "binary" else "it is JSON or the like"
                found[name] = replace(column, role="ignore", why=why)
        read = [each for each in (columns | found).values() if each.role != "ignore"]
        values = queries.sample(self._connection, table, read, key)
        words = {}
        for column in read:
            name = column.name
            if self._is_sqlite:
                column = _as_used(column, values[name])
            if not column.role:
                cells = as_text(values[name], column.kind)
                cells = cells.filter(cells != "")
                role, why = roles.role_of(column, cells)
                column = replace(column, role=role, why=why)
                if role in ("relation", "text") and column.kind not in (*NUMERIC, "boolean"):
                    words[name] = cells
            found[name] = column
        if not any(column.role == "label" for column in read):
            for name in roles.label_columns(table.sql_name[-1], words):
                found[name] = replace(found[name], role="label")
        return found
