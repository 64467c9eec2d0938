"""Undo what tools do to cells on export: `nan` for an empty one, and `7.0` for the id 7."""

import logging
from collections.abc import Sequence

import polars as pl

from subspan.kg.io.options import ReadReport
from subspan.kg.io.roles import PARTS

_SYMBOLS = ["NaN", "NaT", "NULL", "(null)", r"\N", "N/A", "n/a", "#N/A", "<NA>"]
_WORDS = ["nan", "None", "null"]  # each is also a word or a place
PLACEHOLDERS = [*_SYMBOLS, *_WORDS]
_ENDS = ("head", "tail")
_WHOLE_FLOAT = r"^(-?(?:0|[1-9]\d*))\.0$"
_FRACTION = r"^-?\d+\.(\d*[1-9]|\d\d)"
_MIN_FLOAT_IDS = 10  # fewer may be versions, such as 1.0 and 2.0


def without_point_zero(cells: pl.Expr) -> pl.Expr:
    """Write `7.0` as `7`."""
    return cells.str.replace(_WHOLE_FLOAT, "$1")


class CellCleaner:
    """Cleans one table's blocks of `head`, `relation`, `tail` and `problem`.

    Its guesses are kept in the report, so that they hold for a graph's later blocks and files.

    Args:
        source: What messages call the table.
        null_values: The cells that mean "no value", or None to guess them.
        is_typed: Whether the format has nulls of its own. In text, an empty cell is a fault.
        report: Takes the counts and the guesses.
    """

    def __init__(
        self, source: str, null_values: Sequence[str] | None, is_typed: bool, report: ReadReport
    ) -> None:
        self._source = source
        self._given = null_values
        self._is_typed = is_typed
        self._report = report

    def cleaned(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows that have a placeholder, and write float ids as whole numbers."""
        return self._with_whole_ids(self._without_placeholders(rows))

    def _without_placeholders(self, rows: pl.DataFrame) -> pl.DataFrame:
        words = [*PLACEHOLDERS, "NA"] if self._given is None else list(self._given)
        suspects = rows.filter(self._lacks_a_name(words))
        if not suspects.height:
            return rows
        found = [word for word in words if any(word in suspects[part] for part in PARTS)]
        if self._given is None:
            found = [word for word in found if self._is_placeholder(word, suspects, rows)]
        kept = rows.filter(~self._lacks_a_name(found))
        self._report.incomplete += rows.height - kept.height
        self._report.placeholders.update(found)
        return kept

    def _lacks_a_name(self, words: list[str]) -> pl.Expr:
        lacks = pl.any_horizontal(pl.col(PARTS).is_in(words)).fill_null(False)
        if self._is_typed:
            lacks |= pl.any_horizontal(pl.col(_ENDS).is_null())
        return lacks & pl.col("problem").is_null()

    def _is_placeholder(self, word: str, suspects: pl.DataFrame, rows: pl.DataFrame) -> bool:
        report = self._report
        if word in _SYMBOLS or word in report.placeholders:
            return True
        if word in report.real_names:
            return False
        facts = suspects.select(PARTS).unique()
        as_head, as_tail = (facts.filter(pl.col(end) == word)["relation"] for end in _ENDS)
        is_single = len(as_head) + len(as_tail) == 1  # then it links no two facts
        # People live in the town None, which lies in Piedmont. A placeholder has no such facts.
        is_described = len(as_head) and len(as_tail) and set(as_head).isdisjoint(as_tail)
        if not (word == "NA" or is_single or is_described):
            return True
        if not is_single:
            report.real_names.add(word)
        if word != "NA" or not _has_other_codes(rows):
            note = f'{word!r} is read as a name. If it means no value, set `null_values="{word}"`.'
            report.say(self._source, note, logging.INFO if is_single else logging.WARNING)
        return False

    def _with_whole_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not any(rows[end].str.ends_with(".0").any() for end in _ENDS):
            return rows
        # Beside 1.1 or 4.5, the 2.0 of the same relation is a version or a measure.
        is_id = {
            end: pl.col(end).str.contains(_WHOLE_FLOAT)
            & ~pl.col(end).str.contains(_FRACTION).any().over("relation")
            for end in _ENDS
        }
        floats = pl.concat(rows.filter(is_id[end])[end] for end in _ENDS).unique().sort()
        whole = floats.str.strip_suffix(".0")
        has_twin = any(rows[end].is_in(whole.implode()).any() for end in _ENDS)
        self._report.has_float_ids |= has_twin or len(floats) >= _MIN_FLOAT_IDS
        if floats.is_empty() or not self._report.has_float_ids:
            return rows
        note = "whole numbers that are written like 7.0 are read like 7."
        self._report.say(self._source, note, logging.INFO)
        return rows.with_columns(
            pl.when(is_id[end]).then(without_point_zero(pl.col(end))).otherwise(end).alias(end)
            for end in _ENDS
        )


def _has_other_codes(rows: pl.DataFrame) -> bool:
    """Say whether `NA` stands among other codes, as Namibia does beside `ZA`."""
    return any((rows[end].str.contains("^[A-Z]{2}$") & (rows[end] != "NA")).any() for end in _ENDS)
