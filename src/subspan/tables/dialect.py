"""How a delimited file writes its cells: finding that out, and cutting lines by it."""

import csv
import io
import re
from collections import Counter
from typing import Any, NamedTuple, Self

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.escapes import unquoted
from subspan.tables.numbers import is_figure
from subspan.tables.text import MAX_LINE

ROWS: dict[str, Any] = {"line": pl.Int64, "cells": pl.List(pl.String), "count": pl.UInt32}
"""`cells` has no blanks round a cell and no empty cells at its end. `count` includes those."""
_SEPARATORS = ("\t", ",", ";", "|", " ")  # in order of preference
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_LONG_CELL = re.compile(r'(?<=[,;])"(?:[^"\n]|"")*+\n(?:[^"]|"")*+(?:"(?=[,;\n]|\Z)|\Z)')
_BLANKS = " \t\xa0\ufeff\x1a"
# Polars takes in strings far faster than lists. No cell holds this, since line ends are line feeds.
_JOINER = "\r"

# Otherwise a long cell would be refused only if it is quoted.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class BadQuote(Exception):
    """A quote is out of place or left open. The arguments are the line, and what is wrong."""


class Dialect(NamedTuple):
    """What separates cells, and whether a quote encloses a cell or is part of it."""

    separator: str
    is_quoted: bool
    keeps_blanks: bool = False

    @classmethod
    def of(cls, lines: list[str], min_width: int, separator: str | None) -> Self:
        """Infer it from a file's first lines, in which a typical row has `min_width` cells."""
        uncommented = [line for line in lines if not line.startswith("# ")]
        if any(uncommented):
            lines = uncommented
        separator = (
            _find_separator(lines, min_width) if separator is None else _as_separator(separator)
        )
        return cls(separator, separator != "\t" or _quotes_between_tabs(lines))

    def split(self, first_line: int, text: str, strict: bool = True) -> pl.DataFrame:
        """Cut whole lines into `ROWS`, leaving out empty ones. If `strict`, raise `BadQuote`."""
        has_quotes = '"' in text
        blanks = "" if self.keeps_blanks else _BLANKS
        if has_quotes and self.is_quoted:
            rows = self._split_quoted(first_line, text, strict)
        else:
            line = pl.col("text").str
            cells = (
                line.extract_all("[^ ]+") if self.separator == " " else line.split(self.separator)
            )
            rows = numbered_lines(first_line, text).select("line", cells=cells)
        cell = None
        if has_quotes or any(blank in text for blank in _BLANKS.replace(self.separator, "")):
            cell = pl.element()
        if has_quotes and not self.is_quoted:
            cell = unquoted(pl.element().str.strip_chars(blanks))
        return trimmed(rows.with_columns(count=pl.col("cells").list.len()), cell, blanks)

    def _split_quoted(self, first_line: int, text: str, strict: bool) -> pl.DataFrame:
        trims = not self.keeps_blanks
        # `csv` refuses blanks after a closing quote.
        if trims and self.separator != " " and '" ' in text:
            text = re.sub(f'"[ ]+(?=[{re.escape(self.separator)}\n])', '"', text)
        reader = csv.reader(
            io.StringIO(text), delimiter=self.separator, skipinitialspace=trims, strict=strict
        )
        lines = []
        rows = []
        line = first_line
        try:
            for cells in reader:
                lines.append(line)
                rows.append(_JOINER.join(cells))
                line = first_line + reader.line_num
        except csv.Error as error:
            if strict:
                raise BadQuote(line, error) from None
        joined = pl.DataFrame(
            {"line": lines, "cells": rows}, {"line": pl.Int64, "cells": pl.String}
        )
        return joined.with_columns(pl.col("cells").str.split(_JOINER))


def numbered_lines(first_line: int, text: str) -> pl.DataFrame:
    """Return the `line` number and the `text` of each line."""
    lines = pl.read_lines(text.encode() or b"\n", name="text")
    return lines.with_row_index("line", first_line).cast({"line": pl.Int64})


def trimmed(rows: pl.DataFrame, cell: pl.Expr | None, blanks: str = _BLANKS) -> pl.DataFrame:
    """Drop blanks round each `cell` (None if there are none), empty last cells and empty rows."""
    if cell is not None:
        rows = rows.with_columns(pl.col("cells").list.eval(cell.str.strip_chars(blanks)))
    if (rows["cells"].list.last() == "").any():
        filled = pl.element().filter((pl.element() != "").reverse().cum_max().reverse())
        rows = rows.with_columns(pl.col("cells").list.eval(filled))
    return rows.filter(pl.col("cells").list.len() > 0)


def _as_separator(given: str) -> str:
    separator = _NAMED.get(given.lower(), given)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            f"Cannot separate cells by {given!r}. "
            "Give one character, or tab, comma, semicolon or space."
        )
    return separator


def _find_separator(lines: list[str], min_width: int) -> str:
    """Choose the separator that cuts the most lines into one and the same number of cells."""
    if hint := re.fullmatch("sep=([\t,;|])", lines[0]):
        return hint[1]
    # The further lines of a quoted cell are no rows.
    lines = _LONG_CELL.sub("_", "\n".join(lines)).split("\n")
    filled = [line.strip(" ") for line in lines if line.strip(_BLANKS)]
    unquoted = [re.sub('"[^"]*"', "_", line) for line in filled]

    def agreement(separator: str) -> float:
        pattern = " +" if separator == " " else re.escape(separator)
        widths = Counter(
            len(re.split(pattern, line)) for line in (filled if separator == "\t" else unquoted)
        )
        return max(
            (count for width, count in widths.items() if width >= max(min_width, 2)), default=0
        )

    # Names often hold commas and spaces but hardly ever tabs, so tabs throughout are meant.
    if 2 * sum("\t" in line.strip() for line in filled) >= len(filled):
        return "\t"
    best = max((";", ",", "|"), key=agreement)
    if 2 * agreement(best) >= len(filled):
        return best
    best = max(_SEPARATORS, key=agreement)
    if min_width > 2 and agreement(best) < len(filled):  # pairs, whose names may hold spaces
        narrower = _find_separator(lines, 2)
        if all(narrower in line for line in filled):
            return narrower
    return best


def _quotes_between_tabs(lines: list[str]) -> bool:
    """Between tabs a quote is part of a name, unless the writer quotes all text, as R does."""
    rows = [line.strip(_BLANKS) for line in lines if "\t" in line.strip()]
    is_enclosed = all(row.startswith('"') and row.endswith('"') for row in rows)
    texts = [cell for row in rows[:1] for cell in row.split("\t") if not is_figure(cell)]
    return is_enclosed or (bool(texts) and all(re.fullmatch('"[^"]*"', cell) for cell in texts))
