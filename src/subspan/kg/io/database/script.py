"""Write changes as a SQL transaction, for a person to read and run. Nothing is executed."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from subspan.kg.graph.schema import Column, Reference, Schema, Table, key_of
from subspan.kg.io.changes import Change
from subspan.kg.io.database.dialect import Dialect, Unwritable
from subspan.runtime.errors import InputError, printable

log = logging.getLogger(__name__)
FIRST_LINE = "-- Corrections that subspan proposes"


class _Query(NamedTuple):
    """A subquery that finds a value which the graph does not know."""

    text: str


_Values = dict[Column, str | _Query]


def sql_script(schema: Schema, changes: Sequence[Change]) -> str:
    """Return one transaction in the schema's dialect. Each statement checks the old value.

    A change that cannot be written becomes a comment that says why.
    """
    if schema.dialect is None:
        raise InputError("SQL can only correct a database, and this graph was read from a table.")
    sql = Dialect(schema.dialect)
    tables = {relation: table for table in schema.tables for relation in _relations(table)}
    body = []
    problems = []
    for change in changes:
        body += ["", _comment(_described(change))]
        try:
            statements = _statements(sql, tables.get(change.relation), change)
            body += [f"{statement};" for statement in statements]
        except Unwritable as problem:
            problems.append(f"{change.row} {change.relation}: {problem}")
            body.append(_comment(f"Left out: {problem}."))
    if problems:
        message = "%s change(s) cannot be written as SQL, and are left out. The first: %s."
        log.warning(message, f"{len(problems):,}", printable(problems[0]))
    counts = f"{len(changes) - len(problems):,} change(s), and {len(problems):,} left out"
    lines = [
        FIRST_LINE,
        _comment(f"For {schema.dialect}: {counts}. Read them before you run them."),
        _comment("A statement changes nothing if its cell no longer has the old value."),
        *(f"{statement};" for statement in sql.begin),
        *body,
        "",
        "COMMIT;",
    ]
    return "\n".join(lines) + "\n"


def _relations(table: Table) -> list[str]:
    if table.is_junction:
        return [table.name]
    return [*table.cell_relations, *(str(c.relation) for c in table.having("number", "date"))]


def _comment(text: str) -> str:
    return f"-- {printable(text)}"


def _described(change: Change) -> str:
    old, new = ("(empty)" if value is None else value for value in (change.old, change.new))
    text = f"{change.row} {change.relation}: {old} -> {new}"
    if change.probability is not None:
        text += f", probability {change.probability:.3g}"
    return f"{text}. {change.reason}" if change.reason else text


def _statements(sql: Dialect, table: Table | None, change: Change) -> list[str]:
    if table is None:
        raise Unwritable(f"{change.relation} is not a column of the database")
    if table.is_view:
        raise Unwritable(f"{table.name} is a view")
    if change.old == change.new:
        raise Unwritable("it changes nothing")
    if table.is_junction:
        return _link_statements(sql, table, change)
    if not table.key:
        raise Unwritable(f"{table.name} has no key")
    return [_update(sql, table, change)]


def _update(sql: Dialect, table: Table, change: Change) -> str:
    key = _key_values(change.row, table.name, [table.column(name) for name in table.key])
    reference = next((r for r in table.references if r.relation == change.relation), None)
    if reference:
        columns = [table.column(name) for name in reference.columns]
    else:
        columns = [column for column in table.columns if column.relation == change.relation]

    def cells(value: str) -> _Values:
        return _referring(sql, table, reference, value) if reference else {columns[0]: value}

    new = {} if change.new is None else cells(change.new)
    # A composite foreign key may share columns with the key, which must stay as they are.
    changed = [column for column in columns if column not in key]
    if not changed or any(new.get(column, text) != text for column, text in key.items()):
        raise Unwritable(f"it would change the key of {change.row}")
    for column in changed:
        if column.is_computed:
            raise Unwritable(f"{column.name} is computed")
        if not (new or column.is_nullable):
            raise Unwritable(f"{column.name} cannot be NULL")
    assignments = ", ".join(
        f"{sql.identifier(column.name)} = {_literal(sql, column, new[column]) if new else 'NULL'}"
        for column in changed
    )
    if change.old is not None:
        check = _matching(sql, cells(change.old))
    elif len(changed) == 1:
        check = sql.is_empty(changed[0])
    else:  # one empty part makes the cell empty, and the others must not be overwritten
        check = f"({' OR '.join(map(sql.is_empty, changed))})"
        for column in changed:
            check += f" AND ({sql.is_empty(column)} OR {_matching(sql, {column: new[column]})})"
    for query in new.values():
        if isinstance(query, _Query):  # or a row that has been deleted since would empty the cell
            check += f" AND {query.text} IS NOT NULL"
    name = sql.identifier(*table.sql_name)
    return f"UPDATE {name} SET {assignments} WHERE {_matching(sql, key)} AND {check}"


def _link_statements(sql: Dialect, table: Table, change: Change) -> list[str]:
    """Insert a junction table's row, delete one, or replace one by another."""
    name = sql.identifier(*table.sql_name)

    def link(tail: str) -> _Values:
        first = _referring(sql, table, table.references[0], change.row)
        second = _referring(sql, table, table.references[1], tail)
        if any(second.get(column, value) != value for column, value in first.items()):
            raise Unwritable("the two rows differ in a column that they must share")
        return first | second

    def exists(values: _Values) -> str:
        return f"EXISTS (SELECT 1 FROM {name} WHERE {_matching(sql, values)})"

    statements = []
    if change.new is not None:
        new = link(change.new)
        for column in table.columns:
            if not (column in new or column.is_nullable or column.has_default):
                raise Unwritable(f"a new row of {table.name} needs a value for {column.name}")
        names = ", ".join(sql.identifier(column.name) for column in new)
        literals = ", ".join(_literal(sql, column, value) for column, value in new.items())
        check = f"NOT {exists(new)}"
        if change.old is not None:
            check += f" AND {exists(link(change.old))}"
        select = f"SELECT {literals}{sql.from_nothing} WHERE {check}"
        statements.append(f"INSERT INTO {name} ({names}) {select}")
    if change.old is not None:
        statements.append(f"DELETE FROM {name} WHERE {_matching(sql, link(change.old))}")
    return statements


def _key_values(row: str, table: str, key: Sequence[Column]) -> _Values:
    parts = key_of(row, table, len(key))
    if parts is None:
        raise Unwritable(f"{row} is not a row of {table}")
    return dict(zip(key, parts, strict=True))


def _referring(sql: Dialect, table: Table, reference: Reference, row: str) -> _Values:
    """Return what a foreign key's columns hold when it points to a row."""
    columns = [table.column(name) for name in reference.columns]
    if reference.is_to_key or row.startswith(f"{reference.dangling}:"):
        return _key_values(row, reference.dangling, columns)
    where = _matching(sql, _key_values(row, reference.table, reference.key))
    source = f"FROM {sql.identifier(*reference.sql_name)} WHERE {where}"
    return {
        column: _Query(f"(SELECT {sql.identifier(target.name)} {source})")
        for column, target in zip(columns, reference.targets, strict=True)
    }


def _literal(sql: Dialect, column: Column, value: str | _Query) -> str:
    return value.text if isinstance(value, _Query) else sql.value(column, value)


def _matching(sql: Dialect, values: _Values) -> str:
    return " AND ".join(
        f"{sql.identifier(column.name)} = {value.text}"
        if isinstance(value, _Query)
        else sql.equals(column, value)
        for column, value in values.items()
    )
