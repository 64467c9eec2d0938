"""A search over ranges, with Optuna.

No study is stored. Each trial builds one from the files of the earlier trials, and draws with a
seed made from its number. So a search resumes exactly, and several processes can work on it.
"""

from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from subspan.cluster.children import tell
from subspan.engine.hooks import Epoch, OnEpoch
from subspan.experiments import cells
from subspan.experiments.grid import Grid, Range
from subspan.experiments.results import DONE, PENDING, SweepFolder, SweepRun
from subspan.runs.journal import read_journal
from subspan.runs.settings import Table
from subspan.runtime import files, seeds

_RANDOM_TRIALS = 6
_UNPRUNED_TRIALS = 4


def plan(grid: Grid, folder: SweepFolder, force: bool) -> cells.Plan:
    """As `cells.plan`. A trial that has not been drawn yet has no settings and no folder."""
    metric, goal, examples = cells.plan(grid, folder, force)
    runs = []
    for record in _records(grid, folder):
        if record.exists() and not force:
            cell = _cell(grid, files.read_json(record)["drawn"])
            runs.append(cells.standing(grid, folder, cells.resolve_cell(grid, cell), cell))
        else:
            runs.append(SweepRun({}, "new", ""))
    return metric, goal, [(run, max(workers for _, workers in examples)) for run in runs]


def forget(grid: Grid, folder: SweepFolder) -> None:
    """Drop the trials, so that they are drawn again."""
    for record in _records(grid, folder):
        record.unlink(missing_ok=True)


def attempt(
    grid: Grid, number: int, folder: SweepFolder, place: Table, force: bool, waits: bool
) -> SweepRun | None:
    """As `cells.attempt`, for the trial of that number."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    first = cells.resolve_cell(grid, grid.examples()[0])
    metric, goal = first.settings.stop.measure(first.metric)
    records = _records(grid, folder)
    seed = seeds.derive(first.settings.train.seed, "trial", number) % 2**32
    study = optuna.create_study(
        direction="minimize" if goal == "min" else "maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS),
        pruner=optuna.pruners.MedianPruner(
            _UNPRUNED_TRIALS, n_warmup_steps=max(1, first.settings.train.epochs // 5)
        ),
    )
    space = {key: _distribution(values) for key, values in grid.space.items()}
    for earlier in map(files.read_json, filter(Path.exists, records[:number])):
        run = folder.look(earlier["name"], {})
        if run.status in PENDING:
            continue
        value = run.valid.get(metric) if run.status in DONE else None
        study.add_trial(
            optuna.trial.create_trial(
                # A failure counts as pruned, and so as the worst.
                state=TrialState.PRUNED if value is None else TrialState.COMPLETE,
                value=value,
                params=earlier["drawn"],
                distributions=space,
                intermediate_values={} if run.status == "failed" else _curve(run.folder, metric),
            )
        )
    trial = study.ask(space)
    record = records[number]
    with filelock.FileLock(record.with_suffix(".lock")):
        drawn = files.read_json(record)["drawn"] if record.exists() else trial.params
        cell = _cell(grid, drawn)
        resolved = cells.resolve_cell(grid, cell)
        name = cells.name_of(resolved)
        files.write_json(record, {"drawn": drawn, "name": name})
    run = SweepRun(cell, "running", str(folder.run(name)))
    tell(run)
    train = resolved.settings.train
    on_epoch = None
    # With several workers the callback would be copied to each, and a study cannot be.
    if grid.search.prune and (train.workers or 1) == 1:
        on_epoch = _pruning(trial, run.folder, metric, train.epochs)
    return cells.attempt(grid, cell, folder, place, force, waits, on_epoch)


def _pruning(trial: optuna.Trial, run: str, metric: str, epochs: int) -> OnEpoch:
    """Return a callback that gives the run up once it has fallen behind the median."""
    reported: set[int] = set()

    def on_epoch(epoch: Epoch) -> None:
        if metric not in epoch.valid or epoch.number == epochs:
            return
        # The first report is the whole curve so far, since the run may have been resumed.
        news = {epoch.number: epoch.valid[metric]} if reported else _curve(run, metric)
        for number, value in news.items():
            trial.report(value, number)
            reported.add(number)
        if trial.should_prune():
            raise cells.Pruned(f"Behind the median after epoch {epoch.number}.", epoch.valid)

    return on_epoch


def _curve(run: str, metric: str) -> dict[int, float]:
    return {
        line["epoch"]: line["valid"][metric]
        for line in read_journal(Path(run, "metrics.jsonl"))
        if line["event"] == "epoch" and line["valid"].get(metric) is not None
    }


def _records(grid: Grid, folder: SweepFolder) -> list[Path]:
    """Return each trial's file. Other ranges, settings or data make a new search."""
    first = cells.resolve_cell(grid, grid.examples()[0])
    search = cells.digest([cells.name_of(first), sorted(map(repr, grid.space.items()))])
    return [folder.note(f"trial-{search}-{number}") for number in range(grid.search.trials)]


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):  # by place, since Optuna's choices cannot be lists or tables
        return CategoricalDistribution(range(len(values)))
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _cell(grid: Grid, drawn: Table) -> Table:
    return {
        key: values[drawn[key]] if isinstance(values, list) else drawn[key]
        for key, values in grid.space.items()
    }
