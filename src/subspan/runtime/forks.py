"""Polars' threads do not survive a fork, and a child that needs them waits for ever."""

import os
import re
from contextlib import suppress
from pathlib import Path

from subspan.runtime.errors import RunError

_had_threads = False  # when this process last forked
_has_lost_threads = False


def require_unforked() -> None:
    """Refuse to go on in a process that was forked after Polars had started its threads."""
    if _has_lost_threads:
        raise RunError(
            "This process was forked after Polars had been used, so it would hang. Start processes "
            "with spawn, as in multiprocessing.get_context('spawn'), or use threads."
        )


def _before_fork() -> None:
    global _had_threads
    _had_threads = False
    for name in Path("/proc/self/task").glob("*/comm"):  # only Linux forks by default
        with suppress(OSError):
            _had_threads |= re.match(rb"polars-\d", name.read_bytes()) is not None


def _in_child() -> None:
    global _has_lost_threads
    _has_lost_threads |= _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
