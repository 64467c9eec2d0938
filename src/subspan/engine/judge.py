"""Measure the weights, keep the best, and say when the run should end."""

from subspan.engine.checkpoints import Keeper
from subspan.engine.position import Position, limit_reached
from subspan.engine.settings import TrainSettings
from subspan.engine.stopping import Stopping
from subspan.engine.task import Metrics, Task
from subspan.optim.updater import Updater
from subspan.runtime import clock, seeds


class Judge:
    """Records its findings in `at`. All workers call each method together, except `own_reason`."""

    def __init__(
        self, task: Task, settings: TrainSettings, at: Position, stopping: Stopping, keeper: Keeper, updater: Updater
    ) -> None:
        self._task, self._train, self._at = task, settings, at
        self._stopping, self._keeper, self._updater = stopping, keeper, updater
        self.latest = ""
        """The last figures, for the progress bar."""

    def start_clock(self) -> None:
        """Count time against the budget from now, on top of what earlier starts have spent."""
        self._started = clock.now() - self._at.elapsed

    def own_reason(self) -> str:
        """Return why the run should end now, if this worker sees cause."""
        return self._stopping.reason or limit_reached(self._train, self._at.epoch, clock.now() - self._started)

    def reason(self) -> str:
        """Return why the run should end now, if any worker sees cause."""
        at = self._at
        at.elapsed, self._stopping.reason = self._task.group.most(clock.now() - self._started, self._stopping.reason)
        self._updater.elapsed = at.elapsed
        return self._stopping.reason or limit_reached(self._train, at.epoch, at.elapsed)

    def measure(self) -> tuple[Metrics, Metrics]:
        """Return the training and validation metrics."""
        seeds.reseed(seeds.derive(self._train.seed, "evaluate"), self._task.device)
        return self._task.evaluate("train"), self._task.evaluate("valid")

    def consider(self, valid: Metrics, epoch_loss: float) -> None:
        """Keep the weights if they are the best yet, and tell the stoppers and the schedule how the epoch went."""
        at = self._at
        at.judged_step = at.step
        improved = self._stopping.is_best(valid, epoch_loss)
        if improved and self._stopping.keeps_best(valid):
            self.keep_weights(valid)
        shown = {f"valid {name}": valid[name] for name in (self._task.metric, "accuracy") if name in valid}
        figures = (f"{name} {value:.4g}" for name, value in (shown or {"loss": epoch_loss}).items())
        self.latest = ", ".join([f"after epoch {at.epoch}", *figures])
        if not at.batch and self._stopping.needs_metrics(at.epoch):
            self._stopping.after_epoch(at.epoch, valid, epoch_loss)
            if at.epoch:
                self._updater.observe(improved)

    def keep_weights(self, valid: Metrics) -> None:
        """Make the present weights those that the run serves."""
        at = self._at
        at.best_file, at.best_sha256 = self._keeper.save_weights(at.step, self._task.model)
        at.best_epoch, at.best_valid = at.epoch + bool(at.batch), valid
