"""Triples of names, from a delimited file or from a table in memory."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from subspan.errors import InputError
from subspan.tables import TextTable

log = logging.getLogger(__name__)
ROLES = ("head", "relation", "tail")
Triples = Any
"""A path; a Polars or pandas DataFrame; or an array or list of (head, relation, tail) rows."""

_HEADER_WORDS = {
    "head": "head|h|subject|subj|s|source|src|from|start|lhs|entity1|node1|e1",
    "relation": "relation|rel|r|predicate|pred|p|property|relationship|edge|type|label",
    "tail": "tail|t|object|obj|o|target|dst|destination|to|end|rhs|entity2|node2|e2",
}


def is_path(source: Triples) -> bool:
    """Say whether `source` names a file or folder."""
    return isinstance(source, str | os.PathLike)


def place(source: Triples, line: int) -> str:
    """Name a line of a file, or a row of a table."""
    return f"{source}, line {line}" if is_path(source) else f"Row {line} of the table"


def read_triples(source: Triples) -> Iterator[pl.DataFrame]:
    """Yield blocks with the columns `line`, `head`, `relation` and `tail`. Names are text, and never empty."""
    for block in read_rows(source):
        for line, problem in block.select("line", "problem").drop_nulls().head(1).iter_rows():
            raise InputError(f"{place(source, line)}: {problem}")
        yield block.drop("problem")


def read_rows(source: Triples) -> Iterator[pl.DataFrame]:
    """Like `read_triples`, but a row that is no triple is kept, with its `problem` in one more column."""
    gaps = [pl.when(pl.col(role).fill_null("") == "").then(pl.lit(role)) for role in ROLES]
    missing = pl.format(
        "there is no {}. Every row needs a head, a relation and a tail, separated by tabs or commas. "
        "Complete the row or remove it.",
        pl.concat_str(gaps, separator=" or ", ignore_nulls=True).replace("", None),
    )
    for block in _from_file(Path(source)) if is_path(source) else [_from_memory(source)]:
        yield block.select("line", *ROLES, problem=pl.coalesce("^problem$", missing))


def _find_columns(names: Sequence[str]) -> list[int] | None:
    """Return the places of head, relation and tail in a row of column names, or None if it is not one."""
    words = [re.sub(r"(?<=.)(id|name|label|entity|node|type)$", "", re.sub(r"[\W_]", "", n.lower())) for n in names]
    places = []
    for role in ROLES:
        matches = [i for i, word in enumerate(words) if re.fullmatch(_HEADER_WORDS[role], word)]
        if not matches:
            return None
        # Of `label` and `relation`, or of `head_type` and `head`, the plainer is meant.
        places.append(min(matches, key=lambda i: (words[i] in ("type", "label"), "type" in names[i].lower())))
    return places


def _from_file(path: Path) -> Iterator[pl.DataFrame]:
    table = TextTable(path, lambda cells: _find_columns(cells) is not None, columns=3)
    places = _find_columns(table.header or []) or [0, 1, 2]
    width = len(table.header) if table.header else max(table.width, 3)
    if width > 3 and not table.header:
        log.warning(
            "%s has %d columns and no header, so the first three are taken as head, relation, tail.", path, width
        )
    cells = pl.col("cells").list
    too_long = pl.format(
        f"{{}} cells where other rows have {width}. Put quotes round a name that holds the separator.",
        pl.when(cells.len() > width).then(cells.len()),
    )
    for block in table.blocks():
        if table.header:  # files that were joined repeat it
            block = block.filter(pl.col("cells") != pl.lit(table.header, pl.List(pl.String)))
        names = {role: cells.get(i, null_on_oob=True) for role, i in zip(ROLES, places, strict=True)}
        yield block.select("line", **names, problem=too_long)


def _from_memory(source: Any) -> pl.DataFrame:
    if hasattr(source, "columns"):
        names = list(source.columns)
        places = _find_columns([str(name) for name in names]) or ([0, 1, 2] if len(names) == 3 else None)
        if places is None:
            raise InputError(f"Cannot tell head, relation and tail among the columns {names}. Name them so.")
        columns = [source[names[i]] for i in places]
    else:
        try:
            rows = source.tolist() if hasattr(source, "tolist") else list(source)
            odd = next((i for i, row in enumerate(rows) if isinstance(row, str) or len(row) != 3), None)
        except TypeError:
            raise InputError(
                f"Cannot read facts from a {type(source).__name__}. Give a path, a DataFrame or rows."
            ) from None
        if odd is not None:
            raise InputError(f"Row {odd} of the table is {rows[odd]!r}. Each row must be (head, relation, tail).")
        columns = [[row[i] for row in rows] for i in range(3)]
    frame = pl.DataFrame({role: _as_text(column) for role, column in zip(ROLES, columns, strict=True)})
    return frame.with_row_index("line")


def _as_text(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
    if hasattr(column, "isna"):  # pandas has several kinds of missing value
        column = column.astype(object).where(~column.isna(), None)
    return pl.Series([None if value is None or value != value else str(value) for value in column], dtype=pl.String)
