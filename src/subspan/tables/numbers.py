"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5 or −2 or 5%."""

import polars as pl

_GROUPED = {",": r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$", ".": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"}


def could_group(cells: pl.Expr, mark: str) -> pl.Expr:
    """Say in which cells a comma or a point stands where it would between thousands."""
    return _bare(cells).str.contains(_GROUPED[mark])


def as_numbers(cells: pl.Expr, grouping: str | None) -> pl.Expr:
    """Read text as float64, or null. A lone mark, as in 1,234, is the decimal one unless it is `grouping`."""
    bare = _bare(cells)
    has_two_marks = bare.str.contains("[,.].*[,.]")
    commas_group, points_group = (
        bare.str.contains(_GROUPED[mark]) & (has_two_marks | (mark == grouping)) for mark in ",."
    )
    ungrouped = (
        pl.when(commas_group)
        .then(bare.str.replace_all(",", "", literal=True))
        .when(points_group)
        .then(bare.str.replace_all(".", "", literal=True))
        .otherwise(bare)
    )
    return ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _bare(cells: pl.Expr) -> pl.Expr:
    """Take out what is never in doubt: blanks, a per cent sign, and spaces or apostrophes between thousands."""
    joined = cells.str.replace_all(r"\b[\s'\u2019](\d{3})", "$1")
    return joined.str.replace_all(r"^\s+|\s*%?\s*$", "").str.replace("−", "-", literal=True)
