"""Triples of names, from a file of any form or from a table in memory."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import polars as pl

from subspan.kg.graph.columns import ROLES, Choice, Columns
from subspan.kg.graph.rdf import rdf_format, read_rdf
from subspan.runtime.errors import InputError
from subspan.tables.delimited import TextTable
from subspan.tables.records import JsonTable, ParquetTable, as_text, is_json, is_parquet
from subspan.tables.text import as_file, describe_path

log = logging.getLogger(__name__)
Triples = Any
"""A path, or `-` for standard input; a Polars, pandas or Spark DataFrame; or rows of (head, relation, tail)."""
Pick = Callable[
    [Sequence[str] | None, int], list[int]
]  # from a table's header and width to three of its columns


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
    """The place and cells of each file's first row, where that was taken for a fact without being told."""


def is_path(source: Triples) -> bool:
    """Say whether `source` names a file or folder."""
    return isinstance(source, str | os.PathLike)


def describe(source: Triples) -> str:
    """Name a file or a table, in a message."""
    return describe_path(Path(source)) if is_path(source) else "The table"


def place(source: Triples, line: int) -> str:
    """Name a line of a file, or a row of a table."""
    return f"{describe(source)}, line {line}" if is_path(source) else f"Row {line} of the table"


def read_triples(source: Triples, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    """Yield blocks with the columns `head`, `relation` and `tail`. Names are text, and never empty."""
    for block in read_rows(source, options, tally):
        bad = block.filter(pl.col("problem").is_not_null())
        if bad.height:
            problem = f"{place(source, bad['line'][0])}: {bad['problem'][0]}"
            if not options.get("skip_bad_rows"):
                raise InputError(f"{problem} Or leave such rows out with --skip-bad-rows.")
            tally.bad_rows = tally.bad_rows + bad.height
            tally.first_bad_row = tally.first_bad_row or problem
        tally.rows += block.height - bad.height
        yield block.filter(pl.col("problem").is_null()).select(ROLES)


def read_rows(
    source: Triples, options: ReadOptions, tally: Tally, first_three: bool = False
) -> Iterator[pl.DataFrame]:
    """Like `read_triples`, but with each row's `line`, and with the `problem` of one that is no triple.

    `first_three` takes those columns when nothing says which are meant, for callers who check every name.
    """
    choice = Choice(options.get("columns"))

    def pick(header: Sequence[str] | None, width: int) -> list[int]:
        if width < 3:
            raise InputError(
                f"{describe(source)} has {width} column(s). Give head, relation and tail."
            )
        places = choice.places(describe(source), header, width)
        if places is None and not first_three:
            columns = (
                f"the columns {', '.join(header)}"
                if header
                else f"{width} columns and no known header"
            )
            raise InputError(
                f"{describe(source)} has {columns}. Say which are head, relation and tail with --columns, "
                "by name or by position, such as --columns 1,2,3."
            )
        return places or [0, 1, 2]

    gaps = [pl.when(pl.col(role).fill_null("") == "").then(pl.lit(role)) for role in ROLES]
    missing = pl.format(
        "there is no {}. Complete the row or remove it.",
        pl.concat_str(gaps, separator=" or ", ignore_nulls=True).replace("", None),
    )

    def checked(block: pl.DataFrame) -> pl.DataFrame:
        return block.select(
            pl.col("line").cast(pl.Int64), *ROLES, problem=pl.coalesce("^problem$", missing)
        )

    if not is_path(source):
        yield checked(_from_memory(source, pick))
        return
    with as_file(Path(source)) as path:
        if is_parquet(path) or is_json(path):
            table = ParquetTable(path) if is_parquet(path) else JsonTable(path)
            for block in table.select(pick(table.header, table.width)):
                yield checked(block.rename(dict(zip("012", ROLES, strict=True))))
        elif syntax := rdf_format(path):
            for block in read_rdf(path, syntax):
                kept = block.with_row_index("line", 1).filter(
                    ~pl.col("is_literal") | options.get("keep_literals", False)
                )
                tally.literals += block.height - kept.height
                yield checked(kept)
        else:
            text = TextTable(
                path, choice.is_header, 3, options.get("separator"), options.get("header")
            )
            is_unsure = text.header is None and options.get("header") is None
            for block in _from_text(text, pick, tally):
                if is_unsure and block.height:
                    tally.first_rows.append(
                        (place(source, block["line"][0]), block.select(ROLES).row(0))
                    )
                    is_unsure = False
                yield checked(block)


def _from_text(table: TextTable, pick: Pick, tally: Tally) -> Iterator[pl.DataFrame]:
    if 0 < table.width < 3 and not table.header:
        raise table.refuse(
            table.first_line,
            f"rows have {table.width} cell(s) when cut at {table.separator!r}, and need a head, a relation and a "
            "tail. If something else separates them, give it with --separator.",
        )
    width = len(table.header) if table.header else max(table.width, 3)
    places = pick(table.header, width)
    cells = pl.col("cells").list
    names = {role: cells.get(i, null_on_oob=True) for role, i in zip(ROLES, places, strict=True)}
    too_long = pl.format(
        f"{{}} cells where other rows have {width}. Put quotes round a name that holds the separator.",
        pl.when(cells.len() > width).then(cells.len()),
    )
    is_warned = False
    for block in table.blocks():
        if not is_warned and (doubtful := block.filter(cells.first().str.starts_with("# "))).height:
            where = place(table.path, doubtful["line"][0])
            is_warned = True
            log.warning(
                "%s begins like a comment, but is read as a fact. Remove any such line that is none.",
                where,
            )
        yield block.select("line", **names, problem=too_long)
    tally.titles += table.titles


def _from_memory(source: Any, pick: Pick) -> pl.DataFrame:
    if hasattr(
        source, "sparkSession"
    ):  # collected on the driver, and only the columns that are needed
        chosen = source.select([source[i] for i in pick(source.columns, len(source.columns))]).toDF(
            *ROLES
        )
        return _from_memory(pl.from_arrow(chosen.toArrow()), lambda _, __: [0, 1, 2])
    source = source.collect() if isinstance(source, pl.LazyFrame) else source
    if hasattr(source, "columns"):
        places = pick([str(name) for name in source.columns], len(source.columns))
        columns = [
            source.iloc[:, i] if hasattr(source, "iloc") else source[list(source.columns)[i]]
            for i in places
        ]
    else:
        try:
            rows = source.tolist() if hasattr(source, "tolist") else list(source)
            header = list(rows[0]) if rows and isinstance(rows[0], Mapping) else None
            rows = [[row.get(key) for key in header] for row in rows] if header else rows
            width = max(len(rows[0]), 3) if rows else 3
            odd = next(
                (i for i, row in enumerate(rows) if isinstance(row, str) or len(row) != width), None
            )
        except (TypeError, AttributeError):
            raise InputError(
                f"Cannot read facts from a {type(source).__name__}. Give a path, a DataFrame or rows."
            ) from None
        if odd is not None:
            raise InputError(
                f"Row {odd} of the table is {rows[odd]!r}. Each row must be (head, relation, tail)."
            )
        columns = [[row[i] for row in rows] for i in pick(header and list(map(str, header)), width)]
    frame = pl.DataFrame(
        {role: _as_names(column) for role, column in zip(ROLES, columns, strict=True)}
    )
    return frame.with_row_index("line")


def _as_names(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return as_text(column)
    if hasattr(column, "isna"):  # pandas has several kinds of missing value
        column = column.astype(object).where(~column.isna(), None)
    texts = (
        None if v is None or v != v else str(v).removesuffix(".0" * isinstance(v, float))
        for v in column
    )
    return pl.Series(list(texts), dtype=pl.String)
