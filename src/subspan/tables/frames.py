"""Tables in memory: Polars, pandas and Spark DataFrames, and plain columns of values."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from subspan.tables.table import Table, flattened, is_nested


class MemoryTable(Table):
    """Each column is a Polars or pandas Series, or a list."""

    name = "The table"

    def __init__(self, header: Sequence[Any] | None, columns: Sequence[Any]) -> None:
        self.header = None if header is None else [str(name) for name in header]
        self.width = len(columns)
        self.nested = {
            place
            for place, column in enumerate(columns)
            if isinstance(column, pl.Series) and is_nested(column.dtype)
        }
        self._columns = columns

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        columns = {str(i): _as_series(column) for i, column in enumerate(self._collect(places))}
        return pl.DataFrame(columns).with_row_index("line", 1).iter_slices(size)

    def _collect(self, places: Sequence[int]) -> Sequence[Any]:
        return [self._columns[place] for place in places]


class _SparkTable(MemoryTable):
    """Only the columns that are asked for are collected on the driver."""

    is_remote = True

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns, [frame[place] for place in range(len(frame.columns))])
        self._frame = frame

    def _collect(self, places: Sequence[int]) -> Sequence[Any]:
        chosen = self._frame.select(super()._collect(places)).toDF(*map(str, range(len(places))))
        return pl.DataFrame(chosen.toArrow()).get_columns()


class BatchedTable(MemoryTable):
    """Rows that come in batches, of which the first is at hand."""

    is_remote = True

    def __init__(
        self, header: Sequence[str], first: pl.DataFrame, others: Iterable[pl.DataFrame]
    ) -> None:
        super().__init__(header, first.get_columns())
        self._batches = itertools.chain([first], others)

    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        columns = [pl.nth(place).alias(str(i)) for i, place in enumerate(places)]
        return (batch.select(columns).with_row_index("line", 1) for batch in self._batches)


def is_spark_frame(frame: Any) -> bool:
    """Say whether a table is Spark's, without importing that."""
    return hasattr(frame, "sparkSession")


def open_frame(frame: Any) -> Table:
    """Open a Polars, pandas or Spark DataFrame."""
    if is_spark_frame(frame):
        return _SparkTable(frame)
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        frame = flattened(frame.lazy()).collect()
    if hasattr(frame, "iloc"):  # pandas, whose names may repeat
        return MemoryTable(frame.columns, [column for _, column in frame.items()])
    return MemoryTable(frame.columns, [frame[name] for name in frame.columns])


def _as_series(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    if hasattr(column, "isna"):  # pandas has several kinds of missing value
        column = column.astype(object).where(~column.isna(), None)
    return pl.Series([_as_cell(value) for value in column], dtype=pl.String)


def _as_cell(value: Any) -> str | None:
    if value is None or value != value:  # NaN
        return None
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
