"""A stream as a task for the Trainer. Giving a batch is what scores its rows."""

import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from subspan.engine import signals
from subspan.engine.task import Metrics, Split, Task
from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater
from subspan.runs.settings import Table
from subspan.runtime.errors import Divergence, InputError
from subspan.runtime.progress import OnProgress, Progress
from subspan.stream.block import Block
from subspan.stream.choose import Scorer
from subspan.stream.detectors.detector import Verdict
from subspan.stream.encode import Rows
from subspan.stream.prefixes import prefixes
from subspan.stream.scores_file import Scores
from subspan.stream.settings import WARM_UP, StreamRunSettings

log = logging.getLogger(__name__)
_FILES_REMEMBERED = 1000
_GROWTH = 4  # a batch is at most this many times smaller than what has been learned


class StreamTask(Task):
    """Scores rows as they arrive, and learns at fixed row counts, so timing changes no score.

    `file` is where the blocks can be read again, and `options` is all that shapes the scores file.
    """

    kind = "stream"
    steps_per_epoch = None

    def __init__(
        self,
        scorer: Scorer,
        blocks: Iterator[pl.DataFrame],
        file: Path | None,
        options: str,
        scores: Scores,
        settings: StreamRunSettings,
        on_progress: OnProgress | None,
    ) -> None:
        self.model = scorer.network
        self.learns_by_gradient = bool(list(scorer.network.parameters()))
        self._scorer = scorer
        self._input = blocks
        self._file = file
        self._options = options
        self._scores = scores
        self._settings = settings
        self._on_progress = on_progress
        self.learned = 0
        self._pending: Rows = np.empty((0, 0))  # scored, and waiting for the rest of their batch
        self._unwritten: Block | None = None
        self._files: list[Any] = []  # the size and hash of each one learned, the latest first
        self._ahead = scores.summary.rows  # a pipe's first rows are written before there is a model
        self._is_done = False
        self._cursor = 0  # rows of the input that need no more work

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[tuple[Rows, Verdict]]:
        for block in self._blocks():
            while block.taken < len(block.rows):
                # Batches start small and grow, so that a short stream is learned from too.
                size = min(self._settings.train.batch_size, max(WARM_UP, self.learned // _GROWTH))
                waiting = self._pending.reshape(-1, block.rows.shape[1])
                arrived = block.rows[block.taken : block.taken + size - len(waiting)]
                self._pending = np.concatenate([waiting, arrived])
                verdict = self._score(block, self._pending, len(waiting), size)
                if len(self._pending) == size:
                    yield self._pending, verdict

    @torch.no_grad()
    def score_only(self) -> None:
        """Score the whole input, and learn nothing."""
        self._scorer.detector.freeze()
        size = self._settings.train.batch_size
        before = 0
        for block in self._blocks():
            while block.taken < len(block.rows):
                rows = block.rows[block.taken : block.taken + size - before]
                padded = np.pad(rows, ((before, 0), (0, 0)), constant_values=np.nan)
                self._score(block, padded, before, size)
                before = len(padded) % size

    def _blocks(self) -> Iterator[Block]:
        """Yield each block that is left, and write its scores before waiting for the next."""
        for block in _one_ahead(self._encoded()):
            self._unwritten = block
            if block:
                yield block
            self._write()
            if self._on_progress:
                self._on_progress(Progress("Scoring", self._cursor, None, f"{self._cursor:,} rows"))
            if signals.is_pending():  # a silent pipe must not hold Ctrl-C up
                return
        self._is_done = True

    def _encoded(self) -> Iterator[Block | None]:
        """Yield the blocks past the cursor, and None for a moment of silence."""
        skipped = self._cursor if self._file else 0
        written = self._ahead
        for events in self._input:
            left = events.slice(min(skipped, events.height))
            yield Block(left, self._scorer, written) if left.height else None
            skipped = max(skipped - events.height, 0)
            written = max(written - left.height, 0)

    def _score(self, block: Block, rows: Rows, scored: int, size: int) -> Verdict:
        """Score the rows after the first `scored`, each at its place in a batch of `size`."""
        padding = np.full((size - len(rows), rows.shape[1]), np.nan)
        verdict = self._scorer.detector.score(np.concatenate([rows, padding]))
        if not np.isfinite(verdict.scores).all():
            raise Divergence("the scores are no longer finite")
        weight = float(self.learned > 0)  # a detector that knows nothing scores 0
        new = slice(scored, len(rows))
        notes = None if verdict.notes is None else verdict.notes[new]
        block.record(weight * verdict.scores[new], weight * verdict.blame[new], notes)
        return verdict

    def _write(self) -> None:
        if self._unwritten:
            self._cursor += self._unwritten.write(self._scores)

    def gradients(self, batch: tuple[Rows, Verdict]) -> tuple[float, Gradients]:
        rows, verdict = batch
        gradients = self._scorer.detector.learn(rows, verdict)
        self.learned += len(rows)
        self._pending = rows[:0]
        return float(verdict.scores.mean()), gradients

    def start(self, updater: Updater) -> None:
        self._files = list(prefixes(self._file, [])) if self._file else []

    def evaluate(self, split: Split) -> Metrics:
        return {}

    def fingerprint(self) -> Table:
        return {}

    def state_dict(self) -> dict[str, Any]:
        self._write()
        cursor = {"options": self._options, "cursor": self._cursor, "is_done": self._is_done}
        # An input without rows is not remembered, since a bare header would open any file.
        was_empty = self._file and self._is_done and not self._cursor
        scores = self._scores.state_dict()
        arrays = {
            "pending": self._pending,
            "detector": self._scorer.detector.state_dict(),
            "recent": self._scores.rarity.recent,
        }
        return _converted(arrays, np.ndarray, torch.from_numpy) | {
            "learned": self.learned,
            "files": self._files[1 if was_empty else 0 :][:_FILES_REMEMBERED],
            "input": cursor if self._file and not was_empty else None,
            "scores": scores,
        }

    def load_learned(self, state: Mapping[str, Any]) -> None:
        """Take from a `state_dict` what has been learned, and nothing about the inputs."""
        arrays = _converted(state, torch.Tensor, torch.Tensor.numpy)
        self.learned = state["learned"]
        self._pending = arrays["pending"]
        self._scorer.detector.load_state_dict(arrays["detector"])
        self._scores.rarity.recent = arrays["recent"]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with the last input if this is it, perhaps grown since, or start on a new one."""
        self.load_learned(state)
        file = self._file
        last = state["input"]
        earlier = state["files"]
        if not file:
            self._files = earlier
            return
        splits_line = prefixes(file, [size for size, _ in earlier])
        self._files = list(splits_line)[-1:]
        if last and earlier and tuple(earlier[0]) in splits_line:
            if last["options"] != self._options:
                raise InputError(
                    f"{file} was scored with other options. "
                    "Give the same, or `frozen=True` to score it anew."
                )
            self._scores.load_state_dict(state["scores"])
            self._cursor = last["cursor"]
            log.info("%s rows of %s are scored already.", f"{self._cursor:,}", file)
            if splits_line[tuple(earlier[0])] and last["is_done"]:
                log.warning("The last of them was only half written, and is scored again.")
                self._cursor -= 1
            earlier = earlier[1:]
        elif any(tuple(mark) in splits_line for mark in earlier):
            raise InputError(
                f"The model has learned from {file}, or its start. "
                "Use `frozen=True` to score it all the same."
            )
        self._files += earlier


def _converted(tree: Mapping[str, Any], kind: type, convert: Callable[[Any], Any]) -> Table:
    """Return nested tables with each value of one kind converted."""

    def of(value: Any) -> Any:
        if isinstance(value, Mapping):
            return _converted(value, kind, convert)
        return convert(value) if isinstance(value, kind) else value

    return {key: of(value) for key, value in tree.items()}


def _one_ahead(blocks: Iterator[Block | None]) -> Iterator[Block | None]:
    """Read and encode the next block on another thread, while this one is scored."""
    with ThreadPoolExecutor(1) as reader, suppress(StopIteration):
        coming = reader.submit(next, blocks)
        while True:
            block = coming.result()
            coming = reader.submit(next, blocks)
            yield block
