"""A table of numbers from a file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from subspan.runtime.errors import InputError, suggest
from subspan.tables.delimited import TextTable
from subspan.tables.numbers import Mark, as_numbers, could_group, decimal_mark, is_figure
from subspan.tables.records import ParquetTable, is_parquet


def read_numbers(
    path: Path, target: str | None, features: Sequence[str] | None
) -> tuple[Tensor, Tensor]:
    """Return the features [rows, columns] and the target [rows, 1] of a delimited or Parquet file."""
    table, lines, separator = _read_parquet(path) if is_parquet(path) else _read_text(path)
    if not table.height or table.width < 2:
        raise InputError(f"{path} needs rows with at least two columns: features and a target.")
    names = {name.casefold(): name for name in table.columns} | {
        name: name for name in table.columns
    }

    def find(name: str) -> str:
        if found := names.get(name) or names.get(name.casefold()):
            return found
        raise InputError(f"{path} has no column {name!r}. {suggest(name, table.columns)}")

    target = find(target) if target else table.columns[-1]
    chosen = (
        [find(name) for name in features]
        if features
        else [name for name in table.columns if name != target]
    )
    if target in chosen:
        raise InputError(
            f"{target!r} is both the target and a feature. Remove it from task.features."
        )
    usual = decimal_mark(table[[*chosen, target]].select(pl.col(pl.String)))
    columns = [_column(table[name], path, lines, usual, separator) for name in (*chosen, target)]
    values = torch.from_numpy(np.stack(columns, 1))
    return values[:, :-1], values[:, -1:]


def _read_parquet(path: Path) -> tuple[pl.DataFrame, pl.Series, str]:
    table = ParquetTable(path).whole()
    return table, pl.int_range(1, table.height + 1, eager=True), ","


def _read_text(path: Path) -> tuple[pl.DataFrame, pl.Series, str]:
    text = TextTable(path, lambda cells: not any(map(is_figure, cells)), columns=2)
    names = text.header or [str(i + 1) for i in range(text.width)]
    rows = pl.concat(text.blocks())
    for line, cells, _ in rows.filter(pl.col("cells").list.len() > len(names)).head(1).iter_rows():
        raise text.refuse(
            line, f"{len(cells)} cells where other rows have {len(names)}. Remove the extra ones."
        )
    if len(set(named := [name for name in names if name])) < len(named):
        raise InputError(f"{path} has two columns of one name. Rename one.")
    # A column without a name is the row number that pandas and R write.
    cells = {
        name: rows["cells"].list.get(i, null_on_oob=True) for i, name in enumerate(names) if name
    }
    return pl.DataFrame(cells), rows["line"], text.separator


def _column(
    column: pl.Series, path: Path, lines: pl.Series, usual: Mark | None, separator: str
) -> np.typing.NDArray[np.float32]:
    def refuse(bad: pl.Series, problem: str) -> None:
        for row in bad.arg_true().head(1):
            raise InputError(
                f"{path}, line {lines[row]}: {column[row] or ''!r} in column {column.name!r} {problem}"
            )

    values = _from_text(column, usual, separator, refuse) if column.dtype == pl.String else column
    try:
        values = values.cast(pl.Float32, strict=False)
    except pl.exceptions.PolarsError:
        values = pl.Series([None] * len(values), dtype=pl.Float32)
    refuse(
        ~values.is_finite().fill_null(False),
        "is not a finite number. Correct it, or list other columns in task.features.",
    )
    return values.to_numpy()


def _from_text(
    column: pl.Series, usual: Mark | None, separator: str, refuse: Callable[[pl.Series, str], None]
) -> pl.Series:
    """Read a column whose numbers are all written in one way: that which it shows, or else the `usual` one."""
    cell = pl.col("cell")
    table = column.to_frame("cell")
    has = {mark: column.str.contains(mark, literal=True) for mark in ",.%"}
    unlike = "is not written like the others. Correct it, or list other columns in task.features."
    if not has["%"].all():
        refuse(has["%"], unlike)
    if not (decimal := decimal_mark(table) or usual):
        decimal = "," if separator == ";" else "."
        if separator != ",":  # only there is the other mark sure to group thousands
            doubtful = has["." if decimal == "," else ","]
            refuse(
                doubtful, "may have a decimal mark or a thousands separator. Write plain numbers."
            )
    grouping = "." if decimal == "," else ","
    refuse(has[grouping] & ~table.select(could_group(cell, grouping)).to_series(), unlike)
    return table.select(as_numbers(cell, grouping == ",", grouping == ".")).to_series()
