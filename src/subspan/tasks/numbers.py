"""A table of numbers from a file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from subspan.errors import InputError, suggest
from subspan.tables.delimited import TextTable
from subspan.tables.numbers import as_numbers, could_group, is_figure, must_group
from subspan.tables.records import ParquetTable, is_parquet


def read_numbers(path: Path, target: str | None, features: Sequence[str] | None) -> tuple[Tensor, Tensor]:
    """Return the features [rows, columns] and the target [rows, 1] of a delimited or Parquet file."""
    table, lines, separator = _read_parquet(path) if is_parquet(path) else _read_text(path)
    if not table.height or table.width < 2:
        raise InputError(f"{path} needs rows with at least two columns: features and a target.")
    names = {name.casefold(): name for name in table.columns} | {name: name for name in table.columns}

    def find(name: str) -> str:
        if found := names.get(name) or names.get(name.casefold()):
            return found
        raise InputError(f"{path} has no column {name!r}. {suggest(name, table.columns)}")

    target = find(target) if target else table.columns[-1]
    chosen = [find(name) for name in features] if features else [name for name in table.columns if name != target]
    if target in chosen:
        raise InputError(f"{target!r} is both the target and a feature. Remove it from task.features.")
    columns = [_column(table[name], path, lines, separator) for name in (*chosen, target)]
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
        raise text.refuse(line, f"{len(cells)} cells where other rows have {len(names)}. Remove the extra ones.")
    if len(set(named := [name for name in names if name])) < len(named):
        raise InputError(f"{path} has two columns of one name. Rename one.")
    # A column without a name is the row number that pandas and R write.
    cells = {name: rows["cells"].list.get(i, null_on_oob=True) for i, name in enumerate(names) if name}
    return pl.DataFrame(cells), rows["line"], text.separator


def _column(column: pl.Series, path: Path, lines: pl.Series, separator: str) -> np.typing.NDArray[np.float32]:
    def refuse(bad: pl.Series, problem: str) -> None:
        for row in bad.arg_true().head(1):
            raise InputError(f"{path}, line {lines[row]}: {column[row] or ''!r} in column {column.name!r} {problem}")

    values = _from_text(column, separator, refuse) if column.dtype == pl.String else column
    try:
        values = values.cast(pl.Float32, strict=False)
    except pl.exceptions.PolarsError:
        values = pl.Series([None] * len(values), dtype=pl.Float32)
    refuse(
        ~values.is_finite().fill_null(False),
        "is not a finite number. Correct it, or list other columns in task.features.",
    )
    return values.to_numpy()


def _from_text(column: pl.Series, separator: str, refuse: Callable[[pl.Series, str], None]) -> pl.Series:
    """Read a column whose numbers are all written in one way."""
    cell, table = pl.col("cell"), column.to_frame("cell")
    has_comma, has_point, has_percent = (column.str.contains(mark, literal=True) for mark in ",.%")
    unlike = "is not written like the others. Correct it, or list other columns in task.features."
    if not has_percent.all():
        refuse(has_percent, unlike)

    def groups(mark: str, is_shown: bool) -> bool:
        """A mark groups thousands only if it always could, and something shows that it is not the decimal one."""
        marked = table.filter(cell.str.contains(mark, literal=True))
        could, must = marked.select(could_group(cell, mark).all(), must=must_group(cell, mark).any()).row(0)
        return bool(marked.height and could and (must or is_shown))

    commas_group = groups(",", has_point.any() or separator == ",")
    if not commas_group and separator != ";" and groups(",", is_shown=True):
        refuse(has_comma, "may have a decimal comma or a thousands separator. Write plain numbers.")
    points_group = not commas_group and groups(".", has_comma.any())
    if has_point.any() and not (commas_group or points_group):
        refuse(has_comma, unlike)
    return table.select(as_numbers(cell, commas_group, points_group)).to_series()
