"""A table of numbers from a file."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from subspan.runtime.errors import InputError
from subspan.tables.delimited import DelimitedTable
from subspan.tables.formats import open_table
from subspan.tables.numbers import CURRENCY, Mark, as_numbers, could_group, decimal_mark, is_figure
from subspan.tables.table import find_column, repeats_a_name


def read_numbers(
    path: Path, target: str | None, features: Sequence[str] | None
) -> tuple[Tensor, Tensor]:
    """Return the features [rows, columns] and the target [rows, 1] of a table in a file."""
    table, lines, separator = _read_cells(path)
    if not table.height or table.width < 2:
        raise InputError(f"{path} needs rows with at least two columns: features and a target.")
    find = functools.partial(find_column, path, table.columns)
    target = find(target) if target else table.columns[-1]
    others = [name for name in table.columns if name != target]
    chosen = [find(name) for name in features] if features else others
    if target in chosen:
        raise InputError(
            f"{target!r} is both the target and a feature. Remove it from task.features."
        )
    usual = decimal_mark(table[[*chosen, target]].select(pl.col(pl.String)))
    columns = [_column(table[name], path, lines, usual, separator) for name in (*chosen, target)]
    values = torch.from_numpy(np.stack(columns, 1))
    return values[:, :-1], values[:, -1:]


def _read_cells(path: Path) -> tuple[pl.DataFrame, pl.Series, str]:
    """Return the columns under their names, the line of each row, and the separator."""
    table = open_table(path, lambda cells: not any(map(is_figure, cells)), min_width=2)
    blocks = list(table.blocks(range(table.width), keep_types=True))
    if not blocks:
        return pl.DataFrame(), pl.Series(), table.separator
    rows = pl.concat(blocks)
    for line, problem in rows["line", "problem"].drop_nulls().head(1).iter_rows():
        raise InputError(f"{path}, line {line}: {problem}. Remove the extra ones.")
    if repeats_a_name(table.names):
        raise InputError(f"{path} has two columns of one name. Rename one.")
    cells = {name: rows[str(place)] for place, name in enumerate(table.names)}
    if isinstance(table, DelimitedTable):
        cells.pop("", None)  # the row numbers that pandas and R write
    return pl.DataFrame(cells), rows["line"], table.separator


def _column(
    column: pl.Series, path: Path, lines: pl.Series, usual: Mark | None, separator: str
) -> np.typing.NDArray[np.float32]:
    def refuse(bad: pl.Series, problem: str) -> None:
        for row in bad.arg_true().head(1):
            cell = column.slice(row, 1).to_list()[0] or ""
            raise InputError(
                f"{path}, line {lines[row]}: {cell!r} in column {column.name!r} {problem}"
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
    """Read a column by the decimal mark that it shows, or else by the `usual` one."""
    cell = pl.col("cell")
    table = column.to_frame("cell")
    has = {mark: column.str.contains(mark, literal=True) for mark in ",.%"}
    unlike = "is not written like the others. Correct it, or list other columns in task.features."
    if not has["%"].all():
        refuse(has["%"], unlike)
    currency = column.str.extract(CURRENCY, 0).str.strip_chars()
    if currency.drop_nulls().n_unique() > 1:
        refuse(currency != currency.drop_nulls()[0], unlike)
    decimal = decimal_mark(table) or usual
    if not decimal:
        decimal = "," if separator == ";" else "."
        if separator != ",":  # only there is the other mark sure to group thousands
            doubtful = has["." if decimal == "," else ","]
            refuse(
                doubtful, "may have a decimal mark or a thousands separator. Write plain numbers."
            )
    grouping = "." if decimal == "," else ","
    refuse(has[grouping] & ~table.select(could_group(cell, grouping)).to_series(), unlike)
    return table.select(as_numbers(cell, grouping == ",", grouping == ".")).to_series()
