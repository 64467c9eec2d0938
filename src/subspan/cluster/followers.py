"""The processes of local workers, all but the first. Nothing here imports torch.

They can be started before their work is known, so that they import while this process does.
"""

import gc
import importlib
from contextlib import ExitStack
from queue import SimpleQueue

from subspan.cluster.children import Child, Message, next_message
from subspan.runtime import machine
from subspan.runtime.errors import InputError, WorkerLost

_BYTES_PER_WORKER = 2**28  # the least: torch's libraries


class Followers(ExitStack):
    """A child for each of `workers` but the first. They end with the first block that ends."""

    def __init__(self, workers: int, *modules: str) -> None:
        """Start the children, and have them import `modules`."""
        super().__init__()
        if workers > 1 and workers * _BYTES_PER_WORKER > machine.memory_bytes():
            raise InputError(
                f"{workers} workers do not fit in this machine's memory. Ask for fewer."
            )
        self.inbox: SimpleQueue[Message] = SimpleQueue()
        self.children = [self.enter_context(Child(self.inbox)) for _ in range(1, workers)]
        for child in self.children:
            child.call(f"{__name__}:_load", modules, gc.get_threshold())

    def wait_until_ready(self) -> None:
        """Wait until each child has told something."""
        waiting = len(self.children)
        while waiting:
            _, kind, value = next_message(self.inbox)
            if kind in ("raised", "ended"):
                raise WorkerLost(f"A worker {kind} as it started: {value}")
            waiting -= kind == "told"


def _load(modules: list[str], thresholds: tuple[int, int, int]) -> None:
    gc.set_threshold(*thresholds)  # all workers wait for one that collects more often
    for module in modules:
        importlib.import_module(module)
