"""The `train` section, and the sections that every run has."""

import re
from typing import Any

from pydantic import Field, NonNegativeInt, field_validator

from subspan.engine.stopping import StopSettings
from subspan.errors import InputError
from subspan.optim.updater import UpdaterSettings
from subspan.settings import Section

# These may differ when a run is resumed. Every other setting is part of its identity.
MAY_CHANGE = {f"train.{key}" for key in ("epochs", "budget", "threads", "device", "checkpoint_every")}
MAY_CHANGE.add("task.data")  # data is known by its fingerprint, so it may move
_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


class TrainSettings(Section):
    """How long to train, on what, and in what portions."""

    epochs: int = Field(10, ge=0)
    """Passes over the training data, at most."""
    batch_size: int = Field(128, ge=1)
    """Examples in each step."""
    batches: int | None = Field(None, ge=1)
    """Cut each epoch into this many steps, in place of `batch_size`. For an iterator, the length of an epoch."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides every random draw."""
    budget: float | None = Field(None, gt=0)
    """Stop after this much training and validating, summed over resumes: seconds, or `90s`, `5m`, `1.5h`."""
    threads: int | None = None
    """CPU threads. By default torch's choice, within the cores that the process may use."""
    device: str | None = None
    """`cpu`, `cuda`, `cuda:1` or `mps`. By default the CPU, or wherever the user's own model already is."""
    checkpoint_every: float | None = Field(None, ge=0)
    """Time between checkpoints. By default ten seconds, or more if saving would take over 3% of the run."""
    trainable: dict[NonNegativeInt, tuple[str, ...]] = {}
    """After this many epochs, train only the parameters that match: `{0 = ["head"], 5 = ["*"]}`."""

    @field_validator("budget", "checkpoint_every", mode="before")
    @classmethod
    def _from_duration(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", value.strip().lower())
        if not match or match[2] not in _UNITS:
            raise InputError(f"Cannot read the duration {value!r}. Write it like 90s, 5m or 1.5h.")
        return float(match[1]) * _UNITS[match[2]]

    def size_of_batch(self, examples: int) -> int:
        """Return the batch size for an epoch of that many examples."""
        return max(1, min(examples, -(-examples // self.batches) if self.batches else self.batch_size))


class RunSettings(UpdaterSettings):
    """A run's whole configuration. Each kind of task adds its own `task` section."""

    train: TrainSettings = TrainSettings()
    stop: StopSettings = StopSettings()
