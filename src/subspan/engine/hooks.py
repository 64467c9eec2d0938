"""What the user's callbacks hear of a run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from subspan.engine.task import Metrics
from subspan.optim.updater import Updater


@dataclass(frozen=True)
class Epoch:
    """What the `on_epoch` callback is told, before the first epoch and after each.

    With several workers the callback runs on each, with that worker's updater.

    Attributes:
        number: The epochs done so far, so 0 before the first.
        train: Metrics on a sample of the training data.
        valid: Metrics on the validation data. Both sets of metrics are empty after the epochs that
            `stop.every` skips.
        updater: The run's `Updater`. Changes to it, such as a new `lr`, are checkpointed.
        stop: Call it to end the run here, with the reason `hook`.
    """

    number: int
    train: Metrics
    valid: Metrics
    updater: Updater
    stop: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)


@dataclass(frozen=True)
class Step:
    """What `before_step` and `after_step` are told. With several workers each hears of its own.

    Attributes:
        number: The run's steps before this one.
        epoch: The epochs done so far.
        batch: The examples.
        loss: The batch's loss from before the update, or None before the step.
        updater: The run's `Updater`.
        stop: Call it to end the run once this step is taken, with the reason `hook`.
    """

    number: int
    epoch: int
    batch: Any
    loss: float | None
    updater: Updater
    stop: Callable[[], None] = field(repr=False, compare=False)


OnEpoch = Callable[[Epoch], None]
OnStep = Callable[[Step], None]


class StepHooks(NamedTuple):
    """Called before a step's forward pass, and after its update."""

    before: OnStep | None = None
    after: OnStep | None = None
