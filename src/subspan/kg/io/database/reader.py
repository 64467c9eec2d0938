"""Read a database as one source of a graph."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.schema import Schema, Table
from subspan.kg.io.database.connection import connected
from subspan.kg.io.database.roles import SECRET
from subspan.kg.io.options import ReadOptions, ReadReport
from subspan.kg.io.roles import PARTS, role_option
from subspan.kg.io.sources import Source
from subspan.kg.io.triples import Reader
from subspan.runtime.errors import InputError, listed
from subspan.tables.databases import Database

if TYPE_CHECKING:
    from subspan.kg.io.database.rows import Rows


def options_for_files(options: ReadOptions, sources: Sequence[Source]) -> ReadOptions:
    """Return the options without those that a database takes. Refuse those that fit no source."""
    count = sum(isinstance(source.data, Database) for source in sources)
    if count > 1:
        raise InputError("Give one database at a time, because the names of rows would collide.")
    unfit = [] if count else ["tables", "skip_tables"]
    if count == len(sources) == 1:
        unfit = ["columns", "as_relation", "subject"]
    for name in unfit:
        if options.get(name) is not None:
            kind = "a file, and the data is a" if count else "a database, and the data is no"
            raise InputError(f"`{name}` is for {kind} database. Leave it out.")
    return {**options, "roles": None} if count else options


class DatabaseReader(Reader):
    """Reads all chosen tables in one transaction. That sets `schema`."""

    def __init__(
        self, database: Database, options: ReadOptions, report: ReadReport, earlier: Schema | None
    ) -> None:
        super().__init__(database, {}, report)
        self._options = options
        self._earlier = earlier
        self.schema: Schema | None = None
        self._attributes: list[Attributes] = []

    @property
    def has_dates(self) -> bool:
        """Whether `time` is given. Reading fails if no table has that column."""
        return self._options.get("time") is not None

    def facts(self) -> Iterator[pl.DataFrame]:
        """Yield the same blocks as for a file."""
        dating = ["time", "line"] if self.has_dates else []
        with connected(self.source) as connection:
            # These import SQLAlchemy, which `connected` has found.
            from subspan.kg.io.database.mapping import map_database, time_columns
            from subspan.kg.io.database.rows import Rows

            self.schema = map_database(connection, self.source.name, self._options, self._earlier)
            time = time_columns(self.schema, self._options.get("time"))
            tables = [Rows(table, time.get(table.name)) for table in self.schema.tables]
            for rows in tables:
                for block in rows.facts(connection):
                    yield block.with_columns(is_false=False).select(*PARTS, "is_false", *dating)
        if not any(table.cell_relations or table.is_junction for table in self.schema.tables):
            raise InputError(
                f"{self.source.name} gives no facts: it has no foreign key, and no column whose "
                f"values repeat. Choose one with {role_option('Table.Column', 'relation')}."
            )
        self._attributes = [part for rows in tables for part in rows.attributes]
        self._report.tables += [_summary(rows.table, rows.count) for rows in tables]
        self._log(tables)

    def take_attributes(self) -> Attributes:
        """Return the rows' attributes, once `facts` has ended, and free their blocks."""
        parts, self._attributes = self._attributes, []
        return Attributes.gather(parts)

    def _log(self, tables: list["Rows"]) -> None:
        name = self.source.name
        total = sum(rows.count for rows in tables)
        note = f"read {total:,} rows of {len(tables):,} table(s). `kg inspect` shows the mapping."
        self._report.say(name, note, logging.INFO)
        secrets = [
            f"{rows.table.name}.{column.name}"
            for rows in tables
            for column in rows.table.columns
            if column.why == SECRET
        ]
        if secrets:
            note = f"not read, being like secrets: {listed(secrets)}. `roles` can choose them."
            self._report.say(name, note, logging.INFO)
        read = {rows.table.name: rows for rows in tables}
        for rows in tables:
            table = rows.table
            if rows.count and not (table.key or table.is_junction):
                option = role_option(f"{table.name}.COLUMN", "key")
                note = f"{table.name} has no key, so its rows are numbered. Name one with {option}."
                self._report.say(name, note, logging.INFO)
            if rows.unnamed:
                note = f"{rows.unnamed:,} row(s) of {table.name} have no key, and are left out."
                self._report.say(name, note)
            for reference, names in rows.referred.items():
                if names and reference.table in read:
                    self._warn_of_dangling(reference.relation, names, read[reference.table])

    def _warn_of_dangling(self, relation: str, names: list[pl.Series], other: "Rows") -> None:
        existing = pl.concat(part.types for part in [Attributes(), *other.attributes])
        referred = pl.concat(names).unique().to_frame("id")
        dangling = referred.join(existing, on="id", how="anti")["id"]
        if len(dangling):
            note = f"{relation} points to {len(dangling):,} missing row(s), such as"
            self._report.say(self.source.name, f"{note} {dangling.min()!r}. Those facts are kept.")


def _summary(table: Table, count: int) -> dict[str, object]:
    """Describe a table's mapping for `inspect`."""
    targets = {name: each.table for each in table.references for name in each.columns}
    columns = []
    for column in table.columns:
        details = {"to": targets.get(column.name), "why": column.why}
        details = {key: value for key, value in details.items() if value}
        columns.append({"column": column.name, "role": column.role, **details})
    return {
        "table": table.name,
        "rows": count,
        "read_as": "relation" if table.is_junction else "entities",
        "key": list(table.key),
        "columns": columns,
    }
