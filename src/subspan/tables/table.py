"""What a table of any format offers to those who read it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

import polars as pl

from subspan.runtime.errors import InputError, suggest


class Table(ABC):
    """Rows that are read once, in blocks, so that their number does not matter."""

    name: str
    """What messages call it."""
    header: list[str] | None = None
    width: int
    separator = ","
    """What stands between cells, which hints at how numbers are written."""
    nested: Collection[int] = ()
    """The places of columns whose values cannot be written as text."""
    joined: Collection[int] = ()
    """The places of columns whose lists the reader wants as text, with `|` between the items."""
    is_remote = False
    """Whether a column costs so much to fetch that it should not be read just to be checked."""
    titles = 0
    """How many titles, comments and repeated headers have been passed over so far."""

    @property
    def names(self) -> list[str]:
        """The header, or else the columns' positions from 1."""
        return self.header or [str(place + 1) for place in range(self.width)]

    def blocks(
        self, places: Sequence[int], size: int = 2**19, keep_types: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield blocks of `line`, `problem`, and the columns at `places`, named "0", "1" and so on.

        `line` counts from 1. `problem` says why a row is malformed, and is null for a sound one.

        Args:
            places: The columns to read, counted from 0.
            size: Rows in a block, where the format is not cut into blocks by its bytes.
            keep_types: Leave the columns of a typed format as they are. Otherwise all are text.
        """
        for block in self._read(places, size):
            cells = [block[str(i)] for i in range(len(places))]
            cells = [
                _join(c) if p in self.joined else c for p, c in zip(places, cells, strict=True)
            ]
            problem = pl.coalesce("^problem$", pl.lit(None, pl.String))
            rows = block.select(pl.col("line").cast(pl.Int64), problem=problem)
            yield rows.with_columns(cells if keep_types else map(_as_text, cells))

    @abstractmethod
    def _read(self, places: Sequence[int], size: int) -> Iterator[pl.DataFrame]:
        """Yield such blocks, with columns of any type, and with or without `problem`."""


def find_column(source: object, names: Sequence[str], wanted: str) -> str:
    """Return the column that the user means by a name in any case, or by a position from 1."""
    known = {str(place): name for place, name in enumerate(names, 1)}
    known |= {name.casefold(): name for name in names} | {name: name for name in names}
    if found := known.get(wanted) or known.get(wanted.strip().casefold()):
        return found
    raise InputError(f"{source} has no column {wanted!r}. {suggest(wanted, names)}")


def repeats_a_name(names: Sequence[str]) -> bool:
    """Say whether two columns have one name. Any number may have none."""
    named = [name for name in names if name]
    return len(set(named)) < len(named)


def flattened(table: pl.LazyFrame) -> pl.LazyFrame:
    """Make a column of each field of a struct, named like `user.name`."""
    while structs := [name for name, kind in table.collect_schema().items() if kind == pl.Struct]:
        table = table.unnest(structs, separator=".")
    return table


def is_nested(dtype: pl.DataType) -> bool:
    """Say whether values of a type cannot be written as text."""
    return dtype.is_nested() or dtype in (pl.Object, pl.Duration)


def _join(column: pl.Series) -> pl.Series:
    if column.dtype != pl.List or is_nested(column.explode().dtype):
        return column
    return column.cast(pl.List(pl.String)).list.join("|")


def _as_text(column: pl.Series) -> pl.Series:
    if is_nested(column.dtype):
        raise InputError(
            f"A column holds {column.dtype} values, which are not names. "
            "Choose others with `columns`."
        )
    if column.dtype.is_float():
        # pandas turns whole numbers into floats once a cell is missing, and 7 must not become 7.0.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)
