"""A clock that stands still during one-off set-up, such as compiling a kernel on its first call.

Reported times and time budgets use it, so they mean the same on a first run as on a later one.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pauses = 0  # pauses nest, and overlap across threads
_paused_at = 0.0
_lost = 0.0


def now() -> float:
    """Return seconds since an arbitrary start, less the time spent paused."""
    return (_paused_at if _pauses else time.perf_counter()) - _lost


def pause() -> None:
    """Stop the clock until the matching `resume`."""
    global _pauses, _paused_at
    with _lock:
        if not _pauses:
            _paused_at = time.perf_counter()
        _pauses += 1


def resume() -> None:
    """End one `pause`."""
    global _pauses, _lost
    with _lock:
        _pauses -= 1
        if not _pauses:
            _lost += time.perf_counter() - _paused_at


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock for the length of a block."""
    pause()
    try:
        yield
    finally:
        resume()
