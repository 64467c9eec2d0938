"""Open a table of any format. A new format is a `Table`, and a line here."""

import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from subspan.tables.delimited import DelimitedTable
from subspan.tables.frames import open_frame
from subspan.tables.json_rows import JsonTable, opens_as_json
from subspan.tables.live import arriving_blocks
from subspan.tables.numbers import is_figure
from subspan.tables.parquet import ParquetTable, is_parquet
from subspan.tables.table import Table
from subspan.tables.text import describe_path, is_pipe, text_blocks, text_chunks

_OPENING_LINES = 22


def open_table(
    source: Any,
    is_header: Callable[[list[str]], bool],
    *,
    min_width: int = 1,
    separator: str | None = None,
    has_header: bool | None = None,
    is_stream: bool = False,
) -> Table:
    """Open Parquet, JSON or delimited text, told by its content, or a DataFrame.

    Args:
        source: A path, or a Polars, pandas or Spark DataFrame.
        is_header: Recognises the row of column names in delimited text.
        min_width: A separator is believed only if it gives a typical row this many cells.
        separator: The user's `--separator`, if any.
        has_header: The user's `--header` or `--no-header`, if either.
        is_stream: Read lines as they arrive, also from a pipe, and let no bad row end the reading.
    """
    if not is_path(source):
        return open_frame(source)
    path = Path(source)
    if is_parquet(path):
        return ParquetTable(path)
    name = describe_path(path)
    blocks = arriving_blocks(path) if is_stream else text_blocks(path)
    opening = ""
    for _, text in blocks:
        opening += text
        if _shows_format(opening, is_stream, is_pipe(path)):
            break
    blocks = itertools.chain([(1, opening)], blocks)
    if opens_as_json(opening, is_stream):
        return JsonTable(name, opening, blocks, is_stream)
    return DelimitedTable(
        name, opening, blocks, is_header, min_width, separator, has_header, is_stream
    )


def is_path(source: Any) -> bool:
    """Say whether `source` names a file or folder."""
    return isinstance(source, str | os.PathLike)


def has_format_mark(path: Path) -> bool:
    """Say whether a file opens as only a table does. Delimited text has no such mark."""
    return is_parquet(path) or opens_as_json(next(text_chunks(path), ""))


def _shows_format(opening: str, is_stream: bool, is_live: bool) -> bool:
    """Say whether these are lines enough to tell the format by. From a pipe, two alike will do."""
    if not is_stream:  # a block of a file is large, but lacks a last line that has no end
        return bool(opening.lstrip("[ \t\n"))
    lines = [
        re.sub('"[^"]*"', "", line)
        for line in opening.split("\n", 10 * _OPENING_LINES)
        if line.strip() and not line.startswith("# ")
    ]
    if len(lines) > _OPENING_LINES:
        return True
    has_two_alike = any(
        any(line.count(mark) == following.count(mark) > 0 for mark in "\t,;|")
        or (is_figure(line) and is_figure(following))
        for line, following in itertools.pairwise(lines)
    )
    return is_live and (has_two_alike or opens_as_json(opening, is_stream))
