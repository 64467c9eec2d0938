"""Notice wide tables that each number their own rows, and keep those rows apart."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from subspan.kg.io.sources import Source
from subspan.kg.io.triples import Reader, describe
from subspan.runtime.errors import listed

log = logging.getLogger(__name__)
_CELL = ["head", "relation"]


class OwnIds(NamedTuple):
    """What says that each table has ids of its own."""

    separate_ids: bool
    one_to_one: bool
    same: pl.DataFrame
    """Pairs that were found in either way have the tables' prefixes."""


def with_rows_apart(
    tables: list[pl.DataFrame], sources: Sequence[Source], readers: Sequence[Reader], own: OwnIds
) -> list[pl.DataFrame]:
    """Prefix the ids of wide tables that give one id to different rows, or else warn of them."""
    columns = {
        number: {reader.roles.names[place].strip() for place in reader.roles.places("tails")}
        for number, (source, reader) in enumerate(zip(sources, readers, strict=True))
        if reader.roles and source.split == "train" and not source.is_false
    }
    clashing = _clashing(tables, columns)
    if not clashing:
        return tables
    prefixes = _prefixes([sources[number] for number in clashing])
    names = pl.concat([own.same["head"], own.same["tail"]])
    is_paired = any(names.str.starts_with(prefix).any() for prefix in prefixes)
    files = listed([describe(sources[number].data) for number in clashing])
    if not (own.separate_ids or own.one_to_one or is_paired):
        log.warning(
            "%s share ids, but disagree on most of those rows. Rows with one id are read as one "
            "entity. If each table has its own ids, set `separate_ids=True`.",
            files,
        )
        return tables
    log.info("%s each have their own ids, which get the prefixes %s.", files, listed(prefixes))
    head = pl.col("head").cast(pl.String)
    if own.separate_ids:  # the table's name takes the place of the column's
        head = head.str.replace("^[^:]*:", "")
    tables = list(tables)
    for number, prefix in zip(clashing, prefixes, strict=True):
        rows = tables[number]
        tables[number] = rows.with_columns(head=(prefix + head).cast(rows.schema["head"]))
    return tables


def _clashing(tables: Sequence[pl.DataFrame], columns: dict[int, set[str]]) -> list[int]:
    """Return the tables that share most columns and some ids, if most of those rows disagree."""
    uses = Counter(name for names in columns.values() for name in names)
    parts = []
    for number, names in columns.items():
        if 2 * sum(uses[name] > 1 for name in names) <= len(names):
            continue
        cells = tables[number].filter(pl.col("relation").cast(pl.String).is_in(names))
        cells = cells.select(*_CELL, "tail", table=number).unique()
        if cells.n_unique(_CELL) == cells.height:  # otherwise an id is not meant to name one row
            parts.append(cells)
    if len(parts) < 2:
        return []
    shared = pl.concat(parts).filter(pl.len().over(_CELL) > 1)
    differs = pl.col("tail").n_unique().over(_CELL) > 1
    rows = shared.with_columns(differs=differs).group_by("head").agg(pl.col("differs").mean())
    if 2 * (rows["differs"] >= 0.5).sum() <= rows.height:
        return []
    return shared["table"].unique().sort().to_list()


def _prefixes(sources: Sequence[Source]) -> list[str]:
    """Name tables as their files or sheets are named, or by their order if that will not do."""
    names = [re.sub(r"[^\w-]+", "_", source.relation or "") for source in sources]
    if not all(names) or len(set(names)) < len(names):
        names = [f"table{number}" for number in range(1, len(names) + 1)]
    return [f"{name}:" for name in names]
