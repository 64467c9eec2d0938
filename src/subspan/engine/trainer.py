"""The Trainer: the only training loop."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from subspan import clock, seeds
from subspan.engine.folder import RunFolder
from subspan.engine.journal import Journal, is_recorded
from subspan.engine.settings import RunSettings, TrainSettings
from subspan.engine.signals import HeldSignals
from subspan.engine.stopping import Divergence, Stopping
from subspan.engine.task import Metrics, Task
from subspan.errors import InputError
from subspan.optim import pipeline
from subspan.optim.updater import Updater
from subspan.progress import OnProgress, Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Epoch:
    """What `on_epoch` is told, before the first epoch and after each. Changes to `updater` are checkpointed.

    The metrics are empty after the epochs that `stop.every` passes over.
    """

    number: int
    train: Metrics
    valid: Metrics
    updater: Updater


OnEpoch = Callable[[Epoch], None]


@dataclass
class Position:
    """Where a run stands. With the seed, this decides every draw that is still to come."""

    epoch: int = 0  # whole epochs done
    batch: int = 0  # batches done in the current epoch
    step: int = 0
    loss_sum: float = 0  # over the current epoch
    train_seconds: float = 0
    elapsed: float = 0  # counts against the budget: also validating and saving
    judged_step: int = 0  # the latest whose weights were validated
    best_epoch: int = 0
    best_valid: Metrics = field(default_factory=dict)
    best_file: str = ""
    best_sha256: str = ""
    journal_bytes: int = 0


def limit_reached(settings: TrainSettings, epoch: int, elapsed: float) -> str:
    """Return which of the user's limits has been reached, if any."""
    if epoch >= settings.epochs:
        return "epochs"
    return "budget" if elapsed >= (settings.budget or math.inf) else ""


class Trainer:
    """Takes a task from wherever its folder stands to the end of its run."""

    def __init__(
        self,
        task: Task,
        settings: RunSettings,
        folder: RunFolder,
        on_progress: OnProgress | None,
        on_epoch: OnEpoch | None,
    ) -> None:
        self.task, self.settings, self.folder = task, settings.train, folder
        self.on_progress, self.on_epoch = on_progress, on_epoch
        self.steps = task.steps_per_epoch and task.steps_per_epoch * self.settings.epochs
        self.updater = Updater(
            task.model,
            settings.optimizer,
            gradient=settings.gradient,
            schedule=settings.schedule,
            steps=self.steps if self.steps is None else max(1, self.steps // settings.gradient.accumulate),
            seed=self.settings.seed,
        )
        for patterns in self.settings.trainable.values():
            self.updater.matching(*patterns)
        self.stopping = Stopping(settings.stop, task.metric)
        self.at = Position()
        self._device = next(task.model.parameters()).device
        self._detail, self._next_checkpoint = "", 0.0

    def run(self, force: bool) -> str:
        """Train, and return the reason for ending. However it ends, the model is left with its best weights."""
        checkpoint = None if force else self.folder.load_checkpoint()
        self._started = clock.now()
        if checkpoint:
            self.load_state_dict(checkpoint)
            self._started -= self.at.elapsed
            checkpoint = first = None
            if self.updater.lr and not self.updater.scheduled_lr and not self._reason():
                log.warning(
                    "The schedule keeps its first length and has reached a rate of zero, so more epochs "
                    "change nothing. To train longer, start over with --force."
                )
        else:
            self.task.start(self.updater)
            self.at.train_seconds = clock.now() - self._started
            first = self._measure()  # a task that cannot be measured fails before the folder is touched
            self.stopping.check_metrics(first[1])
        self.folder.begin(self.task.data(), afresh=first is not None)
        self._journal = Journal(self.folder.metrics, self.at.journal_bytes)
        with closing(self._journal), HeldSignals() as self._signals:
            try:
                if first:
                    self._end_epoch(first, math.nan)
                    self._checkpoint()
                reason = self._train()
                if self.at.judged_step < self.at.step:  # the end came unforeseen, between two checks
                    self._judge(self._measure()[1], math.nan)
                self._checkpoint()
                if not self.at.best_file:
                    self._keep_weights({})
                return reason
            except Divergence as error:
                self._journal.write(event="diverged", step=self.at.step, cause=str(error))
                raise Divergence(
                    f"Training diverged at step {self.at.step:,}: {error}. The last good checkpoint is kept. "
                    "Start over (--force) with a lower optimizer.lr, or with gradient.clip_norm."
                ) from None
            finally:
                if self.at.best_file:
                    model = self.task.model
                    model.load_state_dict(self.folder.load_weights(self.at.best_file, into=model.state_dict()))

    def _train(self) -> str:
        at = self.at
        while not (reason := self._reason()):
            mark = clock.now()
            for batch in self.task.batches(at.epoch, at.batch):
                self._step(batch)
                at.train_seconds += clock.now() - mark
                if self._reason():
                    break
                self._between_steps()
                mark = clock.now()
            else:
                if not at.step:
                    raise InputError("The training data gave no batches. If it is an iterator, make a new one.")
                if not at.batch:
                    return "data_ended"
                at.epoch, at.batch, epoch_loss, at.loss_sum = at.epoch + 1, 0, at.loss_sum / at.batch, 0
            self._require_finite()
            is_due = self.stopping.needs_metrics(at.epoch) or self._reason()
            self._end_epoch(self._measure() if is_due else None, at.loss_sum / at.batch if at.batch else epoch_loss)
            self._between_steps()
        return reason

    def _step(self, batch: Any) -> None:
        at = self.at
        seeds.reseed(seeds.derive(self.settings.seed, "step", at.step), self._device)
        loss, gradients = self.task.gradients(batch)
        self.stopping.after_step(loss)
        if is_recorded(at.step, self.task.steps_per_epoch):
            lr, norm = self.updater.scheduled_lr, pipeline.norm(gradients)
            self._journal.write(event="step", step=at.step, epoch=at.epoch, loss=loss, lr=lr, gradient_norm=norm)
        self.updater.step(gradients)
        at.step, at.batch, at.loss_sum = at.step + 1, at.batch + 1, at.loss_sum + loss

    def _reason(self) -> str:
        self.at.elapsed = clock.now() - self._started
        return self.stopping.reason or limit_reached(self.settings, self.at.epoch, self.at.elapsed)

    def _between_steps(self) -> None:
        if self.on_progress:
            self.on_progress(Progress("Training", self.at.step, self.steps, self._detail))
        if self._signals.received or time.perf_counter() >= self._next_checkpoint:
            self._checkpoint()
        if self._signals.received:
            self._signals.release()

    def _measure(self) -> tuple[Metrics, Metrics]:
        seeds.reseed(seeds.derive(self.settings.seed, "evaluate"), self._device)
        return self.task.evaluate("train"), self.task.evaluate("valid")

    def _end_epoch(self, metrics: tuple[Metrics, Metrics] | None, epoch_loss: float) -> None:
        """Act on the end of an epoch, or of a run that was cut off within one."""
        at, (train, valid) = self.at, metrics or ({}, {})
        when = {"step": at.step, "epoch": at.epoch, "seconds": at.train_seconds}
        self._journal.write(event="epoch", **when, epoch_loss=epoch_loss, train=train, valid=valid)
        if metrics:
            self._judge(valid, epoch_loss)
        if at.batch:
            return
        if at.epoch in self.settings.trainable:
            self.updater.train_only(*self.settings.trainable[at.epoch])
        if self.on_epoch:
            self.on_epoch(Epoch(at.epoch, train, valid, self.updater))

    def _judge(self, valid: Metrics, epoch_loss: float) -> None:
        at = self.at
        at.judged_step = at.step
        improved = self.stopping.is_best(valid, epoch_loss)
        if improved and self.stopping.keeps_best(valid):
            self._keep_weights(valid)
        shown = {f"valid {name}": valid[name] for name in (self.task.metric, "accuracy") if name in valid}
        figures = (f"{name} {value:.4g}" for name, value in (shown or {"loss": epoch_loss}).items())
        self._detail = ", ".join([f"epoch {at.epoch}", *figures])
        if not at.batch and self.stopping.needs_metrics(at.epoch):
            self.stopping.after_epoch(at.epoch, valid, epoch_loss)
            if at.epoch:
                self.updater.observe(improved)

    def _keep_weights(self, valid: Metrics) -> None:
        at = self.at
        at.best_file, at.best_sha256 = self.folder.save_weights(at.step, self.task.model.state_dict())
        at.best_epoch, at.best_valid = at.epoch + bool(at.batch), valid

    def _require_finite(self) -> None:
        for name, parameter in self.task.model.named_parameters():
            # A sum costs no memory and shows any NaN or infinity; only overflow needs the closer look.
            if not (parameter.detach().sum().isfinite() or torch.isfinite(parameter).all()):
                raise Divergence(f"the weights of {name} are no longer finite")

    def _checkpoint(self) -> None:
        start = time.perf_counter()
        self._require_finite()
        self.at.journal_bytes = self._journal.sync()
        self.folder.save_checkpoint(self.at.step, self.state_dict(), self.at.best_file)
        end, every = time.perf_counter(), self.settings.checkpoint_every
        self._next_checkpoint = end + (max(10, 33 * (end - start)) if every is None else every)

    def state_dict(self) -> dict[str, Any]:
        """Return everything that decides the rest of the run."""
        return {
            "position": asdict(self.at),
            "model": self.task.model.state_dict(),
            "updater": self.updater.state_dict(),
            "stopping": self.stopping.state_dict(),
            "generators": seeds.global_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.at = Position(**state["position"])
        self.task.model.load_state_dict(state["model"])
        self.updater.load_state_dict(state["updater"])
        self.stopping.load_state_dict(state["stopping"])
        seeds.set_global_state(state["generators"])
