"""A sweep's folder, and the comparison of its runs. Reading these needs no torch."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from subspan.experiments.grid import SEED
from subspan.runs.settings import Table
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.runtime.version import __version__

FORMAT = 1
DONE = ("finished", "stopped_early", "already_finished")
_FIGURES = ("valid", "test", "train_seconds", "epochs")


@dataclass(frozen=True)
class SweepRun:
    """One run of a sweep."""

    settings: Table
    """Those that the sweep varies, under dotted keys."""
    status: str
    """As in `Result`, or `failed` or `pruned`. Before it ends: `new`, `partial` or `running`."""
    folder: str
    valid: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    train_seconds: float = 0
    epochs: int = 0
    detail: str = ""
    """Why it failed, or how far it is."""


@dataclass(frozen=True)
class Sweep:
    """How a sweep stands. The fields are the keys that `--json` prints."""

    metric: str
    goal: Literal["min", "max"]
    runs: list[SweepRun]
    """The best on validation first, and failed ones last."""
    groups: list[Table]
    """For the runs that differ only in seed: `settings`, how many of the `runs` are `done`, and the `mean` and `std` of
    the metric on `valid` and `test`. The best on validation is first, among those whose runs are all done."""

    @classmethod
    def of(cls, runs: Iterable[SweepRun], metric: str, goal: Literal["min", "max"]) -> "Sweep":
        """Rank and group runs."""

        def badness(value: float | None) -> float:
            return (
                math.inf
                if value is None or math.isnan(value)
                else value
                if goal == "min"
                else -value
            )

        ranked = sorted(
            runs,
            key=lambda r: (
                r.status == "failed",
                r.status not in DONE,
                badness(r.valid.get(metric)),
            ),
        )
        alike: dict[str, list[SweepRun]] = {}
        for run in ranked:
            alike.setdefault(
                json.dumps({k: v for k, v in run.settings.items() if k != SEED}), []
            ).append(run)
        groups = []
        for settings, own in alike.items():
            done = [run for run in own if run.status in DONE]
            spreads = {
                split: _spread([getattr(r, split).get(metric) for r in done])
                for split in ("valid", "test")
            }
            groups.append(
                {"settings": json.loads(settings), "runs": len(own), "done": len(done), **spreads}
            )
        groups.sort(
            key=lambda group: (group["done"] < group["runs"], badness(group["valid"]["mean"]))
        )
        return cls(metric, goal, ranked, groups)


def as_text(value: Any) -> str:
    """Write a value briefly."""
    if isinstance(value, float):
        return (
            f"{value:.4g}"
            if abs(value) < 1000
            else f"{value:.0f}"
            if abs(value) < 1e7
            else f"{value:.3g}"
        )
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
    """`sweep.json` lists the latest grid's runs, which lie in `runs`. `notes` has their locks and failures."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = path / "sweep.json"

    def exists(self) -> bool:
        """Say whether a sweep has been started here."""
        return self._index.is_file()

    def require_ours(self) -> None:
        """Refuse a folder that holds something else."""
        own = {"runs", "notes", "sweep.json", "sweep.json" + files.PARTIAL, ".DS_Store"}
        if self.exists():
            self.index()
        elif self.path.exists() and (
            not self.path.is_dir() or {entry.name for entry in self.path.iterdir()} - own
        ):
            raise InputError(
                f"{self.path} exists and is not a sweep's folder. Choose a new or empty one for --out."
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
        try:
            if all(
                run["name"].isalnum() and isinstance(run["settings"], dict) for run in index["runs"]
            ):
                return {key: index[key] for key in ("metric", "goal", "runs")}
        except (KeyError, TypeError, AttributeError):
            pass
        raise InputError(
            f"{self._index} is damaged. Delete it and sweep again; finished runs are kept."
        )

    def save_index(self, sweep: Sweep) -> None:
        """Record which runs make up the sweep."""
        if not files.can_write(self.path / "notes"):
            raise InputError(f"Cannot write to {self.path}. Choose another --out.")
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
        note = self.note(name)
        try:
            if note.exists():
                noted = files.read_json(note)
                return SweepRun(
                    settings, noted["status"], str(folder), noted["valid"], detail=noted["detail"]
                )
            if (folder / "result.json").exists():
                result = files.read_json(folder / "result.json")
                return SweepRun(
                    settings, result["status"], str(folder), *(result[key] for key in _FIGURES)
                )
        except (InputError, KeyError) as error:
            return SweepRun(
                settings, "failed", str(folder), detail=f"Its files are damaged: {error}"
            )
        return SweepRun(
            settings, "partial" if (folder / "run.json").exists() else "new", str(folder)
        )

    def load(self) -> Sweep:
        """Return the sweep as it stands on disk."""
        index = self.index()
        return Sweep.of(
            (self.look(run["name"], run["settings"]) for run in index["runs"]),
            index["metric"],
            index["goal"],
        )
