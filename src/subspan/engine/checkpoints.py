"""The first worker keeps the run folder on behalf of all, so the others never touch it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from torch import nn

from subspan.cluster.group import Group
from subspan.runs.folder import RunFolder
from subspan.runs.journal import Journal
from subspan.runs.settings import Table
from subspan.runs.storage import from_bytes, to_bytes

_OWN = ("updater", "stopping", "generators")  # the parts of a checkpoint in which workers differ


class Keeper:
    """Checkpoints, best weights and the log. All workers call each method together, except `note`."""

    def __init__(self, folder: RunFolder, group: Group, every: float | None) -> None:
        self._folder, self._group, self._every = folder, group, every
        self._journal: Journal | None = None
        self._next_checkpoint = 0.0

    def load_checkpoint(self) -> Table | None:
        """Return this worker's latest state, if there is any. A worker that is new gets the first's."""
        group = self._group
        state: Table = {}

        def read() -> bool:
            state.update(self._folder.load_checkpoint() or {})
            return bool(state)

        if not group.lead(read):
            return None
        if not group.leads:
            return from_bytes(group.receive(0))
        others = dict(enumerate(state.pop("other_workers", []), 1))
        for rank in range(1, group.size):
            group.send(to_bytes(state | others.get(rank, {})), rank)
        return state

    @contextmanager
    def keeping(self, data: Mapping[str, Any], afresh: bool, journal_bytes: int) -> Iterator[None]:
        """Begin to write to the folder, and keep the log open for a block."""

        def begin() -> None:
            self._folder.begin(data, afresh)
            self._journal = stack.enter_context(closing(Journal(self._folder.metrics, journal_bytes)))

        with ExitStack() as stack:
            self._group.lead(begin)
            yield

    def note(self, **record: Any) -> None:
        """Add a line to the log, if this is the first worker."""
        if self._journal:
            self._journal.write(**record)

    def is_due(self) -> bool:
        """Say whether, by this worker's clock, it is time for a checkpoint."""
        return time.perf_counter() >= self._next_checkpoint

    def save_checkpoint(self, state: Table) -> None:
        """Write one file with every worker's state."""
        start, group, at = time.perf_counter(), self._group, state["position"]
        if not group.leads:
            group.send(to_bytes({part: state[part] for part in _OWN}), 0)
        others = [from_bytes(group.receive(rank)) for rank in range(1, group.size)] if group.leads else []

        def write() -> None:
            assert self._journal
            at["journal_bytes"] = self._journal.sync()
            self._folder.save_checkpoint(at["step"], state | {"other_workers": others}, at["best_file"])

        group.lead(write)
        end = time.perf_counter()
        self._next_checkpoint = end + (max(10, 33 * (end - start)) if self._every is None else self._every)

    def save_weights(self, step: int, model: nn.Module) -> tuple[str, str]:
        """Write the model's weights, and return the file's name and their digest."""
        return self._group.lead(lambda: self._folder.save_weights(step, model.state_dict()))

    def load_weights(self, name: str, model: nn.Module) -> None:
        """Give the first worker's model the weights in a file. This too needs no other worker."""
        if self._group.leads:
            model.load_state_dict(self._folder.load_weights(name, into=model.state_dict()))
