"""The Trainer: the only training loop.

Workers take a round of steps apart, and decide everything else together. With no outer rule a round is one step.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch

from subspan import clock, seeds
from subspan.engine.folder import RunFolder
from subspan.engine.journal import is_recorded
from subspan.engine.keeper import Keeper
from subspan.engine.position import Position, limit_reached
from subspan.engine.settings import RunSettings
from subspan.engine.signals import HeldSignals
from subspan.engine.stopping import Stopping
from subspan.engine.task import Metrics, Task
from subspan.errors import Divergence
from subspan.optim import pipeline
from subspan.optim.updater import Updater
from subspan.outer.rounds import Rounds
from subspan.progress import OnProgress, Progress

log = logging.getLogger(__name__)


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
        self.task, self.group, self.settings, self._outer = task, task.group, settings.train, settings.outer
        self.on_progress, self.on_epoch = on_progress, on_epoch
        self.steps = task.steps_per_epoch and task.steps_per_epoch * self.settings.epochs
        self._seed, self._accumulate = (
            seeds.of_worker(self.settings.seed, self.group.rank),
            settings.gradient.accumulate,
        )
        self.updater = Updater(
            task.model,
            settings.optimizer,
            gradient=settings.gradient,
            schedule=settings.schedule,
            steps=self.steps if self.steps is None else max(1, self.steps // self._accumulate),
            seed=self._seed,
        )
        self.updater.boost = self.group.size**settings.outer.scaling
        for patterns in self.settings.trainable.values():
            self.updater.matching(*patterns)
        self.rounds = Rounds(task.model, self._outer, self.group) if self._outer.is_needed(self.group.size) else None
        self.stopping = Stopping(settings.stop, task.metric)
        self.at = Position()
        self._keeper = Keeper(folder, self.group, self.settings.checkpoint_every)
        self._device, self._detail = next(task.model.parameters()).device, ""

    def run(self, force: bool) -> str:
        """Train, and return the reason for ending. However it ends, the model is left with its best weights."""
        first, keeper = self._start(force), self._keeper
        with keeper.keeping(self.task.data(), bool(first), self.at.journal_bytes), HeldSignals() as self._signals:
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
                keeper.note(event="diverged", step=self.at.step, cause=str(error))
                raise Divergence(
                    f"Training diverged at step {self.at.step:,}: {error}. The last good checkpoint is kept. "
                    "Start over (--force) with a lower optimizer.lr, or with gradient.clip_norm."
                ) from None
            finally:
                if self.at.best_file:
                    keeper.load_weights(self.at.best_file, self.task.model)

    def _start(self, force: bool) -> tuple[Metrics, Metrics] | None:
        """Resume, or else start afresh and return the first metrics. A failure here leaves the folder untouched."""
        checkpoint = None if force else self._keeper.load_checkpoint()
        self._started = clock.now()
        if checkpoint:
            self.load_state_dict(checkpoint)
            self._started -= self.at.elapsed
            if not self._reason() and self.updater.lr and not self.updater.scheduled_lr:
                log.warning(
                    "The schedule keeps its first length and has reached a rate of zero, so more epochs "
                    "change nothing. To train longer, start over with --force."
                )
            return None
        self.group.agree(lambda: self.task.start(self.updater))
        self.group.copy_from_leader(list(self.task.model.state_dict().values()))
        self.at.train_seconds = clock.now() - self._started
        first = self._measure()
        self.stopping.check_metrics(first[1])
        return first

    def _train(self) -> str:
        at = self.at
        if self.rounds:
            self.rounds.begin()
        while not (reason := self._reason()):
            batches = self._own_batches()
            while self._round(batches):
                if self._reason():
                    break
                self._between_rounds()
            else:
                if not at.batch:
                    return "data_ended"
                at.epoch, at.batch, epoch_loss, at.loss_sum = at.epoch + 1, 0, at.loss_sum / at.batch, 0
            self._require_finite()
            is_due = self.stopping.needs_metrics(at.epoch) or self._reason()
            self._end_epoch(self._measure() if is_due else None, at.loss_sum / at.batch if at.batch else epoch_loss)
            self._between_rounds()
        return reason

    def _own_batches(self) -> Iterator[tuple[int, Any]]:
        """Yield the rest of this worker's batches in the epoch, each with the number of its step."""
        at, rank, size = self.at, self.group.rank, self.group.size
        if self._outer.whole_epochs:
            yield from enumerate(self.task.batches(at.epoch * size + rank, at.batch, 1), at.step)
        else:
            yield from zip(itertools.count(at.step + rank, size), self.task.batches(at.epoch, at.batch + rank, size))

    def _round(self, batches: Iterator[tuple[int, Any]]) -> bool:
        """Take a round of steps, and merge the workers. Return whether the epoch had any batch left."""
        at = self.at
        losses, seconds = zip(*self.group.agree(lambda: self._steps(batches)), strict=True)
        at.train_seconds += max(seconds)  # by each worker's own clock, which stands still while it compiles
        if not (count := sum(map(len, losses))):
            return False
        steps = max(map(len, losses)) if self._outer.whole_epochs else count
        at.step, at.batch = at.step + steps, at.batch + steps
        at.loss_sum += sum(map(sum, losses)) * (steps / count)
        self.updater.updates = at.step // self._accumulate
        if self.rounds:
            means = [sum(own) / len(own) if own else None for own in losses]
            record = self.rounds.end(self.task.samples)
            self._keeper.note(event="outer", step=at.step, epoch=at.epoch, worker_losses=means, **record)
            at.train_seconds += record["seconds"]
        return True

    def _steps(self, batches: Iterator[tuple[int, Any]]) -> tuple[list[float], float]:
        losses, began = [], clock.now()
        for step, batch in itertools.islice(batches, self._outer.every if self.rounds else 1):
            losses.append(self._step(step, batch))
            if self.on_progress:
                self.on_progress(Progress("Training", step + 1, self.steps, self._detail))
            if self.rounds and self._own_reason(clock.now() - self._started):
                break
        return losses, clock.now() - began

    def _step(self, step: int, batch: Any) -> float:
        seeds.reseed(seeds.derive(self._seed, "step", step), self._device)
        self.updater.updates = step // self._accumulate  # the schedule follows the steps of all workers
        loss, gradients = self.task.gradients(batch)
        self.stopping.after_step(loss)
        if is_recorded(step, self.task.steps_per_epoch, 1 if self._outer.whole_epochs else self.group.size):
            figures = {"loss": loss, "lr": self.updater.scheduled_lr, "gradient_norm": pipeline.norm(gradients)}
            self._keeper.note(event="step", step=step, epoch=self.at.epoch, **figures)
        self.updater.step(gradients)
        return loss

    def _own_reason(self, elapsed: float) -> str:
        return self.stopping.reason or limit_reached(self.settings, self.at.epoch, elapsed)

    def _reason(self) -> str:
        """Return why the run should end now, if any worker has cause."""
        self.at.elapsed, self.stopping.reason = map(
            max, zip(*self.group.share((clock.now() - self._started, self.stopping.reason)), strict=True)
        )
        self.updater.elapsed = self.at.elapsed
        return self._own_reason(self.at.elapsed)

    def _between_rounds(self) -> None:
        signal, is_due = map(max, zip(*self.group.share((self._signals.received, self._keeper.is_due())), strict=True))
        if signal or is_due:
            self._checkpoint()
        if signal:
            self._signals.release(signal)

    def _measure(self) -> tuple[Metrics, Metrics]:
        seeds.reseed(seeds.derive(self.settings.seed, "evaluate"), self._device)
        return self.task.evaluate("train"), self.task.evaluate("valid")

    def _end_epoch(self, metrics: tuple[Metrics, Metrics] | None, epoch_loss: float) -> None:
        """Act on the end of an epoch, or of a run that was cut off within one."""
        at, (train, valid) = self.at, metrics or ({}, {})
        when = {"step": at.step, "epoch": at.epoch, "seconds": at.train_seconds}
        self._keeper.note(event="epoch", **when, epoch_loss=epoch_loss, train=train, valid=valid)
        if metrics:
            self._judge(valid, epoch_loss)
        if at.batch:
            return
        if at.epoch in self.settings.trainable:
            self.updater.train_only(*self.settings.trainable[at.epoch])
        if on_epoch := self.on_epoch:
            self.group.agree(lambda: on_epoch(Epoch(at.epoch, train, valid, self.updater)) and None)
            if self.rounds:  # it may have changed the weights, which is no worker's move
                self.rounds.begin()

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
        at.best_file, at.best_sha256 = self._keeper.save_weights(at.step, self.task.model)
        at.best_epoch, at.best_valid = at.epoch + bool(at.batch), valid

    def _require_finite(self) -> None:
        """Between rounds all workers have the same weights, and so decide alike."""
        for name, parameter in self.task.model.named_parameters():
            # A sum costs no memory and shows any NaN or infinity; only overflow needs the closer look.
            if not (parameter.detach().sum().isfinite() or torch.isfinite(parameter).all()):
                raise Divergence(f"the weights of {name} are no longer finite")

    def _checkpoint(self) -> None:
        self._require_finite()
        self._keeper.save_checkpoint(self.state_dict())

    def state_dict(self) -> dict[str, Any]:
        """Return everything that decides the rest of this worker's run."""
        return {
            "position": asdict(self.at),
            "task": self.task.state_dict(),
            "model": self.task.model.state_dict(),
            "updater": self.updater.state_dict(),
            "outer": self.rounds and self.rounds.state_dict(),
            "stopping": self.stopping.state_dict(),
            "generators": seeds.global_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self.at = Position(**state["position"])
        self.task.load_state_dict(state["task"])
        self.task.model.load_state_dict(state["model"])
        self.updater.load_state_dict(state["updater"])
        if self.rounds and state["outer"]:
            self.rounds.load_state_dict(state["outer"])
        self.stopping.load_state_dict(state["stopping"])
        seeds.set_global_state(state["generators"])
