"""The first worker writes the run folder on behalf of all, so the others never touch it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from subspan.cluster.group import Group
from subspan.engine.task import Task
from subspan.runs.folder import RunFolder
from subspan.runs.journal import Journal
from subspan.runs.settings import Table

# The parts of a checkpoint in which workers differ.
_PER_WORKER = ("task", "updater", "stopping", "generators")


@dataclass
class Checkpoints:
    """Owns what a run has on disk while it trains: checkpoints, the best weights and the log.

    The methods whose names begin with `sync` are collective calls.
    """

    folder: RunFolder
    group: Group
    every: float | None
    """Seconds between checkpoints. With None, it follows from how long saving takes."""
    _journal: Journal | None = None
    _next_due = 0.0

    def sync_load(self) -> Table | None:
        """Return this worker's latest state, if there is any. A new worker gets the first's."""
        state: Table = {}

        def read() -> bool:
            state.update(self.folder.load_checkpoint() or {})
            return bool(state)

        if not self.group.lead(read):
            return None
        others = dict(enumerate(state.pop("other_workers", []), 1))
        return self.group.deal([state | others.get(rank, {}) for rank in range(self.group.size)])

    @contextmanager
    def sync_open(
        self, data: Mapping[str, Any], resumed: Mapping[str, Any] | None
    ) -> Iterator[None]:
        """Write to the folder during a block, afresh or on from a checkpoint's `position`."""

        def begin() -> None:
            self.folder.begin(data, afresh=not resumed)
            journal = Journal(self.folder.metrics, resumed["journal_bytes"] if resumed else 0)
            self._journal = stack.enter_context(closing(journal))

        with ExitStack() as stack:
            self.group.lead(begin)
            yield

    def sync_save(self, gather_state: Callable[[], Table]) -> None:
        """Write one file with every worker's state."""
        start = time.perf_counter()
        state = gather_state()
        others = self.group.collect({part: state[part] for part in _PER_WORKER})

        def write() -> None:
            assert self._journal
            position = state["position"] | {"journal_bytes": self._journal.flush()}
            whole = state | {"position": position, "other_workers": others}
            self.folder.save_checkpoint(position["step"], whole, position["best_file"])

        self.group.lead(write)
        end = time.perf_counter()
        self._next_due = end + (max(10, 99 * (end - start)) if self.every is None else self.every)

    def sync_save_weights(self, step: int, task: Task) -> tuple[str, str]:
        """Write the model's weights, and return the file's name and their digest."""
        weights = task.weights()
        return self.group.lead(lambda: self.folder.save_weights(step, weights))

    def load_weights(self, name: str, task: Task) -> None:
        """Give the first worker's model the weights in a file."""
        if self.group.leads:
            task.load_weights(self.folder.load_weights(name, into=task.shared.state_dict()))

    def log(self, **record: Any) -> None:
        """Add a line to the log, if this is the first worker."""
        if self._journal:
            self._journal.write(**record)

    def is_due(self) -> bool:
        """Say whether, by this worker's clock, it is time for a checkpoint."""
        return time.perf_counter() >= self._next_due
