"""Validation during training: measure the model, log the metrics, and keep the best weights."""

import logging
import math

from subspan.engine.checkpoints import Checkpoints
from subspan.engine.position import Position
from subspan.engine.settings import TrainSettings
from subspan.engine.stopping import Stopping, require_finite
from subspan.engine.task import Metrics, Task
from subspan.optim.updater import Updater
from subspan.runtime import seeds

log = logging.getLogger(__name__)
Measured = tuple[Metrics, Metrics]  # on the training and the validation data


class Validation:
    """Measures a task at a position, and passes the metrics to Stopping and the Updater."""

    def __init__(
        self,
        task: Task,
        settings: TrainSettings,
        updater: Updater,
        stopping: Stopping,
        checkpoints: Checkpoints,
    ) -> None:
        self._task = task
        self._settings = settings
        self._updater = updater
        self._stopping = stopping
        self._checkpoints = checkpoints
        self._checked: dict[int, Measured] = {}  # the last check, by its step
        self.detail = ""  # the last metrics, for the progress bar

        steps = task.steps_per_epoch and task.steps_per_epoch * settings.epochs
        if (settings.validate_every or 0) > (steps or math.inf):
            log.warning(
                "train.validate_every is more than the run's %s steps, so no check will count.",
                f"{steps:,}",
            )

    def is_due(self, before: int, after: int) -> bool:
        """Say whether `train.validate_every` falls due between two counts of steps."""
        every = self._settings.validate_every
        return bool(every and after // every > before // every)

    def sync_measure(self, at: Position) -> Measured:
        """Return the training and validation metrics."""
        if at.step in self._checked:  # a check fell on the epoch's last step
            return self._checked[at.step]
        seeds.reseed(seeds.derive(self._settings.seed, "evaluate"), self._task.device)
        return self._task.evaluate("train"), self._task.evaluate("valid")  # sync

    def sync_check(self, at: Position) -> None:
        """Validate within an epoch."""
        require_finite(self._task.shared)
        train, valid = self.sync_measure(at)
        self._checked = {at.step: (train, valid)}
        loss = at.loss_sum / at.batch
        self._log_metrics(at, train, valid, loss)
        improved = self.sync_keep_if_best(at, valid, loss)
        self._stopping.check(at.epoch, valid, loss, is_within=True)
        self._updater.observe(improved, self._stopping.watched(valid, loss))

    def sync_end_epoch(self, at: Position, metrics: Measured | None, epoch_loss: float) -> None:
        """Act on the metrics at the end of an epoch, or of a run that was cut off within one."""
        train, valid = metrics or ({}, {})
        self._log_metrics(at, train, valid, epoch_loss)
        improved = bool(metrics) and self.sync_keep_if_best(at, valid, epoch_loss)
        if at.batch:
            return
        is_check = not (self._settings.validate_every and at.epoch)
        if metrics and is_check and self._stopping.needs_metrics(at.epoch):
            self._stopping.check(at.epoch, valid, epoch_loss)
            if at.epoch:
                self._updater.observe(improved, self._stopping.watched(valid, epoch_loss))

    def sync_keep_if_best(self, at: Position, valid: Metrics, epoch_loss: float) -> bool:
        """Keep the weights if they are the best yet, and say whether they are."""
        at.judged_step = at.step
        improved = self._stopping.is_best(valid, epoch_loss)
        if improved and self._stopping.keeps_best(valid):
            self.sync_keep_weights(at, valid)
        shown = [
            f"valid {name} {valid[name]:.4g}"
            for name in dict.fromkeys([self._task.metric, "accuracy"])
            if name in valid
        ]
        if not shown and not math.isnan(epoch_loss):  # there is no loss before the first step
            shown = [f"loss {epoch_loss:.4g}"]
        if shown:
            self.detail = f"after epoch {at.epoch}, {', '.join(shown)}"
        return improved

    def sync_keep_weights(self, at: Position, valid: Metrics) -> None:
        """Make the present weights those that the run serves."""
        at.best_file, at.best_sha256 = self._checkpoints.sync_save_weights(at.step, self._task)
        at.best_epoch = at.epoch + bool(at.batch)
        at.best_valid = valid

    def _log_metrics(self, at: Position, train: Metrics, valid: Metrics, epoch_loss: float) -> None:
        self._checkpoints.log(
            event="epoch",
            step=at.step,
            epoch=at.epoch,
            seconds=at.train_seconds,
            epoch_loss=epoch_loss,
            train=train,
            valid=valid,
        )
