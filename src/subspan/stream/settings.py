"""The `task` section of a stream."""

from typing import Literal, Self

import polars as pl
from pydantic import Field, PositiveInt, field_validator, model_validator

from subspan.engine.settings import RunSettings
from subspan.runs.settings import Section, Table
from subspan.runtime.errors import InputError

Kind = Literal["number", "category", "time", "ignore"]
DetectorName = Literal[
    "neighbours",
    "gaussian",
    "values",
    "forest",
    "extremes",
    "counts",
    "habits",
    "templates",
    "network",
]
WINDOW = 20_000
WARM_UP = 32
"""Rows that settle the columns' kinds. The model knows nothing before them, so they score 0."""
NETWORK_SETTINGS = (
    "task.error",
    "task.variance_floor",
    "task.hidden",
    "task.vocabulary",
    "task.trim",
    "task.replay",
    "task.memory",
    "task.digits",
    "optimizer",
    "schedule",
    "gradient",
)
"""The keys and sections that only the detector `network` uses."""


def defaults(is_text: bool) -> Table:
    """Return the settings of a stream of log lines or of a table."""
    return {
        "task": {"text": True, "hidden": [64], "vocabulary": 2048, "trim": 0} if is_text else {},
        # The steps are too small for more threads.
        "train": {"batch_size": 32 if is_text else 2048, "threads": 1},
        "optimizer": {"name": "adam", "lr": 0.01 if is_text else 0.003, "fused": True},
        "stop": {"explosion": 0},  # a rising loss may be the attack
    }


class StreamSettings(Section):
    """A stream's detectors. The keys from `error` to `memory`, and `digits`, are the network's."""

    text: bool = False
    """Model lines of text, and not a table's rows."""
    detectors: tuple[DetectorName, ...] = Field(("network",), min_length=1)
    """Any of `neighbours`, `gaussian`, `values`, `forest`, `extremes`, `counts`, `habits`,
    `templates` and `network`. A new model gets those that suit its columns."""
    by: str | None = None
    """The column of the entity against whose own history each event is judged."""
    window: int = Field(WINDOW, ge=1, le=10**7)
    """`rarity` is among this many recent events. For a new model, at least 2 / `--alert`."""
    keys: int = Field(2**22, ge=2**10, le=2**28)
    """The values and pairs that a detector counts exactly. Past that it forgets rare ones."""
    error: Literal["squared", "diagonal", "full"] = "diagonal"
    """For numbers: `squared`, or Gaussian with a learned `diagonal` or `full` covariance."""
    variance_floor: float = Field(0.01, gt=0, lt=1)
    """The least variance, as a share of the column's own."""
    hidden: tuple[PositiveInt, ...] = Field((20, 20, 20), min_length=1)
    """The autoencoder's widths. The middle one is at most half the inputs. For text, the first
    is the GRU's: 64."""
    vocabulary: int = Field(512, ge=4, le=2**16)
    """Slots for a column's values, or for tokens (2,048). The first values get half, and later ones
    share the rest."""
    trim: float = Field(0.1, ge=0, le=0.5)
    """The network does not learn from this share of each batch, the most surprising. For text it
    is 0."""
    replay: float = Field(0, ge=0, le=100)
    """Earlier rows to learn from again, for each new one."""
    memory: int = Field(10_000, ge=1, le=10**7)
    """Replay draws from a uniform sample of this many earlier rows."""
    time_format: str | None = None
    """How times are written, such as `%d/%m/%Y %H:%M`, if not with the year first or as seconds
    since 1970."""
    tokens: int = Field(64, ge=1, le=1024)
    """Text: the tokens of a line that count."""
    digits: bool = False
    """Text: tell numbers apart. Otherwise every run of digits reads as 0."""

    @field_validator("time_format")
    @classmethod
    def _try_format(cls, form: str | None) -> str | None:
        try:
            pl.Series(["1"]).str.to_datetime(form or "%F", strict=False)
        except (pl.exceptions.PolarsError, ValueError) as error:
            raise InputError(
                f"Cannot use the task.time_format {form!r}: {str(error).splitlines()[0]}"
            ) from None
        return form


class StreamRunSettings(RunSettings):
    """The whole configuration of a stream."""

    task: StreamSettings = StreamSettings()

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        train = self.train
        stop = self.stop
        if (
            (train.workers or 1) > 1
            or train.spark
            or train.device not in (None, "cpu")
            or self.outer.rule != "none"
        ):
            raise InputError(
                "A stream is scored in order, by one worker on the CPU, with no outer rule."
            )
        if stop.patience or stop.rises or stop.also or train.budget or train.batches:
            raise InputError(
                "Only its end stops a stream. Take out stop, train.budget and train.batches."
            )
        if self.task.by and self.task.text:
            raise InputError("Text has no columns, so `by` does not apply. Give a table.")
        if train.batch_size > 2**16:
            raise InputError("A stream's train.batch_size is at most 65,536.")
        return self
