"""Where a run stands."""

import math
from dataclasses import dataclass, field

from subspan.engine.settings import TrainSettings
from subspan.engine.task import Metrics
from subspan.runs.settings import Table


@dataclass
class Position:
    """With the seed, this decides every draw that is still to come.

    Only the Trainer and its Validation change it. Workers that split an epoch count its batches
    together.
    """

    epoch: int = 0  # whole epochs done
    batch: int = 0  # batches done in the current epoch
    step: int = 0
    loss_sum: float = 0  # over the current epoch
    train_seconds: float = 0
    elapsed: float = 0  # counts against the budget: also validating and saving
    judged_step: int = 0  # the latest that was validated; checkpoints store this name
    best_epoch: int = 0
    best_valid: Metrics = field(default_factory=dict)
    best_file: str = ""
    best_sha256: str = ""


def limit_reached(settings: TrainSettings, epoch: int, elapsed: float) -> str:
    """Return which of the user's limits has been reached, if any."""
    if epoch >= settings.epochs:
        return "epochs"
    return "budget" if elapsed >= (settings.budget or math.inf) else ""


def goes_on(settings: TrainSettings, result: Table) -> bool:
    """Say whether a run's saved result came at a limit that these settings have raised."""
    is_at_limit = limit_reached(settings, result["epochs"], result["elapsed"])
    return result["reason"] in ("epochs", "budget") and not is_at_limit
