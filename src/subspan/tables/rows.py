"""From blocks of lines to blocks of rows. A quoted cell may run on into the next block."""

import csv
import itertools
from collections.abc import Iterable, Iterator

import polars as pl

from subspan.tables.dialect import ROWS, Dialect, trimmed

_FEW_LINES = 20
_MOST_LINES = 2000  # of one row


def strict_rows(blocks: Iterable[tuple[int, str]], dialect: Dialect) -> Iterator[pl.DataFrame]:
    """Yield the rows of a file, and raise `BadQuote` at the first that cannot be read."""
    pending = ""
    start = 1
    for line, text in blocks:
        if pending:
            yield dialect.split(start, pending + text)
            pending = ""
        elif dialect.is_quoted and text.count('"') % 2 == 1:
            start = line
            pending = text
        else:
            yield dialect.split(line, text)
    if pending:
        yield dialect.split(start, pending)


def forgiven_rows(
    blocks: Iterable[tuple[int, str]], dialect: Dialect, width: int
) -> Iterator[pl.DataFrame]:
    """Yield the rows of a stream, which nothing may stop.

    A quoted cell may run over many lines, if that makes a row of `width` cells. Otherwise
    its first line alone is bad, and has a `count` of 0.
    """
    held: list[str] = []
    end = 1
    for line, text in itertools.chain(blocks, [(0, "")]):  # line 0 is the end
        if not (held or (dialect.is_quoted and '"' in text)):
            yield dialect.split(line, text)
            continue
        lines = held + text.split("\n")[:-1]
        done = 0
        rows = []
        if line:
            end = line + text.count("\n")
        while done < len(lines):
            most = _FEW_LINES
            cells, span = _first_row(lines[done : done + most], dialect.separator)
            if cells is None and not _are_rows(lines[done : done + most], dialect.separator, width):
                most = _MOST_LINES
                cells, span = _first_row(lines[done : done + most], dialect.separator)
            if cells is None and line and done + span == len(lines) and span < most:
                break  # the rest may be on its way
            number = end - len(lines) + done
            if cells is not None and (span == 1 or len(cells) == width):
                rows.append((number, cells, len(cells)))
                done += span
            else:
                rows.append((number, ["?"], 0))
                done += 1
        held = lines[done:]
        yield trimmed(pl.DataFrame(rows, ROWS, orient="row"), pl.element())


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Say whether most lines are rows of their own. Then a quote before them was left open."""
    return 2 * sum(line.count(separator) >= width - 1 for line in lines) > len(lines)


def _first_row(lines: list[str], separator: str) -> tuple[list[str] | None, int]:
    """Return the first row's cells, or None if its quote never closes, and its count of lines."""
    reader = csv.reader(
        [*(f"{line}\n" for line in lines), ""], delimiter=separator, skipinitialspace=True
    )
    try:
        cells = next(reader)
    except csv.Error:  # a quote that runs on past the limit of length
        cells = None
    return (cells, reader.line_num) if reader.line_num <= len(lines) else (None, len(lines))
