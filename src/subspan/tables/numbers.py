"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5 or −2 or 5% or $5.

One such as 1,234 is in doubt, and is settled by how the other numbers of its table are written.
"""

import re
from typing import Literal

import polars as pl

Mark = Literal[",", "."]
CURRENCY = r"\s*(?:(?:US|[ACR])?\p{Sc}|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)\b)\s*"
_SAMPLE = 10_000
_GROUPED = {
    ",": r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$",
    ".": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
FIGURES = r"^[-+−]?[$€£¥]?[.,]?\d[-+\d\s.,:/'\u2019eETZ]*[%$€£¥]?$"


def is_figure(cell: str) -> bool:
    """Say whether a cell looks like a number or a date, and so not like a column's name."""
    return re.fullmatch(FIGURES, cell) is not None


def could_group(cells: pl.Expr, mark: str) -> pl.Expr:
    """Say in which cells a comma or a point stands where it would between thousands."""
    return _bare(cells).str.contains(_GROUPED[mark])


def must_group(cells: pl.Expr, mark: str) -> pl.Expr:
    """Say in which cells it can be nothing else, since another mark follows."""
    return could_group(cells, mark) & cells.str.contains("[,.].*[,.]")


def decimal_mark(table: pl.DataFrame) -> Mark | None:
    """Return the decimal mark that the first rows of text show, or None for neither or both."""
    if not table.width:
        return None
    cell = pl.col("cell")
    cells = pl.concat(table.head(_SAMPLE).get_columns()).to_frame("cell")

    def is_shown(mark: Mark, other: Mark) -> bool:
        has_mark = _bare(cell).str.contains(rf"^[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?$")
        is_fraction = has_mark & ~could_group(cell, mark)
        return bool(cells.select((is_fraction | must_group(cell, other)).any()).item())

    has_comma = is_shown(",", ".")
    if has_comma == is_shown(".", ","):
        return None
    return "," if has_comma else "."


def as_numbers(
    cells: pl.Expr, commas_group: pl.Expr | bool, points_group: pl.Expr | bool
) -> pl.Expr:
    """Read text as float64, or null. A mark that does not group thousands is the decimal one."""
    bare = _bare(cells)
    ungrouped = (
        pl.when(commas_group)
        .then(bare.str.replace_all(",", "", literal=True))
        .when(points_group)
        .then(bare.str.replace_all(".", "", literal=True))
        .otherwise(bare)
    )
    return ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _bare(cells: pl.Expr) -> pl.Expr:
    """Take out blanks, a currency, a per cent sign, and spaces or apostrophes between thousands."""
    joined = (
        cells.str.replace(CURRENCY, "")
        .str.replace(r"^\s*\(\s*([\d.,\s']+?)\s*\)\s*$", "-$1")  # as accountants write a loss
        .str.replace_all(r"\b[\s'\u2019](\d{3})", "$1")
    )
    return joined.str.replace_all(r"^\s+|\s*%?\s*$", "").str.replace("−", "-", literal=True)
