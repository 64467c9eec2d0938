"""Parse RDF literals, numbers and dates."""

import numpy as np
import polars as pl

from subspan.kg.graph.attributes import MAX_TEXT, Attributes
from subspan.tables.dates import DAYS_IN_YEAR, full_dates, order_of, with_day
from subspan.tables.numbers import Mark, as_numbers, could_group, must_group

_LITERAL = r'(?s)^"(.*)"(?:@([A-Za-z][-\w]*)|\^\^<?([^<>\s]+)>?)$'
_EPOCH = 1970
# The properties that give a label, in order of preference.
_LABELLING = ("prefLabel", "label", "name", "title")


def lexical(cells: pl.Expr) -> pl.Expr:
    """Return the text of literals such as `"Peru"@en`, and other cells as they are."""
    return pl.coalesce(_unescaped(cells.str.extract(_LITERAL, 1)), cells)


def literal_text(terms: pl.Expr) -> pl.Expr:
    """Like `lexical`, for RDF terms, among which `"Peru"` is a literal too."""
    return pl.coalesce(_unescaped(terms.str.extract(r'(?s)^"(.*)"', 1)), terms)


def _unescaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many({r"\"": '"', r"\n": " ", r"\r": " ", r"\t": " ", "\\\\": "\\"})


def is_foreign(cells: pl.Expr) -> pl.Expr:
    """Say which cells are literals in a language other than English."""
    return ~cells.str.extract(_LITERAL, 2).str.contains(r"(?i)^en\b").fill_null(True)


def quantities(cells: pl.Expr, decimal: Mark | None = ".") -> pl.Expr:
    """Parse numbers, and dates as fractional years. Anything else gives null.

    An ambiguous number such as 1,234 also gives null if `decimal` is None.
    """
    cells = lexical(cells).str.normalize("NFKC").str.strip_chars()
    commas_group = must_group(cells, ",") | (could_group(cells, ",") & (decimal == "."))
    points_group = must_group(cells, ".") | (could_group(cells, ".") & (decimal == ","))
    is_clear = ~could_group(cells, ",") | commas_group | (decimal is not None)
    numbers = pl.when(is_clear).then(as_numbers(cells, commas_group, points_group))
    return pl.coalesce(numbers, cells.map_batches(_years, pl.Float64))


def _years(cells: pl.Series) -> pl.Series:
    """Read dates. 03/04/2020 is read only if another cell shows the order."""
    full = cells.to_frame("cell").select(with_day(pl.col("cell")))
    seconds = full.select(full_dates(pl.col("cell"), order_of(cells))).to_series()
    whole = seconds.cast(pl.Int64)
    return _EPOCH + (whole // 86400 + whole % 86400 / 86400) / DAYS_IN_YEAR


def are_dates(values: pl.Series) -> bool:
    """Say whether an attribute's `quantities` were dates, which are whole days or seconds."""
    fractions = values.filter(values != values.round())
    days = (fractions - _EPOCH) * DAYS_IN_YEAR
    seconds = days * 86400
    is_day = (days - days.round()).abs() < 1e-6
    is_time = ((seconds - seconds.round()).abs() < 1e-3) & fractions.is_between(1000, 3000)
    is_time &= fractions != fractions.round(3)  # an eighth of a year is whole seconds
    return bool(2 * (is_day | is_time).sum() > len(days))


def as_date(year: float) -> str:
    """Return a fractional year in ISO form. A whole number was given as a year, and stays one."""
    if year != _EPOCH and (year.is_integer() or abs(year) >= 10**5):
        return f"{year:.0f}"
    seconds = round((year - _EPOCH) * DAYS_IN_YEAR * 86400)
    return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00")


def describe_subjects(statements: pl.DataFrame) -> Attributes:
    """Turn RDF statements whose `tail` is a literal into labels, text and numbers.

    If a property has values in several languages, only the English or untagged ones are kept.
    """
    tail = pl.col("tail")
    local_name = pl.col("relation").str.extract(r"([^#/:]*)$")
    rows = statements.select(
        id="head",
        attribute="relation",
        value=literal_text(tail).str.head(MAX_TEXT),
        datatype=tail.str.extract(_LITERAL, 3),
        is_foreign=is_foreign(tail),
        rank=local_name.replace_strict(_LABELLING, range(len(_LABELLING)), default=None),
    )
    numbers = rows.filter(pl.col("datatype").is_not_null())
    words = rows.filter(pl.col("datatype").is_null())
    words = words.filter(~pl.col("is_foreign") | pl.col("is_foreign").all().over("id", "attribute"))
    words = words.sort("id", pl.col("rank").is_null(), "is_foreign", "rank", "attribute", "value")
    is_label = pl.col("id").is_first_distinct() & pl.col("rank").is_not_null()
    return Attributes(
        labels=words.filter(is_label).select("id", "value"),
        text=words.filter(~is_label).select("id", "value"),
        numbers=numbers.select("id", "attribute", value=quantities(pl.col("value"))).drop_nulls(),
    )
