"""The processes of local workers, all but the first. Nothing here imports torch.

They can be started before their work is known, so that they import while this process does.
"""

import gc
import importlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import NamedTuple

from subspan.cluster.children import Child, Message
from subspan.runtime import machine
from subspan.runtime.errors import InputError

_BYTES_PER_WORKER = 2**28  # the least: torch's libraries


class Followers(NamedTuple):
    """The children that will be workers 1, 2 and so on, and the queue of their messages."""

    children: list[Child]
    inbox: "SimpleQueue[Message]"


@contextmanager
def followers_of(workers: int, modules: Sequence[str]) -> Iterator[Followers]:
    """Start a child for each worker but the first. Each imports `modules`, and then waits."""
    if workers > 1 and workers * _BYTES_PER_WORKER > machine.memory_bytes():
        raise InputError(f"{workers} workers do not fit in this machine's memory. Ask for fewer.")
    inbox: SimpleQueue[Message] = SimpleQueue()
    with ExitStack() as stack:
        children = [stack.enter_context(Child(inbox)) for _ in range(1, workers)]
        for child in children:
            child.call(f"{__name__}:_load", modules, gc.get_threshold())
        yield Followers(children, inbox)


def _load(modules: Sequence[str], thresholds: tuple[int, int, int]) -> None:
    gc.set_threshold(*thresholds)  # all workers would wait for one that collects more often
    for module in modules:
        importlib.import_module(module)
