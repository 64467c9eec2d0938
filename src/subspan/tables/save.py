"""Write results to files. Names stay exact, but CSV guards any that looks like a formula."""

import io
import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from subspan.runtime import files, progress
from subspan.runtime.errors import InputError
from subspan.tables.escapes import guarded, requoted

FORMATS = ("csv", "tsv", "parquet", "json", "jsonl")
_ROWS_PER_BLOCK = 2**18


def format_of(path: Path, formats: Collection[str] = FORMATS) -> str:
    """Return the format that a file's suffix names."""
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in formats:
        raise InputError(
            f"Cannot tell a format from the name {path}. "
            f"End it with one of: .{', .'.join(formats)}."
        )
    return suffix


def require_fit_for_tsv(table: pl.DataFrame) -> None:
    """Refuse a name that would break a line of tab-separated text."""
    for column in table.select(pl.col(pl.String)):
        for name in column.filter(column.str.contains("[\t\n\r]")).head(1):
            raise InputError(
                f"TSV cannot hold the name {name!r}. "
                "Take out its tab or line break, or use Parquet."
            )


def as_csv(table: pl.DataFrame, is_start: bool = True, is_marked: bool = True) -> bytes:
    """Return rows of a CSV file. Its start has the header, after any byte order mark."""
    names = pl.DataFrame({"name": table.columns}).select(guarded(pl.col("name"))).transpose()
    texts = (
        guarded(pl.nth(i)).alias(name)
        for i, (name, kind) in enumerate(table.schema.items())
        if kind == pl.String
    )
    start = "\ufeff" * is_marked + names.write_csv(include_header=False) if is_start else ""
    return (start + table.with_columns(texts).write_csv(include_header=False)).encode()


def csv_blocks(table: pl.DataFrame) -> Iterator[bytes]:
    """Yield a whole CSV file. Excel needs a byte order mark only for text that is not ASCII."""
    texts = [pl.Series(table.columns), *(column for column in table if column.dtype == pl.String)]
    is_marked = any(text.str.contains(r"[^\x00-\x7f]").any() for text in texts)
    for start in range(0, table.height or 1, _ROWS_PER_BLOCK):
        yield as_csv(table.slice(start, _ROWS_PER_BLOCK), not start, is_marked)


@contextmanager
def _new_file(path: Path) -> Iterator[io.BufferedWriter]:
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        try:
            yield file
        except pl.exceptions.ComputeError:
            # The Parquet writer can hide that the disk is full. One more write shows it.
            file.write(bytes(2**16))
            raise


def save_table(
    table: pl.DataFrame, path: Path, kind: str | None = None, header: bool = True
) -> None:
    """Write a table atomically, in the format `kind`, or else the one that its suffix names."""
    kind = kind or format_of(path)
    if kind == "tsv":
        require_fit_for_tsv(table)
    progress.announce(f"Writing {path.name}")
    with _new_file(path) as file:
        if kind == "csv":
            file.writelines(csv_blocks(table))
        elif kind == "tsv":
            table = table.with_columns(requoted(pl.col(pl.String)).name.keep())
            table.write_csv(file, include_header=header, separator="\t", quote_style="never")
        elif kind == "parquet":
            table.write_parquet(file)
        elif kind == "json":
            table.write_json(file)
        else:
            table.write_ndjson(file)


def save_blocks(blocks: Iterator[pl.DataFrame], path: Path, kind: str) -> None:
    """Like `save_table`, for Parquet or TSV that is too large to hold. There must be a block."""
    progress.announce(f"Writing {path.name}")
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    with _new_file(path) as file:
        if kind == "parquet":
            source = pl.io.plugins.register_io_source(lambda *_: blocks, schema=first.schema)
            source.sink_parquet(file, row_group_size=first.height)
            return
        for block in blocks:
            require_fit_for_tsv(block)
            block.write_csv(
                file, include_header=block is first, separator="\t", quote_style="never"
            )
