"""A table from a file that a library has parsed whole."""

from collections.abc import Iterator, Sequence

import polars as pl

from subspan.tables.frames import MemoryTable


class LoadedTable(MemoryTable):
    """Messages call it by its file's name, and count its rows from `first_line`."""

    def __init__(self, name: str, rows: pl.DataFrame, first_line: int = 1) -> None:
        super().__init__(rows.columns, rows.get_columns())
        self.name = name
        self._first_line = first_line

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        line = pl.col("line") + self._first_line - 1
        return (block.with_columns(line) for block in super()._read(places, size))
