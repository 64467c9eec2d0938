"""The Updater: gradients go through the pipeline, then the rule, at the schedule's rate."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from subspan.optim.catalogue import OptimizerSettings
from subspan.optim.gradients import Gradients, RowGradient, from_torch
from subspan.optim.own import OwnOptimizer
from subspan.optim.pipeline import GradientSettings, Pipeline
from subspan.optim.rule import RowKernel, Rule
from subspan.optim.schedule import Schedule, ScheduleSettings
from subspan.runs.settings import Section
from subspan.runtime.errors import InputError, suggest

OptimizerChoice = str | type[Optimizer] | Mapping[str, Any] | OptimizerSettings | OwnOptimizer


class UpdaterSettings(Section):
    """The sections that say how a step is taken."""

    optimizer: OptimizerSettings = OptimizerSettings()
    gradient: GradientSettings = GradientSettings()
    schedule: ScheduleSettings = ScheduleSettings()


class Updater:
    """Turns a model's gradients, dense or row-sparse, into new weights.

    It does the work of an optimizer, a learning-rate scheduler and gradient clipping together.
    Each update is

        weights ← rule(weights, pipeline(gradients), lr · schedule(updates))

    where the pipeline may accumulate the gradients, replace NaN, add noise and clip, in that order.
    A row-sparse gradient, as from `nn.Embedding(sparse=True)`, changes only the rows it touches.

    Args:
        model: The module whose parameters are trained.
        optimizer: A name such as `"adam"`, a subclass of `torch.optim.Optimizer` or its import
            path, or a dict of `name`, `lr` and the optimizer's other options.
        gradient: The `gradient` settings, such as `{"clip_norm": 1}`. By default all are off.
        schedule: A name such as `"cosine"`, or a dict of the `schedule` settings. By default the
            learning rate is constant.
        steps: The number of updates that a linear or cosine schedule spans.
        seed: Seeds the gradient noise.

    Raises:
        InputError: If a setting is unknown or invalid, or the model has no parameters.

    Example:
        >>> model = nn.Linear(3, 1)
        >>> updater = Updater(model, {"name": "sgd", "lr": 0.1}, schedule="linear", steps=2)
        >>> model.weight.sum().backward()
        >>> updater.step()
        True
        >>> updater.scheduled_lr
        0.05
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
        self._own = optimizer if isinstance(optimizer, OwnOptimizer) else None
        named = self._own.settings() if self._own else optimizer
        settings = UpdaterSettings.parse(
            {"optimizer": named, "gradient": gradient or {}, "schedule": schedule or {}}
        )
        if not isinstance(model, nn.Module):
            raise InputError("Give the Updater the model itself, and not its parameters.")
        self._parameters = dict(model.named_parameters())
        if not self._parameters:
            raise InputError(
                "The model has no parameters to train. "
                "Register them as nn.Parameter or in submodules."
            )
        if self._own:
            self._own.attach(self._parameters)
        self._pipeline = Pipeline(settings.gradient, seed)
        self._rule = Rule(self._parameters, settings.optimizer)
        self._schedule = Schedule(settings.schedule, steps)
        self.lr = settings.optimizer.rate
        """The learning rate before the schedule's factor. Set it at any time; no state is lost."""
        self.boost = 1.0
        """One more factor on it, not saved. The Trainer sets it by the number of workers."""
        self.elapsed = 0.0
        """The run's time so far, for `schedule.seconds`. The Trainer sets it."""
        self.updates = 0
        """How many times the weights have changed."""

    @property
    def scheduled_lr(self) -> float:
        """The learning rate of the next update."""
        return self._rate * (self._own.factor if self._own else 1)

    @property
    def _rate(self) -> float:
        return self.lr * self.boost * self._schedule.factor(self.updates, self.elapsed)

    def step(self, gradients: Gradients | None = None) -> bool:
        """Update the weights with one batch's gradients.

        Args:
            gradients: Gradients by parameter name, as `Stepper.gradients` returns them. By default
                the parameters' `.grad`, which are then cleared.

        Returns:
            Whether the weights changed. They do not while batches are being accumulated.

        Raises:
            InputError: If no trainable parameter has a gradient.
        """
        if gradients is None:
            gradients = take_gradients(self._parameters)
        gradients = self._trainable(gradients)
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
        # Some parameters may have been frozen since their gradients were accumulated.
        processed = self._trainable(processed)
        if self._own:
            first = self._rule.settings.rate
            self._own.apply(processed, self._rate / first if first else 1)
            self._own.advance("step", self.updates + 1)
        else:
            self._rule.apply(processed, self._rate)
        self.updates += 1
        return True

    def _trainable(self, gradients: Gradients) -> Gradients:
        return {name: g for name, g in gradients.items() if self._parameters[name].requires_grad}

    def observe(self, improved: bool, value: float | None = None) -> None:
        """Tell the `plateau` schedule how a validation went. Other schedules take no notice.

        Args:
            improved: Whether the validation set a new best.
            value: Its metric, for the `ReduceLROnPlateau` that `fit` was given.
        """
        self._schedule.observe(improved)
        if self._own and value is not None:
            self._own.observe(value)

    def train_only(self, *patterns: str) -> None:
        """Train the parameters that match, and freeze the rest. All keep their optimizer state.

        Args:
            *patterns: As for `matching`. `"*"` unfreezes everything.

        Raises:
            InputError: If a pattern matches no parameter.
        """
        chosen = self.matching(*patterns)
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(name in chosen)

    def reset(self, *patterns: str) -> None:
        """Forget the optimizer's state, such as momentum, for some parameters.

        Args:
            *patterns: As for `matching`. Without any, all parameters are reset.

        Raises:
            InputError: If a pattern matches no parameter.
        """
        for name in self.matching(*patterns or ["*"]):
            self._rule.reset(name)
            if self._own:
                self._own.optimizer.state.pop(self._parameters[name], None)

    def matching(self, *patterns: str) -> set[str]:
        """Find parameters by name.

        Args:
            *patterns: Each is a parameter's name, a submodule's such as `head`, or a shell-style
                pattern such as `layers.*.bias`.

        Returns:
            The names of the parameters that match any of them.

        Raises:
            InputError: If a pattern matches no parameter.
        """
        names: set[str] = set()
        for pattern in patterns:
            found = [
                name
                for name in self._parameters
                if fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*")
            ]
            if not found:
                raise InputError(
                    f"No parameter matches {pattern!r}. {suggest(pattern, self._parameters)}"
                )
            names.update(found)
        return names

    def state_dict(self) -> dict[str, Any]:
        """Return everything needed to continue, apart from the model's weights.

        Returns:
            A tree of tensors and plain values. The tensors are not copies.
        """
        return {
            "lr": self.lr,
            "updates": self.updates,
            "frozen": [
                name for name, parameter in self._parameters.items() if not parameter.requires_grad
            ],
            "pipeline": self._pipeline.state_dict(),
            "rule": (self._own or self._rule).state_dict(),
            "schedule": self._schedule.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue exactly where another Updater with the same settings was.

        Args:
            state: What its `state_dict` returned. The tensors are taken over, not copied.

        Raises:
            InputError: If the optimizer's state does not fit this model.
        """
        self.lr = state["lr"]
        self.updates = state["updates"]
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(name not in state["frozen"])
        self._pipeline.load_state_dict(
            state["pipeline"], next(iter(self._parameters.values())).device
        )
        (self._own or self._rule).load_state_dict(state["rule"])
        if self.updates:  # a schedule that has not begun may still change its length
            self._schedule.load_state_dict(state["schedule"])


class IdleUpdater(Updater):
    """The Updater of a task that learns without gradients. Its steps do nothing."""

    def __init__(self, model: nn.Module, *_: Any, **__: Any) -> None:
        super().__init__(nn.ParameterList([nn.Parameter(Tensor())]), "sgd")

    def step(self, gradients: Gradients | None = None) -> bool:
        return False


def take_gradients(parameters: Mapping[str, nn.Parameter]) -> Gradients:
    """Return the gradients that autograd has left on `parameters`, and clear them there."""
    gradients: Gradients = {}
    for name, parameter in parameters.items():
        if (gradient := parameter.grad) is not None:
            gradients[name] = from_torch(gradient)
            parameter.grad = None
    return gradients


def start_afresh(updater: Updater) -> None:
    """Forget the optimizer's state, and any gradients that have been accumulated."""
    updater.reset()
    updater._pipeline.discard()


def use_row_kernel(updater: Updater, kernel: RowKernel) -> None:
    """Have a task's own kernel apply row-sparse gradients, under any optimizer that has one."""
    updater._rule.row_kernel = kernel


def lend_state(updater: Updater, name: str) -> dict[str, Tensor]:
    """Return the optimizer's state for a table's rows, to a task that swaps those in and out."""
    return updater._rule.lend(name)
