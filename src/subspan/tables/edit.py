"""Copy a table with some cells replaced, and everything else exactly as it was."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.tables.delimited import DelimitedTable
from subspan.tables.dialect import Dialect
from subspan.tables.packed import byte_chunks
from subspan.tables.save import save_table
from subspan.tables.table import Table
from subspan.tables.text import detect_encoding

Edits = Mapping[tuple[int, int], str]
"""The new text of each cell, by its row's `line` and its column's place, as in `Table.blocks`."""
_LINE_END = re.compile(r"\r\n|\r|\n")
# Naming the byte order keeps both that order and the mark. UTF-32's mark begins like UTF-16's.
_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf_32_le",
    codecs.BOM_UTF32_BE: "utf_32_be",
    codecs.BOM_UTF16_LE: "utf_16_le",
    codecs.BOM_UTF16_BE: "utf_16_be",
}


def copy_with(source: Path, table: Table, edits: Edits, out: Path) -> None:
    """Write the edited copy of a delimited or a Parquet `table`, which was opened from `source`."""
    if isinstance(table, DelimitedTable):
        with files.replacing(out) as temporary:
            temporary.write_bytes(_edited_text(source, table.dialect, edits))
    else:
        save_table(_edited_frame(source, table.names, edits), out, "parquet")


def _edited_text(source: Path, dialect: Dialect, edits: Edits) -> bytes:
    content = b"".join(byte_chunks(source))
    marked = (name for mark, name in _BY_MARK.items() if content.startswith(mark))
    encoding = next(marked, None) or detect_encoding(content)
    text = content.decode(encoding)
    starts = [0, *(found.end() for found in _LINE_END.finditer(text))]
    by_line: dict[int, dict[int, str]] = {}
    for (line, place), value in sorted(edits.items()):
        by_line.setdefault(line, {})[place] = value
    pieces = []
    done = 0
    for line, values in by_line.items():
        start = starts[line - 1]
        cells = _raw_cells(text, start, dialect)
        pieces.append(text[done:start])
        done = start + len(dialect.separator.join(cells))
        cells += [""] * (max(values) + 1 - len(cells))  # a row may lack its empty last cells
        for place, value in values.items():
            cells[place] = _written(value, cells[place], dialect)
        pieces.append(dialect.separator.join(cells))
    pieces.append(text[done:])
    try:
        return "".join(pieces).encode(encoding)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise InputError(
            f"The encoding of {source} cannot hold {character!r}. Save the table as UTF-8."
        ) from None


def _raw_cells(text: str, start: int, dialect: Dialect) -> list[str]:
    """Return the cells of the row at an offset, with their quotes and blanks."""
    quoted = '(?: *"[^"]*(?:""[^"]*)*")?' if dialect.is_quoted else ""
    cell = re.compile(f"{quoted}[^{re.escape(dialect.separator)}\r\n]*")
    cells = []
    while found := cell.match(text, start):
        cells.append(found[0])
        if not text.startswith(dialect.separator, found.end()):
            break
        start = found.end() + 1
    return cells


def _written(value: str, earlier: str, dialect: Dialect) -> str:
    """Return a cell's raw text. It is quoted if it must be, or if the `earlier` one was."""
    breaks_row = any(character in value for character in (dialect.separator, "\r", "\n"))
    if dialect.is_quoted and (breaks_row or '"' in value or earlier.lstrip().startswith('"')):
        return '"' + value.replace('"', '""') + '"'
    if breaks_row:
        raise InputError(f"TSV cannot hold the value {value!r}. Save the table as CSV.")
    return value


def _edited_frame(source: Path, names: list[str], edits: Edits) -> pl.DataFrame:
    frame = pl.read_parquet(source.resolve(), glob=False, hive_partitioning=False)
    by_column: dict[str, dict[int, str | None]] = {}
    for (line, place), value in edits.items():
        by_column.setdefault(names[place], {})[line - 1] = value or None
    for name, values in by_column.items():
        if name not in frame.columns:
            raise InputError(f"{name!r} is a field of a struct in {source}. Make it a column.")
        new = _typed(pl.Series(name, list(values.values()), pl.String), frame[name])
        is_edited = pl.int_range(pl.len()).is_in(list(values))
        edited = pl.int_range(pl.len()).replace_strict(list(values), new, default=None)
        frame = frame.with_columns(pl.when(is_edited).then(edited).otherwise(name).alias(name))
    return frame


def _typed(texts: pl.Series, column: pl.Series) -> pl.Series:
    """Give texts a column's type. Some types cannot be parsed, so look among its values first."""
    known = column.drop_nulls().unique()
    values = texts.replace_strict(
        known.cast(pl.String), known, default=None, return_dtype=column.dtype
    )
    if values.null_count() > texts.null_count():
        with suppress(pl.exceptions.PolarsError):
            values = values.fill_null(texts.cast(column.dtype, strict=False))
    for text in texts.filter(values.is_null()).drop_nulls():
        raise InputError(
            f"The column {column.name!r} holds {column.dtype} values, and {text!r} is none. "
            "Leave that correction out."
        )
    return values
