"""All that is printed. Results go to standard output; progress and notes to standard error."""

import json
import logging
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.cells import cell_len

from subspan.cli.meter import Meter
from subspan.cli.spelling import as_flags
from subspan.runtime.errors import printable
from subspan.runtime.files import strict_json
from subspan.runtime.machine import is_follower
from subspan.runtime.progress import OnProgress, stages

if TYPE_CHECKING:
    import polars as pl

    from subspan.engine.run import Result

_REASONS = {
    "epochs": "all epochs done",
    "budget": "time budget spent",
    "data_ended": "the data ended",
    "hook": "a hook stopped it",
    "patience": "no more improvement",
    "rising_loss": "the loss kept rising",
}


T = TypeVar("T")
_closing_notes: list[str] = []


class _Notes(logging.Handler):
    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self._meter = meter

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        if progress := getattr(record, "progress", None):
            self._meter(progress)
        elif steps := getattr(record, "steps", None):
            self._meter.plan(steps)
        elif getattr(record, "closing", False):
            _closing_notes.append(printable(as_flags(record.getMessage())))
        else:
            print(prefix + printable(as_flags(record.getMessage())), file=sys.stderr)


def show_closing_notes(as_json: bool) -> None:
    """Print the notes that are about an answer, and belong after it."""
    while _closing_notes:
        print(
            f"\n{textwrap.fill(_closing_notes.pop(0), 100)}", file=sys.stderr if as_json else None
        )


@contextmanager
def working(with_meter: bool = True) -> Iterator[OnProgress]:
    """Show the library's notes and progress during a block, and what the user's code prints."""
    log = logging.getLogger("subspan")
    log.setLevel(logging.ERROR if is_follower() else logging.INFO)
    stages.setLevel(logging.DEBUG)
    meter = Meter()
    is_shown = with_meter and not is_follower()
    notes = _Notes(meter)
    log.addHandler(notes)
    try:
        with redirect_stdout(sys.stderr), meter if is_shown else nullcontext():
            yield meter
    finally:
        log.removeHandler(notes)
        stages.setLevel(logging.NOTSET)


def run(work: Callable[[OnProgress], T], with_meter: bool = True) -> T:
    """Return the result of a call to the library, and show its notes and progress meanwhile."""
    with working(with_meter) as on_progress:
        return work(on_progress)


def show_json(value: Any) -> None:
    """Print one JSON document."""
    print(json.dumps(strict_json(value), indent=2))


def show_records(table: "pl.DataFrame") -> None:
    """Print a table as a JSON list, a row to a line, without building it all in memory."""
    print("[")
    for i, row in enumerate(table.iter_rows(named=True), 1):
        print(json.dumps(strict_json(row), default=str), end=",\n" if i < table.height else "\n")
    print("]")


def show_lines(table: "pl.DataFrame") -> None:
    """Print names with tabs between them, escaping only what would break a line or a terminal."""
    import polars as pl

    codes = [*range(32), *range(127, 160)] if sys.stdout.isatty() else b"\t\n\r"
    escapes = {chr(code): repr(chr(code))[1:-1] for code in codes}
    line = pl.concat_str(pl.all().str.replace_many(escapes), separator="\t")
    for block in table.iter_slices(2**16):
        print("\n".join(block.select(line).to_series()))


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns. Names are never cut or read as markup, and hold no terminal codes."""
    table = list(rows)
    is_text = [isinstance(value, str) for value in table[0]]
    lines = [[_as_cell(value) for value in row] for row in (header, *table)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for cell, width, is_left in zip(line, widths, is_text, strict=True):
            gap = " " * (width - cell_len(cell))
            cells.append(cell + gap if is_left else gap + cell)
        print("  ".join(cells).rstrip())


def _as_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if abs(value) >= 100:
            return f"{value:.1f}"
        return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
    return printable("" if value is None else str(value))


def show_metrics(rows: Mapping[str, Mapping[str, float]]) -> None:
    """Print named sets of metrics, leaving out the empty ones."""
    if names := list(dict.fromkeys(name for metrics in rows.values() for name in metrics)):
        show_table(
            ["", *names],
            ([label, *map(metrics.get, names)] for label, metrics in rows.items() if metrics),
        )


def show_result(result: "Result", out: Path | str, as_json: bool) -> None:
    """Print how a run ended."""
    if as_json:
        show_json(asdict(result))
        return
    if choice := getattr(result, "choice", None):
        print(f"Chose {choice['model']}. {choice['reason']}")
    opening = "Already trained" if result.status == "already_finished" else "Trained"
    epochs = "1 epoch" if result.epochs == 1 else f"{result.epochs} epochs"
    time_and_reason = f"in {result.train_seconds:.1f} s ({_REASONS[result.reason]})"
    if hasattr(result, "parts"):  # a blend's epochs are those of only some of its stages
        print(f"{opening} {time_and_reason}. {out} holds the model.")
    else:
        served = f"{out} holds the weights of epoch {result.best_epoch}"
        print(f"{opening} for {epochs} {time_and_reason}. {served}.")
    parts = {f"test, {name} alone": row for name, row in getattr(result, "parts", {}).items()}
    tests = {"test": result.test, **parts, "test, baseline": result.baseline}
    show_metrics({"valid": result.valid, **tests})
