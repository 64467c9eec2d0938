"""Sweeps, as text."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from subspan.cli.meter import SECONDS_BETWEEN_LINES
from subspan.cli.output import show_table
from subspan.experiments.results import Sweep, SweepRun, as_text, label
from subspan.runtime.errors import printable

_PLANS = {"new": "train", "partial": "resume"}


@contextmanager
def live_table() -> Iterator[Callable[[list[SweepRun]], None]]:
    """Yield a callback that shows the running runs on a terminal, or else counts now and then."""
    console = Console(stderr=True)
    due = time.perf_counter() + SECONDS_BETWEEN_LINES
    live = Live(console=console, transient=True, refresh_per_second=4)

    def show(runs: list[SweepRun]) -> None:
        nonlocal due
        if console.is_terminal:
            table = Table(_counts(runs), "", box=None)
            for run in runs:
                if run.status == "running":
                    table.add_row(Text(printable(label(run.settings))), Text(printable(run.detail)))
            live.update(table)
            live.start()
        elif time.perf_counter() >= due:
            due = time.perf_counter() + SECONDS_BETWEEN_LINES
            print(_counts(runs), file=sys.stderr)

    try:
        yield show
    finally:
        if live.is_started:
            live.stop()


def show_plan(sweep: Sweep) -> None:
    """Print what a sweep would do."""
    rows = [
        [_PLANS.get(r.status, "skip"), r.status, label(r.settings) or "to be drawn", r.folder]
        for r in sweep.runs
    ]
    show_table(["would", "status", "settings", "folder"], rows)


def show_sweep(sweep: Sweep) -> None:
    """Print the comparison."""
    keys = list(dict.fromkeys(key for group in sweep.groups for key in group["settings"]))
    rows = []
    for group in sweep.groups:
        settings = [as_text(group["settings"].get(key, "")) for key in keys]
        done = f"{group['done']} of {group['runs']}"
        scores = _spread(**group["valid"]), _spread(**group["test"])
        seconds = group["train_seconds"]["mean"]
        rows.append([*settings, done, *scores, "" if seconds is None else f"{seconds:.3g}"])
    show_table([*keys, "done", f"valid {sweep.metric}", f"test {sweep.metric}", "seconds"], rows)
    for run in sweep.runs:
        if run.status == "failed":
            print(printable(f"Failed: {label(run.settings)}. {run.detail}"))
    best = sweep.runs[0]
    winner = f" The best single run is {best.folder}." if best.valid else ""
    print(f"{_counts(sweep.runs)}.{winner}")


def _spread(mean: float | None, std: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:.4g}" if std is None else f"{mean:.4g} ± {std:.2g}"


def _counts(runs: list[SweepRun]) -> str:
    counts = Counter(run.status.replace("_", " ") for run in runs)
    return f"{len(runs)} run(s): " + ", ".join(
        f"{count} {status}" for status, count in counts.items()
    )
