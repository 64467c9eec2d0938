"""Ask a database which tables it has, and for their columns and keys."""

import re
import sqlite3
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import sqlalchemy as sa

from subspan.kg.graph.schema import Column, Kind, Limits, Table
from subspan.runtime.errors import InputError, listed, suggest

SqlName = tuple[str, ...]
# Subclasses come before their parents.
_KINDS: list[tuple[Any, Kind]] = [
    (sa.Boolean, "boolean"),
    (sa.Integer, "integer"),
    (sa.Float, "float"),
    (sa.Numeric, "decimal"),
    (sa.Date | sa.DateTime, "date"),
    (sa.Enum, "other"),
    (sa.CHAR | sa.NCHAR, "padded"),
    (sa.String, "text"),
    (sa.LargeBinary | sa.BINARY | sa.VARBINARY, "binary"),
    (sa.JSON | sa.ARRAY | sa.types.NullType, "nested"),
]
_UUID = "[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){4}[0-9a-fA-F]{8}"
_SYSTEM_SCHEMAS = {"information_schema", "mysql", "performance_schema", "sys"}


class ForeignKey(NamedTuple):
    """A foreign key as it was declared."""

    columns: tuple[str, ...]
    table: SqlName
    targets: tuple[str, ...]


class Declaration(NamedTuple):
    """A table as it was declared. Its columns have no roles yet."""

    sql_name: SqlName
    columns: dict[str, Column]
    keys: list[tuple[str, ...]]
    """The primary key, and then the unique constraints whose columns cannot be NULL."""
    foreign_keys: list[ForeignKey]
    is_view: bool
    has_children: bool

    @property
    def name(self) -> str:
        """Its name in the graph."""
        return ".".join(self.sql_name)


class Catalog:
    """The tables and views of all schemas, which are described when they are asked for."""

    def __init__(self, connection: sa.Connection) -> None:
        self._inspector = inspector = sa.inspect(connection)
        self._dialect = connection.dialect.name
        self._is_sqlite = self._dialect == "sqlite"
        self._default = inspector.default_schema_name
        self._is_view: dict[SqlName, bool] = {}
        for schema in sorted({*inspector.get_schema_names()} - _SYSTEM_SCHEMAS):
            views = inspector.get_view_names(schema)
            if connection.dialect.name == "postgresql":
                views = views + inspector.get_materialized_view_names(schema)
            for name in sorted(inspector.get_table_names(schema) + views):
                self._is_view[self._sql_name(schema, name)] = name in views
        self._internal = {self._sql_name(*row) for row in _internal_tables(connection)}
        self._parents = {self._sql_name(*row) for row in _parent_tables(connection)}

    def _sql_name(self, schema: str | None, name: str) -> SqlName:
        is_default = self._is_sqlite or schema == self._default
        return (name,) if is_default or not schema else (schema, name)

    def choose(self, database: str, wanted: Sequence[str], skipped: Sequence[str]) -> list[SqlName]:
        """Return the tables to read. By default they are those of the default schema."""
        chosen: set[SqlName] = {name for name in self._plain_tables() if len(name) == 1}
        if wanted:
            chosen = self._matching(wanted, database)
        chosen -= self._matching(skipped, database)
        if not chosen:
            cure = "Check that it is the right one, and that this user may read its tables."
            if names := list(map(".".join, self._is_view)):
                cure = f"Choose with `tables` among: {listed(names)}."
            raise InputError(f"{database} has no tables to read. {cure}")
        return sorted(chosen)

    def existing(self, tables: Iterable[Table]) -> list[str]:
        """Return the names of those tables that this database has."""
        return [table.name for table in tables if table.sql_name in self._is_view]

    def others(self, chosen: Sequence[SqlName]) -> list[str]:
        """Return the names of the tables and views that were not chosen."""
        names = self._is_view.keys() - self._internal - set(chosen)
        return sorted(map(".".join, names))

    def _plain_tables(self) -> set[SqlName]:
        return {name for name, is_view in self._is_view.items() if not is_view} - self._internal

    def _matching(self, patterns: Sequence[str], database: str) -> set[SqlName]:
        """Match names, or patterns such as `sales.*`. No pattern matches a view."""
        names = {".".join(name): name for name in self._is_view}
        found = set()
        for pattern in patterns:
            if exact := spelled(pattern, names):
                found.add(names[exact])
                continue
            folded = pattern.casefold()
            tables = self._plain_tables()
            matches = {name for name in tables if fnmatchcase(".".join(name).casefold(), folded)}
            if not matches:
                raise InputError(f"{database} has no table {pattern!r}. {suggest(pattern, names)}")
            found |= matches
        return found

    def declaration(self, sql_name: SqlName) -> Declaration:
        """Describe one table."""
        inspector = self._inspector
        place = sql_name[-1], sql_name[0] if len(sql_name) > 1 else None
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # unknown types
            columns = {each["name"]: self._column(each) for each in inspector.get_columns(*place)}
            primary = tuple(inspector.get_pk_constraint(*place)["constrained_columns"])
            unique = [] if primary else self._unique_columns(*place)
            declared = inspector.get_foreign_keys(*place)
        keys = [key for key in sorted(unique) if not any(columns[c].is_nullable for c in key)]
        foreign_keys = filter(None, (self._foreign_key(each, columns) for each in declared))
        keys = [primary] if primary else keys
        is_view, has_children = self._is_view[sql_name], sql_name in self._parents
        return Declaration(sql_name, columns, keys, sorted(foreign_keys), is_view, has_children)

    def _unique_columns(self, name: str, schema: str | None) -> list[tuple[str, ...]]:
        try:
            constraints = self._inspector.get_unique_constraints(name, schema)
        except NotImplementedError:
            return []
        return [tuple(each["column_names"]) for each in constraints]

    def _column(self, declared: Any) -> Column:
        sql_type = getattr(declared["type"], "data_type", declared["type"])  # of a domain
        kind: Kind = next((kind for types, kind in _KINDS if isinstance(sql_type, types)), "other")
        if self._is_sqlite and (kind == "padded" or isinstance(sql_type, sa.types.NullType)):
            kind = "text" if kind == "padded" else "other"  # SQLite pads nothing, and needs no type
        is_numbered = self._is_sqlite and declared["primary_key"] and kind == "integer"
        return Column(
            declared["name"],
            role="",
            kind=kind,
            is_nullable=declared["nullable"],
            has_default=bool(declared["default"] or declared.get("autoincrement") or is_numbered),
            is_computed="computed" in declared,
            limits=_limits(sql_type, kind, self._dialect),
        )

    def _foreign_key(self, declared: Any, columns: Iterable[str]) -> ForeignKey | None:
        """Return None if its table is missing. SQLite allows that, and ignores a name's case."""
        names = {".".join(name): name for name in self._is_view}
        target = self._sql_name(declared["referred_schema"], declared["referred_table"])
        table = spelled(".".join(target), names)
        own = tuple(spelled(name, columns) or name for name in declared["constrained_columns"])
        return ForeignKey(own, names[table], tuple(declared["referred_columns"])) if table else None


def spelled(word: str, names: Iterable[str]) -> str | None:
    """Return the name that is `word`, or else one that differs only in case."""
    matches = [name for name in names if name.casefold() == word.casefold()]
    return word if word in matches else next(iter(matches), None)


def _limits(sql_type: Any, kind: Kind, dialect: str) -> Limits:
    if kind in ("text", "padded"):
        return Limits(length=sql_type.length)
    if kind == "integer" and dialect != "oracle":  # whose integers have 38 digits
        bits = 16 if isinstance(sql_type, sa.SmallInteger) else 32
        bits = 64 if isinstance(sql_type, sa.BigInteger) or dialect == "sqlite" else bits
        least = 0 if getattr(sql_type, "unsigned", False) else -(2 ** (bits - 1))
        return Limits(bounds=(str(least), str(least + 2**bits - 1)))
    if kind == "decimal" and sql_type.precision:
        scale = sql_type.scale or 0
        largest = f"{'9' * sql_type.precision}e{-scale}"
        return Limits(bounds=(f"-{largest}", largest), scale=scale)
    if kind == "float":
        is_single = dialect == "postgresql" and isinstance(sql_type, sa.REAL)
        largest = "3.4028235e38" if is_single else "1.7976931348623157e308"
        return Limits(bounds=(f"-{largest}", largest))
    if isinstance(sql_type, sa.Enum):
        return Limits(pattern="|".join(map(re.escape, sql_type.enums)))
    return Limits(pattern=_UUID if isinstance(sql_type, sa.Uuid) else None)


def _parent_tables(connection: sa.Connection) -> Sequence[Any]:
    """Return the schema and name of tables that others inherit from, unless partitioned."""
    if connection.dialect.name != "postgresql":
        return []
    query = (
        "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
        "WHERE relhassubclass AND relkind IN ('r', 'f')"
    )
    return connection.exec_driver_sql(query).all()


def _internal_tables(connection: sa.Connection) -> Sequence[Any]:
    """Return the schema and name of partitions and search indexes, which repeat other tables."""
    if connection.dialect.name == "postgresql":
        query = (
            "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE relispartition"
        )
    elif connection.dialect.name == "sqlite" and sqlite3.sqlite_version_info >= (3, 37):
        query = "SELECT schema, name FROM pragma_table_list WHERE type IN ('shadow', 'virtual')"
    else:
        return []
    return connection.exec_driver_sql(query).all()
