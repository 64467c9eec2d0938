"""Parquet files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from subspan.runtime import progress
from subspan.runtime.errors import InputError
from subspan.tables.packed import describe_path, opening_of
from subspan.tables.table import Table, flattened, is_nested


def is_parquet(path: Path) -> bool:
    """Say whether a file opens with Parquet's mark, or is named as if it did."""
    has_mark = re.match(rb"PAR1[\x00-\x08\x10-\x1f]", opening_of(path)) is not None
    return has_mark or (path.suffix.lower() == ".parquet" and path.is_file())


class ParquetTable(Table):
    """Only the columns that are asked for are read."""

    def __init__(self, path: Path) -> None:
        self.name = describe_path(path)
        with self._reading():
            scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            self._scan = flattened(scan)
            schema = self._scan.collect_schema()
        self.header = schema.names()
        self.width = len(schema)
        self.nested = {place for place, dtype in enumerate(schema.dtypes()) if is_nested(dtype)}

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        chosen = self._scan.select(pl.nth(place).alias(str(i)) for i, place in enumerate(places))
        with self._reading():
            done = 0
            for block in chosen.with_row_index("line", 1).collect_batches(chunk_size=size):
                done += block.height
                progress.announce(f"Reading {self.name}", done, unit="rows")
                yield block

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(
                f"Cannot read {self.name} as Parquet: {error}. Copy or write it again."
            ) from None
