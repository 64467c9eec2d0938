"""What a sweep's child processes do: name each cell's run, and bring one to its end."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import filelock
import torch

from subspan.cluster.children import tell
from subspan.engine.epoch import OnEpoch
from subspan.engine.position import goes_on
from subspan.engine.settings import MAY_CHANGE
from subspan.engine.stopping import EPOCH_LOSS, Stopping
from subspan.experiments.grid import Grid
from subspan.experiments.registry import Resolved, Resolver
from subspan.experiments.results import DONE, SweepFolder, SweepRun, label
from subspan.optim.rule import Rule
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge
from subspan.runtime.errors import Divergence, InputError, RunError
from subspan.runtime.progress import Progress

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_REPORTS = 0.25
resolve = Resolver()  # a child serves one sweep


class Pruned(RunError):
    """A search has given a run up. The arguments are why, and its last validation metrics."""


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell((record.levelno, record.getMessage()))


def prepare() -> str:
    """Pass the library's notes on to the parent, get the imports done, and return "ready"."""
    logging.getLogger("subspan").addHandler(_Forward())
    logging.getLogger("subspan").setLevel(logging.INFO)
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer loads much of torch
    return "ready"


def name_of(run: Resolved) -> str:
    """Return a run's name: a digest of its data, and of every setting that can change its result but epochs."""
    ignored = MAY_CHANGE - {"train.workers", "train.budget"}
    if run.settings.schedule.spans_run:
        ignored.remove("train.epochs")
    settings = run.settings.changed() | {"train.workers": run.settings.train.workers or 1}
    # Defaults are left out, so that a release with a new setting still finds the old runs.
    kept = {key: value for key, value in settings.items() if key not in ignored}
    return hashlib.sha256(json.dumps([kept, run.data], sort_keys=True).encode()).hexdigest()[:12]


def measure_of(run: Resolved) -> tuple[str, Literal["min", "max"]]:
    """Return the validation metric by which runs are compared, and its goal."""
    stop = run.settings.stop
    stop = (
        stop.model_copy(update={"metric": None, "goal": None})
        if stop.metric == EPOCH_LOSS
        else stop
    )
    return (metric := stop.metric or run.metric), stop.goal_for(metric)


def plan(grid: Grid, path: Path, force: bool) -> tuple[str, str, list[tuple[SweepRun, int]]]:
    """Check every cell. Return the metric, its goal, and each distinct run as it stands, with its workers."""
    folder = SweepFolder(path)
    runs = {}
    measures = set()
    for cell in grid.examples():
        try:
            run = resolve(merge(grid.base, cell))
            run.settings.train.check_device()
            _rehearse(run)
        except InputError as error:
            raise InputError(
                f"{error} No run was started. The run at fault has {label(cell)}."
            ) from None
        measures.add(measure_of(run))
        if (name := name_of(run)) not in runs:
            found = (
                SweepRun(cell, "new", str(folder.run(name)))
                if force
                else standing(grid, folder, run, cell)
            )
            if found.epochs > run.settings.train.epochs:
                log.warning(
                    "The run with %s has had %d epochs, more than are asked for now.",
                    label(cell),
                    found.epochs,
                )
            runs[name] = found, run.settings.train.workers or 1
    if len(measures) > 1:
        raise InputError(
            "The runs have different validation metrics, and cannot be compared. Give them one stop.metric."
        )
    if len(runs) < len(grid.cells):
        log.warning("%d cell(s) are the same run as another.", len(grid.cells) - len(runs))
    return *measures.pop(), list(runs.values())


def _rehearse(run: Resolved) -> None:
    """Refuse what would otherwise show only once the run had started."""
    Rule({"any": torch.zeros(1)}, run.settings.optimizer.model_copy(update={"lr_scale": {}}))
    if any(
        stopper.metric not in (None, EPOCH_LOSS)
        for stopper in (run.settings.stop, *run.settings.stop.also)
    ):
        Stopping(run.settings.stop, run.metric).check_metrics(dict.fromkeys(run.metrics(), 0))


def standing(grid: Grid, folder: SweepFolder, run: Resolved, cell: Table) -> SweepRun:
    """Return a run as it stands. It is `new` or `partial` if there is work to do."""
    name = name_of(run)
    found = folder.look(name, cell)
    if found.status in DONE:
        result = RunFolder(folder.run(name)).result()
        return replace(
            found,
            status="partial"
            if result and goes_on(run.settings.train, result)
            else "already_finished",
        )
    # Divergence would only happen again, but a full disk or a fault in the user's code may have been mended.
    may_mend = found.status == "failed" and not folder.has_diverged(name)
    if may_mend or (found.status == "pruned" and not (grid.space and grid.search.prune)):
        return SweepRun(cell, "partial", found.folder)
    return found


def attempt(
    grid: Grid,
    cell: Table,
    path: Path,
    place: Table,
    force: bool,
    waits: bool,
    watcher: Callable[[Path], OnEpoch] | None = None,
) -> SweepRun | None:
    """Bring a cell's run to its end, with the `train` settings of `place`.

    If another sweep has the run in hand, return None, unless this call `waits` for that.
    """
    folder = SweepFolder(path)
    run = resolve(merge(grid.base, cell, {"train": place}))
    name = name_of(run)
    try:
        lock = filelock.FileLock(folder.note(name, "lock")).acquire(blocking=waits)
    except filelock.Timeout:
        return None
    with lock:
        if not force and (found := standing(grid, folder, run, cell)).status not in (
            "new",
            "partial",
        ):
            return found
        folder.note(name).unlink(missing_ok=True)
        try:
            on_epoch = watcher and watcher(folder.run(name))
            run.train(folder.run(name), force=force, on_progress=_Reporter(), on_epoch=on_epoch)
        except Pruned as error:
            folder.save_ending(name, "pruned", *error.args)
        except Divergence as error:  # its advice is for a run on its own
            folder.save_ending(name, "failed", str(error).partition(". ")[0] + ".", diverged=True)
        except Exception as error:
            folder.save_ending(name, "failed", str(error) or repr(error))
            if not isinstance(error, InputError | RunError):
                raise
        return folder.look(name, cell)


class _Reporter:
    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, progress: Progress) -> None:
        if (now := time.perf_counter()) >= self._next:
            self._next = now + _SECONDS_BETWEEN_REPORTS
            tell(progress)
