"""Turn the rows of one table into facts and attributes."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import sqlalchemy as sa

from subspan.kg.graph.attributes import MAX_TEXT, Attributes
from subspan.kg.graph.schema import Column, Reference, Table, row_names
from subspan.kg.io.database import queries
from subspan.kg.io.database.roles import in_label_order
from subspan.kg.io.database.values import NUMERIC
from subspan.kg.io.literals import quantities
from subspan.runtime import progress


class Rows:
    """Reads one table. `time` is the column that dates its facts."""

    def __init__(self, table: Table, time: str | None) -> None:
        self.table = table
        self._time = time
        self.count = 0
        self.unnamed = 0
        """How many rows have NULL in their key."""
        self.attributes: list[Attributes] = []
        self.referred: dict[Reference, list[pl.Series]] = {each: [] for each in table.references}
        """The names that each foreign key points to."""

    def facts(self, connection: sa.Connection) -> Iterator[pl.DataFrame]:
        """Yield blocks of `head`, `relation`, `tail`, `time` and `line`. Keep the attributes."""
        table = self.table
        for cells, keys in queries.blocks(connection, table):
            height = len(next(iter(cells.values())))
            lines = pl.int_range(self.count + 1, self.count + height + 1, eager=True)
            self.count += height
            progress.announce(f"Reading {table.name}", self.count, unit="rows")
            tails = {each.relation: self._referred(each, cells, keys) for each in table.references}
            if table.is_junction:
                heads, tail = tails.values()
                tails = {table.name: tail}
            else:
                key = [cells[name] for name in table.key] or [lines.cast(pl.String)]
                heads = row_names(table.name, key)
                tails |= {str(each.relation): cells[each.name] for each in table.having("relation")}
                self.unnamed += heads.null_count()
                self.attributes += self._described(heads, cells)
            time = cells[self._time].fill_null("") if self._time else pl.lit("")
            for relation, tail in tails.items():
                block = pl.select(
                    head=heads, relation=pl.lit(relation), tail=tail, time=time, line=lines
                )
                yield block.filter(pl.col("head").is_not_null(), pl.col("tail") != "")

    def _referred(
        self,
        reference: Reference,
        cells: dict[str, pl.Series],
        keys: dict[Reference, list[pl.Series]],
    ) -> pl.Series:
        own = [cells[name].replace("", None) for name in reference.columns]
        names = row_names(reference.dangling, own)
        if not reference.is_to_key:
            names = row_names(reference.table, keys[reference]).fill_null(names)
        self.referred[reference].append(names.drop_nulls().unique())
        return names

    def _described(self, names: pl.Series, cells: dict[str, pl.Series]) -> Iterator[Attributes]:
        table = self.table

        def rows(**columns: Any) -> pl.DataFrame:
            return names.to_frame("id").with_columns(**columns).drop_nulls()

        yield Attributes(types=rows(value=pl.lit(table.name)))
        for kind, separator, columns in (
            ("labels", " ", in_label_order(table.having("label"))),
            ("text", "; ", table.having("text")),
        ):
            if parts := [cells[column.name].replace("", None) for column in columns]:
                text = pl.concat_str(parts, separator=separator, ignore_nulls=True)
                yield Attributes(**{kind: rows(value=text.str.head(MAX_TEXT))})
        for column in table.having("number", "date"):
            numbers = _numbers(cells[column.name], column)
            yield Attributes(numbers=rows(attribute=pl.lit(column.relation), value=numbers))


def _numbers(cells: pl.Series, column: Column) -> pl.Series:
    if column.kind in NUMERIC:
        return cells.cast(pl.Float64, strict=False)
    distinct = cells.unique().drop_nulls()
    numbers = distinct.to_frame("cell").select(quantities(pl.col("cell"))).to_series()
    return cells.replace_strict(distinct, numbers, default=None, return_dtype=pl.Float64)
