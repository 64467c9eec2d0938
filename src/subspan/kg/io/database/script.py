"""Write changes as a SQL transaction, for a person to read and run. Nothing is executed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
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
            body.append(f"{_statement(sql, tables.get(change.relation), change)};")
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
    if change.new_row:
        text = f"{change.relation} {old}: {change.row} -> {change.new_row}"
    if change.probability is not None:
        text += f", probability {change.probability:.3g}"
    return f"{text}. {change.reason}" if change.reason else text


def _statement(sql: Dialect, table: Table | None, change: Change) -> str:
    if table is None:
        raise Unwritable(f"{change.relation} is not a column of the database")
    if table.is_view:
        raise Unwritable(f"{table.name} is a view")
    if change.old == change.new and not change.new_row:
        raise Unwritable("it changes nothing")
    if table.is_junction:
        return _link_statement(sql, table, change)
    if not table.key:
        raise Unwritable(f"{table.name} has no key")
    return _update(sql, table, change)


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
        if not (new or column.is_nullable):
            raise Unwritable(f"{column.name} cannot be NULL")
    if change.old is not None:
        check = _matching(sql, cells(change.old))
    elif len(changed) == 1:
        check = sql.is_empty(changed[0])
    else:  # one empty part makes the cell empty, and the others must not be overwritten
        check = f"({' OR '.join(map(sql.is_empty, changed))})"
        for column in changed:
            check += f" AND ({sql.is_empty(column)} OR {_matching(sql, {column: new[column]})})"
    if reference and change.new is not None:
        new = _to_store(sql, table, reference, change.new)
    return _setting(sql, table, changed, new, f"{_is_row(sql, key)} AND {check}")


def _link_statement(sql: Dialect, table: Table, change: Change) -> str:
    """Insert a junction table's row, delete one, or point one elsewhere."""
    name = sql.table(table.sql_name, table.has_children)
    first, second = table.references

    def link(head: str, tail: str) -> _Values:
        one, other = _referring(sql, table, first, head), _referring(sql, table, second, tail)
        if any(other.get(column, value) != value for column, value in one.items()):
            raise Unwritable("the two rows differ in a column that they must share")
        return one | other

    old = {} if change.old is None else link(change.row, change.old)
    if change.new is None:
        return f"DELETE FROM {name} WHERE {_matching(sql, old)}"
    head = change.new_row or change.row
    new = link(head, change.new)
    stored = _to_store(sql, table, first, head) | _to_store(sql, table, second, change.new)
    is_absent = sql.has_no_row(name, _matching(sql, new))
    if old:  # an UPDATE keeps the row's id and its other columns
        changed = [column for column in new if new[column] != old[column]]
        return _setting(sql, table, changed, stored, f"{_matching(sql, old)} AND {is_absent}")
    for column in table.columns:
        if not (column in new or column.is_nullable or column.has_default):
            raise Unwritable(f"a new row of {table.name} needs a value for {column.name}")
    names = ", ".join(sql.identifier(column.name) for column in stored)
    literals = ", ".join(_literal(sql, column, value) for column, value in stored.items())
    select = f"SELECT {literals}{sql.from_nothing} WHERE {is_absent}{_are_found(stored)}"
    return f"INSERT INTO {sql.identifier(*table.sql_name)} ({names}) {select}"


def _setting(sql: Dialect, table: Table, columns: list[Column], new: _Values, where: str) -> str:
    """Return the UPDATE that gives columns their new values, or NULL if there are none."""
    if not columns:
        raise Unwritable("it changes nothing")
    for column in columns:
        if column.is_computed:
            raise Unwritable(f"{column.name} is computed")
    assignments = ", ".join(
        f"{sql.identifier(column.name)} = {_literal(sql, column, new[column]) if new else 'NULL'}"
        for column in columns
    )
    name = sql.table(table.sql_name, table.has_children)
    return f"UPDATE {name} SET {assignments} WHERE {where}{_are_found(new)}"


def _are_found(values: _Values) -> str:
    """Return more conditions. Without them, a row that has been deleted since would give NULL."""
    queries = (value.text for value in values.values() if isinstance(value, _Query))
    return "".join(f" AND {query} IS NOT NULL" for query in queries)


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
    return {
        column: _looked_up(sql, reference, target, row)
        for column, target in zip(columns, reference.targets, strict=True)
    }


def _to_store(sql: Dialect, table: Table, reference: Reference, row: str) -> _Values:
    """Like `_referring`, but copy a key whose exact spelling only the database knows."""
    values = _referring(sql, table, reference, row)
    for column, target in zip(list(values), reference.targets, strict=True):
        if reference.is_to_key and sql.has_spellings(target):
            values[column] = _looked_up(sql, reference, target, row)
    return values


def _looked_up(sql: Dialect, reference: Reference, target: Column, row: str) -> _Query:
    where = _is_row(sql, _key_values(row, reference.table, reference.key))
    source = sql.table(reference.sql_name, reference.has_children)
    return _Query(f"(SELECT {sql.identifier(target.name)} FROM {source} WHERE {where})")


def _is_row(sql: Dialect, key: _Values) -> str:
    """Match a key exactly, even if its column is also read as a number or a date."""
    return _matching(sql, {replace(column, role="key"): value for column, value in key.items()})


def _literal(sql: Dialect, column: Column, value: str | _Query) -> str:
    return value.text if isinstance(value, _Query) else sql.value(column, value)


def _matching(sql: Dialect, values: _Values) -> str:
    return " AND ".join(
        f"{sql.identifier(column.name)} = {value.text}"
        if isinstance(value, _Query)
        else sql.equals(column, value)
        for column, value in values.items()
    )
