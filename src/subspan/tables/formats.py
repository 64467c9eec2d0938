"""Open a table of any format. A new format is a `Table`, and a line here."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from subspan.runtime.errors import InputError
from subspan.runtime.forks import require_unforked
from subspan.runtime.urls import is_url
from subspan.tables.delimited import DelimitedTable
from subspan.tables.frames import open_frame
from subspan.tables.json_lists import (
    first_line_object,
    inner_list,
    listed_blocks,
    may_hide_list,
    opens_as_list,
)
from subspan.tables.json_rows import JsonTable, opens_as_json
from subspan.tables.live import arriving_blocks, arriving_chunks
from subspan.tables.numbers import is_figure
from subspan.tables.packed import describe_path, is_pipe
from subspan.tables.parquet import ParquetTable, is_parquet
from subspan.tables.table import Table
from subspan.tables.text import text_blocks, text_chunks
from subspan.tables.workbook import Sheet, is_workbook, read_sheets

log = logging.getLogger(__name__)
Blocks = Iterator[tuple[int, str]]
_OPENING_LINES = 22
_COMMENTS = re.compile(r"((#|//|/\*|```).*\n)+")
_MARKUP = re.compile(r"(?i)\s*(<\?xml|<!doctype|<!--|<html|<rdf:rdf|@prefix\s)")


def open_table(
    source: Any,
    is_header: Callable[[list[str]], bool],
    *,
    min_width: int = 1,
    separator: str | None = None,
    has_header: bool | None = None,
    is_stream: bool = False,
    chunks: Iterator[str] | None = None,
    is_own: Callable[[list[str]], bool] | None = None,
) -> Table:
    """Open Parquet, a workbook, JSON or delimited text, told by its content, or a DataFrame.

    Args:
        source: A path, a `Sheet`, or a Polars, pandas or Spark DataFrame.
        is_header: Recognises the row of column names in delimited text.
        min_width: A separator is believed only if it gives a typical row this many cells.
        separator: The separator that the user gave, if any.
        has_header: Whether the first row is a header, if the user said so.
        is_stream: Read lines as they arrive, also from a pipe, and let no bad row end the reading.
        chunks: All of the file's `text_chunks`, if the caller has already opened them.
        is_own: Recognises the header of text that `save_table` wrote, which is read exactly.
    """
    require_unforked()
    if is_path(source) and is_workbook(Path(source)):
        source = _only_sheet(Path(source))
    if isinstance(source, Sheet):
        blocks = iter([(1, source.text)])
        return DelimitedTable(
            source.name,
            source.text,
            blocks,
            is_header,
            min_width,
            ",",
            has_header,
            is_stream,
            is_own,
        )
    if not is_path(source):
        return open_frame(source)
    path = Path(source)
    if is_parquet(path):
        return ParquetTable(path)
    name = describe_path(path)
    is_live = is_pipe(path)
    blocks, list_key = _blocks_of(path, is_stream, is_header, chunks)
    opening = ""
    for _, text in blocks:
        opening += text
        if _shows_format(opening, is_stream, is_live):
            break
    blocks = itertools.chain([(1, opening)], blocks)
    if list_key and is_stream:  # events have no known columns that would show a mistake
        log.info("%s: the rows are those of its list %r.", name, list_key)
    if list_key is not None or opens_as_json(opening, is_stream):
        surveyed = [(1, opening)] if is_live else _blocks_of(path, is_stream, is_header)[0]
        return JsonTable(name, opening, surveyed, blocks, is_stream, is_live)
    return DelimitedTable(
        name, opening, blocks, is_header, min_width, separator, has_header, is_stream, is_own
    )


def _only_sheet(path: Path) -> Sheet:
    first, *others = sheets = read_sheets(path)
    if others:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{path} has the sheets {titles}. Save the one that you mean as a file.")
    return first


def _blocks_of(
    path: Path,
    is_stream: bool,
    is_header: Callable[[list[str]], bool],
    chunks: Iterator[str] | None = None,
) -> tuple[Blocks, str | None]:
    """Return a text file's blocks of lines, and the key of the JSON list whose rows they are.

    The key is empty if the list is the whole file, and None if there is no such list.
    """
    chunks = chunks or (arriving_chunks(path) if is_stream else text_chunks(path))
    start = _start_of(chunks)
    chunks = itertools.chain([start], chunks)
    if _MARKUP.match(start):
        raise InputError(
            f"{describe_path(path)} is XML, HTML or RDF, and a table is limited to CSV, TSV, JSON, "
            "Parquet and workbooks. Save it as one of those."
        )
    comments = _COMMENTS.match(start)
    if comments and opens_as_json(start[comments.end() :]) and not is_stream:
        raise InputError(
            f"{path}, line 1: JSON may have no comment or fence above it. Remove that."
        )
    if opens_as_list(start):
        return listed_blocks(describe_path(path), chunks), ""
    inner = inner_list(start)
    if inner and not _is_one_row(path, start, is_stream, is_header):
        return listed_blocks(describe_path(path), chunks, inner), inner.key
    return (arriving_blocks if is_stream else text_blocks)(path, chunks), None


def _is_one_row(
    path: Path, start: str, is_stream: bool, is_header: Callable[[list[str]], bool]
) -> bool:
    """Say whether a lone object that holds a list is itself a row, by its keys or the suffix."""
    keys = list(first_line_object(start))
    is_named_as_lines = bool({".jsonl", ".ndjson"} & {*path.suffixes})
    return len(keys) > 1 and (is_named_as_lines or (not is_stream and is_header(keys)))


def _start_of(chunks: Iterator[str]) -> str:
    """Take enough text to tell one JSON list from JSON Lines."""
    start = ""
    for chunk in chunks:
        start += chunk
        if not chunk and start.endswith("\n") and first_line_object(start):
            break  # a pipe is silent after its first event
        if (start.strip("[{ \t\n") or len(start) > 2**20) and not may_hide_list(start):
            break
    return start


def is_path(source: Any) -> bool:
    """Say whether `source` names a file or folder."""
    return isinstance(source, str | os.PathLike)


def paths_among(arguments: list[Any]) -> list[Path]:
    """Return the paths among a call's arguments, each of which may also be a list of them."""
    lists = (each if isinstance(each, list | tuple) else [each] for each in arguments)
    return [
        Path(source)
        for sources in lists
        for source in sources
        if is_path(source) and not is_url(source)
    ]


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
