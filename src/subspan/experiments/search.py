"""A search over ranges, with Optuna.

No study is stored. Each trial builds one from the earlier trials' own files, and draws with a seed of its own. So a
search resumes exactly, and several processes can share it.
"""

import hashlib
import json
from collections.abc import Callable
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
from subspan.engine.epoch import Epoch, OnEpoch
from subspan.experiments import cells
from subspan.experiments.grid import Grid, Range
from subspan.experiments.results import DONE, SweepFolder, SweepRun
from subspan.runs.journal import read_journal
from subspan.runs.settings import Table, merge
from subspan.runtime import files, seeds

_RANDOM_TRIALS = 6
_UNPRUNED_TRIALS = 4


def plan(grid: Grid, path: Path, force: bool) -> tuple[str, str, list[tuple[SweepRun, int]]]:
    """As `cells.plan`. A trial that has not been drawn yet has no settings and no folder."""
    metric, goal, examples = cells.plan(grid, path, force)
    folder = SweepFolder(path)
    runs = []
    for record in _records(grid, folder):
        if record.exists() and not force:
            cell = _cell(grid, files.read_json(record)["drawn"])
            runs.append(cells.standing(grid, folder, cells.resolve(merge(grid.base, cell)), cell))
        else:
            runs.append(SweepRun({}, "new", ""))
    return metric, goal, [(run, max(workers for _, workers in examples)) for run in runs]


def forget(grid: Grid, path: Path) -> None:
    """Drop the trials, so that they are drawn again."""
    for record in _records(grid, SweepFolder(path)):
        record.unlink(missing_ok=True)


def attempt(
    grid: Grid, number: int, path: Path, place: Table, force: bool, waits: bool
) -> SweepRun | None:
    """As `cells.attempt`, for the trial of that number."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder = SweepFolder(path)
    first = cells.resolve(merge(grid.base, grid.examples()[0]))
    (metric, goal) = cells.measure_of(first)
    records = _records(grid, folder)
    seed = seeds.derive(first.settings.train.seed, "trial", number) % 2**32
    study = optuna.create_study(
        direction="minimize" if goal == "min" else "maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS),
        pruner=optuna.pruners.MedianPruner(
            _UNPRUNED_TRIALS, n_warmup_steps=max(1, first.settings.train.epochs // 5)
        ),
    )
    space = {key: _distribution(own) for key, own in grid.space.items()}
    for earlier in (files.read_json(record) for record in records[:number] if record.exists()):
        if (run := folder.look(earlier["name"], {})).status not in ("new", "partial"):
            value = run.valid.get(metric) if run.status in DONE else None
            state = (
                TrialState.PRUNED if value is None else TrialState.COMPLETE
            )  # so a failure counts as the worst
            curve = _curve(Path(run.folder), metric) if run.status != "failed" else {}
            known = {
                "params": earlier["drawn"],
                "distributions": space,
                "intermediate_values": curve,
            }
            study.add_trial(optuna.trial.create_trial(state=state, value=value, **known))
    trial = study.ask(space)
    with filelock.FileLock(records[number].with_suffix(".lock")):
        drawn = (
            files.read_json(records[number])["drawn"] if records[number].exists() else trial.params
        )
        cell = _cell(grid, drawn)
        resolved = cells.resolve(merge(grid.base, cell))
        name = cells.name_of(resolved)
        train = resolved.settings.train
        files.write_json(records[number], {"drawn": drawn, "name": name})
    tell(SweepRun(cell, "running", str(folder.run(name))))
    # With several workers the callback would be copied to each, and a study cannot be.
    prunes = grid.search.prune and (train.workers or 1) == 1
    epochs = train.epochs
    return cells.attempt(
        grid, cell, path, place, force, waits, _pruning(trial, metric, epochs) if prunes else None
    )


def _pruning(trial: optuna.Trial, metric: str, epochs: int) -> Callable[[Path], OnEpoch]:
    def watch(run: Path) -> OnEpoch:
        reported: set[int] = set()

        def on_epoch(epoch: Epoch) -> None:
            if metric not in epoch.valid or epoch.number == epochs:
                return
            news = (
                {epoch.number: epoch.valid[metric]} if reported else _curve(run, metric)
            )  # it may have been resumed
            for number, value in news.items():
                trial.report(value, number)
                reported.add(number)
            if trial.should_prune():
                raise cells.Pruned(f"Behind the median after epoch {epoch.number}.", epoch.valid)

        return on_epoch

    return watch


def _curve(run: Path, metric: str) -> dict[int, float]:
    lines = (line for line in read_journal(run / "metrics.jsonl") if line["event"] == "epoch")
    return {
        line["epoch"]: line["valid"][metric]
        for line in lines
        if line["valid"].get(metric) is not None
    }


def _records(grid: Grid, folder: SweepFolder) -> list[Path]:
    """Return each trial's file. More trials extend a search, while other ranges, settings or data make a new one."""
    identity = [
        cells.name_of(cells.resolve(merge(grid.base, grid.examples()[0]))),
        sorted(map(repr, grid.space.items())),
    ]
    search = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
    return [folder.note(f"trial-{search}-{number}") for number in range(grid.search.trials)]


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):  # by place, since Optuna's choices cannot be lists or tables
        return CategoricalDistribution(range(len(values)))
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _cell(grid: Grid, drawn: Table) -> Table:
    return {
        key: own[drawn[key]] if isinstance(own, list) else drawn[key]
        for key, own in grid.space.items()
    }
