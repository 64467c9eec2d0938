"""What the user's callback hears of a run."""

from collections.abc import Callable
from dataclasses import dataclass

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
    """

    number: int
    train: Metrics
    valid: Metrics
    updater: Updater


OnEpoch = Callable[[Epoch], None]
