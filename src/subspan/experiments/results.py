"""A sweep's folder, and the comparison of its runs. Reading these needs no torch."""

import json
import logging
import math
import statistics
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from subspan.experiments.grid import SEED
from subspan.runs.journal import read_journal
from subspan.runs.settings import Table
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.runtime.version import __version__

log = logging.getLogger(__name__)
FORMAT = 1
DONE = ("finished", "stopped_early", "already_finished")
PENDING = ("new", "partial")
SPLITS = ("valid", "test")
FIGURES = (*SPLITS, "train_seconds", "epochs")


@dataclass(frozen=True)
class SweepRun:
    """One run of a sweep.

    Attributes:
        settings: The settings that the sweep varies, under dotted keys.
        status: As in `Result`, or `failed` or `pruned`. Before the run ends it is `new`, `partial`
            or `running`.
        folder: The path of its run folder, which is an ordinary one.
        valid: Validation metrics of its best weights.
        test: Their test metrics.
        train_seconds: As in `Result`.
        epochs: Whole epochs trained.
        detail: Why it failed or was pruned, or how far it is.
    """

    settings: Table
    status: str
    folder: str
    valid: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    train_seconds: float = 0
    epochs: int = 0
    detail: str = ""


@dataclass(frozen=True)
class Sweep:
    """How a sweep stands. The fields are the keys that `--json` prints.

    Attributes:
        metric: The validation metric by which the runs are compared.
        goal: `min` if lower is better, and otherwise `max`.
        runs: Every run, the best on validation first and failed ones last.
        groups: A dict for each set of runs that differ only in seed. It has their `settings`, the
            number of `runs` and how many are `done`, and under `valid` and `test` the metric's
            `mean` and `std`, and likewise `train_seconds`. Groups whose runs are all done come
            first, best on validation first.
    """

    metric: str
    goal: Literal["min", "max"]
    runs: list[SweepRun]
    groups: list[Table]

    @classmethod
    def of(cls, runs: Iterable[SweepRun], metric: str, goal: Literal["min", "max"]) -> "Sweep":
        """Rank runs by a validation metric, and group those that differ only in seed.

        Args:
            runs: The runs, in the order that breaks ties.
            metric: The metric's name.
            goal: `min` or `max`.

        Returns:
            The comparison.
        """

        def badness(value: float | None) -> float:
            if value is None or math.isnan(value):
                return math.inf
            return value if goal == "min" else -value

        ranked = sorted(runs, key=lambda run: badness(run.valid.get(metric)))
        ranked.sort(key=lambda run: (run.status == "failed", run.status not in DONE))
        alike: dict[str, list[SweepRun]] = {}
        for run in ranked:
            alike.setdefault(json.dumps(seedless(run.settings)), []).append(run)
        groups = []
        for settings, members in alike.items():
            done = [run for run in members if run.status in DONE]
            group = {"settings": json.loads(settings), "runs": len(members), "done": len(done)}
            for split in SPLITS:
                group[split] = _spread([getattr(run, split).get(metric) for run in done])
            group["train_seconds"] = _spread([run.train_seconds for run in done])
            groups.append(group)
        groups.sort(key=lambda g: (g["done"] < g["runs"], badness(g["valid"]["mean"])))
        return cls(metric, goal, ranked, groups)


def at_equal_time(sweep: Sweep) -> Sweep:
    """Rank the runs by their best validation within the training time of the quickest.

    The test metrics are of later weights, so they are left out.
    """
    done = [run for run in sweep.runs if run.status in DONE]
    # A run that stopped early would have done no better with more time.
    whole = [run for run in done if run.status != "stopped_early"] or done
    limit = min((run.train_seconds for run in whole), default=0)
    log.info("Each run counts by its best validation within %.3g s of training.", limit)
    best_of = min if sweep.goal == "min" else max

    def cut(run: SweepRun) -> SweepRun:
        lines = [
            line
            for line in read_journal(Path(run.folder, "metrics.jsonl"))
            if line["event"] == "epoch" and line["seconds"] <= limit
        ]
        measured = [line for line in lines if line["valid"].get(sweep.metric) is not None]
        if len(measured) < 2:  # the first is of the untrained model
            log.warning("%s was not yet validated by then, and has no score.", label(run.settings))
            measured = []
        best = best_of(measured, key=lambda line: line["valid"][sweep.metric], default={})
        seconds = min(run.train_seconds, limit)
        epochs = lines[-1]["epoch"] if lines else 0
        return replace(
            run, valid=best.get("valid", {}), test={}, train_seconds=seconds, epochs=epochs
        )

    runs = [cut(run) if run in done else run for run in sweep.runs]
    return Sweep.of(runs, sweep.metric, sweep.goal)


def seedless(settings: Table) -> Table:
    """Return what a run has in common with its repeats under other seeds."""
    return {key: value for key, value in settings.items() if key != SEED}


def as_named_rows(nested: Table) -> Table:
    """Flatten two levels of metrics into rows of a table, with names such as `filtered, head`."""
    return {
        f"{first}, {second}": metrics
        for first, inner in nested.items()
        for second, metrics in inner.items()
    }


def as_text(value: Any) -> str:
    """Write a value briefly."""
    if isinstance(value, float):
        if abs(value) < 1000:
            return f"{value:.4g}"
        return f"{value:.0f}" if abs(value) < 1e7 else f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value)


def label(settings: Table) -> str:
    """Write some settings briefly."""
    return " ".join(f"{key}={as_text(value)}" for key, value in settings.items())


def _spread(values: list[Any]) -> dict[str, float | None]:
    values = [value for value in values if value is not None and math.isfinite(value)]
    return {
        "mean": statistics.fmean(values) if values else None,
        "std": statistics.stdev(values) if len(values) > 1 else None,
    }


class SweepFolder:
    """A sweep on disk.

    `sweep.json` lists the latest grid's runs, which lie in `runs`. `notes` has their locks and
    failures.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = path / "sweep.json"

    def exists(self) -> bool:
        """Say whether a sweep has been started here."""
        return self._index.is_file()

    def require_ours(self) -> None:
        """Refuse a folder that holds something else."""
        expected = {"runs", "notes", "sweep.json", "sweep.json" + files.PARTIAL}
        if self.exists():
            self.index()
        elif files.holds_other_than(self.path, expected):
            raise InputError(
                f"{self.path} exists and is not a sweep's folder. Choose a new or empty one."
            )

    def run(self, name: str) -> Path:
        """Return a run's folder."""
        return self.path / "runs" / name

    def note(self, name: str, suffix: str = "json") -> Path:
        """Return the file for something known of a run or a trial."""
        return self.path / "notes" / f"{name}.{suffix}"

    def index(self) -> Table:
        """Return the `metric`, its `goal`, and the `settings` and `name` of each of the `runs`."""
        index = files.read_json(self._index)
        if isinstance(index.get("format"), int) and index["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {index['format']}, from a newer subspan. Upgrade subspan."
            )
        with suppress(KeyError, TypeError, AttributeError):
            runs = index["runs"]
            if all(run["name"].isalnum() and isinstance(run["settings"], dict) for run in runs):
                return {key: index[key] for key in ("metric", "goal", "runs")}
        raise InputError(
            f"{self._index} is damaged. Delete it and sweep again; finished runs are kept."
        )

    def save_index(self, sweep: Sweep) -> None:
        """Record which runs make up the sweep."""
        if not files.can_write(self.path / "notes"):
            raise InputError(f"Cannot write to {self.path}. Choose another folder.")
        runs = [
            {"settings": run.settings, "name": Path(run.folder).name}
            for run in sweep.runs
            if run.folder
        ]
        index = {
            "format": FORMAT,
            "subspan": __version__,
            "metric": sweep.metric,
            "goal": sweep.goal,
            "runs": runs,
        }
        with FileLock(self.note("index", "lock")):
            files.write_json(self._index, index)

    def save_ending(
        self,
        name: str,
        status: str,
        detail: str,
        valid: Table | None = None,
        diverged: bool = False,
    ) -> None:
        """Record why a run has no result."""
        ending = {"status": status, "detail": detail, "valid": valid or {}, "diverged": diverged}
        files.write_json(self.note(name), ending)

    def has_diverged(self, name: str) -> bool:
        """Say whether that is how a run ended."""
        try:
            return files.read_json(self.note(name)).get("diverged") is True
        except InputError:
            return False

    def look(self, name: str, settings: Table) -> SweepRun:
        """Return a run as it stands on disk."""
        folder = self.run(name)
        run = SweepRun(settings, "new", str(folder))
        try:
            if self.note(name).exists():
                note = files.read_json(self.note(name))
                return replace(run, **{key: note[key] for key in ("status", "valid", "detail")})
            if (folder / "result.json").exists():
                result = files.read_json(folder / "result.json")
                return replace(run, **{key: result[key] for key in ("status", *FIGURES)})
        except (InputError, KeyError) as error:
            return replace(run, status="failed", detail=f"Its files are damaged: {error}")
        return replace(run, status="partial") if (folder / "run.json").exists() else run

    def load(self) -> Sweep:
        """Return the sweep as it stands on disk."""
        index = self.index()
        runs = [self.look(run["name"], run["settings"]) for run in index["runs"]]
        return Sweep.of(runs, index["metric"], index["goal"])
