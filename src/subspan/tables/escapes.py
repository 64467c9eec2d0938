"""How cells of text are escaped on writing. Each escape has an exact inverse for reading."""

import polars as pl

GUARD = r"^'('*(?:\s*[-=+@]|[\t\r]))"
"""The start of a cell that is guarded."""
_FORMULA = r"^'*(\s*[-=+@]|[\t\r])"  # a name that looks guarded gets one more guard
_NUMBER = r"^(-|[-+](\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?)$"
# Between tabs, a spreadsheet quotes a cell that holds a quote or a comma.
_QUOTED = r'^"([^"]|"")*(""|[,;])([^"]|"")*"$'


def guarded(cells: pl.Expr) -> pl.Expr:
    """Put `'` before each cell that a spreadsheet would run as a formula."""
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(is_formula).then("'" + cells).otherwise(cells)


def unguarded(cells: pl.Expr) -> pl.Expr:
    """Undo `guarded`."""
    return cells.str.replace(GUARD, "$1")


def unquoted(cells: pl.Expr) -> pl.Expr:
    """Remove the quotes that a spreadsheet adds to cells of TSV."""
    bare = cells.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return pl.when(cells.str.contains(_QUOTED)).then(bare).otherwise(cells)


def requoted(cells: pl.Expr) -> pl.Expr:
    """Quote the few cells that would lose quotes of their own to `unquoted`."""
    quoted = cells.str.replace_all('"', '""', literal=True).str.replace("(?s)^.*", '"$0"')
    return pl.when(cells.str.contains(_QUOTED)).then(quoted).otherwise(cells)
