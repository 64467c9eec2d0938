"""The Trainer: the only training loop. A Worker moves the weights, a Judge weighs them, a Keeper saves them."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from subspan.engine.checkpoints import Keeper
from subspan.engine.epoch import Epoch, OnEpoch
from subspan.engine.judge import Judge
from subspan.engine.position import Position
from subspan.engine.settings import RunSettings
from subspan.engine.signals import HeldSignals
from subspan.engine.stopping import Stopping, require_finite
from subspan.engine.task import Metrics, Task
from subspan.engine.worker import Worker
from subspan.runs.folder import RunFolder
from subspan.runtime import clock, seeds
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress, Progress

log = logging.getLogger(__name__)


class Trainer:
    """Takes a task from wherever its folder stands to the end of its run."""

    def __init__(
        self,
        task: Task,
        settings: RunSettings,
        folder: RunFolder,
        on_progress: OnProgress | None = None,
        on_epoch: OnEpoch | None = None,
    ) -> None:
        self._task, self._group, self._trainable = task, task.group, settings.train.trainable
        self._on_progress, self._on_epoch = on_progress, on_epoch
        self.at, self._stopping = Position(), Stopping(settings.stop, task.metric)
        self._keeper = Keeper(folder, task.group, settings.train.checkpoint_every)
        self._worker = Worker(task, settings, self.at, self._stopping, self._keeper)
        self._updater = self._worker.updater
        self._judge = Judge(task, settings.train, self.at, self._stopping, self._keeper, self._updater)

    def run(self, force: bool) -> str:
        """Train, and return the reason for ending. However it ends, the model is left with its best weights."""
        at, keeper, judge, first = self.at, self._keeper, self._judge, self._start(force)
        with keeper.keeping(self._task.data(), bool(first), at.journal_bytes), HeldSignals() as self._signals:
            try:
                if first:
                    self._end_epoch(first, math.nan)
                    self._checkpoint()
                reason = self._train()
                if at.judged_step < at.step:  # the end came unforeseen, between two checks
                    judge.consider(judge.measure()[1], math.nan)
                self._checkpoint()
                if not at.best_file:
                    judge.keep_weights({})
                return reason
            except Divergence as error:
                keeper.note(event="diverged", step=at.step, cause=str(error))
                raise Divergence(
                    f"Training diverged at step {at.step:,}: {error}. The last good checkpoint is kept. "
                    "Start over (--force) with a lower optimizer.lr, or with gradient.clip_norm."
                ) from None
            finally:
                if at.best_file:
                    keeper.load_weights(at.best_file, self._task.model)

    def _start(self, force: bool) -> tuple[Metrics, Metrics] | None:
        """Resume, or else start afresh and return the first metrics. A failure here leaves the folder untouched."""
        if checkpoint := None if force else self._keeper.load_checkpoint():
            self.load_state_dict(checkpoint)
            self._judge.start_clock()
            log.info("Continuing from the checkpoint at step %s.", f"{self.at.step:,}")
            if not self._judge.reason() and self._updater.lr and not self._updater.scheduled_lr:
                log.warning(
                    "The schedule keeps its first length and has reached a rate of zero, so more epochs "
                    "change nothing. To train longer, start over with --force."
                )
            return None
        self._judge.start_clock()
        began = clock.now()
        self._group.agree(lambda: self._task.start(self._updater))
        self._group.copy_from_leader(list(self._task.model.state_dict().values()))
        self.at.train_seconds = clock.now() - began
        first = self._judge.measure()
        self._stopping.check_metrics(first[1])
        return first

    def _train(self) -> str:
        at, worker, judge = self.at, self._worker, self._judge
        worker.align()
        while not (reason := judge.reason()):
            batches = worker.batches()
            while (has_more := worker.take_round(batches, self._after_step)) and not judge.reason():
                self._between_rounds()
            if not at.batch:
                return "data_ended"
            epoch_loss = at.loss_sum / at.batch
            if not has_more:
                at.epoch, at.batch, at.loss_sum = at.epoch + 1, 0, 0
            require_finite(self._task.model)
            is_due = self._stopping.needs_metrics(at.epoch) or judge.reason()
            self._end_epoch(judge.measure() if is_due else None, epoch_loss)
            self._between_rounds()
        return reason

    def _after_step(self, step: int) -> bool:
        if self._on_progress:
            self._on_progress(Progress("Training", step + 1, self._worker.steps, self._judge.latest))
        return not self._judge.own_reason()

    def _between_rounds(self) -> None:
        signal, is_due = self._group.most(self._signals.received, self._keeper.is_due())
        if signal or is_due:
            self._checkpoint()
        if signal:
            self._signals.release(signal)

    def _end_epoch(self, metrics: tuple[Metrics, Metrics] | None, epoch_loss: float) -> None:
        """Act on the end of an epoch, or of a run that was cut off within one."""
        at, (train, valid) = self.at, metrics or ({}, {})
        when = {"step": at.step, "epoch": at.epoch, "seconds": at.train_seconds}
        self._keeper.note(event="epoch", **when, epoch_loss=epoch_loss, train=train, valid=valid)
        if metrics:
            self._judge.consider(valid, epoch_loss)
        if at.batch:
            return
        if at.epoch in self._trainable:
            self._updater.train_only(*self._trainable[at.epoch])
        if on_epoch := self._on_epoch:
            self._group.agree(lambda: on_epoch(Epoch(at.epoch, train, valid, self._updater)) and None)
            self._worker.align()  # it may have changed the weights, which is no worker's move

    def _checkpoint(self) -> None:
        require_finite(self._task.model)
        self._keeper.save_checkpoint(self.state_dict())

    def _parts(self) -> dict[str, Any]:
        parts = {"task": self._task, "model": self._task.model, "updater": self._updater, "stopping": self._stopping}
        return parts | {"outer": self._worker.rounds}

    def state_dict(self) -> dict[str, Any]:
        """Return everything that decides the rest of this worker's run."""
        parts = {name: None if part is None else part.state_dict() for name, part in self._parts().items()}
        return {"position": asdict(self.at), **parts, "generators": seeds.global_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned. A change in the number of workers may add or drop the rounds."""
        vars(self.at).update(state["position"])
        for name, part in self._parts().items():
            if part is not None and state[name] is not None:
                part.load_state_dict(state[name])
        seeds.set_global_state(state["generators"])
