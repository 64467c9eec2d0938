"""Write a corrected copy of a wide table."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from subspan.kg.graph import schema
from subspan.kg.graph.names import composed
from subspan.kg.io.cells import PLACEHOLDERS, without_point_zero
from subspan.kg.io.changes import Change
from subspan.kg.io.database.values import NUMBER
from subspan.kg.io.wide import prefix_of
from subspan.runs import outputs
from subspan.runtime.errors import InputError
from subspan.tables.delimited import DelimitedTable
from subspan.tables.edit import copy_with
from subspan.tables.formats import open_table
from subspan.tables.packed import COMPRESSED
from subspan.tables.parquet import ParquetTable
from subspan.tables.table import Table

_CURE = "Save the table as one CSV, TSV or Parquet file, and give that as the data."


def prepare_copy(tables: Sequence[schema.Table], out: Path, force: bool) -> None:
    """Refuse a copy that could not be written."""
    if len(tables) > 1:
        raise InputError(f"The data has {len(tables)} tables, and a copy holds one. {_CURE}")
    (wide,) = tables
    if wide.file is None or wide.sheet is not None:
        raise InputError(f"{wide.name} is no file of its own, so it cannot be copied. {_CURE}")
    path = Path(wide.file)
    if not path.is_file():
        raise InputError(f"{path} was read as the data, and is gone. Put it back, to be copied.")
    outputs.make_way(out, is_earlier_copy, [path], force)
    _open(wide, path)
    unpacked = Path(re.sub(f"(?i){COMPRESSED}$", "", path.name))
    if out.suffix.lower() != unpacked.suffix.lower():
        name = out.with_suffix(unpacked.suffix)
        raise InputError(f"The copy has the format of {unpacked.name}. Name it {name}.")


def is_earlier_copy(_: Path) -> bool:
    """Say no, because a copy has no mark that would tell it from the user's own table."""
    return False


def write_copy(wide: schema.Table, changes: Sequence[Change], out: Path) -> int:
    """Make each change whose old value still stands, and return how many those are."""
    path = Path(str(wide.file))
    table = _open(wide, path)
    subject = table.names.index(wide.key[0])
    wanted = pl.DataFrame(
        [change[:4] for change in changes],
        dict.fromkeys(("row", "relation", "old", "new"), pl.String),
        orient="row",
    ).with_row_index("change")
    columns = [each for each in wide.having("relation") if each.relation in wanted["relation"]]
    places = [table.names.index(column.name) for column in columns]
    edits: dict[tuple[int, int], str] = {}
    made: set[int] = set()
    spellings: dict[int, list[pl.Series]] = {place: [] for place in places}
    for block in table.blocks([subject, *places]):
        rows = block.filter(pl.col("problem").is_null())
        for number, (column, place) in enumerate(zip(columns, places, strict=True), 1):
            prefix = prefix_of(wide, column.name)
            cells = rows.select("line", row=_cell("0"), old=_cell(str(number)))
            spellings[place].append(rows[str(number)].unique())
            own = wanted.filter(relation=column.relation).with_columns(
                row=_cell("row", prefix_of(wide, wide.key[0])), old=_cell("old", prefix)
            )
            found = cells.join(own, on=["row", "old"], nulls_equal=True)
            for line, change, new in found.select("line", "change", "new").iter_rows():
                edits[line, place] = (new or "").removeprefix(prefix)
                made.add(change)
    held = {place: pl.concat(parts).unique() for place, parts in spellings.items() if parts}
    spelled = {(text, place) for (_, place), text in edits.items()}
    texts = {(text, place): _as_in_column(text, held[place]) for text, place in spelled}
    edits = {(line, place): texts[text, place] for (line, place), text in edits.items()}
    copy_with(path, table, edits, out)
    return len(made)


def _open(wide: schema.Table, path: Path) -> Table:
    names = [column.name for column in wide.columns]
    table = open_table(
        path, lambda cells: wide.key[0] in cells, min_width=2, separator=wide.separator
    )
    is_text = isinstance(table, DelimitedTable) and table.separator != " " and not table.markup
    if not (is_text or isinstance(table, ParquetTable)):
        raise InputError(f"A file in the format of {path} cannot be copied exactly. {_CURE}")
    if table.names != names:
        raise InputError(f"The columns of {path} have changed since it was read. Read it again.")
    return table


def _as_in_column(text: str, cells: pl.Series) -> str:
    """Give a new number as many decimals as nearly all of a column's distinct cells have."""
    numbers = cells.filter(cells.str.contains(f"^{NUMBER}$"))
    if text in cells or numbers.is_empty() or not re.fullmatch(NUMBER, text):
        return text
    lengths = numbers.str.extract(r"\.(\d+)").str.len_chars().fill_null(0)
    whole, _, decimals = text.partition(".")
    decimals = decimals.ljust(lengths.sort()[len(lengths) // 10], "0")
    return f"{whole}.{decimals}" if decimals else whole


def _cell(column: str, prefix: str = "") -> pl.Expr:
    """Spell cells, and the names that they were read as, alike. An empty cell gives null."""
    cells = without_point_zero(composed(pl.col(column).str.strip_prefix(prefix)))
    return pl.when(~cells.is_in(["", *PLACEHOLDERS])).then(cells)
