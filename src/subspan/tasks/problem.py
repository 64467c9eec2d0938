"""A model, a loss and data, as a task for the Trainer."""

import hashlib
import itertools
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
from subspan.outer.objective import Sample
from subspan.runs.settings import Table
from subspan.runtime.errors import InputError
from subspan.tasks.batches import Batch
from subspan.tasks.sources import source_of
from subspan.tasks.stepper import Loss, Stepper, mean_of


@dataclass(frozen=True)
class Problem:
    """What a task function returns to `subspan train`. The fields are the arguments of `fit`."""

    model: nn.Module
    loss: Loss
    data: Any
    _: KW_ONLY
    valid: Any = None
    test: Any = None


class ProblemTask(Task):
    """Differentiates the problem's loss with autograd."""

    kind = "model"

    def __init__(
        self, problem: Problem, settings: TrainSettings, group: Group, debug: bool = False
    ) -> None:
        self.group = group
        self._stepper = Stepper(problem.model, problem.loss, debug=debug)
        self.model = problem.model
        parameters = list(self.model.parameters())
        if any(isinstance(parameter, nn.UninitializedParameter) for parameter in parameters):
            raise InputError(
                "The model has lazy layers. Call it on one batch first, so that they take their shapes."
            )
        if settings.device:
            self.model.to(devices.find_device(settings.device))
            self._stepper = Stepper(
                problem.model, problem.loss, debug=debug
            )  # moving may replace parameters
        if isinstance(problem.loss, nn.Module) and parameters:  # it may hold class weights
            problem.loss.to(next(self.model.parameters()).device)
            if {p for p in problem.loss.parameters() if p.requires_grad} - set(
                self.model.parameters()
            ):
                raise InputError(
                    "The loss has parameters, which would not be trained. Put it in the model, or freeze it."
                )
        self._loss = _describe(problem.loss)
        self.model.zero_grad()
        given = {
            "train": ("data", problem.data),
            "valid": ("valid", problem.valid),
            "test": ("test", problem.test),
        }
        self._sources = {
            split: source_of(data, settings, name)
            for split, (name, data) in given.items()
            if data is not None or split == "train"
        }
        self.steps_per_epoch = self._sources["train"].steps_per_epoch

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Batch]:
        return self._sources["train"].training(epoch, start, stride)

    def samples(self, number: int, size: int) -> tuple[Sample, Sample]:
        parts = self._sources["train"].samples(number, size, self.group)
        searched, unseen = (
            [partial(self._stepper._probe, batch) for batch in part] for part in parts
        )
        return searched, unseen

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        return self._stepper.gradients(batch)

    def evaluate(self, split: Split) -> Metrics:
        if not (source := self._sources.get(split)):
            return {}
        parts = self.group.agree(
            lambda: self._stepper._measure(source.evaluation(split == "train", self.group))
        )
        return mean_of(itertools.chain(*parts))

    def fingerprint(self) -> Table:
        tensors = {
            name: t for name, t in self.model.state_dict().items() if isinstance(t, torch.Tensor)
        }
        shapes = [(name, list(t.shape), t.dtype) for name, t in tensors.items()]
        layout = hashlib.sha256(
            re.sub("0x[0-9a-fA-F]+", "", f"{self.model} {shapes}").encode()
        )  # less any addresses
        model = f"{sum(t.numel() for t in tensors.values()):,} numbers (layout {layout.hexdigest()[:16]})"
        return {"model": model, "loss": self._loss} | {
            split: source.fingerprint() for split, source in self._sources.items()
        }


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
