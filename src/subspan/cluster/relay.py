"""Carry a worker's progress and notes to Spark's driver. They go by a file, which needs no port."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from subspan.runtime import progress
from subspan.runtime.progress import OnProgress, Progress

_SECONDS_BETWEEN_REPORTS = 0.25


class Relay:
    """The driver's end. It makes the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.loss = ""
        """What a worker has said of losing another."""
        self._read = 0
        path.touch()

    def pass_on(self, on_progress: OnProgress | None) -> None:
        """Report and log whatever has been written since the last call."""
        with self.path.open("rb") as file:  # anew each time, or NFS would not show the rest
            file.seek(self._read)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._read += len(line) + 1
            kind, *values = json.loads(line)
            if kind == "note":
                name, level, text = values
                logging.getLogger(name).log(level, "%s", text)
            elif kind == "loss":
                (self.loss,) = values
            elif kind == "stage":
                progress.report_stage(Progress(*values))
            elif on_progress:
                on_progress(Progress(*values))


class _Writer(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._label = ""
        self._next_report = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if stage := getattr(record, "progress", None):
            self.report(stage, "stage")
        else:
            _write(self._path, "note", record.name, record.levelno, record.getMessage())

    def report(self, done: Progress, kind: str = "progress") -> None:
        if time.monotonic() >= self._next_report or done.label != self._label:
            self._label = done.label
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            _write(self._path, kind, *done)


def _write(path: Path, *values: Any) -> None:
    with suppress(OSError), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(values, default=int) + "\n")


def report_loss(path: Path, message: str) -> None:
    """Tell the driver that a worker is lost. Spark takes minutes to give up on a silent machine."""
    _write(path, "loss", message)


@contextmanager
def relaying(path: Path) -> Iterator[OnProgress]:
    """The worker's end: write the log to a Relay's file, and yield a callback that does too."""
    writer = _Writer(path)
    log = logging.getLogger("subspan")
    log.setLevel(logging.DEBUG)
    log.addHandler(writer)
    try:
        yield writer.report
    finally:
        log.removeHandler(writer)
