"""A stream as a task for the Trainer. Giving a batch is what scores its rows."""

import logging
from collections.abc import Iterator, Mapping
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
from subspan.optim.updater import Updater, take_gradients
from subspan.runs.settings import Table
from subspan.runtime import seeds
from subspan.runtime.errors import Divergence, InputError
from subspan.runtime.progress import OnProgress, Progress
from subspan.stream.block import Block
from subspan.stream.model import EventModel, Losses, Rows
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
    model: EventModel
    steps_per_epoch = None

    def __init__(
        self,
        model: EventModel,
        blocks: Iterator[pl.DataFrame],
        file: Path | None,
        options: str,
        scores: Scores,
        settings: StreamRunSettings,
        on_progress: OnProgress | None,
    ) -> None:
        self.model = model
        self._input = blocks
        self._file = file
        self._options = options
        self._scores = scores
        self._settings = settings
        self._on_progress = on_progress
        self._parameters = dict(model.named_parameters())
        self.learned = 0
        self._pending: Rows = np.empty((0, 0))  # scored, and waiting for the rest of their batch
        self._memory: Rows = np.empty((0, 0))
        self._unwritten: Block | None = None
        self._files: list[Any] = []  # the size and hash of each one learned, the latest first
        self._ahead = scores.summary.rows  # a pipe's first rows are written before there is a model
        self._is_done = False
        self._cursor = 0  # rows of the input that need no more work

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[tuple[Rows, Losses]]:
        for block in self._blocks():
            while block.taken < len(block.rows):
                # Batches start small and grow, so that a short stream is learned from too.
                size = min(self._settings.train.batch_size, max(WARM_UP, self.learned // _GROWTH))
                waiting = self._pending.reshape(-1, block.rows.shape[1])
                arrived = block.rows[block.taken : block.taken + size - len(waiting)]
                self._pending = np.concatenate([waiting, arrived])
                losses = self._score(block, self._pending, len(waiting), size)
                if len(self._pending) == size:
                    yield self._pending, losses

    @torch.no_grad()
    def score_only(self) -> None:
        """Score the whole input, and learn nothing."""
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
            yield Block(left, self.model, written) if left.height else None
            skipped = max(skipped - events.height, 0)
            written = max(written - left.height, 0)

    def _score(self, block: Block, rows: Rows, scored: int, size: int) -> Losses:
        """Score the rows after the first `scored`, each at its place in a batch of `size`."""
        padding = np.full((size - len(rows), rows.shape[1]), np.nan)
        losses: Losses = self.model(np.concatenate([rows, padding]))
        scores = losses.of_rows.detach().numpy()
        if not np.isfinite(scores).all():
            raise Divergence("the scores are no longer finite")
        blame = self.model.blame(losses).numpy()
        weight = float(self.learned > 0)  # a model that knows nothing scores 0
        new = slice(scored, len(rows))
        block.record(weight * scores[new], weight * blame[new])
        return losses

    def _write(self) -> None:
        if self._unwritten:
            self._cursor += self._unwritten.write(self._scores)

    def gradients(self, batch: tuple[Rows, Losses]) -> tuple[float, Gradients]:
        rows, losses = batch
        task = self._settings.task
        loss = losses.of_rows
        if task.replay:
            seed = seeds.derive(self._settings.train.seed, "replay", self.learned)
            random = np.random.default_rng(seed)
            if len(self._memory):
                drawn = random.integers(len(self._memory), size=round(task.replay * len(rows)) or 1)
                loss = torch.cat([loss, self.model(self._memory[drawn]).of_rows])
            self._remember(rows, random)
        # The anomalies would otherwise give the largest gradients, and be the first thing learned.
        values = loss.detach().numpy()
        is_kept = values <= np.sort(values)[int((1 - task.trim) * (len(loss) - 1))]
        loss.backward(torch.from_numpy(is_kept / is_kept.sum()).float())
        self.model.observe(rows, losses)
        self.learned += len(rows)
        self._pending = rows[:0]
        return float(loss.detach().mean()), take_gradients(self._parameters)

    def _remember(self, rows: Rows, random: np.random.Generator) -> None:
        """Keep a uniform sample of all rows: reservoir sampling."""
        if room := self._settings.task.memory - len(self._memory):
            self._memory = np.concatenate([self._memory.reshape(-1, rows.shape[1]), rows[:room]])
        places = random.integers(self.learned + 1 + np.arange(len(rows)))[room:]
        is_kept = places < len(self._memory)
        self._memory[places[is_kept]] = rows[room:][is_kept]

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
        return {
            "learned": self.learned,
            "pending": torch.from_numpy(self._pending),
            "memory": torch.from_numpy(self._memory),
            "files": self._files[1 if was_empty else 0 :][:_FILES_REMEMBERED],
            "input": cursor if self._file and not was_empty else None,
            "scores": self._scores.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with the last input if this is it, perhaps grown since, or start on a new one."""
        self.learned = state["learned"]
        self._pending = state["pending"].numpy()
        self._memory = state["memory"].numpy()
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
                    "Give the same, or --frozen to score it anew."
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
                "Say --frozen to score it all the same."
            )
        self._files += earlier


def _one_ahead(blocks: Iterator[Block | None]) -> Iterator[Block | None]:
    """Read and encode the next block on another thread, while this one is scored."""
    with ThreadPoolExecutor(1) as reader, suppress(StopIteration):
        coming = reader.submit(next, blocks)
        while True:
            block = coming.result()
            coming = reader.submit(next, blocks)
            yield block
