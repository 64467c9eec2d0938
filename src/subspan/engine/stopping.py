"""Which weights are best, and when more training is pointless."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import Field, field_validator
from torch import nn

from subspan.runs.settings import Section
from subspan.runtime.errors import Divergence, InputError, suggest
from subspan.runtime.machine import using_threads

Goal = Literal["min", "max"]
EPOCH_LOSS = "epoch_loss"
_RISES = 20
_LOWER_IS_BETTER = {"loss", "error", "mr", "mse", "mae", "rmse", "nll", "perplexity"}


class StopperSettings(Section):
    """Stop once a metric has not improved for a while."""

    metric: str | None = None
    """A validation metric, or `epoch_loss`, the mean training loss. By default `mrr` for graphs,
    else `loss`."""
    goal: Goal | None = None
    """By default `min` for names ending in loss, error, mr, mse, mae, rmse, nll or perplexity, else
    `max`."""
    patience: int = Field(0, ge=0)
    """Stop after this many checks in a row without improvement. 0 never stops."""
    min_delta: float = Field(0, ge=0)
    """The least change that counts as an improvement."""
    start: int = Field(0, ge=0)
    """The first check comes after this many epochs."""
    every: int = Field(1, ge=1)
    """Epochs between checks. Metrics are measured only when some stopper is due, and at the end."""

    def goal_for(self, metric: str) -> Goal:
        """Return the goal, as given or else as the metric's name suggests."""
        last_word = metric.lower().rpartition("_")[2]
        return self.goal or ("min" if last_word in _LOWER_IS_BETTER else "max")

    def measure(self, default: str) -> tuple[str, Goal]:
        """Return the validation metric by which whole runs are compared, and its goal."""
        stopper = StopperSettings() if self.metric == EPOCH_LOSS else self
        metric = stopper.metric or default
        return metric, stopper.goal_for(metric)

    def is_in_step(self, epoch: int) -> bool:
        """Say whether an epoch is a whole number of intervals before or after the start."""
        return (epoch - self.start) % self.every == 0


class StopSettings(StopperSettings):
    """Early stopping. `metric` also picks the best weights, if it is a validation metric."""

    also: tuple[StopperSettings, ...] = ()
    """More stoppers, each a table of the keys above. The first to run out of patience ends the
    run."""
    rises: int = Field(0, ge=0)
    """Stop once the loss has risen for this many steps in a row. `true` means 20, and 0 never."""
    explosion: float = Field(1e6, ge=0)
    """A loss this many times the first (or 1, if that is more) is divergence, like NaN. 0 allows
    any."""

    @field_validator("rises", mode="before")
    @classmethod
    def _from_switch(cls, value: Any) -> Any:
        return _RISES if value is True else value

    @property
    def stoppers(self) -> tuple[StopperSettings, ...]:
        """This stopper, and those of `also`."""
        return (self, *self.also)


def require_finite(model: nn.Module) -> None:
    """Raise if the weights have diverged. Between rounds, all workers would say the same."""
    with using_threads(1):  # more of torch's threads would go on to busy-wait on the kernels' cores
        for name, parameter in model.named_parameters():
            # A sum costs no memory and shows any NaN or infinity; only overflow needs more.
            if not (parameter.detach().sum().isfinite() or parameter.isfinite().all()):
                raise Divergence(f"the weights of {name} are no longer finite")


@dataclass
class _Record:
    """The best value so far, signed so that higher is better, and the checks since."""

    value: float = -math.inf
    stale: int = 0


class Stopping:
    """Hears each step's loss and each epoch's metrics, and sets `reason` when it is time to end."""

    def __init__(self, settings: StopSettings, default_metric: str) -> None:
        self.settings = settings
        self._default_metric = default_metric
        self.reason = ""
        self._best = -math.inf
        self._records = [_Record() for _ in settings.stoppers]
        self._first_loss: float | None = None
        self._last_loss = math.inf
        self._rises = 0

    def after_step(self, loss: float) -> None:
        """Raise if the loss has diverged, and count its rises."""
        if self._first_loss is None:
            self._first_loss = loss
        limit = self.settings.explosion * max(abs(self._first_loss), 1) or math.inf
        if not (math.isfinite(loss) and loss <= limit):
            raise Divergence(f"the loss became {loss:.3g}")
        self._rises = self._rises + 1 if loss > self._last_loss else 0
        self._last_loss = loss
        if 0 < self.settings.rises <= self._rises:
            self.reason = "rising_loss"

    def check_metrics(self, valid: Mapping[str, float]) -> None:
        """Refuse a stopper that watches something which is not measured."""
        for stopper in self.settings.stoppers:
            name = stopper.metric or self._default_metric
            if name in (*valid, EPOCH_LOSS) or not (valid or stopper.patience or stopper.metric):
                continue
            if valid:
                raise InputError(
                    f"Unknown stop.metric {name!r}. {suggest(name, [*valid, EPOCH_LOSS])}"
                )
            raise InputError(
                f"Stopping on {name!r} needs validation data. "
                f"Give some, or set stop.metric to {EPOCH_LOSS}."
            )

    def needs_metrics(self, epoch: int) -> bool:
        """Say whether the metrics are to be measured after this epoch."""
        return any(stopper.is_in_step(epoch) for stopper in self.settings.stoppers)

    def is_best(self, valid: Mapping[str, float], epoch_loss: float) -> bool:
        """Say whether these are the best metrics yet, and remember if so. NaN never is."""
        value = self._value(self.settings, valid, epoch_loss)
        improved = value > self._best
        if improved:
            self._best = value
        return improved

    def keeps_best(self, valid: Mapping[str, float]) -> bool:
        """Say whether the best weights are kept rather than the last, which takes validation."""
        return (self.settings.metric or self._default_metric) in valid

    def watched(self, valid: Mapping[str, float], epoch_loss: float) -> float:
        """Return the metric that picks the best weights."""
        return valid.get(self.settings.metric or self._default_metric, epoch_loss)

    def stop(self) -> None:
        """End the run, at the wish of one of the user's callbacks."""
        self.reason = "hook"

    def check(
        self, epoch: int, valid: Mapping[str, float], epoch_loss: float, is_within: bool = False
    ) -> None:
        """Let each stopper that is due make its check. Within an epoch, all that have begun are."""
        for stopper, record in zip(self.settings.stoppers, self._records, strict=True):
            is_due = is_within or stopper.is_in_step(epoch)
            if not stopper.patience or epoch < stopper.start or not is_due:
                continue
            value = self._value(stopper, valid, epoch_loss)
            if value > record.value + stopper.min_delta:
                record.value = value
                record.stale = 0
            elif epoch or is_within:
                record.stale += 1
            if record.stale >= stopper.patience:
                self.reason = "patience"

    def _value(
        self, stopper: StopperSettings, valid: Mapping[str, float], epoch_loss: float
    ) -> float:
        name = stopper.metric or self._default_metric
        value = valid.get(name, epoch_loss)
        return -value if stopper.goal_for(name) == "min" else value

    def state_dict(self) -> dict[str, Any]:
        """Return the counts and records."""
        return {
            "reason": self.reason,
            "best": self._best,
            "records": [asdict(record) for record in self._records],
            "losses": [self._first_loss, self._last_loss, self._rises],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.reason = state["reason"]
        self._best = state["best"]
        self._records = [_Record(**record) for record in state["records"]]
        self._first_loss, self._last_loss, self._rises = state["losses"]
