"""The pool of threads that kernels and pieces of work run on."""

import threading

from subspan.compiled.threads import for_each
from subspan.runtime.machine import using_threads


def test_a_call_does_not_wait_for_threads_that_are_busy_with_another():
    all_busy, release, done = threading.Barrier(17), threading.Event(), []

    def hold(_):
        all_busy.wait(30)
        done.append(release.wait(30))

    def occupy_all():
        with using_threads(16):
            for_each(hold, range(16), 16)

    other = threading.Thread(target=occupy_all)
    other.start()
    all_busy.wait(30)
    with using_threads(4):
        for_each(done.append, range(100), 4)
    release.set()
    other.join()
    assert sorted(done[:100]) == list(range(100))
    assert done[100:] == [True] * 16
