"""A run or a sweep as tables."""

from pathlib import Path
from typing import Any

import polars as pl

from subspan.engine.stopping import EPOCH_LOSS, StopperSettings
from subspan.experiments.results import Sweep, SweepFolder, SweepRun, as_text
from subspan.runs.folder import RunFolder
from subspan.runs.journal import read_journal
from subspan.runs.settings import PathLike, Table, flatten
from subspan.runtime.errors import InputError

_POINT = {"run": pl.String, "step": pl.Int64, "epoch": pl.Int64, "seconds": pl.Float64}


def load(folder: PathLike) -> Sweep:
    """Open a sweep's folder, or a run's as a sweep of one."""
    if (sweep := SweepFolder(Path(folder))).exists():
        return sweep.load()
    if not (run := RunFolder(Path(folder))).exists():
        raise InputError(
            f"{folder} is neither a run's folder nor a sweep's. Give one that was written with --out."
        )
    description = run.description()
    result = run.result() or {"status": "partial"}
    stop = description["settings"].get("stop", {})
    own = (
        {}
        if stop.get("metric") == EPOCH_LOSS
        else {key: stop.get(key) for key in ("metric", "goal")}
    )
    stopper = StopperSettings.parse(own, "stop")
    metric = stopper.metric or ("mrr" if description["kind"] == "kg" else "loss")
    figures = {
        key: result[key] for key in ("valid", "test", "train_seconds", "epochs") if key in result
    }
    return Sweep.of(
        [SweepRun({}, result.get("status", "partial"), str(folder), **figures)],
        metric,
        stopper.goal_for(metric),
    )


def results(folder: PathLike) -> pl.DataFrame:
    """Return a row for each run of a sweep, best first, or for one run: its varied settings, status and metrics."""
    runs = load(folder).runs
    rows = [
        {
            "run": name_of(run),
            **run.settings,
            "status": run.status,
            "epochs": run.epochs,
            "train_seconds": float(run.train_seconds),
        }
        | flatten({"valid": run.valid, "test": run.test})
        | {"folder": run.folder}
        for run in runs
    ]
    keys = dict.fromkeys(
        [
            "run",
            *(key for run in runs for key in run.settings),
            *(key for row in rows for key in row),
        ]
    )
    return pl.DataFrame([_column(key, [row.get(key) for row in rows]) for key in keys])


def curves(folder: PathLike) -> pl.DataFrame:
    """Return all that was logged of a run or a sweep: `run`, `step`, `epoch`, `seconds`, `metric` and `value`.

    `seconds` is training time, and is known at the ends of epochs. Metrics are named like `valid.loss`.
    """
    rows = [
        (
            name,
            line["step"],
            line["epoch"],
            line["seconds"] if line["event"] == "epoch" else None,
            key,
            value,
        )
        for name, path in ((name_of(run), Path(run.folder)) for run in load(folder).runs)
        for line in read_journal(path / "metrics.jsonl")
        for key, value in _numbers(line).items()
        if isinstance(value, int | float)
    ]
    return pl.DataFrame(rows, {**_POINT, "metric": pl.String, "value": pl.Float64}, orient="row")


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
    numbers |= {
        f"alpha.{name}": sum(own) / len(own)
        for name, own in line.get("alpha", {}).items()
        if None not in own
    }
    return flatten(
        {"outer": numbers | {"accepted": float(line["accepted"]) if "accepted" in line else None}}
    )


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({bool}, {int}, {str}):
        return pl.Series(name, values)
    if kinds <= {int, float}:
        return pl.Series(name, values, pl.Float64, strict=False)
    return pl.Series(name, [None if value is None else as_text(value) for value in values])
