"""The Trainer: the only training loop.

A run is a series of epochs, an epoch of rounds, and a round of steps. In a round each worker steps
alone. Then the workers tell each other how it went, and the outer rule merges their weights. With
one worker and no outer rule, a round ends once its losses are known. That is after one step, unless
the task leaves them on its device: then the host runs ahead, to the next checkpoint or the epoch's
end. A task whose workers each hold a part of the model divides an epoch into phases, between which
they trade parts.

Every collective call, which all workers must reach together, is marked: its line ends in `# sync`,
or its method's name has that word in front.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from torch import Tensor

from subspan.engine.checkpoints import Checkpoints
from subspan.engine.growth import Growth
from subspan.engine.hooks import Epoch, OnEpoch, OnStep, Step, StepHooks
from subspan.engine.losses import Losses
from subspan.engine.merging import Merging
from subspan.engine.position import Position, limit_reached
from subspan.engine.settings import RunSettings
from subspan.engine.signals import HeldSignals
from subspan.engine.stopping import Stopping, require_finite
from subspan.engine.task import Loss, Task
from subspan.engine.validation import Measured, Validation
from subspan.optim import pipeline
from subspan.optim.gradients import Gradients
from subspan.optim.updater import IdleUpdater, Updater
from subspan.runs.folder import RunFolder
from subspan.runs.journal import is_recorded
from subspan.runs.settings import Table
from subspan.runtime import clock, seeds
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress, Progress

log = logging.getLogger(__name__)
Batches = Iterator[Any]
_MOST_UNREAD = 2**14  # losses; each holds a little of the device's memory


class _Report(NamedTuple):
    """What a worker tells the others at the end of a round."""

    losses: list[float]
    seconds: float  # in the round's steps, by a clock that stands still while kernels compile
    elapsed: float
    reason: str  # to stop early
    signal: int
    wants_checkpoint: bool
    examples: int
    skipped: int  # batches, after a raised learning rate diverged


class Trainer:
    """Takes a task from wherever its folder stands to the end of its run.

    Each piece of state has one owner. The Trainer has the position; the task, its model; the
    Updater, the optimizer's state; Merging, the outer rule's; Growth, the factor on the learning
    rate; Stopping, the best metrics; and Checkpoints, the folder.
    """

    def __init__(
        self,
        task: Task,
        settings: RunSettings,
        folder: RunFolder,
        on_progress: OnProgress | None = None,
        on_epoch: OnEpoch | None = None,
        hooks: StepHooks | None = None,
    ) -> None:
        self._task = task
        self._group = group = task.group
        self._device = task.device
        self._settings = settings
        self._on_progress = on_progress
        self._on_epoch = on_epoch
        self._hooks = hooks or StepHooks()
        self._examples = 0  # that this worker has stepped on in the round, for `outer.share`
        self._skipped = 0
        self._seed = seeds.of_worker(settings.train.seed, group.rank)
        self._total_steps = task.steps_per_epoch and task.steps_per_epoch * settings.train.epochs

        updates = None
        if self._total_steps is not None:
            updates = max(1, self._total_steps // settings.gradient.accumulate)

        self.position = Position()
        kind = Updater if task.learns_by_gradient else IdleUpdater
        self._updater = kind(
            task.model,
            task.optimizer or settings.optimizer,
            gradient=settings.gradient,
            schedule=settings.schedule,
            steps=updates,
            seed=self._seed,
        )
        for patterns in settings.train.trainable.values():
            self._updater.matching(*patterns)  # refuses a misspelt one now, and not in its epoch
        task.connect(self._updater, folder)
        self._stopping = Stopping(settings.stop, task.metric)
        self._checkpoints = Checkpoints(folder, group, settings.train.checkpoint_every)
        outer = settings.outer.for_workers(group.size)
        # A lone worker keeps the growth too, for a later resume with several.
        self._growth = Growth(task.shared, group.size, outer.growth_power)
        self._merging = None
        if outer.is_needed(group.size):
            self._merging = Merging(task, outer, self._growth, self._updater, self._checkpoints)
        self._validation = Validation(
            task, settings.train, self._updater, self._stopping, self._checkpoints
        )
        self._signals = HeldSignals()

    def run(self, force: bool) -> str:
        """Train, and return the reason for ending. The model is always left at its best weights."""
        # A failure in starting leaves the folder untouched.
        resumed = None if force else self._sync_resume()
        first_metrics = None if resumed else self._sync_start()
        at = self.position
        with self._checkpoints.sync_open(self._task.data(), resumed), self._signals:
            try:
                if first_metrics:
                    self._sync_end_epoch(first_metrics, math.nan)
                    self._sync_checkpoint()
                    # On a large graph, measuring the untrained model could use up a short budget.
                    self._began = clock.now() - at.train_seconds
                reason = self._sync_train()
                if at.judged_step < at.step:  # the end came unforeseen, between two checks
                    _, valid = self._validation.sync_measure(at)
                    self._validation.sync_keep_if_best(at, valid, math.nan)
                self._sync_checkpoint()
                if not at.best_file:
                    self._validation.sync_keep_weights(at, {})
                return reason
            except Divergence as error:
                self._checkpoints.log(event="diverged", step=at.step, cause=str(error))
                raise Divergence(
                    f"Training diverged at step {at.step:,}: {error}. "
                    "The last good checkpoint is kept. "
                    "Start over (`force=True`) with a lower optimizer.lr, "
                    "or with gradient.clip_norm."
                ) from None
            finally:
                if at.best_file:
                    self._checkpoints.load_weights(at.best_file, self._task)

    def _sync_train(self) -> str:
        at = self.position
        self._sync_align()
        self._sync_report()
        while not self._reason():
            is_whole = self._sync_epoch()
            if not at.batch:
                return "data_ended"
            epoch_loss = at.loss_sum / at.batch
            if is_whole:
                at.epoch += 1
                at.batch = at.loss_sum = 0
            require_finite(self._task.shared)
            is_due = self._stopping.needs_metrics(at.epoch) or self._reason()
            metrics = self._validation.sync_measure(at) if is_due else None
            self._sync_end_epoch(metrics, epoch_loss)
            self._sync_report()
            self._sync_pause()
        return self._reason()

    def _sync_epoch(self) -> bool:
        """Take the rest of an epoch's rounds. Return whether it is whole, and was not cut off."""
        while True:
            batches = self._batches()
            while self._sync_round(batches):
                if self._reason():
                    return False
                self._sync_pause()
            start = clock.now()
            goes_on = self._task.next_phase()  # sync
            self.position.train_seconds += clock.now() - start
            if not goes_on:
                return True

    def _reason(self) -> str:
        """Return why the run should end, if it should. After a report, all workers say the same."""
        at = self.position
        return self._stopping.reason or limit_reached(self._settings.train, at.epoch, at.elapsed)

    def _batches(self) -> Batches:
        """Yield the rest of this worker's batches in the epoch, or in its phase."""
        at = self.position
        rank = self._group.rank
        size = self._group.size
        if self._settings.outer.whole_epochs:
            yield from self._task.batches(at.epoch * size + rank, at.batch, 1)
        else:
            yield from self._task.batches(at.epoch, at.batch + rank, size)

    def _sync_round(self, batches: Batches) -> bool:
        """Take a round of steps, and merge. Return whether any worker had a batch left."""
        at = self.position
        if self._merging:
            self._merging.begin_round()
        reports = self._sync_report(lambda: self._steps(batches))
        at.train_seconds += max(report.seconds for report in reports)
        counts = [len(report.losses) + report.skipped for report in reports]
        if not any(counts):
            return False
        steps = max(counts) if self._settings.outer.whole_epochs else sum(counts)
        at.step += steps
        at.batch += steps
        self._updater.updates = at.step // self._settings.gradient.accumulate
        if not self._merging:
            for loss in reports[0].losses:  # the clock ends a round, and must not affect rounding
                at.loss_sum += loss
        elif any(report.skipped for report in reports):
            self._merging.undo(at, steps)
        else:
            losses = [report.losses for report in reports]
            self._merging.sync_merge(at, steps, losses, sum(report.examples for report in reports))
        if self._validation.is_due(at.step - steps, at.step):
            self._validation.sync_check(at)
        return True

    def _steps(self, batches: Batches) -> list[float]:
        """Take this worker's steps of a round, and return their losses."""
        losses = Losses(self._stopping, self._checkpoints.log)
        try:
            self._take_steps(batches, losses)
            return losses.read()
        except Divergence:
            if not self._merging:  # name the step that diverged, however late that was seen
                self.position.step += len(losses.values)
            raise

    def _take_steps(self, batches: Batches, losses: Losses) -> None:
        settings = self._settings
        stride = 1 if settings.outer.whole_epochs else self._group.size
        budget = settings.train.budget or math.inf
        steps = itertools.count(self.position.step + self._group.rank % stride, stride)
        # Workers can only validate between rounds, so by default a round then lasts until that.
        checked = settings.train.validate_every
        length = settings.outer.every or (checked and -(-checked // stride))
        batches = itertools.islice(batches, length if self._merging else None)
        for step, batch in zip(steps, batches, strict=False):
            seeds.reseed(seeds.derive(self._seed, "step", step), self._device)
            self._call(self._hooks.before, step, batch, None)
            # The schedule counts the steps of all workers.
            self._updater.updates = step // settings.gradient.accumulate
            loss, gradients = self._task.gradients(batch)
            if self._merging and self._growth.is_too_much(loss):
                self._skipped = 1 + sum(1 for _ in batches)  # to stay in step with the others
                break
            is_due = is_recorded(step, self._task.steps_per_epoch, stride)
            losses.add(loss, self._record(step, loss, gradients) if is_due else None)
            self._updater.step(gradients)
            self._call(self._hooks.after, step, batch, loss)
            if settings.outer.share:
                self._examples += self._task.examples_in(batch) or settings.train.batch_size
            if self._on_progress:
                detail = self._validation.detail
                self._on_progress(Progress("Training", step + 1, self._total_steps, detail))
            elapsed = clock.now() - self._began
            if self._stopping.reason or elapsed >= budget:
                break
            if not self._merging:
                if not self._may_run_ahead(losses) or self._validation.is_due(step, step + 1):
                    break
                self._updater.elapsed = elapsed

    def _call(self, hook: OnStep | None, step: int, batch: Any, loss: Loss | None) -> None:
        if hook:
            value = None if loss is None else float(loss)
            epoch = self.position.epoch
            hook(Step(step, epoch, batch, value, self._updater, self._stopping.stop))

    def _may_run_ahead(self, losses: Losses) -> bool:
        """Say whether a lone worker takes another step before it reads its losses."""
        is_waiting = 0 < len(losses.unread) < _MOST_UNREAD
        return is_waiting and not (self._signals.received or self._checkpoints.is_due())

    def _record(self, step: int, loss: Loss, gradients: Gradients) -> Table:
        """Return a step's line for the journal. The gradients' norm is kept where the loss is."""
        norm = pipeline.norm_on_device if isinstance(loss, Tensor) else pipeline.norm
        return {
            "event": "step",
            "step": step,
            "epoch": self.position.epoch,
            "loss": loss,
            "lr": self._updater.scheduled_lr,
            "gradient_norm": norm(gradients),
        }

    def _sync_report(self, steps: Callable[[], list[float]] = list) -> list[_Report]:
        """Take `steps`, and agree with the other workers on the time and on what happens next."""

        def work() -> _Report:
            start = clock.now()
            self._examples = self._skipped = 0
            losses = steps()
            end = clock.now()
            wishes = self._stopping.reason, self._signals.received, self._checkpoints.is_due()
            return _Report(
                losses, end - start, end - self._began, *wishes, self._examples, self._skipped
            )

        reports = [_Report(*report) for report in self._group.agree(work)]  # sync
        # The latest time counts, and any worker's wish.
        self._agreed = _Report(*map(max, zip(*reports, strict=True)))
        self.position.elapsed = self._updater.elapsed = self._agreed.elapsed
        self._stopping.reason = self._agreed.reason
        return reports

    def _sync_pause(self) -> None:
        """Between rounds, write a checkpoint if one is due, and obey Ctrl-C or SIGTERM."""
        if self._agreed.signal or self._agreed.wants_checkpoint:
            self._sync_checkpoint()
        if self._agreed.signal:
            self._signals.release(self._agreed.signal)

    def _sync_end_epoch(self, metrics: Measured | None, epoch_loss: float) -> None:
        """Act on the end of an epoch, or of a run that was cut off within one."""
        at = self.position
        self._validation.sync_end_epoch(at, metrics, epoch_loss)
        if at.batch:
            return
        if self._task.optimizer:
            self._task.optimizer.advance("epoch", at.epoch)
        if at.epoch in self._settings.train.trainable:
            self._updater.train_only(*self._settings.train.trainable[at.epoch])
        if on_epoch := self._on_epoch:
            train, valid = metrics or ({}, {})

            def call_back() -> None:  # drops whatever it returns, which may not be fit to send
                on_epoch(Epoch(at.epoch, train, valid, self._updater, self._stopping.stop))

            self._group.agree(call_back)  # sync
            self._sync_align()  # it may have changed the weights, which is no worker's move

    def _sync_align(self) -> None:
        """Take the first worker's weights as the point from which all move."""
        if self._merging:
            self._merging.rounds.begin()  # sync

    def _sync_start(self) -> Measured:
        """Start afresh, and return the metrics before any step."""
        self._began = clock.now()
        self._group.agree(lambda: self._task.start(self._updater))  # sync
        self._task.copy_weights_from_leader()  # sync
        self.position.train_seconds = clock.now() - self._began
        train, valid = self._validation.sync_measure(self.position)
        self._stopping.check_metrics(valid)
        return train, valid

    def _sync_resume(self) -> Mapping[str, Any] | None:
        """Continue from the latest checkpoint and return its position, if there is one."""
        state = self._checkpoints.sync_load()
        if not state:
            return None
        position: Mapping[str, Any] = state["position"]
        self.position = Position(**{field.name: position[field.name] for field in fields(Position)})
        for name, part in self._parts().items():
            # A change in the number of workers may add or drop the merging.
            if part is not None and state[name] is not None:
                part.load_state_dict(state[name])
        self._task.load_weights(state["model"])
        seeds.set_global_state(state["generators"])
        self._began = clock.now() - self.position.elapsed
        self._updater.elapsed = self.position.elapsed
        log.info("Continuing from the checkpoint at step %s.", f"{self.position.step:,}")
        if not self._reason() and self._updater.lr and not self._updater.scheduled_lr:
            log.warning(
                "The schedule keeps its first length and has reached a rate of zero, "
                "so more epochs change nothing. To train longer, start over with `force=True`."
            )
        return position

    def _sync_checkpoint(self) -> None:
        """Save everything that decides the rest of the run."""
        require_finite(self._task.shared)

        def gather_state() -> dict[str, Any]:
            parts = {
                name: None if part is None else part.state_dict()
                for name, part in self._parts().items()
            }
            return parts | {
                "position": asdict(self.position),
                "model": self._task.weights(),  # sync
                "generators": seeds.global_state(),
            }

        self._checkpoints.sync_save(gather_state)

    def _parts(self) -> dict[str, Any]:
        return {
            "task": self._task,
            "updater": self._updater,
            "stopping": self._stopping,
            "outer": self._merging.rounds if self._merging else None,
            "growth": self._growth,
        }
