"""What each column is to the model: inferred, overridden, or taken from safekit's specification."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import get_args

import polars as pl
from pydantic import ConfigDict, NonNegativeInt

from subspan.runs.settings import Section
from subspan.runtime.errors import InputError, suggest
from subspan.stream import cells
from subspan.stream.read import Events
from subspan.stream.settings import Kind, StreamSettings
from subspan.tables.dates import Order, order_of
from subspan.tables.numbers import Mark, decimal_mark
from subspan.tables.text import read_text

TIME_NAME = re.compile(r"(?i)time|date|epoch|(^|_)(ts|at)$")
_MOST = 0.9  # of a column's first values must fit a kind


class Column(Section):
    """A column that the model sees.

    Times are never predicted: in a sorted log each new hour would be a surprise.
    """

    name: str
    kind: Kind
    is_input: bool = True
    is_target: bool = True
    slots: int = 0
    decimal: Mark | None = None
    """For numbers, the mark that the first events showed."""
    order: Order | None = None
    """For dates whose year comes last, the order that they showed."""


class Field(Section):
    """An entry of safekit's feature specification."""

    model_config = ConfigDict(extra="ignore")
    index: tuple[NonNegativeInt, ...]
    num_classes: NonNegativeInt = 0
    meta: bool = False
    feature: bool = False
    target: bool = False


def read_fields(path: Path) -> dict[str, Field]:
    """Read safekit's feature specification."""
    text = read_text(path)
    try:
        entries = json.loads(text).items()
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a JSON object ({error}). Give a feature specification of safekit's."
        ) from None
    return {name: Field.parse(entry, name) for name, entry in entries if name != "num_features"}


def named_by(fields: Mapping[str, Field], events: Events) -> Events:
    """Check the fields against the events, and name the columns that have only a position."""
    if not fields:
        return events
    names = list(events.names)
    for name, field in fields.items():
        for place in field.index:
            if place >= len(names):
                raise InputError(
                    f"The field {name!r} has index {place}, "
                    f"but {events.source} has {len(names)} columns."
                )
            if names[place] == str(place + 1):
                names[place] = name if len(field.index) == 1 else f"{name}[{place}]"
    return events._replace(names=names)


def specified(
    fields: Mapping[str, Field], events: Events, settings: StreamSettings
) -> list[Column]:
    """Return the columns that the fields make inputs or targets."""
    return [
        Column(
            name=events.names[place],
            kind="category" if field.num_classes else "number",
            is_input=field.feature,
            is_target=field.target,
            slots=min(2 * field.num_classes + 2, 4 * settings.vocabulary)
            if field.num_classes
            else 0,
        )
        for field in fields.values()
        for place in field.index
        if field.feature or field.target
    ]


def inferred(
    events: Events, sample: pl.DataFrame, skipped: Collection[str], settings: StreamSettings
) -> list[Column]:
    """Return the columns with the kinds that their first values suggest."""
    # A column without a name holds row numbers.
    keys = {name: str(i) for i, name in enumerate(events.names) if name and name not in skipped}
    # Most columns are plain numbers, and it is quicker to find all those at once.
    plain = sample.select(cells.plain_numbers(pl.col(key)) for key in keys.values())

    def kind(name: str, key: str) -> Kind:
        if not (plain[key].has_nulls() or TIME_NAME.search(name)):
            return "number"
        return _kind_of(name, sample.select(cell=key), events, settings)

    return [_column(name, kind(name, key), settings) for name, key in keys.items()]


def overridden(
    columns: list[Column], kinds: Mapping[str, str], settings: StreamSettings
) -> list[Column]:
    """Return the columns with the kinds that the user gave."""
    chosen = {column.name: column for column in columns}
    for name, kind in kinds.items():
        if kind not in get_args(Kind):
            raise InputError(
                f"Unknown kind {kind!r} for the column {name!r}. {suggest(kind, get_args(Kind))}"
            )
        chosen[name] = _column(name, kind, settings)
    return [column for column in chosen.values() if column.kind != "ignore"]


def with_decimal_mark(columns: list[Column], events: Events, sample: pl.DataFrame) -> list[Column]:
    """Note in each column of numbers how it is written, or failing that how they all are."""
    keys = {column.name: events.key(column.name) for column in columns if column.kind == "number"}
    numbers = sample.select(keys.values())
    if events.separator != ";" and not any(texts.str.contains(",").any() for texts in numbers):
        return columns  # nothing suggests a decimal comma
    usual = decimal_mark(numbers)
    marks = {name: decimal_mark(sample.select(key)) or usual for name, key in keys.items()}
    return [column.model_copy(update={"decimal": marks.get(column.name)}) for column in columns]


def with_date_order(columns: list[Column], events: Events, sample: pl.DataFrame) -> list[Column]:
    """Note in each column of times whether its day or its month comes first."""
    return [
        column.model_copy(update={"order": order_of(sample[events.key(column.name)])})
        if column.kind == "time"
        else column
        for column in columns
    ]


def _column(name: str, kind: str, settings: StreamSettings) -> Column:
    slots = settings.vocabulary if kind == "category" else 0
    return Column.parse({"name": name, "kind": kind, "is_target": kind != "time", "slots": slots})


def _kind_of(name: str, sample: pl.DataFrame, events: Events, settings: StreamSettings) -> Kind:
    cell = pl.col("cell")
    sample = sample.filter(~cells.is_missing(cell))
    if not sample.height:
        return "category"

    def fits(test: pl.Expr) -> bool:
        return bool(sample.select(test.fill_null(False).mean()).item() >= _MOST)

    may_be_time = TIME_NAME.search(name)
    values = cells.numbers(cell, events.separator)
    if fits(values.is_not_null()):
        is_epoch = values.is_between(5e8, 4e9) | values.is_between(5e11, 4e12)
        return "time" if may_be_time and fits(is_epoch) else "number"
    if fits(cells.times(cell, settings.time_format, order_of(sample["cell"])).is_not_null()):
        return "time"
    if fits(cell.str.contains(r"^\d\d?[-/]\d\d?[-/]\d\d(\d\d)?\b")):
        raise InputError(
            f"The column {name!r} has dates such as {sample['cell'][0]!r}, whose day could come "
            "first or second. Say which with task.time_format in `settings`, such as "
            "'%d/%m/%Y %H:%M', or give the column the kind 'ignore' with `kinds`."
        )
    return "category"
