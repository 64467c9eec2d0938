"""Which columns pass through to the scores file, and which the model sees."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from subspan.runtime.errors import InputError
from subspan.stream import cells, columns
from subspan.stream.columns import Column
from subspan.stream.read import Events
from subspan.stream.scores_file import RESERVED_COLUMNS
from subspan.stream.settings import StreamSettings

log = logging.getLogger(__name__)
LATE_KEYS = "(late keys)"
"""A column that lists an event's keys that the first events of a pipe did not have."""


class Choices(NamedTuple):
    """What the user has said of the columns."""

    label: str | None = None
    keep: Sequence[str] = ()
    day: str | None = None
    kinds: Mapping[str, str] = {}
    features: Path | None = None


class Layout:
    """The user's choices, matched with the columns of one input."""

    def __init__(self, events: Events, choices: Choices, settings: StreamSettings) -> None:
        self._settings = settings
        self._fields = columns.read_fields(choices.features) if choices.features else {}
        if settings.text:
            if (
                choices.kinds
                or choices.features
                or choices.keep
                or choices.day
                or choices.label not in (None, "1")
            ):
                raise InputError(
                    "Text has no columns to choose. "
                    "Only `label=1` applies, and takes the first word."
                )
            if choices.label:
                events = events._replace(names=["text", "label"], blocks=_labelled(events.blocks))
            choices = choices._replace(label=choices.label and "label", keep=["text"])
        events = columns.named_by(self._fields, events)
        self.events = events
        if events.is_live:
            _await_keys(events, [choices.label, settings.by, choices.day, *choices.kinds])
            kept = (name for name in choices.keep if name not in events.names)
            _await_keys(events, [part for name in kept for part in name.split(",")])
        self.label = choices.label and events.find(choices.label)
        wanted = (
            part
            for name in choices.keep
            for part in ([name] if name in events.names else name.split(","))
        )
        self._hidden = [events.find(name) for name in wanted]
        if self.label:
            self._hidden.append(self.label)
        self._kinds = {events.find(name): kind for name, kind in choices.kinds.items()}
        self._by = events.find(settings.by) if settings.by else None
        self._copied = list(self._hidden)
        if self._by:
            if self._by == self.label or self._kinds.get(self._by, "category") != "category":
                raise InputError(f"`by` needs {self._by!r} as a category. Choose another column.")
            self._kinds[self._by] = "category"  # even if the entities have numbers for names
            self._hidden = [name for name in self._hidden if name != self._by]
            self._copied.insert(0, self._by)
        usual = next((name for name in events.names if name.casefold() in ("day", "date")), None)
        self._day = events.find(choices.day) if choices.day else usual

    def choose(self, sample: pl.DataFrame) -> list[Column]:
        """Return the columns for a new model, given the first rows."""
        if self._settings.text:
            return []
        if self._fields:
            found = columns.specified(self._fields, self.events, self._settings)
        else:
            skipped = {*self._hidden, *self._kinds, *self.events.nested}
            if self.events.is_live:
                skipped |= self._set_late_keys_aside(sample)
            found = columns.inferred(self.events, sample, skipped, self._settings)
            parents = {name.rpartition(".")[0] for name in self.events.names}
            if lists := [name for name in self.events.nested if name not in parents]:
                log.info("The model does not use these nested columns: %s.", ", ".join(lists))
        found = columns.overridden(found, self._kinds, self._settings)
        chosen = [column for column in found if column.name not in self._hidden]
        chosen = columns.with_decimal_mark(chosen, self.events, sample)
        chosen = columns.with_date_order(chosen, self.events, sample)
        # A pipe's named keys come last, since their places depend on how its lines arrived.
        last = list(self._kinds) if self.events.is_live else []
        order = [name for name in self.events.names if name not in last] + last
        return sorted(chosen, key=lambda column: order.index(column.name))

    def _set_late_keys_aside(self, sample: pl.DataFrame) -> set[str]:
        """Return the keys that a pipe's first events lack, however many more have arrived."""
        names = self.events.names
        seen = {key for key in sample.columns if sample[key].is_not_null().any()}
        late = {name for place, name in enumerate(names) if str(place) not in seen}
        names.append(LATE_KEYS)
        self._kinds[LATE_KEYS] = "category"
        return late | {LATE_KEYS}

    def completed(self, block: pl.DataFrame, modelled: Sequence[Column]) -> pl.DataFrame:
        """Give a block the keys that it lacks, and fill in its late keys."""
        if not (self.events.is_keyed or LATE_KEYS in self.events.names):
            return block
        keys = {name: str(place) for place, name in enumerate(self.events.names)}
        absent = (key for key in keys.values() if key not in block.columns)
        block = block.with_columns(pl.lit(None, pl.String).alias(key) for key in absent)
        if LATE_KEYS not in keys:
            return block
        used = {*self._copied, *self._kinds, *(column.name for column in modelled)}
        late = sorted(keys.keys() - used)
        marks = (pl.when(pl.col(keys[name]).is_not_null()).then(pl.lit(name)) for name in late)
        listed = pl.concat_str(pl.lit(""), *marks, separator=" ", ignore_nulls=True)
        return block.with_columns(listed.alias(keys[LATE_KEYS]))

    def require(self, learned: list[Column]) -> list[Column]:
        """Return a model's columns under this input's names, or refuse if they do not fit."""
        if self.events.is_keyed:  # JSON leaves out a key that has no value
            present = {name.casefold() for name in self.events.names}
            absent = [column.name for column in learned if column.name.casefold() not in present]
            self.events.names.extend(absent if len(absent) < len(learned) else ())
        elif any(column.name == LATE_KEYS for column in learned):
            self.events.names.append(LATE_KEYS)
        found = [
            column.model_copy(update={"name": self.events.find(column.name)}) for column in learned
        ]
        kinds = {column.name: column.kind for column in found}
        for name, kind in (dict.fromkeys(self._hidden, "ignore") | self._kinds).items():
            if kinds.get(name, "ignore") != kind:
                raise InputError(
                    f"The state's model takes the column {name!r} as "
                    f"{kinds.get(name, 'ignored')}, and that cannot change. "
                    "Give the options that it was started with, or a new `state`."
                )
        unknown = [name for name in self.events.names if name not in ("", *kinds, *self._hidden)]
        if unknown:
            log.info("The model does not use: %s.", ", ".join(unknown))
        return found

    def passed(self, modelled: Sequence[Column] = ()) -> dict[str, pl.Expr]:
        """Return the columns that pass through, with `_day` and `_is_positive`."""
        meta = (
            self.events.names[place]
            for field in self._fields.values()
            if field.meta
            for place in field.index
        )
        kept = {
            f"input_{name}" if name in RESERVED_COLUMNS else name: self._cell(name)
            for name in (*meta, *self._copied)
        }
        is_positive = (
            cells.is_positive(self._cell(self.label)) if self.label else pl.lit(None, pl.Boolean)
        )
        return kept | {"_day": self._days(modelled), "_is_positive": is_positive}

    def _days(self, modelled: Sequence[Column]) -> pl.Expr:
        """Take the date in the day column, or else its cell. Failing that, use the first times."""
        times = (column.name for column in modelled if column.kind == "time")
        name = self._day or next(times, None)
        name = name or next(filter(columns.TIME_NAME.search, self.events.names), None)
        if not name:
            return pl.lit("")
        cell = self._cell(name)
        order = next((column.order for column in modelled if column.name == name), None)
        seconds = cells.times(cell, self._settings.time_format, order)
        moment = pl.from_epoch(pl.when(seconds > 5e8).then(seconds).cast(pl.Int64, strict=False))
        date = moment.dt.date().cast(pl.String)
        return (date.fill_null(cell) if self._day else date).fill_null("")

    def _cell(self, name: str) -> pl.Expr:
        return pl.col(self.events.key(name))


def _await_keys(events: Events, wanted: Sequence[str | None]) -> None:
    """Make a column of each key that the user has named, and that a pipe has yet to bring."""
    for name in filter(None, wanted):
        try:
            events.find(name)
        except InputError:
            log.warning("No event has had the key %r yet. It is empty until one does.", name)
            events.names.append(name)


def _labelled(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for block in blocks:
        parts = pl.col("0").str.extract_groups(r"(?s)^\s*(\S+)\s*(.*)").struct
        yield block.with_columns(parts[1].alias("0"), parts[0].alias("1"))
