"""A whole run: claim the folder, train unless that is done already, test, and record the result."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Literal

from subspan.cluster.group import Group
from subspan.engine.hooks import OnEpoch, StepHooks
from subspan.engine.position import goes_on
from subspan.engine.settings import MAY_CHANGE, RunSettings
from subspan.engine.task import Metrics, Task
from subspan.engine.trainer import Trainer
from subspan.runs.compare import LENGTH, differences
from subspan.runs.folder import RunFolder
from subspan.runs.notebook import metrics_as_html
from subspan.runs.settings import PathLike, Table
from subspan.runtime import seeds
from subspan.runtime.errors import DamagedFile, InputError
from subspan.runtime.machine import may_restart
from subspan.runtime.progress import OnProgress
from subspan.runtime.version import __version__

log = logging.getLogger(__name__)
_EARLY = ("patience", "rising_loss", "hook")  # a run that ended for these never continues


@dataclass(frozen=True)
class Result:
    """How a run ended. The fields are the keys that `--json` prints.

    Attributes:
        status: `finished`, `stopped_early`, or `already_finished` if there was nothing left to do.
        reason: `epochs`, `budget`, `data_ended`, `patience`, `rising_loss` or `hook`.
        epochs: Whole epochs trained.
        best_epoch: The epoch whose weights are served. 0 means that training never improved on the
            starting weights.
        train_seconds: Time spent in steps, sampling, exchange and search, over all resumes. It
            leaves out reading, compiling, validating and saving.
        weights_sha256: A digest of the served weights. Equal digests mean equal bits.
        valid: Validation metrics of the served weights, or empty without validation data.
        test: Their test metrics, or empty without test data.
        baseline: Test metrics of a trivial predictor, if the task has one.
    """

    status: Literal["finished", "stopped_early", "already_finished"]
    reason: str
    epochs: int
    best_epoch: int
    train_seconds: float
    weights_sha256: str
    valid: Metrics
    test: Metrics
    baseline: Metrics

    def _rows(self) -> dict[str, Metrics]:
        return {"valid": self.valid, "test": self.test, "test, baseline": self.baseline}

    def _repr_html_(self) -> str:
        status = self.status.replace("_", " ").capitalize()
        return metrics_as_html(f"{status}, in {self.train_seconds:.1f} s.", self._rows())


def run_task(
    task: Task,
    settings: RunSettings,
    out: PathLike | None,
    *,
    kind: type[Result] = Result,
    defaults: Table | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    hooks: StepHooks | None = None,
) -> Result:
    """Train `task` in the folder `out` or a temporary one, and leave it with its best weights.

    `kind` is `Result`, or a subclass that the task's `summary` fills in. `defaults` is what a
    preset chose. It is stored, so that the run can resume under a release with other presets.
    """
    group = task.group
    with ExitStack() as stack:
        stack.enter_context(seeds.forked(task.device))  # steps reseed the caller's generator
        worker_seed = seeds.of_worker(settings.train.seed, group.rank)
        stack.enter_context(seeds.seeded(seeds.derive(worker_seed, "run")))
        path = stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out
        folder = RunFolder(Path(path))
        trainer = Trainer(task, settings, folder, on_progress, on_epoch, hooks)
        stack.callback(task.close)
        data = task.fingerprint()
        stack.enter_context(
            claimed(folder, group, task.kind, settings, defaults or {}, data, force)
        )
        earlier = None
        if not force:
            earlier = group.lead(lambda: _finished(task, settings, folder, kind))  # sync
        if earlier:
            task.copy_weights_from_leader()  # sync
            return replace(kind(**earlier), status="already_finished")
        try:
            reason = trainer.run(force)  # sync
        except (KeyboardInterrupt, SystemExit):
            if out is not None:
                advice = " without `force=True`" if force else ""
                log.info("Stopped. To go on from the last checkpoint, run this again%s.", advice)
            raise
        at = trainer.position
        if reason == "data_ended" and not at.step:
            raise InputError(
                "The training data gave no batches. If it is an iterator, make a new one."
            )
        task.copy_weights_from_leader()  # sync
        if not at.best_epoch and reason == "budget":
            log.warning("The budget ended before training improved on the starting weights.")
        elif at.step and not at.best_epoch:
            log.warning(
                "Training never improved on the starting weights. Check optimizer.lr and stop.goal."
            )
        result = Result(
            status="stopped_early" if reason in _EARLY else "finished",
            reason=reason,
            epochs=at.epoch,
            best_epoch=at.best_epoch,
            train_seconds=at.train_seconds,
            weights_sha256=at.best_sha256,
            valid=at.best_valid,
            test=task.evaluate("test"),  # sync
            baseline=task.baseline(),
        )
        ending = asdict(result) | task.summary()  # sync

        def record() -> Table:
            if calibration := task.calibration():
                folder.save_calibration(calibration, at.best_sha256)
            folder.save_result(ending | {"weights": at.best_file, "elapsed": at.elapsed})
            return ending

        return kind(**group.lead(record))  # sync


@contextmanager
def claimed(
    folder: RunFolder,
    group: Group,
    kind: str,
    settings: RunSettings,
    defaults: Table,
    data: Table,
    force: bool,
) -> Iterator[None]:
    """Hold a run's folder on behalf of workers that agree on the run. This is a collective call."""
    if force and may_restart():
        raise InputError(
            "With `force=True`, each restart by torchrun would start over. "
            "Delete the run's folder instead."
        )
    launched = settings.model_dump(mode="json")
    launched |= {"force": force, "subspan's version": __version__}
    _require_agreement(group, {"kind": kind, "settings": launched, "data": data})  # sync
    claim = folder.claim(kind, settings, defaults, data, force)
    with ExitStack() as stack:
        group.lead(lambda: stack.enter_context(claim))  # sync
        yield


def _require_agreement(group: Group, run: Table) -> None:
    """Refuse workers that were started with different settings or data."""
    first, *others = group.gather(run)  # sync
    ignored = MAY_CHANGE - LENGTH
    for rank, other in enumerate(others, 1):
        wording = "{} is {!r} for worker 0 and {!r} for worker " + str(rank)
        if changes := differences(first, other, ignored, wording):
            raise InputError(
                f"The workers disagree: {changes}. Give each the same command and the same data."
            )


def _finished(
    task: Task, settings: RunSettings, folder: RunFolder, kind: type[Result]
) -> Table | None:
    """If the run needs no more steps under these limits, load its weights and return its result."""
    saved = folder.result()
    if not saved:
        return None
    try:
        result = {field.name: saved[field.name] for field in fields(kind)}
        if goes_on(settings.train, saved):
            return None
        task.load_weights(folder.load_weights(saved["weights"]))
    except (KeyError, DamagedFile) as error:
        raise DamagedFile(
            f"The result in {folder.path} cannot be used: {error} Use `force=True` to start over."
        ) from None
    return result
