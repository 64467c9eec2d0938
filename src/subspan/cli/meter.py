"""Show progress on standard error: a bar on a terminal, and otherwise a plain line now and then."""

import sys
import threading
import time
from collections.abc import Sequence
from typing import Self

from rich import progress as bars
from rich.console import Console

from subspan.runtime.errors import printable
from subspan.runtime.progress import Progress

SECONDS_BETWEEN_LINES = 4.0
_SECONDS_BETWEEN_FRAMES = 0.2


class Meter:
    """Shows the latest report from a thread of its own, so that a long step is not silent."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        text = bars.TextColumn("{task.description}", markup=False)
        self._bar = bars.Progress(
            text, bars.BarColumn(20), console=console, transient=True, auto_refresh=False
        )
        self._is_live = console.is_terminal
        self._task = self._bar.add_task("")
        self._lock = threading.Lock()
        self._first = self._latest = Progress("Starting", 0, None)
        self._began = self._heard = time.perf_counter()
        self._steps: Sequence[str] = ()
        self._step = 0  # counted from 1
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()
        if self._bar.live.is_started:
            self._bar.stop()

    def plan(self, steps: Sequence[str]) -> None:
        """Show all later reports under these steps, unless they are part of a longer plan."""
        if not self._steps:
            self._steps = steps
            self(Progress(steps[0], 0, None))

    def __call__(self, progress: Progress) -> None:
        with self._lock:
            if progress.label in self._steps[self._step :]:
                self._step = self._steps.index(progress.label) + 1
                if self._thread.is_alive() and not self._is_live:
                    print(self._title(progress.label), file=sys.stderr)
            self._heard = time.perf_counter()
            # A count that goes back is other work under the same name.
            if progress.label != self._latest.label or progress.done < self._latest.done:
                self._first = progress
                self._began = self._heard
            self._latest = progress

    def _run(self) -> None:
        interval = _SECONDS_BETWEEN_FRAMES if self._is_live else SECONDS_BETWEEN_LINES
        while not self._is_over.wait(interval):
            with self._lock:
                progress = self._latest
                text = self.describe(time.perf_counter())
            if not self._is_live:
                print(text, file=sys.stderr)
            elif progress.label != "Starting" or time.perf_counter() - self._began > 2:
                done, total = (progress.done, progress.total) if progress.total else (0, 1)
                self._bar.update(self._task, description=text, completed=done, total=total)
                self._bar.start()
                self._bar.refresh()

    def describe(self, now: float) -> str:
        """Return a line on the latest report."""
        label, done, total, detail = self._latest
        rate = (done - self._first.done) / max(self._heard - self._began, 1e-9)
        parts = [detail]
        if rate and done != total:
            speed = f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s"
            parts.append(f"{rate / 1e6:.1f} MB/s" if detail.endswith("MB") else speed)
        if rate and total and done < total:
            parts.append(f"{done / total:.0%} done, at most {(total - done) / rate:.0f} s left")
        else:
            parts.append(f"{now - self._began:.0f} s so far")
        return printable(f"{self._title(label)}: " + ", ".join(filter(None, parts)))

    def _title(self, label: str) -> str:
        if not self._step:
            return label
        step = self._steps[self._step - 1]
        title = f"{self._step} of {len(self._steps)}: {step.lower()}"
        return title if label == step else f"{title} ({label[:1].lower()}{label[1:]})"
