"""One worker's part in training: it takes a round of steps apart, and then merges with the others.

With no outer rule a round is one step.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from subspan.engine.checkpoints import Keeper
from subspan.engine.position import Position
from subspan.engine.settings import RunSettings
from subspan.engine.stopping import Stopping
from subspan.engine.task import Task
from subspan.optim import pipeline
from subspan.optim.updater import Updater
from subspan.outer.rounds import Rounds
from subspan.runs.journal import is_recorded
from subspan.runtime import clock, seeds

Batches = Iterator[tuple[int, Any]]  # each with the number of its step


class Worker:
    """Moves the task's weights, and `at` with them. `stopping` hears each loss before its step is taken."""

    def __init__(self, task: Task, settings: RunSettings, at: Position, stopping: Stopping, keeper: Keeper) -> None:
        self._task, self._at, self._stopping, self._keeper = task, at, stopping, keeper
        self._outer, self._accumulate = settings.outer, settings.gradient.accumulate
        self._seed = seeds.of_worker(settings.train.seed, task.group.rank)
        self.steps = task.steps_per_epoch and task.steps_per_epoch * settings.train.epochs
        self.updater = Updater(
            task.model,
            settings.optimizer,
            gradient=settings.gradient,
            schedule=settings.schedule,
            steps=None if self.steps is None else max(1, self.steps // self._accumulate),
            seed=self._seed,
        )
        self.updater.boost = task.group.size**settings.outer.scaling
        for patterns in settings.train.trainable.values():
            self.updater.matching(*patterns)  # refuses a misspelt one now, and not in its epoch
        self.rounds = Rounds(task.model, self._outer, task.group) if self._outer.is_needed(task.group.size) else None
        self._device = task.device

    def align(self) -> None:
        """Take the first worker's weights as the point from which all move."""
        if self.rounds:
            self.rounds.begin()

    def batches(self) -> Batches:
        """Yield the rest of this worker's batches in the epoch."""
        at, rank, size = self._at, self._task.group.rank, self._task.group.size
        if self._outer.whole_epochs:
            yield from enumerate(self._task.batches(at.epoch * size + rank, at.batch, 1), at.step)
        else:
            yield from zip(itertools.count(at.step + rank, size), self._task.batches(at.epoch, at.batch + rank, size))

    def take_round(self, batches: Batches, after_step: Callable[[int], bool]) -> bool:
        """Step while `after_step` allows, and merge. Return whether any worker had a batch left."""
        at = self._at
        losses, seconds = zip(*self._task.group.agree(lambda: self._steps(batches, after_step)), strict=True)
        at.train_seconds += max(seconds)  # by each worker's own clock, which stands still while it compiles
        if not (count := sum(map(len, losses))):
            return False
        steps = max(map(len, losses)) if self._outer.whole_epochs else count
        at.step, at.batch = at.step + steps, at.batch + steps
        at.loss_sum += sum(map(sum, losses)) * (steps / count)
        self.updater.updates = at.step // self._accumulate
        if self.rounds:
            means = [sum(own) / len(own) if own else None for own in losses]
            record = self.rounds.end(self._task.samples)
            self._keeper.note(event="outer", step=at.step, epoch=at.epoch, worker_losses=means, **record)
            at.train_seconds += record["seconds"]
        return True

    def _steps(self, batches: Batches, after_step: Callable[[int], bool]) -> tuple[list[float], float]:
        losses, began = [], clock.now()
        for step, batch in itertools.islice(batches, self._outer.every if self.rounds else 1):
            losses.append(self._step(step, batch))
            if not after_step(step):
                break
        return losses, clock.now() - began

    def _step(self, step: int, batch: Any) -> float:
        seeds.reseed(seeds.derive(self._seed, "step", step), self._device)
        self.updater.updates = step // self._accumulate  # the schedule follows the steps of all workers
        loss, gradients = self._task.gradients(batch)
        self._stopping.after_step(loss)
        if is_recorded(step, self._task.steps_per_epoch, 1 if self._outer.whole_epochs else self._task.group.size):
            figures = {"loss": loss, "lr": self.updater.scheduled_lr, "gradient_norm": pipeline.norm(gradients)}
            self._keeper.note(event="step", step=step, epoch=self._at.epoch, **figures)
        self.updater.step(gradients)
        return loss
