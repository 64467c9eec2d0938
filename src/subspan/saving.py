"""Write results to files. Names stay exact, except in CSV, where a spreadsheet must not take one for a formula."""

from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from subspan import files
from subspan.errors import InputError

FORMATS = ("csv", "tsv", "parquet", "json", "jsonl")


def format_of(path: Path, formats: Collection[str] = FORMATS) -> str:
    """Return the format that a file's suffix names."""
    if (suffix := path.suffix.lower().removeprefix(".")) not in formats:
        raise InputError(f"Cannot tell a format from the name {path}. End it with one of: .{', .'.join(formats)}.")
    return suffix


def make_way(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Make the folder of an output. Refuse one that would replace an input, or a file in a folder that is one."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file.")
    for source in filter(None, inputs):
        if path.exists() and source.exists() and source.samefile(path):
            raise InputError(f"{path} is an input of this command. Choose another name for the output.")
    if not files.can_write(path.parent):
        raise InputError(f"Cannot write in {path.parent}. Choose another place.")


def require_fit_for_tsv(table: pl.DataFrame) -> None:
    """Refuse a name that would break a line of tab-separated text."""
    for column in table.select(pl.col(pl.String)):
        for name in column.filter(column.str.contains("[\t\n\r]")).head(1):
            raise InputError(f"TSV cannot hold the name {name!r}. Take out its tab or line break, or use Parquet.")


def save_table(table: pl.DataFrame, path: Path, kind: str | None = None, header: bool = True) -> None:
    """Write a table atomically, in the format `kind`, or else the one that its suffix names."""
    kind, text = kind or format_of(path), pl.col(pl.String)
    if kind == "tsv":
        require_fit_for_tsv(table)
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        if kind == "csv":  # the mark tells Excel that this is UTF-8
            table.with_columns(text.str.replace(r"^(\s*[-=+@]|[\t\r])", "'$1")).write_csv(file, include_bom=True)
        elif kind == "tsv":
            table.write_csv(file, include_header=header, separator="\t", quote_style="never")
        elif kind == "parquet":
            table.write_parquet(file)
        else:
            (table.write_json if kind == "json" else table.write_ndjson)(file)
