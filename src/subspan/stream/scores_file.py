"""The scores file. It grows by whole rows, and a resume cuts it back to the last checkpoint."""

import logging
import mmap
import sys
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from subspan.runs import outputs
from subspan.runtime.errors import InputError
from subspan.runtime.files import flush_descriptor
from subspan.stream.rarity import Rarity
from subspan.stream.summary import Summary
from subspan.tables import save

log = logging.getLogger(__name__)
FORMATS = ("csv", "jsonl")
STDOUT = Path("-")
_OF_EVERY_FILE = ["score", "contributors", "problem"]
_TYPES = {"rarity": pl.Float32(), "alert": pl.Boolean()}
_ADDED = list(_TYPES)  # after those. A file that is appended to may lack them.
RESERVED_COLUMNS = ("line", *_OF_EVERY_FILE, "_day", "_is_positive")
_PROBLEMS_SHOWN = 20


def holds_scores(path: Path) -> bool:
    """Say whether a file is a scores file."""
    columns = outputs.columns_of(path)
    return columns[:1] == ["line"] and _kept_and_added(columns)[0][-3:] == _OF_EVERY_FILE


def _kept_and_added(columns: list[str]) -> tuple[list[str], list[str]]:
    """Split a file's columns after `problem`."""
    count = next((count for count in (2, 1) if columns[-count:] == _ADDED[:count]), 0)
    return columns[: len(columns) - count], _ADDED[:count]


class Scores:
    """Writes a row for each event. `passed` is as `Layout.passed` returns it."""

    def __init__(
        self,
        path: Path,
        source: str,
        passed: Mapping[str, pl.Expr],
        summary: Summary,
        rarity: Rarity,
        alert: float | None,
    ) -> None:
        self.path = path
        self._source = source
        self.passed = passed
        self.summary = summary
        self.rarity = rarity
        self._alert = alert
        self._added = _ADDED[: 2 if alert else 1]
        self.logs_alerts = False
        self._is_csv = path == STDOUT or save.format_of(path, FORMATS) == "csv"
        self._bytes = 0
        self._checksum = 0
        self._file: BinaryIO | None = None
        self._stdout = sys.stdout
        self._writer = ThreadPoolExecutor(1)  # the model goes on meanwhile
        self._writing: Future[None] | None = None

    def _named(self) -> dict[str, pl.Expr]:
        """Return the passed columns, renamed where this file has one of their names already."""
        return {
            f"input_{name}" if name in self._added else name: column
            for name, column in self.passed.items()
        }

    def append(self, has_rows: bool) -> None:
        """Write after the whole rows that the file has already."""
        columns = (
            outputs.columns_of(self.path) if self.path != STDOUT and self.path.exists() else []
        )
        if not columns:
            return
        columns, self._added = _kept_and_added(columns)
        kept = [name for name in self._named() if name not in RESERVED_COLUMNS]
        is_same = [name.lstrip("'") for name in columns[1:-3]] == [n.lstrip("'") for n in kept]
        is_same &= ("alert" in self._added) == bool(self._alert)
        if has_rows and not is_same:
            raise InputError(
                f"{self.path} holds earlier scores with other columns, so these cannot be added. "
                "Give the same `keep`, `label` and `alert`, or another `out`."
            )
        with self.path.open("rb+") as file, mmap.mmap(file.fileno(), 0) as content:
            self._bytes = content.rfind(b"\n") + 1

    def write(
        self, events: pl.DataFrame, scores: pl.Series, contributors: Callable[[], pl.Series]
    ) -> None:
        """Add rows, which whoever follows the file sees in a moment."""
        self.wait()
        self._writing = self._writer.submit(self._write, events, scores, contributors)

    def wait(self) -> None:
        """Return once every row is in the file and in the summary."""
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()

    def _write(
        self, events: pl.DataFrame, scores: pl.Series, contributors: Callable[[], pl.Series]
    ) -> None:
        scores = scores.cast(pl.Float32)
        rarity = pl.Series(self.rarity(scores.to_numpy()), nan_to_null=True)
        rows = events.with_columns(
            score=scores,
            contributors=contributors().cast(pl.String),
            rarity=rarity.cast(pl.Float32),
            alert=rarity <= (self._alert or 0),
        )
        passed = (column.alias(name) for name, column in self._named().items())
        rows = rows.select("line", *passed, *_OF_EVERY_FILE, *self._added)
        if self.logs_alerts:
            self._log_alerts(rows.filter("alert"))
        room = max(_PROBLEMS_SHOWN - self.summary.malformed, 0)
        for line, problem in rows["line", "problem"].drop_nulls().head(room).iter_rows():
            log.warning(
                "%s, line %d: %s. Its score is empty.", self._source, line, repr(problem)[1:-1]
            )
        self.summary.add(rows)
        rows = rows.drop("_day", "_is_positive")
        text = (
            save.as_csv(rows, is_start=not self._bytes)
            if self._is_csv
            else rows.write_ndjson().encode()
        )
        self._put(text)
        self._bytes += len(text)
        self._checksum = zlib.crc32(text, self._checksum)

    def _put(self, text: bytes) -> None:
        if self.path == STDOUT:  # for a program, which would not expect a byte order mark
            self._stdout.write(text.decode("utf-8-sig" if not self._bytes else "utf-8"))
            self._stdout.flush()
            return
        if not self._file:
            self._file = self.path.open("ab")
            self._file.truncate(self._bytes)
        self._file.write(text)
        self._file.flush()

    def _log_alerts(self, rows: pl.DataFrame) -> None:
        for line, rarity, why in rows["line", "rarity", "contributors"].iter_rows():
            because = f" ({why})" if why else ""
            log.warning("Alert at line %d, with rarity %.2g%s.", line, rarity, because)

    def close(self) -> None:
        """Write what is left, and close the file."""
        try:
            self.wait()
        finally:
            self._writer.shutdown()
            if self._file:
                self._file.close()

    def state_dict(self) -> dict[str, Any]:
        """Put the file on disk, and return how far it is."""
        self.wait()
        if self._file:
            flush_descriptor(self._file.fileno())
        return {
            "bytes": self._bytes,
            "checksum": self._checksum,
            "added": self._added,
            "summary": self.summary.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there, or refuse if the file no longer holds what was written."""
        added = state["added"]
        self.summary.load_state_dict(state["summary"], {name: _TYPES[name] for name in added})
        if self.path == STDOUT:  # what went there is the reader's, and the rest gets its own header
            return
        left = state["bytes"]
        checksum = 0
        if self.path.is_file():
            with self.path.open("rb") as file:
                while chunk := file.read(min(left, 2**20)):
                    left -= len(chunk)
                    checksum = zlib.crc32(chunk, checksum)
        if left or checksum != state["checksum"]:
            raise InputError(
                f"The model has learned from {self._source} already, and {self.path} does not hold "
                "those scores. Give the same `out` as before, "
                "`frozen=True` to score it all the same, or `force=True` to discard the model."
            )
        self._bytes = state["bytes"]
        self._checksum = checksum
        self._added = added
