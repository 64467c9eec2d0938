"""Runs in several threads take turns with the global random generators.

Dropout draws from a generator that all threads share. So only one run goes on at a time, and the
generators' states are swapped whenever another takes over.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from subspan.runtime import seeds

_changed = threading.Condition()
_queue: deque["Turns"] = deque()  # the first has the turn


class Turns:
    """Held for the length of a run, and given up during the callbacks that it has wrapped."""

    _latest: "Turns | None" = None

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self._state: tuple[torch.Tensor, dict[str, Any]] | None = None

    def __enter__(self) -> "Turns":
        try:
            with _changed:
                _queue.append(self)
                _changed.wait_for(lambda: _queue[0] is self)
        except BaseException:  # such as Ctrl-C while waiting
            self._leave()
            raise
        if Turns._latest is not self:
            if Turns._latest:
                Turns._latest._state = torch.get_rng_state(), seeds.global_state()
            if self._state:
                torch.set_rng_state(self._state[0])
                seeds.set_global_state(self._state[1])
            Turns._latest = self
        return self

    def __exit__(self, *_: object) -> None:
        if Turns._latest is self:
            Turns._latest = None
        self._leave()

    def _leave(self) -> None:
        with _changed:
            if self in _queue:
                _queue.remove(self)
            _changed.notify_all()

    def between(self, callback: Callable[[Any], object] | None) -> Callable[[Any], None]:
        """Return a callback during which other runs may go on, so that it may wait for them."""

        def call(event: Any) -> None:
            if not callback and len(_queue) == 1:
                return
            self._leave()
            try:
                if callback:
                    callback(event)
            finally:
                self.__enter__()

        return call


def taking_turns() -> AbstractContextManager[Turns]:
    """Return a run's turns. One that starts within another's loss or data has that one's."""
    with _changed:
        if _queue and _queue[0].thread is threading.current_thread():
            return nullcontext(_queue[0])
    return Turns()
