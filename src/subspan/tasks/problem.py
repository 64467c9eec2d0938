"""A model, a loss and data, as a task for the Trainer."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from subspan.cluster import devices
from subspan.cluster.group import Group
from subspan.engine.settings import TrainSettings
from subspan.engine.task import Metrics, Split, Task
from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater
from subspan.outer.objective import Sample
from subspan.runs.settings import Table
from subspan.runs.storage import require_savable
from subspan.runtime.errors import InputError
from subspan.tasks.batches import Batch, as_tensors, size_of
from subspan.tasks.metrics import MetricChoice
from subspan.tasks.sources import source_of
from subspan.tasks.stepper import Loss, Stepper


@dataclass(frozen=True)
class Problem:
    """A model with its loss and data, which is what a task function returns to `subspan train`.

    A configuration names the function as `task.name = "package.module:function"`, and the other
    keys of `[task]` are its arguments.

    Args:
        model: The module to train.
        loss: As for `fit`.
        data: The training data, in any form that `fit` takes.
        valid: Validation data, which picks the best weights.
        test: Test data, on which the best weights are evaluated at the end.
        metrics: As for `fit`.

    Example:
        >>> def line(examples=256):
        ...     x = torch.randn(examples, 3)
        ...     return Problem(nn.Linear(3, 1), nn.MSELoss(), (x, x[:, :1]))
        >>> line().model
        Linear(in_features=3, out_features=1, bias=True)
    """

    model: nn.Module
    loss: Loss
    data: Any
    _: KW_ONLY
    valid: Any = None
    test: Any = None
    metrics: MetricChoice | None = None


class ProblemTask(Task):
    """Differentiates the problem's loss with autograd."""

    kind = "model"

    def __init__(
        self, problem: Problem, settings: TrainSettings, group: Group, debug: bool = False
    ) -> None:
        self.group = group
        stepper = partial(Stepper, metrics=problem.metrics, autocast=settings.autocast, debug=debug)
        self._stepper = stepper(problem.model, problem.loss)
        self.model = problem.model
        parameters = list(self.model.parameters())
        if any(isinstance(parameter, nn.UninitializedParameter) for parameter in parameters):
            raise InputError(
                "The model has lazy layers. "
                "Call it on one batch first, so that they take their shapes."
            )
        if settings.device:
            self.model.to(devices.find_device(settings.device))
            # Moving may have replaced the parameters.
            self._stepper = stepper(self.model, problem.loss)
        if isinstance(problem.loss, nn.Module) and parameters:  # it may hold class weights
            problem.loss.to(self.device)
            trainable = {p for p in problem.loss.parameters() if p.requires_grad}
            if trainable - set(self.model.parameters()):
                raise InputError(
                    "The loss has parameters, which would not be trained. "
                    "Put it in the model, or freeze it."
                )
        _require_savable(self.model, group)
        self._loss = _describe(problem.loss)
        self.model.zero_grad()
        self._sources = {"train": source_of(problem.data, settings, "data")}
        for split, data in (("valid", problem.valid), ("test", problem.test)):
            if data is not None:
                self._sources[split] = source_of(data, settings, split)
        self.steps_per_epoch = self._sources["train"].steps_per_epoch

    def start(self, updater: Updater) -> None:
        if self.optimizer:
            self.optimizer.start()

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Batch]:
        return self._sources["train"].training(epoch, start, stride)

    def samples(self, number: int, size: int) -> tuple[Sample, Sample]:
        searched, unseen = self._sources["train"].samples(number, size, self.group)
        probe = self._stepper._probe
        return [partial(probe, b) for b in searched], [partial(probe, b) for b in unseen]

    def examples_in(self, batch: Batch) -> int:
        return size_of(as_tensors(batch) if isinstance(batch, dict) else batch)

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        return self._stepper.gradients(batch)

    def evaluate(self, split: Split) -> Metrics:
        if split not in self._sources:
            return {}
        batches = self._sources[split].evaluation(split == "train", self.group)  # read lazily
        return self._stepper._evaluate(batches, self.group)  # sync

    def fingerprint(self) -> Table:
        tensors = {
            name: t for name, t in self.model.state_dict().items() if isinstance(t, torch.Tensor)
        }
        shapes = [(name, list(t.shape), t.dtype) for name, t in tensors.items()]
        layout = re.sub("0x[0-9a-fA-F]+", "", f"{self.model} {shapes}")  # less any addresses
        sha = hashlib.sha256(layout.encode()).hexdigest()[:16]
        model = f"{sum(t.numel() for t in tensors.values()):,} numbers (layout {sha})"
        data = {split: source.fingerprint() for split, source in self._sources.items()}
        own = self.optimizer.fingerprint() if self.optimizer else {}
        return {"model": model, "loss": self._loss, **data, **own}


def _require_savable(model: nn.Module, group: Group) -> None:
    """Refuse now what could not be saved, or sent to another worker."""
    state = model.state_dict()
    require_savable(state)
    if group.size == 1:
        return
    for name, value in state.items():
        if isinstance(value, torch.Tensor) and value.layout != torch.strided:
            raise InputError(
                f"{name} is sparse, and workers only exchange dense tensors. "
                "Register it with persistent=False, or use one worker."
            )


def _describe(loss: Loss) -> str:
    """Name a loss, with the plain options of a module or a partial function."""
    options = vars(loss) if isinstance(loss, nn.Module) else getattr(loss, "keywords", {})
    plain = [
        f"{k}={v}"
        for k, v in options.items()
        if isinstance(v, str | int | float) and k != "training"
    ]
    function = getattr(loss, "func", loss)
    return f"{getattr(function, '__name__', type(function).__name__)}({', '.join(plain)})"
