"""Events of any form, as blocks of text cells."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.delimited import TextTable
from subspan.tables.live import TOO_LONG, arriving_blocks, is_pipe
from subspan.tables.numbers import is_figure
from subspan.tables.records import (
    JsonTable,
    ParquetTable,
    as_text,
    is_parquet,
    is_plain,
    opens_as_json,
)
from subspan.tables.text import describe_path

log = logging.getLogger(__name__)
MAX_COLUMNS = 10_000
_OPENING_LINES = 22
_PAST_LIMIT = pl.lit("a line past the limit of length")
_CELLS_PER_BLOCK = 2**19


class Events(NamedTuple):
    """`blocks` have `line`, `problem`, and a column of text for each of `names`, called "0", "1" and so on.

    A block may be empty, which says that a pipe is silent.
    """

    source: str
    names: list[str]
    blocks: Iterator[pl.DataFrame]
    separator: str = ","


def read_events(
    source: Any, is_text: bool, wanted: set[str], header: bool | None, separator: str | None
) -> Events:
    """Open a path, `-` or a DataFrame. `wanted` are the columns that the user has named, by name or position."""
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, is_text)
    path = Path(source)
    if not is_text and not is_pipe(path) and is_parquet(path):
        table = ParquetTable(path)
        places = [place for place, kind in enumerate(table.kinds) if is_plain(kind)]
        blocks = table.select(places, max(1, _CELLS_PER_BLOCK // max(table.width, 1)))
        return _events(str(path), [table.header[place] for place in places], blocks)
    name = describe_path(path)
    texts = arriving_blocks(path)
    if is_text:
        return _events(name, ["text"], map(_as_lines, texts))
    opening, texts = _opening(texts, is_pipe(path))
    if _is_json(opening):
        records = JsonTable(Path(name), texts)
        is_lost = pl.all_horizontal(pl.exclude("line").is_null())
        problem = pl.when(is_lost).then(
            pl.lit("not valid JSON, or without any key of the first row")
        )
        blocks = (
            block.with_columns(problem=problem) for block in records.select(range(records.width))
        )
        return _events(name, records.header or _numbered(records.width), blocks)

    def is_header(cells: list[str]) -> bool:
        others = [
            cell for place, cell in enumerate(cells, 1) if str(place) not in wanted
        ]  # a label decides nothing
        is_named = any(cell.casefold() in wanted and not cell.isdecimal() for cell in cells)
        return is_named or not any(map(is_figure, others))

    text = TextTable(Path(name), is_header, 1, separator, header, texts)
    names = text.header or _numbered(text.width)
    return _events(name, names, map(_spread(len(names)), _counting(text)), text.separator)


def _is_json(opening: str) -> bool:
    """A log that is joined in its middle may open with half a line."""
    return opens_as_json(opening) or opens_as_json(opening.partition("\n")[2])


def _counting(table: TextTable) -> Iterator[pl.DataFrame]:
    yield from table.blocks()
    if table.titles:
        cure = " If the first row is an event, say --no-header." * bool(table.header)
        log.info(
            "%s title, comment or repeated header row(s) are left out.%s", f"{table.titles:,}", cure
        )


def _events(
    source: str, names: list[str], blocks: Iterator[pl.DataFrame], separator: str = ","
) -> Events:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{source} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. Give fewer."
        )
    if len(set(named := [name for name in names if name])) < len(named):
        raise InputError(
            f"{source} has two columns of one name. Rename one, or say --no-header if that row is an event."
        )
    completed = (
        block.with_columns(
            pl.col("line").cast(pl.Int64), problem=pl.coalesce("^problem$", pl.lit(None, pl.String))
        )
        for block in blocks
    )
    return Events(source, names, completed, separator)


def _numbered(width: int) -> list[str]:
    return [str(place + 1) for place in range(width)]


def _opening(
    blocks: Iterator[tuple[int, str]], is_live: bool
) -> tuple[str, Iterator[tuple[int, str]]]:
    """Return enough lines to tell the form by, and all the blocks. From a pipe, two that are alike will do."""
    opening = ""
    for _, text in blocks:
        opening += text
        lines = [
            line
            for line in opening.split("\n", 10 * _OPENING_LINES)
            if line.strip() and not line.startswith("# ")
        ]
        if len(lines) > _OPENING_LINES or (
            is_live and (_is_json(opening) or _has_two_alike(lines))
        ):
            break
    return opening, itertools.chain([(1, opening)], blocks)


def _has_two_alike(lines: list[str]) -> bool:
    return any(
        any(a.count(mark) == b.count(mark) > 0 for mark in "\t,;|") or all(map(is_figure, (a, b)))
        for a, b in itertools.pairwise(re.sub('"[^"]*"', "", line) for line in lines)
    )


def _spread(width: int) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Return a function that turns lists of cells into columns."""
    cells = pl.col("cells").list
    count = pl.col("count")
    problem = (
        pl.when(count == 0)
        .then(pl.lit("a quote that is not closed"))
        .when(cells.first() == TOO_LONG)
        .then(_PAST_LIMIT)
        .when((count < width) | (cells.len() > width))
        .then(pl.format(f"{{}} cell(s) where other rows have {width}", count))
    )
    columns = {str(place): cells.get(place, null_on_oob=True) for place in range(width)}
    return lambda block: block.select("line", problem=problem, **columns)


def _as_lines(block: tuple[int, str]) -> pl.DataFrame:
    first, text = block
    lines = pl.DataFrame({"0": text.split("\n")[:-1]}, {"0": pl.String}).with_row_index(
        "line", first
    )
    problem = pl.when(pl.col("0") == TOO_LONG).then(_PAST_LIMIT)
    return lines.filter(pl.col("0").str.strip_chars() != "").with_columns(problem=problem)


def _from_memory(source: Any, is_text: bool) -> Events:
    try:
        if hasattr(source, "to_dict") and not isinstance(
            source, pl.DataFrame
        ):  # pandas, which Polars reads by pyarrow
            source = {
                str(n): [None if x else str(v) for v, x in zip(c, c.isna(), strict=True)]
                for n, c in source.items()
            }
        table = source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"Cannot read events from a {type(source).__name__}: {error} Give a path or a DataFrame."
        ) from None
    table = table[:, [i for i, kind in enumerate(table.dtypes) if is_plain(kind)]]
    if is_text and table.width != 1:
        raise InputError("For text, give a list of lines or a table of one column.")
    size = max(1, _CELLS_PER_BLOCK // max(table.width, 1))
    blocks = (
        pl.DataFrame({str(i): as_text(own) for i, own in enumerate(block)}).with_row_index(
            "line", 1 + number * size
        )
        for number, block in enumerate(table.iter_slices(size))
    )
    return _events("The table", ["text"] if is_text else table.columns, blocks)
