"""Run one serial kernel on several threads, which divide the work among themselves.

Numba's own pool is avoided: it changes torch's thread count, kills forked children, and stalls when
another process takes a core. Here a thread that is held up simply claims fewer pieces.
"""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from subspan.compiled.rows import Ids
from subspan.runtime.machine import thread_count

# Takes the thread's number, to pick its scratch memory, and the counter that `simd.claim` advances.
Job = Callable[[int, Ids], object]

Piece = TypeVar("Piece")

_jobs: SimpleQueue[tuple[Job, Iterator[int], Ids, SimpleQueue[BaseException | None]]]
_helpers: list[threading.Thread]
_is_in_job = ContextVar("is_in_job", default=False)


def run_on_threads(job: Job, pieces: int) -> None:
    """Call `job` on as many threads as `pieces` of work can occupy.

    A thread that wakes late is not called, so `job` must go on until no piece is left.
    """
    # Within a job, the other threads are busy with theirs.
    helpers = 0 if _is_in_job.get() else min(thread_count(), pieces) - 1
    while len(_helpers) < helpers:
        _helpers.append(threading.Thread(target=_serve, name="subspan-kernel", daemon=True))
        _helpers[-1].start()
    counter = np.zeros(1, np.int64)
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    numbers = iter(range(1, helpers + 1))
    for _ in range(helpers):
        _jobs.put((job, numbers, counter, outcomes))
    token = _is_in_job.set(True)
    try:
        job(0, counter)
    finally:
        _is_in_job.reset(token)
        too_late = len(list(numbers))  # these have not woken yet, and would find nothing to do
        errors = [outcomes.get() for _ in range(helpers - too_late)]
    for error in errors:
        if error is not None:
            raise error


def for_each(work: Callable[[Piece], None], pieces: Iterable[Piece], threads: int) -> None:
    """Call `work` on each piece, on up to that many threads."""
    waiting = iter(pieces)

    def job(_thread: int, _counter: Ids) -> None:
        try:
            for piece in waiting:
                work(piece)
        finally:
            list(waiting)  # after an error or Ctrl-C, leave nothing for the others

    run_on_threads(job, min(threads, operator.length_hint(pieces, threads)))


def _serve() -> None:
    _is_in_job.set(True)
    while True:
        job, numbers, counter, outcomes = _jobs.get()
        thread = next(numbers, None)
        outcome = None
        try:
            if thread:
                job(thread, counter)
        except BaseException as error:
            outcome = error
        del job  # it holds the caller's tables, which an idle thread must not keep alive
        if thread:
            outcomes.put(outcome)


def _start_afresh() -> None:
    global _jobs, _helpers
    _jobs = SimpleQueue()
    _helpers = []


_start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)  # threads do not survive a fork
