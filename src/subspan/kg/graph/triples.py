"""Triples of names, from a file of any form or from a table in memory."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import polars as pl

from subspan.kg.graph.columns import ROLES, Choice, Columns
from subspan.kg.graph.rdf import rdf_format, read_rdf
from subspan.runtime.errors import InputError
from subspan.tables.delimited import DelimitedTable
from subspan.tables.formats import has_format_mark, open_table
from subspan.tables.formats import is_path as is_path
from subspan.tables.frames import MemoryTable
from subspan.tables.table import Table
from subspan.tables.text import as_file, describe_path

log = logging.getLogger(__name__)
Triples = Any
"""A path or `-`; a Polars, pandas or Spark DataFrame; or rows of (head, relation, tail)."""


class ReadOptions(TypedDict, total=False):
    """What settles a table that cannot be read unaided. docs/reading.md explains each."""

    columns: Columns | None
    header: bool | None
    separator: str | None
    skip_bad_rows: bool
    keep_literals: bool


@dataclass
class Tally:
    """What reading met, besides the facts."""

    rows: int = 0
    """Rows of facts, with repeats."""
    literals: int = 0
    bad_rows: int = 0
    titles: int = 0
    """Also comments and repeated headers."""
    first_bad_row: str = ""
    first_rows: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    """The place and cells of each first row that was taken for a fact without being told."""


def describe(source: Triples) -> str:
    """Name a file or a table, in a message."""
    return describe_path(Path(source)) if is_path(source) else "The table"


def place(source: Triples, line: int) -> str:
    """Name a line of a file, or a row of a table."""
    return f"{describe(source)}, line {line}" if is_path(source) else f"Row {line} of the table"


def read_triples(source: Triples, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    """Yield blocks of `head`, `relation` and `tail`. Names are text, and never empty."""
    for block in read_rows(source, options, tally):
        bad = block.drop_nulls("problem")
        if bad.height:
            problem = f"{place(source, bad['line'][0])}: {bad['problem'][0]}"
            if not options.get("skip_bad_rows"):
                raise InputError(f"{problem} Or leave such rows out with --skip-bad-rows.")
            tally.bad_rows += bad.height
            tally.first_bad_row = tally.first_bad_row or problem
        tally.rows += block.height - bad.height
        yield block.filter(pl.col("problem").is_null()).select(ROLES)


def read_rows(
    source: Triples, options: ReadOptions, tally: Tally, first_three: bool = False
) -> Iterator[pl.DataFrame]:
    """Like `read_triples`, but with each row's `line`, and its `problem` if it is no triple.

    `first_three` takes those columns when nothing says which are meant. It is for callers who
    check every name.
    """
    choice = Choice(options.get("columns"), first_three)
    if not is_path(source):
        is_frame = isinstance(source, pl.LazyFrame) or hasattr(source, "columns")
        table = open_table(source, choice.is_header) if is_frame else _open_rows(source)
        for block in table.blocks(choice.places(table)):
            yield _as_facts(block.with_columns(pl.col("line") - 1))  # as Python counts rows
        return
    with as_file(Path(source)) as path:
        if not has_format_mark(path) and (syntax := rdf_format(path)):
            for block in read_rdf(path, syntax):
                is_kept = ~pl.col("is_literal") | options.get("keep_literals", False)
                kept = block.with_row_index("line", 1).filter(is_kept)
                tally.literals += block.height - kept.height
                yield kept.select(pl.col("line").cast(pl.Int64), *ROLES, problem=_missing_names())
            return
        table = open_table(
            path,
            choice.is_header,
            min_width=3,
            separator=options.get("separator"),
            has_header=options.get("header"),
        )
        if isinstance(table, DelimitedTable):
            is_unsure = table.header is None and options.get("header") is None
            yield from _delimited_facts(source, table, choice, tally, is_unsure)
        else:
            yield from map(_as_facts, table.blocks(choice.places(table)))


def _delimited_facts(
    source: Triples, table: DelimitedTable, choice: Choice, tally: Tally, is_unsure: bool
) -> Iterator[pl.DataFrame]:
    """Read delimited text, in which a header or a comment may pass for a fact."""
    if 0 < table.width < 3:
        raise InputError(
            f"{place(source, table.first_line)}: rows have {table.width} cell(s) when cut at "
            f"{table.separator!r}, and need a head, a relation and a tail. If something else "
            "separates them, give it with --separator."
        )
    table.width = table.width or 3  # an empty file holds no facts, but lacks no column
    is_warned = False
    for block in table.blocks([*choice.places(table), 0]):  # and the first cell, for comments
        comments = block["line"].filter(block["3"].str.starts_with("# "))
        if len(comments) and not is_warned:
            is_warned = True
            log.warning(
                "%s begins like a comment, but is read as a fact. "
                "Remove any such line that is none.",
                place(source, comments[0]),
            )
        if is_unsure and block.height:
            is_unsure = False
            tally.first_rows.append((place(source, block["line"][0]), block["0", "1", "2"].row(0)))
        cure = ". Put quotes round a name that holds the separator."
        yield _as_facts(block.with_columns(pl.col("problem") + cure))
    tally.titles += table.titles


def _as_facts(block: pl.DataFrame) -> pl.DataFrame:
    named = block.rename(dict(zip("012", ROLES, strict=True)))
    return named.select("line", *ROLES, pl.coalesce("problem", _missing_names()))


def _missing_names() -> pl.Expr:
    gaps = [pl.when(pl.col(role).fill_null("") == "").then(pl.lit(role)) for role in ROLES]
    roles = pl.concat_str(gaps, separator=" or ", ignore_nulls=True).replace("", None)
    return pl.format("there is no {}. Complete the row or remove it.", roles)


def _open_rows(source: Any) -> Table:
    """Open an array, or rows that are sequences or mappings."""
    try:
        rows = source.tolist() if hasattr(source, "tolist") else list(source)
        header = list(rows[0]) if rows and isinstance(rows[0], Mapping) else None
        if header:
            rows = [[row.get(key) for key in header] for row in rows]
        width = max(len(rows[0]), 3) if rows else 3
        for number, row in enumerate(rows):
            if isinstance(row, str) or len(row) != width:
                raise InputError(
                    f"Row {number} of the table is {row!r}. "
                    "Each row must be (head, relation, tail)."
                )
    except (TypeError, AttributeError):
        raise InputError(
            f"Cannot read facts from a {type(source).__name__}. Give a path, a DataFrame or rows."
        ) from None
    return MemoryTable(header, [[row[i] for row in rows] for i in range(width)])
