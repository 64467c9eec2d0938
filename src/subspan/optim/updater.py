"""The Updater: gradients go through the pipeline, then the rule, at the schedule's rate."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.optim import Optimizer

from subspan.optim.catalogue import OptimizerSettings
from subspan.optim.gradients import Gradients, RowGradient, from_torch
from subspan.optim.pipeline import GradientSettings, Pipeline
from subspan.optim.rule import Rule
from subspan.optim.schedule import Schedule, ScheduleSettings
from subspan.runs.settings import Section
from subspan.runtime.errors import InputError, suggest

OptimizerChoice = str | type[Optimizer] | Mapping[str, Any] | OptimizerSettings


class UpdaterSettings(Section):
    """The sections that say how a step is taken."""

    optimizer: OptimizerSettings = OptimizerSettings()
    gradient: GradientSettings = GradientSettings()
    schedule: ScheduleSettings = ScheduleSettings()


class Updater:
    """Turns a model's gradients, dense or row-sparse, into new weights.

    `optimizer`, `gradient` and `schedule` are the configuration sections of those names. `steps` is
    the number of updates that a linear or cosine schedule spans, and `seed` seeds the gradient noise.

    >>> model = nn.Linear(3, 1)
    >>> updater = Updater(model, {"name": "nadam", "lr": 0.01}, gradient={"clip_norm": 1})
    >>> model.weight.sum().backward()
    >>> updater.step()
    True
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: OptimizerChoice = "adam",
        *,
        gradient: Mapping[str, Any] | GradientSettings | None = None,
        schedule: str | Mapping[str, Any] | ScheduleSettings | None = None,
        steps: int | None = None,
        seed: int = 0,
    ) -> None:
        settings = UpdaterSettings.parse(
            {"optimizer": optimizer, "gradient": gradient or {}, "schedule": schedule or {}}
        )
        if not isinstance(model, nn.Module):
            raise InputError("Give the Updater the model itself, and not its parameters.")
        self._parameters = dict(model.named_parameters())
        if not self._parameters:
            raise InputError(
                "The model has no parameters to train. Register them as nn.Parameter or in submodules."
            )
        self._pipeline = Pipeline(settings.gradient, seed)
        self._rule = Rule(self._parameters, settings.optimizer)
        self._schedule = Schedule(settings.schedule, steps)
        self.lr = settings.optimizer.rate
        """The rate before the schedule's factor. Set it at any time; no state is lost."""
        self.boost = 1.0
        """One more factor on the rate, which is not saved. The Trainer sets it by the number of workers."""
        self.elapsed = 0.0
        """The run's time so far, for `schedule.seconds`. The Trainer sets it."""
        self.updates = 0
        """How many times the weights have changed."""

    @property
    def scheduled_lr(self) -> float:
        """The rate of the next update."""
        return self.lr * self.boost * self._schedule.factor(self.updates, self.elapsed)

    def step(self, gradients: Gradients | None = None) -> bool:
        """Use one batch's gradients, by default the parameters' `.grad`, which are then cleared.

        Return whether the weights changed, which they do not while batches are being accumulated.
        """
        if gradients is None:
            gradients = take_gradients(self._parameters)
        gradients = {
            name: g for name, g in gradients.items() if self._parameters[name].requires_grad
        }
        if not gradients:
            raise InputError(
                "No trainable parameter has a gradient. Check that the loss depends on the model, "
                "that backward() was called, and that not everything is frozen."
            )
        if not self._rule.settings.lazy:
            for name, gradient in gradients.items():
                if isinstance(gradient, RowGradient):
                    gradients[name] = gradient.dense(self._parameters[name])
        processed = self._pipeline.process(gradients, self.updates)
        if processed is None:
            return False
        if processed is not gradients:  # some may have been frozen since they were accumulated
            processed = {
                name: g for name, g in processed.items() if self._parameters[name].requires_grad
            }
        self._rule.apply(processed, self.scheduled_lr)
        self.updates += 1
        return True

    def observe(self, improved: bool) -> None:
        """Tell the `plateau` schedule whether a validation set a new best."""
        self._schedule.observe(improved)

    def train_only(self, *patterns: str) -> None:
        """Train just the parameters that match, such as `head`, `layers.*.bias` or `*`. All keep their state."""
        chosen = self.matching(*patterns)
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(name in chosen)

    def reset(self, *patterns: str) -> None:
        """Forget the optimizer's state for the parameters that match, or for all."""
        for name in self.matching(*patterns or ["*"]):
            self._rule.reset(name)

    def matching(self, *patterns: str) -> set[str]:
        """Return the names of the parameters that match. A pattern that matches none is an error."""
        names: set[str] = set()
        for pattern in patterns:
            found = [
                n
                for n in self._parameters
                if any(fnmatch.fnmatchcase(n, p) for p in (pattern, pattern + ".*"))
            ]
            if not found:
                raise InputError(
                    f"No parameter matches {pattern!r}. {suggest(pattern, self._parameters)}"
                )
            names.update(found)
        return names

    def state_dict(self) -> dict[str, Any]:
        """Return everything needed to continue, as tensors and plain values. The tensors are not copies."""
        return {
            "lr": self.lr,
            "updates": self.updates,
            "frozen": [
                name for name, parameter in self._parameters.items() if not parameter.requires_grad
            ],
            "pipeline": self._pipeline.state_dict(),
            "rule": self._rule.state_dict(),
            "schedule": self._schedule.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned, taking over its tensors."""
        self.lr = state["lr"]
        self.updates = state["updates"]
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(name not in state["frozen"])
        self._pipeline.load_state_dict(
            state["pipeline"], next(iter(self._parameters.values())).device
        )
        self._rule.load_state_dict(state["rule"])
        if self.updates:  # a schedule that has not begun may still change its length
            self._schedule.load_state_dict(state["schedule"])


def take_gradients(parameters: Mapping[str, nn.Parameter]) -> Gradients:
    """Return the gradients that autograd has left on `parameters`, and clear them there."""
    gradients: Gradients = {}
    for name, parameter in parameters.items():
        if (gradient := parameter.grad) is not None:
            gradients[name] = from_torch(gradient)
            parameter.grad = None
    return gradients
