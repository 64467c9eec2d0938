"""What the Trainer needs to know of whatever is being learned."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from subspan.cluster.group import Group
from subspan.optim.gradients import Gradients
from subspan.optim.own import OwnOptimizer
from subspan.optim.updater import Updater
from subspan.outer.objective import Sample
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table
from subspan.runtime.errors import InputError

Split = Literal["train", "valid", "test"]
Metrics = dict[str, float]
Loss = float | Tensor
"""A tensor is a number that stays on its device, so that the step need not wait for it."""


class Task(ABC):
    """A model and its data. Only the engine calls these methods."""

    kind: str
    """Names the kind of run folder."""
    model: nn.Module
    group = Group()
    """Its workers. Each has all the data, and they call `evaluate` and `summary` together."""
    steps_per_epoch: int | None
    """For the progress bar and the length of schedules, so an estimate will do."""
    learns_by_gradient = True
    """If not, `gradients` itself learns each batch, and the model needs no parameters."""
    optimizer: OwnOptimizer | None = None
    """The user's own, which takes the place of the one that the settings name."""
    metric = "loss"
    """The validation metric that picks the best weights, unless `stop.metric` names another."""

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters(), torch.empty(0)).device

    @property
    def shared(self) -> nn.Module:
        """The part of the model of which each worker has a copy. Outer rules merge only this."""
        return self.model

    def connect(self, updater: Updater, folder: RunFolder) -> None:  # noqa: B027
        """Meet the run, before it starts or resumes. Nothing may be written yet."""

    def close(self) -> None:  # noqa: B027
        """End any work in the background, however the run has ended."""

    def weights(self) -> Mapping[str, Any]:
        """Return the model's state, to be saved. This is a collective call."""
        return self.model.state_dict()

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        """Take what `weights` returned."""
        self.model.load_state_dict(weights)

    def copy_weights_from_leader(self) -> None:
        """Take the first worker's weights. This is a collective call."""
        self.group.copy_from_leader(self.shared.state_dict().values())  # sync

    def next_phase(self) -> bool:
        """Once no worker has a batch left, say whether the epoch goes on with more `batches`.

        This is a collective call. In it, workers that each hold a part of the model trade parts.
        """
        return False

    @abstractmethod
    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Any]:
        """Yield every `stride`th batch of an epoch from number `start`, the same each time.

        An empty epoch ends the run.
        """

    @abstractmethod
    def gradients(self, batch: Any) -> tuple[Loss, Gradients]:
        """Return a batch's loss and gradients. They need only stay valid until the next call."""

    def examples_in(self, batch: Any) -> int | None:
        """Return a batch's size, if that may differ from `train.batch_size`."""
        return None

    def samples(self, number: int, size: int) -> tuple[Sample, Sample]:
        """Return this worker's parts of two disjoint training samples, for a subspace search."""
        raise InputError("This task has no data to search on. Choose another outer.rule.")

    @abstractmethod
    def evaluate(self, split: Split) -> Metrics:
        """Return a split's metrics, if it exists. `train` and `valid` may use a fixed sample."""

    @abstractmethod
    def fingerprint(self) -> Table:
        """Describe the data, so that a run is not resumed on other data."""

    def start(self, updater: Updater) -> None:  # noqa: B027
        """Prepare the weights or optimizer of a fresh run. This counts as training time."""

    def state_dict(self) -> dict[str, Any]:
        """Return what a task needs beyond the position to go on, such as a stream's cursor."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Continue from what `state_dict` returned."""

    def summary(self) -> Table:
        """Return the values of any fields that this task's kind of result adds."""
        return {}

    def baseline(self) -> Metrics:
        """Return the test metrics of a trivial predictor, if the task has one."""
        return {}

    def calibration(self) -> Mapping[str, Any]:
        """Fit what turns the served scores into probabilities. Only the first worker does this."""
        return {}

    def data(self) -> Mapping[str, Any]:
        """Return what the run folder needs, beyond weights, to be of use without the inputs."""
        return {}
