"""What the user's callback hears of a run."""

from collections.abc import Callable
from dataclasses import dataclass

from subspan.engine.task import Metrics
from subspan.optim.updater import Updater


@dataclass(frozen=True)
class Epoch:
    """What `on_epoch` is told, before the first epoch and after each. Changes to `updater` are checkpointed.

    The metrics are empty after the epochs that `stop.every` passes over. Each worker is told, with its own updater.
    """

    number: int
    train: Metrics
    valid: Metrics
    updater: Updater


OnEpoch = Callable[[Epoch], None]
