"""Workbooks of Excel and LibreOffice, through fastexcel. A sheet is read as if saved as CSV."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import polars as pl

from subspan.runtime import progress
from subspan.runtime.errors import InputError, suggest
from subspan.tables.packed import describe_path, is_zip, members, opening_of, reading

MAX_CELLS = 2**25  # in the rectangle that a sheet's cells span, all of which is held in memory
_XLS = b"\xd0\xcf\x11\xe0"
_INDEXES = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


class Sheet(NamedTuple):
    """One sheet of a workbook, as text with commas between its cells."""

    title: str
    name: str
    """What messages call it."""
    text: str
    path: Path | None = None


def is_workbook(path: Path) -> bool:
    """Say whether a file is in one of the formats xlsx, xlsm, xlsb, xls and ods."""
    if not is_zip(path):
        return opening_of(path).startswith(_XLS)
    with reading(path), zipfile.ZipFile(path) as archive:
        return bool(_INDEXES.intersection(archive.namelist()))


def read_sheets(path: Path, wanted: str | None = None) -> list[Sheet]:
    """Return the sheet of that title, or else all that are visible and not empty."""
    import fastexcel

    name = describe_path(path)
    progress.announce(f"Reading {path.name}")
    sheets = []
    with reading(path):
        if is_zip(path):
            _require_room(path)
        book = fastexcel.read_excel(path.read_bytes())
        titles = book.sheet_names
        if wanted is not None and wanted not in titles:
            raise InputError(f"{name} has no sheet {wanted!r}. {suggest(wanted, titles)}")
        for title in titles if wanted is None else [wanted]:
            sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if wanted or (sheet.height and sheet.visible == "visible"):
                # A date is stored as its midnight.
                cells = sheet.to_polars().select(pl.all().str.strip_suffix(" 00:00:00"))
                text = cells.write_csv(include_header=False)
                sheets.append(Sheet(title, f"{name}, sheet {title!r}", text, path))
    return sheets or [Sheet("", name, "")]


def _require_room(path: Path) -> None:
    """Refuse a sheet whose cells lie so far apart that the reader would run out of memory."""
    with zipfile.ZipFile(path) as archive:
        for member in members(archive, path):
            rows = columns = 0
            with archive.open(member) as file:
                while "worksheets/" in member.filename and (chunk := file.read(2**23)):
                    text = pl.Series([chunk.decode("latin-1")])
                    tags = text.str.extract_all(r'\br="[A-Z]{1,3}\d{1,9}"([^>]*[^/>])?>')[0]
                    rows = max([rows, *tags.str.extract(r"(\d+)").cast(int).top_k(1)])
                    columns = max([columns, *map(_number, tags.str.extract("([A-Z]+)").unique())])
            if rows * columns > MAX_CELLS:
                raise InputError(
                    f"{path} has a sheet of {rows:,} rows and {columns:,} columns, past the limit "
                    f"of {MAX_CELLS:,} cells. Delete any stray cells, or save it as CSV."
                )


def _number(letters: str) -> int:
    """Return the number of a column such as AB."""
    return sum((ord(letter) - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))
