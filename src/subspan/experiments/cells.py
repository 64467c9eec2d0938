"""What a sweep's child processes do: name each cell's run, and bring one to its end.

A cell is one combination of the values in a grid, such as `{"optimizer.lr": 0.1, "train.seed": 2}`.
Laid over the grid's base configuration, it gives one run. That run's folder is named by a digest of
its settings and data, not by its place in the grid, so an edited grid finds its old runs again.
"""

import hashlib
import json
import logging
import time
from dataclasses import replace

import filelock
import torch

from subspan.cluster.children import tell
from subspan.engine.hooks import OnEpoch
from subspan.engine.position import goes_on
from subspan.engine.settings import MAY_CHANGE
from subspan.engine.stopping import EPOCH_LOSS, Stopping
from subspan.experiments.grid import Grid
from subspan.experiments.registry import Resolved, Resolver
from subspan.experiments.results import DONE, PENDING, SweepFolder, SweepRun, label
from subspan.optim.rule import Rule
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge
from subspan.runtime.errors import Divergence, InputError, RunError
from subspan.runtime.progress import Progress

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_REPORTS = 0.25
resolve = Resolver()  # a child serves one sweep
Plan = tuple[str, str, list[tuple[SweepRun, int]]]
"""The metric, its goal, and each distinct run as it stands, with its number of workers."""


class Pruned(RunError):
    """A search has given a run up. The arguments are why, and its last validation metrics."""


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell((record.levelno, record.getMessage()))


def prepare() -> str:
    """Pass the library's notes on to the parent, get the imports done, and return "ready"."""
    library = logging.getLogger("subspan")
    library.addHandler(_Forward())
    library.setLevel(logging.INFO)
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer loads much of torch
    return "ready"


def resolve_cell(grid: Grid, cell: Table) -> Resolved:
    """Return the run that a cell gives."""
    return resolve(merge(grid.base, cell))


def digest(identity: object) -> str:
    """Return a short name for anything that is fit for JSON."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def name_of(run: Resolved) -> str:
    """Digest a run's data, and every setting but epochs that can change its result."""
    ignored = MAY_CHANGE - {"train.workers", "train.budget"}
    if run.settings.schedule.spans_run:
        ignored.remove("train.epochs")
    settings = run.settings.changed() | {"train.workers": run.settings.train.workers or 1}
    # Defaults are left out, so that a release with a new setting still finds the old runs.
    kept = {key: value for key, value in settings.items() if key not in ignored}
    return digest([kept, run.data])


def plan(grid: Grid, folder: SweepFolder, force: bool) -> Plan:
    """Check every cell, and find out how its run stands."""
    runs = {}
    measures = set()
    for cell in grid.examples():
        try:
            run = resolve_cell(grid, cell)
            run.settings.train.check_device()
            _rehearse(run)
        except InputError as error:
            raise InputError(
                f"{error} No run was started. The run at fault has {label(cell)}."
            ) from None
        measures.add(run.settings.stop.measure(run.metric))
        name = name_of(run)
        if name not in runs:
            if force:
                found = SweepRun(cell, "new", str(folder.run(name)))
            else:
                found = standing(grid, folder, run, cell)
            if found.epochs > run.settings.train.epochs:
                log.warning(
                    "The run with %s has had %d epochs, more than are asked for now.",
                    label(cell),
                    found.epochs,
                )
            runs[name] = found, run.settings.train.workers or 1
    if len(measures) > 1:
        raise InputError(
            "The runs have different validation metrics, and cannot be compared. "
            "Give them one stop.metric."
        )
    if len(runs) < len(grid.cells):
        log.warning("%d cell(s) are the same run as another.", len(grid.cells) - len(runs))
    return *measures.pop(), list(runs.values())


def _rehearse(run: Resolved) -> None:
    """Refuse what would otherwise show only once the run had started."""
    Rule({"any": torch.zeros(1)}, run.settings.optimizer.model_copy(update={"lr_scale": {}}))
    stop = run.settings.stop
    if any(stopper.metric not in (None, EPOCH_LOSS) for stopper in stop.stoppers):
        Stopping(stop, run.metric).check_metrics(dict.fromkeys(run.metrics(), 0))


def standing(grid: Grid, folder: SweepFolder, run: Resolved, cell: Table) -> SweepRun:
    """Return a run as it stands. It is `new` or `partial` if there is work to do."""
    name = name_of(run)
    found = folder.look(name, cell)
    if found.status in DONE:
        result = RunFolder(folder.run(name)).result()
        has_more = result and goes_on(run.settings.train, result)
        return replace(found, status="partial" if has_more else "already_finished")
    # Divergence would only happen again, but a full disk or the user's code may have been mended.
    may_mend = found.status == "failed" and not folder.has_diverged(name)
    if may_mend or (found.status == "pruned" and not (grid.space and grid.search.prune)):
        return SweepRun(cell, "partial", found.folder)
    return found


def attempt(
    grid: Grid,
    cell: Table,
    folder: SweepFolder,
    place: Table,
    force: bool,
    waits: bool,
    on_epoch: OnEpoch | None = None,
) -> SweepRun | None:
    """Bring a cell's run to its end, with the `train` settings of `place`.

    If another sweep has the run in hand, return None, unless this call `waits` for that.
    """
    run = resolve(merge(grid.base, cell, {"train": place}))
    name = name_of(run)
    try:
        lock = filelock.FileLock(folder.note(name, "lock")).acquire(blocking=waits)
    except filelock.Timeout:
        return None
    with lock:
        if not force:
            found = standing(grid, folder, run, cell)
            if found.status not in PENDING:
                return found
        folder.note(name).unlink(missing_ok=True)
        try:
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
    """Passes a run's progress on to the parent, a few times a second."""

    _next = 0.0

    def __call__(self, progress: Progress) -> None:
        now = time.perf_counter()
        if now >= self._next:
            self._next = now + _SECONDS_BETWEEN_REPORTS
            tell(progress)
