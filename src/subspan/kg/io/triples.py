"""Read rows of names from one file, sheet or in-memory table."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
from pyoxigraph import QueryResultsFormat

from subspan.kg.io.graph_formats import detect_format, read_statements
from subspan.kg.io.listings import MARK, is_own_header
from subspan.kg.io.literals import lexical
from subspan.kg.io.network_roles import edge_table, node_attributes
from subspan.kg.io.networks import NetworkFormat, read_network
from subspan.kg.io.options import ReadOptions, ReadReport
from subspan.kg.io.options import Triples as Triples
from subspan.kg.io.rdf import facts_among
from subspan.kg.io.roles import PARTS, ColumnOptions, Roles, ambiguous_columns
from subspan.kg.io.sparql import open_statements
from subspan.kg.io.table_rows import HeaderIsFact, TableRows
from subspan.runtime.errors import InputError, listed
from subspan.runtime.urls import is_url
from subspan.tables.databases import Database
from subspan.tables.delimited import DelimitedTable
from subspan.tables.formats import is_path as is_path
from subspan.tables.formats import open_table
from subspan.tables.frames import MemoryTable
from subspan.tables.packed import as_file, describe_path
from subspan.tables.table import Table, is_nested
from subspan.tables.workbook import Sheet, is_workbook, read_sheets


def describe(source: Triples) -> str:
    """Return what messages call a file or a table."""
    if isinstance(source, Sheet | Database):
        return source.name
    if is_url(source):
        return Database.at(source).name
    if is_paths(source):
        return listed([describe(path) for path in source], 3)
    return describe_path(Path(source)) if is_path(source) else "The table"


def place(source: Triples, line: int) -> str:
    """Return what messages call a line of a file, or a row of a table."""
    is_file = is_path(source) or isinstance(source, Sheet)
    return f"{describe(source)}, line {line}" if is_file else f"Row {line} of the table"


def is_paths(source: Triples) -> bool:
    """Say whether `source` is a list of files."""
    return type(source) in (list, tuple) and len(source) > 0 and all(map(is_path, source))


def is_rows(source: Triples) -> bool:
    """Say whether `source` is for `open_rows`: neither a file, a sheet nor a DataFrame."""
    is_frame = isinstance(source, pl.LazyFrame) or hasattr(source, "columns")
    return not (is_frame or is_path(source) or isinstance(source, Sheet))


class Reader:
    """Reads one file, sheet or table. `ColumnOptions` explains the last four arguments."""

    def __init__(
        self,
        source: Triples,
        options: ReadOptions,
        report: ReadReport,
        first_three: bool = False,
        file_relation: str | None = None,
        names_only: bool = False,
        as_written: bool = False,
    ) -> None:
        self.source = source
        self._options = options
        self._report = report
        self._file_relation = file_relation
        self._columns = ColumnOptions(options, first_three, file_relation, names_only, as_written)
        self.no_time_column = ""
        """Why the source lacks the column that `time` names. Reading sets it."""
        self.roles: Roles | None = None
        """The roles of a table's columns. Reading sets them."""
        self.others: pl.DataFrame | None = None
        """With `names_only`, the table's other columns. The column named "" has line numbers."""
        self.keeps_literals = options.get("keep_literals", False)
        self.is_own = False
        """Whether the source is a list that subspan wrote. Reading sets it."""
        self._table: Table | None = None
        self.possible_header_line: int | None = None
        """The line of the first row, if it was read as a fact and `header` was not given."""

    @property
    def has_dates(self) -> bool:
        """Whether reading found the column that `time` names."""
        return bool(self.roles and self.roles.places("time"))

    def facts(self) -> Iterator[pl.DataFrame]:
        """Yield blocks of `head`, `relation`, `tail` and `is_false`. No name is empty.

        With the option `time`, they also have that column's text as `time`, and the `line`.
        """
        dating = [] if self._columns.time is None else ["time", "line"]
        are_skipped = self._options.get("skip_bad_rows", False)
        for block in self.rows():
            bad = block.drop_nulls("problem")
            if bad.height:
                problem = f"{place(self.source, bad['line'][0])}: {bad['problem'][0]}"
                self._report.note_bad_rows(bad.height, problem, are_skipped)
                if bad["line"][0] == self.possible_header_line:
                    self.possible_header_line = None
            yield block.filter(pl.col("problem").is_null()).select(*PARTS, "is_false", *dating)

    def rows(self) -> Iterator[pl.DataFrame]:
        """Like `facts`, but keep bad rows, and add the columns `line` and `problem`."""
        with ExitStack() as stack:
            source = self.source
            if is_path(source):
                source = stack.enter_context(as_file(Path(source)))
            columns = [*PARTS, "is_false", *([] if self._columns.time is None else ["time"])]
            for block in self._blocks(source):
                problem = pl.coalesce("problem", _missing_names())
                yield block.select(pl.col("line").cast(pl.Int64), *columns, problem)
            if self._columns.names_only and self._table and self.roles:
                self.others = self._other_columns(source, self._table, self.roles)

    def _blocks(self, source: Triples) -> Iterator[pl.DataFrame]:
        form, text = detect_format(source)
        if form is None:
            return self._from_table(source, text)
        if isinstance(form, NetworkFormat):
            return self._from_network(source, form, text)
        if isinstance(form, QueryResultsFormat):
            return self._from_results(source, form, text)
        self.no_time_column = (
            f"{describe(self.source)} is RDF or OBO, which has none. Leave `time` out."
        )
        is_lenient = self._options.get("skip_bad_rows", False)
        first = next(text, "")
        self.is_own = first.startswith(MARK)
        blocks = read_statements(source, form, itertools.chain([first], text), is_lenient)
        if self.is_own and self._columns.as_written:  # its literals are numbers, as in a table
            tail = pl.when("is_literal").then(lexical(pl.col("tail"))).otherwise("tail")
            blocks = (block.with_columns(tail=tail, is_literal=False) for block in blocks)
        return self._without_literals(blocks)

    def _other_columns(self, source: Triples, table: Table, roles: Roles) -> pl.DataFrame | None:
        places = [place for place in range(table.width) if place not in roles.places(*PARTS)]
        if not places:
            return None
        table = table if isinstance(table, MemoryTable) else self._open(source)
        table.joined = table.nested
        rows = pl.concat(table.blocks(places, keep_types=True), how="vertical_relaxed")
        others = {"": rows["line"] - _line_offset(source, table)}
        for place, column in zip(places, rows.drop("line", "problem"), strict=True):
            name = table.header[place] if table.header else ""
            if not is_nested(column.dtype) and (name or column.count()):
                others[f"column_{place + 1}" if name in others else name] = column
        return pl.DataFrame(others) if len(others) > 1 else None

    def _from_network(
        self, path: Path, form: NetworkFormat, text: Iterator[str]
    ) -> Iterator[pl.DataFrame]:
        name = describe(self.source)
        network = read_network(path, form, text)
        self._report.nodes.append(node_attributes(name, network, self._report))
        table, options = edge_table(name, network, self._options, self._file_relation, self._report)
        self._columns = ColumnOptions(options, names_only=self._columns.names_only)
        return self._table_rows(path, table)

    def _from_results(
        self, path: Path, form: QueryResultsFormat, text: Iterator[str]
    ) -> Iterator[pl.DataFrame]:
        table = open_statements(path, form, text, self._columns)
        is_literal = pl.col("tail").str.starts_with('"') & pl.col("problem").is_null()
        blocks = (
            block.with_columns(is_literal=is_literal.fill_null(False))
            for block in self._table_rows(path, table)
        )
        return self._without_literals(facts_among(table.name, blocks))

    def _without_literals(self, blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        is_kept = ~pl.col("is_literal") | self.keeps_literals
        for block in blocks:
            kept = block.filter(is_kept)
            self._report.literals += block.height - kept.height
            self._report.described.append(block.filter(~is_kept, ~pl.col("is_false")).select(PARTS))
            yield kept.with_columns(time=pl.coalesce("^time$", pl.lit("")))

    def _from_table(self, source: Triples, text: Iterator[str]) -> Iterator[pl.DataFrame]:
        table = self._open(source, text)
        try:
            yield from self._table_rows(source, table)
        except HeaderIsFact:  # raised before the first row is yielded, so it is safe to start again
            if self._options.get("header") or not is_path(source):
                raise ambiguous_columns(table) from None
            self._options = {**self._options, "header": False}
            yield from self._table_rows(source, self._open(source))

    def _table_rows(self, source: Triples, table: Table) -> Iterator[pl.DataFrame]:
        options = self._options
        self._table = table
        self.is_own = is_own_header(table.names)
        is_text = isinstance(table, DelimitedTable)
        if not table.width:  # an empty file holds no facts, but lacks no column
            return
        if isinstance(table, DelimitedTable) and table.width == 1:
            raise InputError(
                f"{place(source, table.first_line)}: rows have 1 cell when cut at "
                f"{table.separator!r}, and need a head, a relation and a tail. If something else "
                "separates them, give it with `separator`."
            )
        rows = TableRows(table, self._columns, self._report)
        self.roles = rows.roles
        self.no_time_column = rows.roles.no_time_column
        may_be_header = is_text and table.header is None and options.get("header") is None
        for block in rows.blocks():
            if may_be_header and block.height:
                may_be_header = False
                self.possible_header_line = block["line"][0]
            yield block.with_columns(pl.col("line") - _line_offset(source, table))

    def _open(self, source: Triples, text: Iterator[str] | None = None) -> Table:
        if isinstance(source, Table):
            return source
        options = self._options
        if is_path(source) and options.get("sheet") and is_workbook(source):
            (source,) = read_sheets(source, options["sheet"])
        if is_rows(source):
            return open_rows(source)
        return open_table(
            source,
            self._columns.is_header,
            min_width=self._columns.least_width,
            separator=options.get("separator"),
            has_header=options.get("header"),
            chunks=text,
            is_own=is_own_header,
        )


def _line_offset(source: Triples, table: Table) -> int:
    """Return 1 for a table in Python, which counts rows from 0."""
    return int(isinstance(table, MemoryTable) and not is_path(source))


def _missing_names() -> pl.Expr:
    gaps = [pl.when(pl.col(part).fill_null("") == "").then(pl.lit(part)) for part in PARTS]
    parts = pl.concat_str(gaps, separator=" or ", ignore_nulls=True).replace("", None)
    return pl.format("there is no {}. Complete the row or remove it.", parts)


def open_rows(source: Any) -> Table:
    """Open an array, or rows that are sequences or mappings."""
    try:
        rows = source.tolist() if hasattr(source, "tolist") else list(source)
        header = None
        if rows and isinstance(rows[0], Mapping):
            header = list(dict.fromkeys(key for row in rows for key in row))
            rows = [[row.get(key) for key in header] for row in rows]
        width = max(len(rows[0]), 2) if rows else 0
        for number, row in enumerate(rows):
            if isinstance(row, str) or len(row) != width:
                problem = f"Row {number} of the table is {row!r}."
                raise InputError(f"{problem} Each row must be (head, relation, tail).")
    except (TypeError, AttributeError):
        raise InputError(
            f"Cannot read facts from a {type(source).__name__}. Give a path, a DataFrame or rows."
        ) from None
    return MemoryTable(header, [[row[i] for row in rows] for i in range(width)])
