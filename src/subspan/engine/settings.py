"""The `train` section, and the sections that every run has."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from subspan.cluster.launch import Placement
from subspan.engine.stopping import StopSettings
from subspan.optim.updater import UpdaterSettings
from subspan.outer.settings import OuterSettings
from subspan.runs.settings import ZERO_IS_NONE, Duration, Recorded

# These may differ when a run is resumed. Every other setting is part of its identity.
MAY_CHANGE = {
    f"train.{key}" for key in ("epochs", "budget", "checkpoint_every", *Placement.model_fields)
}
MAY_CHANGE.add("task.data")  # data is known by its fingerprint, so it may move


class TrainSettings(Placement):
    """How long to train, on what, and in what portions."""

    epochs: int = Field(10, ge=0)
    """Passes over the training data, at most."""
    batch_size: int = Field(128, ge=1)
    """Examples in each step."""
    batches: Annotated[int | None, Field(ge=1), ZERO_IS_NONE] = None
    """Cut each epoch into this many steps, in place of `batch_size`. For an iterator, the length of
    an epoch. 0 is like leaving it out."""
    evaluation_batch_size: int | None = Field(None, ge=1)
    """Examples to evaluate at a time, where subspan makes the batches. By default as many as in a
    step."""
    validate_every: int | None = Field(None, ge=1)
    """Also validate once in this many steps. These are then the checks that `stop.patience` and
    the `plateau` schedule count."""
    autocast: Literal["bfloat16"] | None = None
    """For `fit` and for a `Problem`: run the model and the loss under `torch.autocast`."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides every random draw."""
    budget: Duration | None = Field(None, gt=0)
    """Stop after this much training and validating, summed over resumes: seconds, or `90s`, `5m`,
    `1.5h`."""
    checkpoint_every: Duration | None = Field(None, ge=0)
    """Time between checkpoints. By default ten seconds, or more if saving would take over 1% of the
    run."""
    trainable: dict[NonNegativeInt, tuple[str, ...]] = {}
    """After this many epochs, train only the parameters that match: `{0 = ["head"], 5 = ["*"]}`."""

    def size_of_batch(self, examples: int) -> int:
        """Return the batch size for an epoch of that many examples."""
        size = -(-examples // self.batches) if self.batches else self.batch_size
        return max(1, min(examples, size))


class RunSettings(UpdaterSettings, Recorded):
    """A run's whole configuration. Each kind of task adds its own `task` section."""

    may_change = MAY_CHANGE

    train: TrainSettings = TrainSettings()
    stop: StopSettings = StopSettings()
    outer: OuterSettings = OuterSettings()
