"""Events of any form, as blocks of text cells."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from subspan.runtime.errors import InputError
from subspan.tables.formats import is_path, open_table
from subspan.tables.json_rows import JsonTable
from subspan.tables.live import PAST_LIMIT, TOO_LONG, arriving_blocks
from subspan.tables.numbers import is_figure
from subspan.tables.packed import describe_path
from subspan.tables.table import Table, find_column, repeats_a_name

log = logging.getLogger(__name__)
MAX_COLUMNS = 10_000
_CELLS_PER_BLOCK = 2**19


class Events(NamedTuple):
    """`blocks` are as a `Table` yields them, with a column of text for each of `names`.

    A block may be empty, which says that a pipe is silent.
    """

    source: str
    names: list[str]
    blocks: Iterator[pl.DataFrame]
    separator: str = ","
    nested: Sequence[str] = ()
    """The columns of lists or objects, whose cells are null."""
    is_keyed: bool = False
    """Whether they are JSON objects. Then `names` grows, and a block lacks any that came later."""
    is_live: bool = False

    def find(self, name: str) -> str:
        """Return the column that the user means."""
        return find_column(self.source, self.names, name)

    def key(self, name: str) -> str:
        """Return what the blocks call a column."""
        return str(self.names.index(name))


def read_events(
    source: Any, is_text: bool, wanted: set[str], header: bool | None, separator: str | None
) -> Events:
    """Open a path, `-` or a DataFrame. `wanted` are the names and positions that the user gave."""

    def is_header(cells: list[str]) -> bool:
        if any(cell.casefold() in wanted and not cell.isdecimal() for cell in cells):
            return True
        # A label decides nothing.
        return not any(is_figure(cell) for i, cell in enumerate(cells, 1) if str(i) not in wanted)

    if not is_path(source):
        source = _as_frame(source)
    elif is_text:
        return Events(describe_path(Path(source)), ["text"], _lines(Path(source)))
    table = open_table(source, is_header, separator=separator, has_header=header, is_stream=True)
    names = list(table.names)
    if is_text and len(names) != 1:
        raise InputError("For text, give a list of lines or a table of one column.")
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{table.name} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Give fewer."
        )
    if repeats_a_name(names):
        raise InputError(
            f"{table.name} has two columns of one name. "
            "Rename one, or use `header=False` if that row is an event."
        )
    nested = [names[place] for place in sorted(table.nested)]
    if isinstance(table, JsonTable) and table.header and not is_text:
        return Events(table.name, names, _keyed(table, names), ",", nested, True, table.is_live)
    return Events(table.name, ["text"] if is_text else names, _rows(table), table.separator, nested)


def _keyed(table: JsonTable, names: list[str]) -> Iterator[pl.DataFrame]:
    """Yield JSON's blocks with their columns in the order of `names`, which gains any new key."""
    for keys, block in table.keyed_blocks():
        names += [key for key in keys if key not in names]
        places = {key: str(place) for place, key in enumerate(keys)}
        nothing = pl.lit(None, pl.String)
        cells = (pl.col(places[name]) if name in places else nothing for name in names)
        named = (cell.alias(str(place)) for place, cell in enumerate(cells))
        yield block.select(pl.col("line").cast(pl.Int64), "problem", *named)


def _rows(table: Table) -> Iterator[pl.DataFrame]:
    places = [place for place in range(table.width) if place not in table.nested]
    nulls = {str(place): pl.lit(None, pl.String) for place in table.nested}
    for block in table.blocks(places, max(1, _CELLS_PER_BLOCK // max(table.width, 1))):
        block.columns = ["line", "problem", *map(str, places)]
        yield block.with_columns(**nulls)
    if table.titles:
        cure = " If the first row is an event, use `header=False`." if table.header else ""
        log.info(
            "%s title, comment or repeated header row(s) are left out.%s", f"{table.titles:,}", cure
        )


def _lines(path: Path) -> Iterator[pl.DataFrame]:
    cell = pl.col("0")
    problem = pl.when(cell == TOO_LONG).then(pl.lit(PAST_LIMIT))
    for first, text in arriving_blocks(path):
        lines = pl.DataFrame({"0": text.split("\n")[:-1]}, {"0": pl.String})
        numbered = lines.with_columns(line=first + pl.int_range(pl.len()), problem=problem)
        yield numbered.filter(cell.str.strip_chars() != "")


def _as_frame(source: Any) -> pl.DataFrame:
    """Take whatever Polars makes a DataFrame of. From pandas it would need pyarrow."""
    try:
        if hasattr(source, "to_dict") and not isinstance(source, pl.DataFrame):
            source = {
                str(name): [
                    None if is_missing else str(value)
                    for value, is_missing in zip(column, column.isna(), strict=True)
                ]
                for name, column in source.items()
            }
        return source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"Cannot read events from a {type(source).__name__}: {error} "
            "Give a path or a DataFrame."
        ) from None
