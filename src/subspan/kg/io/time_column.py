"""Read the column that the option `time` names. All rows together show how it is written."""

from collections.abc import Sequence

import polars as pl

from subspan.kg.graph.dates import UNDATED
from subspan.kg.io.denials import BLANK
from subspan.kg.io.options import ReadReport
from subspan.kg.io.sources import Source
from subspan.kg.io.triples import Reader, describe, place
from subspan.runtime.errors import InputError
from subspan.tables.dates import any_dates

_NO_DATE = [*BLANK, "nat", "#n/a", "?", "unknown", r"\n", "0000-00-00", "0000-00-00 00:00:00"]


def require_column(
    sources: Sequence[Source], readers: Sequence[Reader], report: ReadReport
) -> None:
    """Refuse data that has no column of dates, and warn of each part that lacks it."""
    true = [reader for source, reader in zip(sources, readers, strict=True) if not source.is_false]
    causes = [reader.no_time_column for reader in true if reader.no_time_column]
    if causes and not any(reader.has_dates for reader in true):
        raise InputError(f"`time` must name a column of dates. {causes[0]}")
    for reader in true:
        if reader.no_time_column:
            report.say(describe(reader.source), "it lacks the column `time`, so it has no dates.")


def with_seconds(
    tables: Sequence[pl.DataFrame], readers: Sequence[Reader], are_skipped: bool, report: ReadReport
) -> list[pl.DataFrame]:
    """Replace the text in each table's column `time` by seconds. Unreadable rows are bad."""
    cells = pl.concat(table["time"].unique() for table in tables).unique().sort()
    seconds = _seconds(cells)
    dated = []
    for table, reader in zip(tables, readers, strict=True):
        dates = table["time"].replace_strict(cells, seconds, return_dtype=pl.Float64)
        bad = table.filter(dates.is_null())
        if bad.height:
            line, cell = bad.select("line", "time").row(0)
            problem = f"{cell[:50]!r} is not a date. Write it like 2020-12-31, or leave it empty."
            if line == reader.possible_header_line:
                problem += " If the row is a header, set `header=True`."
                reader.possible_header_line = None
            where = place(reader.source, line)
            report.note_bad_rows(bad["line"].n_unique(), f"{where}: {problem}", are_skipped)
        dated.append(table.with_columns(time=dates).drop_nulls("time").drop("line"))
    return dated


def _seconds(cells: pl.Series) -> pl.Series:
    """Read distinct cells, with the day or the month first, whichever fits more of them."""
    day_first = any_dates(cells, "day first")
    month_first = any_dates(cells, "month first")
    differing = cells.filter(day_first != month_first)
    is_day_first_usual = differing.str.contains(r"^\s*\d+\.").all()  # as in 03.04.2020
    both_fit = day_first.is_null().equals(month_first.is_null())
    is_same_order = day_first.rank("dense").equals(month_first.rank("dense"))
    if both_fit and not (is_same_order or is_day_first_usual):
        raise InputError(
            f"The column `time` has dates such as {differing[0]!r}. The day could be first or "
            "second, and that changes the order of the facts. Write them like 2020-12-31."
        )
    seconds = min(day_first, month_first, key=pl.Series.null_count)
    return seconds.set(cells.str.strip_chars().str.to_lowercase().is_in(_NO_DATE), UNDATED)
