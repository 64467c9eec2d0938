"""The one reader of delimited text. It finds the separator and the header, and keeps every cell as text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from subspan.errors import InputError
from subspan.text import MAX_LINE, text_blocks

_SEPARATORS = ("\t", ",", ";", "|", " ")  # in order of preference
_SAMPLE = 200  # lines that decide the separator and the header
_MOST_TITLES = 20
_MOST_LINES_IN_ROW = 20  # of a stream
_SCHEMA: dict[str, Any] = {"line": pl.Int64, "cells": pl.List(pl.String)}
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_IS_COMMENT = (pl.col("cells").list.len() == 1) & pl.col("cells").list.first().str.starts_with("# ")
_IS_STREAM_COMMENT = pl.col("cells").list.first().str.contains("^#( |$)")
_BLANKS = " \t\xa0\ufeff\x1a"


csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # or a long cell would be refused only if quoted


class TextTable:
    """A delimited text file, read in blocks so that its size does not matter.

    `is_header` recognises the row of column names; whatever stands above that row is a title, and so are the
    opening rows of one cell in a file without a header.
    A file must have at least `columns` cells in a typical row for a separator to be believed.

    Given the `arriving` blocks of a stream, no row is refused. Each has the `count` of its cells, empty ones too,
    which is 0 if a quote is left open.
    """

    def __init__(
        self,
        path: Path,
        is_header: Callable[[list[str]], bool],
        columns: int,
        separator: str | None = None,
        has_header: bool | None = None,
        arriving: Iterator[tuple[int, str]] | None = None,
    ) -> None:
        self.path, self._is_stream = path, arriving is not None
        self._blocks = arriving or text_blocks(path)
        self._first = next(self._blocks, (1, ""))
        lines = self._first[1].split("\n", _SAMPLE)[:_SAMPLE]
        lines = ["" if self._is_stream and line.startswith("# ") else line for line in lines]
        self.separator = _find_separator(lines, columns) if separator is None else _as_separator(separator)
        # In a tab-separated file a quote is part of the name, unless its writer quoted every cell.
        self._quoted = self.separator != "\t" or _all_quoted(lines) or (self._is_stream and _opens_quoted(lines))
        self._is_comment = _IS_STREAM_COMMENT if self._is_stream else _IS_COMMENT
        self.header: list[str] | None = None
        self.first_line = 2 if re.fullmatch("sep=.", lines[0]) else 1  # Excel's hint
        """Where the rows begin."""
        self.titles = 0
        """How many titles, comments and repeated headers have been passed over."""
        rows = self._split(1, "\n".join(lines) + "\n", strict=False)
        # The last cell of an event may well be empty, while a fact's row has just been padded.
        sample = rows.filter(~self._is_comment).select(
            "line", "cells", count=pl.coalesce("^count$", pl.col("cells").list.len())
        )
        self.width: int = max(sample["count"].mode().to_list(), default=0)
        start = None  # of the first row that is no title
        for line, cells, count in sample.head(_MOST_TITLES).iter_rows():
            filled = sum(map(bool, cells)) + (self._is_stream and not cells[0])  # pandas leaves the first name out
            is_full = filled >= self.width or (self._is_stream and filled > 1 and count == self.width)
            is_wide = filled >= max(columns, min(self.width, 2))
            if has_header is not False and is_wide and (is_header(cells) or (has_header and is_full)):
                self.header, start = cells, line + 1
                break
            if start is None and (filled > 1 or is_full):
                start = line
            if is_full:  # a full row that is no header is data, so none can follow
                break
        self.first_line = start or self.first_line
        self.titles = rows.filter(pl.col("line") < self.first_line).height - bool(self.header)

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the rows below the header as `line` and `cells`, a list without trailing empty cells."""
        is_title = self._is_comment
        if self.header:  # files that were joined repeat it
            is_title |= pl.col("cells") == pl.lit(self.header, pl.List(pl.String))
        for rows in self._forgiven_rows() if self._is_stream else self._all_rows():
            kept = rows.filter(~is_title)
            self.titles += rows.height - kept.height
            yield kept

    def _all_rows(self) -> Iterator[pl.DataFrame]:
        pending, start = "", 1
        for line, text in itertools.chain([self._first], self._blocks):
            text, start = pending + text, start if pending else line
            # A quoted cell may hold line breaks, and so run on into the next block.
            runs_on = not pending and self._quoted and text.count('"') % 2 == 1
            pending = text if runs_on else ""
            if not runs_on:
                yield self._split(start, text)
        if pending:
            yield self._split(start, pending)

    def _forgiven_rows(self) -> Iterator[pl.DataFrame]:
        """A quoted cell may run over a few lines, if that makes a whole row. Otherwise its first line alone is bad."""
        held: list[str] = []
        end = 1
        for line, text in itertools.chain([self._first], self._blocks, [(0, "")]):
            if not (held or (self._quoted and '"' in text)):
                yield self._split(line, text)
                continue
            lines, done, rows = held + text.split("\n")[:-1], 0, []
            end = line + text.count("\n") if line else end
            while done < len(lines):
                cells, span = self._first_row(lines[done : done + _MOST_LINES_IN_ROW])
                if cells is None and line and done + span == len(lines) and span < _MOST_LINES_IN_ROW:
                    break  # the rest may be on its way
                is_sound = cells is not None and (span == 1 or len(cells) == len(self.header or range(self.width)))
                rows.append((end - len(lines) + done, cells if is_sound else ["?"], len(cells or ()) * is_sound))
                done += span if is_sound else 1
            held = lines[done:]
            yield self._trimmed(pl.DataFrame(rows, _SCHEMA | {"count": pl.Int64}, orient="row"), pl.element())

    def _first_row(self, lines: list[str]) -> tuple[list[str] | None, int]:
        """Return the cells of the row that the lines open with, or None if its quote never closes, and its lines."""
        reader = csv.reader([*(f"{line}\n" for line in lines), ""], delimiter=self.separator, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:  # a quote that runs on past the limit of length
            cells = None
        return (cells, reader.line_num) if reader.line_num <= len(lines) else (None, len(lines))

    def refuse(self, line: int, problem: str) -> InputError:
        """Return the error for a fault on one line."""
        return InputError(f"{self.path}, line {line}: {problem}")

    def _split(self, first_line: int, text: str, strict: bool = True) -> pl.DataFrame:
        if self._quoted and '"' in text:
            rows = self._split_quoted(first_line, text, strict)
        else:
            lines = pl.read_lines(
                text.encode() or b"\n", name="cells", row_index_name="line", row_index_offset=first_line
            )
            cells = pl.col("cells")
            cells = cells.str.extract_all("[^ ]+") if self.separator == " " else cells.str.split(self.separator)
            rows = lines.select(pl.col("line").cast(pl.Int64), cells)
        cell = pl.element() if any(blank in text for blank in _BLANKS.replace(self.separator, "") + '"') else None
        if '"' in text and not self._quoted:  # a spreadsheet quotes a cell that holds a quote or a comma
            cell = pl.element().str.strip_chars(_BLANKS)
            wrapped = cell.str.contains(r'^"([^"]|"")*(""|[,;])([^"]|"")*"$')
            bare = cell.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
            cell = pl.when(wrapped).then(bare).otherwise(cell)
        return self._trimmed(rows.with_columns(count=pl.col("cells").list.len()) if self._is_stream else rows, cell)

    def _trimmed(self, rows: pl.DataFrame, cell: pl.Expr | None) -> pl.DataFrame:
        """Drop blanks round cells, empty cells at the end of a row, and empty rows. Without `cell`, all are bare."""
        rows = rows.filter(pl.col("line") >= self.first_line)
        if cell is not None:
            rows = rows.with_columns(pl.col("cells").list.eval(cell.str.strip_chars(_BLANKS)))
        if (rows["cells"].list.last() == "").any():
            filled = pl.element().filter((pl.element() != "").reverse().cum_max().reverse())
            rows = rows.with_columns(pl.col("cells").list.eval(filled))
        return rows.filter(pl.col("cells").list.len() > 0)

    def _split_quoted(self, first_line: int, text: str, strict: bool) -> pl.DataFrame:
        text = re.sub(f'"[ ]+(?=[{re.escape(self.separator)}\n])', '"', text) if self.separator != " " else text
        reader = csv.reader(io.StringIO(text), delimiter=self.separator, skipinitialspace=True, strict=strict)
        lines, rows, line = [], [], first_line
        try:
            for cells in reader:
                lines.append(line)
                rows.append(cells)
                line = first_line + reader.line_num
        except csv.Error as error:
            if strict or not self._is_stream:
                raise self.refuse(line, f"{error}. Close the quote, and double any quote inside it.") from None
        return pl.DataFrame({"line": lines, "cells": rows}, _SCHEMA)


def _as_separator(given: str) -> str:
    separator = _NAMED.get(given.lower(), given)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"Cannot separate cells by {given!r}. Give one character, or tab, comma, semicolon or space.")
    return separator


def _find_separator(lines: list[str], columns: int) -> str:
    """Choose the separator that cuts the most lines into one and the same number of cells."""
    if hint := re.fullmatch("sep=([\t,;|])", lines[0]):
        return hint[1]
    filled = [line.strip(" ") for line in lines if line.strip(_BLANKS)]
    unquoted = [re.sub('"[^"]*"', "_", line) for line in filled]

    def agreement(separator: str) -> float:
        pattern = " +" if separator == " " else re.escape(separator)
        widths = Counter(len(re.split(pattern, line)) for line in (filled if separator == "\t" else unquoted))
        return max((count for width, count in widths.items() if width >= max(columns, 2)), default=0)

    # Names often hold commas and spaces but hardly ever tabs, so a file that has tabs throughout means them.
    if 2 * sum("\t" in line.strip() for line in filled) >= len(filled):
        return "\t"
    best = max((";", ",", "|"), key=agreement)
    if 2 * agreement(best) >= len(filled):
        return best
    return max(_SEPARATORS, key=agreement)


def _opens_quoted(lines: list[str]) -> bool:
    """R quotes its header and its text, but not its numbers."""
    return _all_quoted([line for line in lines if "\t" in line.strip()][:1])


def _all_quoted(lines: list[str]) -> bool:
    rows = [line.strip(_BLANKS) for line in lines if "\t" in line.strip()]
    return all(row.startswith('"') and row.endswith('"') for row in rows)
