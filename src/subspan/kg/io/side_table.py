"""Read a table that holds one kind of attribute."""

import logging
import re
from collections.abc import Sequence

import polars as pl

from subspan.kg.graph.attributes import Attributes
from subspan.kg.io import headers, node_table
from subspan.kg.io.denials import BLANK
from subspan.kg.io.literals import is_foreign, lexical, quantities
from subspan.kg.io.options import ReadReport
from subspan.runtime.errors import InputError, listed
from subspan.tables.numbers import decimal_mark
from subspan.tables.table import Table

_VALUE = "value|val|number"
_ATTRIBUTE = "attribute|attr|property|predicate|relation|key|variable"
_LANGUAGE = r"^@?[a-z]{2}(-[A-Za-z]+)?$"


def is_header(cells: list[str], kind: str) -> bool:
    """Say whether a row is a header. It must name an id and a value, as `entity` may be data."""
    key = node_table.id_column(cells)
    has_id = node_table.has_id_column(cells) or _is(cells[key], ".*id|code")
    if kind == "numbers":  # a row of data has a number or a blank
        is_value = (re.match(r"\W*\d", cell) or cell.lower() in BLANK for cell in cells[1:])
        return has_id or not any(is_value)
    others = [cell for place, cell in enumerate(cells) if place != key]
    return has_id and any(node_table.role_by_name(cell) or _is(cell, _VALUE) for cell in others)


def _is(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, headers.word_of(name)) is not None


class SideTable:
    """A table of attributes. `rows` has its valid rows, under the names of its columns."""

    def __init__(self, table: Table, report: ReadReport, skip_bad_rows: bool) -> None:
        self.name = table.name
        self._table = table
        self._report = report
        self._skip_bad_rows = skip_bad_rows
        columns = {name: place for place, name in enumerate(table.names) if name}
        table.joined = table.nested
        cells = dict.fromkeys(map(str, range(len(columns))), pl.String)
        none = pl.DataFrame(schema={"line": pl.Int64, "problem": pl.String, **cells})
        rows = pl.concat([none, *table.blocks(list(columns.values()))])
        advice = ". Put quotes round a value that holds the separator."
        rows = self._without_bad(rows.with_columns(pl.col("problem") + advice))
        self._lines = rows["line"]
        self.rows = rows.select(list(cells))
        self.rows.columns = list(columns)

    def _without_bad(self, rows: pl.DataFrame) -> pl.DataFrame:
        bad = rows.drop_nulls("problem")
        if bad.height:
            first = f"{self.name}, line {bad['line'][0]}: {bad['problem'][0]}"
            self._report.note_bad_rows(bad.height, first, self._skip_bad_rows)
        return rows.filter(pl.col("problem").is_null())

    def _key_and_others(self, kind: str) -> tuple[str, list[str]]:
        names = self.rows.columns
        if len(names) < 2:
            raise InputError(f"{self.name} has one column, and `{kind}` needs an id and a value.")
        key = names[node_table.id_column(["" if _is(n, _ATTRIBUTE) else n for n in names])]
        return key, [name for name in names if name != key]

    def _log_columns(self, kind: str, key: str, used: Sequence[str]) -> None:
        called = repr if self._table.header else "column {}".format
        values = listed([called(name) for name in used])
        note = f"read with the ids in {called(key)}, and {kind} in {values}."
        self._report.say(self.name, note, logging.INFO)

    def words(self, kind: str) -> Attributes:
        """Return the table's labels, types or text."""
        key, others = self._key_and_others(kind)
        values = self._value_columns(kind, others)
        if len(others) > 1:
            self._log_columns(kind, key, values)
        rows = self.rows
        for name in others:
            if name not in values and rows[name].str.contains(_LANGUAGE).all():
                rows = rows.sort(~pl.col(name).str.contains(r"^@?en\b"), maintain_order=True)
        pairs = pl.concat(rows.select(id=key, value=name) for name in values).drop_nulls()
        pairs = pairs.sort(is_foreign(pl.col("value")), maintain_order=True)
        if kind == "types":
            pairs = pairs.with_columns(node_table.split_types(pl.col("value"))).explode("value")
        return Attributes(**{kind: pairs.with_columns(value=lexical(pl.col("value")))})

    def _value_columns(self, kind: str, others: list[str]) -> list[str]:
        if len(others) == 1:
            return others
        if self._table.header:
            named = [name for name in others if node_table.role_by_name(name) == kind]
            named = named or [name for name in others if _is(name, _VALUE)]
            if not named:
                raise InputError(
                    f"{self.name} has the columns {listed(self.rows.columns)}, and none is named "
                    f"for {kind}. Call that one 'value', or give the table with `nodes`."
                )
            return node_table.english_first(named)
        # The column between id and value may hold a property, such as rdfs:label, or a language.
        middle = self.rows[others[0]]
        is_property = middle.n_unique() == 1 and len(middle) > 1
        return others[1:] if is_property or middle.str.contains(_LANGUAGE).all() else others

    def numbers(self) -> Attributes:
        """Return the numbers.

        The table has a row for each value, or a column for each attribute.
        """
        key, others = self._key_and_others("numbers")
        rows = self.rows
        if columns := self._attribute_and_value(others):
            cells = rows.select(line=self._lines, id=key, attribute=columns[0], cell=columns[1])
        else:
            used = [name for name in others if node_table.holds_numbers(rows[name], ".")] or others
            self._log_columns("numbers", key, used)
            cells = pl.concat(
                rows.select(line=self._lines, id=key, attribute=pl.lit(name), cell=name)
                for name in used
            )
        cell = pl.col("cell")
        cells = cells.filter(~cell.str.to_lowercase().is_in(BLANK))
        decimal = decimal_mark(cells.select(lexical(cell)))
        cells = cells.with_columns(value=quantities(cell, decimal))
        problem = "'" + cell.str.head(50) + "' is not clearly a number or a date. "
        problem += "Write it as 1234.5 or as 2024-12-31."
        unread = pl.when(pl.col("value").is_null()).then(problem)
        is_nameless = pl.col("attribute").fill_null("") == ""
        nameless = pl.when(is_nameless).then(pl.lit("there is no attribute."))
        cells = cells.with_columns(problem=pl.coalesce(unread, nameless))
        return Attributes(numbers=self._without_bad(cells)["id", "attribute", "value"].drop_nulls())

    def _attribute_and_value(self, others: list[str]) -> tuple[str, str] | None:
        if not self._table.header:
            if len(others) != 2:
                raise InputError(
                    f"{self.name} has {len(others) + 1} columns and no header. `numbers` needs "
                    "an id, an attribute and a value, or else a header that names each attribute."
                )
            return others[0], others[1]
        values = [name for name in others if _is(name, _VALUE)]
        rest = [name for name in others if name not in values]
        if not rest:
            raise InputError(f"{self.name} has values and no attributes. Add a column for those.")
        if values:
            return next((name for name in rest if _is(name, _ATTRIBUTE)), rest[0]), values[0]
        first = self.rows[others[0]]
        is_repeating = 2 * first.n_unique() <= len(first)
        has_names = is_repeating and not node_table.holds_numbers(first, ".")
        is_attribute = _is(others[0], _ATTRIBUTE) or has_names
        return (others[0], others[1]) if len(others) == 2 and is_attribute else None
