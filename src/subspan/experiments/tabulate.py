"""A run or a sweep as tables."""

from pathlib import Path
from typing import Any

import polars as pl

from subspan.engine.stopping import StopperSettings
from subspan.experiments.results import FIGURES, Sweep, SweepFolder, SweepRun, as_text
from subspan.runs.folder import RunFolder
from subspan.runs.journal import read_journal
from subspan.runs.settings import PathLike, Table, flatten
from subspan.runtime.errors import InputError

_POINT = {
    "run": pl.String,
    "step": pl.Int64,
    "epoch": pl.Int64,
    "seconds": pl.Float64,
    "metric": pl.String,
    "value": pl.Float64,
}


def load(folder: PathLike) -> Sweep:
    """Open a sweep's folder, or a run's as a sweep of one."""
    sweep = SweepFolder(Path(folder))
    if sweep.exists():
        return sweep.load()
    run = RunFolder(sweep.path)
    if not run.exists():
        raise InputError(
            f"{folder} is neither a run's folder nor a sweep's. "
            "Give one that training or a sweep wrote."
        )
    description = run.description()
    result = run.result() or {}
    stop = description["settings"].get("stop", {})
    stopper = StopperSettings.parse({key: stop.get(key) for key in ("metric", "goal")}, "stop")
    metric, goal = stopper.measure("mrr" if description["kind"] == "kg" else "loss")
    figures = {key: result[key] for key in FIGURES if key in result}
    only = SweepRun({}, result.get("status", "partial"), str(folder), **figures)
    return Sweep.of([only], metric, goal)


def results(folder: PathLike) -> pl.DataFrame:
    """Tabulate how the runs of a sweep ended, or how one run did.

    Args:
        folder: A sweep's folder, or a run's.

    Returns:
        A row for each run, the best on validation first. The columns are `run`, each setting that
        the sweep varies, `status`, `epochs`, `train_seconds`, metrics such as `valid.loss`, and
        `folder`.

    Raises:
        InputError: If the folder holds neither a sweep nor a run.

    Example:
        >>> import tempfile, subspan
        >>> with tempfile.TemporaryDirectory() as run:
        ...     result = subspan.train({"task": "regression"}, run, epochs=1)
        ...     results(run).select("status", "epochs").rows()
        [('finished', 1)]
    """
    runs = load(folder).runs
    rows = [
        {
            "run": name_of(run),
            **run.settings,
            "status": run.status,
            "epochs": run.epochs,
            "train_seconds": float(run.train_seconds),
            **flatten({"valid": run.valid, "test": run.test}),
            "folder": run.folder,
        }
        for run in runs
    ]
    varied = [key for run in runs for key in run.settings]
    keys = dict.fromkeys(["run", *varied, *(key for row in rows for key in row)])
    return pl.DataFrame([_column(key, [row.get(key) for row in rows]) for key in keys])


def curves(folder: PathLike) -> pl.DataFrame:
    """Tabulate every number that a run or a sweep has logged, in long form for plotting.

    Args:
        folder: A sweep's folder, or a run's.

    Returns:
        A row for each number, with the columns `run`, `step`, `epoch`, `seconds`, `metric` and
        `value`. Metrics are named like `valid.loss` and `step.lr`. `seconds` is training time, and
        is known only at the ends of epochs.

    Raises:
        InputError: If the folder holds neither a sweep nor a run, or a log is damaged.

    Example:
        >>> import tempfile, subspan
        >>> with tempfile.TemporaryDirectory() as run:
        ...     result = subspan.train({"task": "regression"}, run, epochs=2)
        ...     curves(run).filter(metric="valid.loss")["epoch"].to_list()
        [0, 1, 2]
    """
    rows = []
    for run in load(folder).runs:
        name = name_of(run)
        for line in read_journal(Path(run.folder, "metrics.jsonl")):
            seconds = line["seconds"] if line["event"] == "epoch" else None
            for metric, value in _numbers(line).items():
                if isinstance(value, int | float):
                    rows.append((name, line["step"], line["epoch"], seconds, metric, value))
    return pl.DataFrame(rows, _POINT, orient="row")


def name_of(run: SweepRun) -> str:
    """Return the name of a run's folder."""
    return Path(run.folder).resolve().name


def _numbers(line: Table) -> Table:
    if line["event"] == "step":
        return {f"step.{key}": line.get(key) for key in ("loss", "lr", "gradient_norm")}
    if line["event"] == "epoch":
        return flatten(
            {"train": line["train"] | {"epoch_loss": line["epoch_loss"]}, "valid": line["valid"]}
        )
    if line["event"] != "outer":
        return {}
    numbers = {"seconds": line["seconds"], "bytes": line["bytes"]}
    numbers |= {f"loss.worker {rank}": loss for rank, loss in enumerate(line["worker_losses"])}
    for batch in ("search", "check"):
        before, after = line.get(f"{batch}_loss", (None, None))
        if before and after is not None:
            numbers[f"gain.{batch}"] = (before - after) / abs(before)
    for direction, alphas in line.get("alpha", {}).items():
        if None not in alphas:
            numbers[f"alpha.{direction}"] = sum(alphas) / len(alphas)
    if "accepted" in line:
        numbers["accepted"] = float(line["accepted"])
    return flatten(numbers, "outer.")


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({bool}, {int}, {str}):
        return pl.Series(name, values)
    if kinds <= {int, float}:
        return pl.Series(name, values, pl.Float64, strict=False)
    return pl.Series(name, [None if value is None else as_text(value) for value in values])
