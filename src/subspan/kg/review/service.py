"""The threads that answer requests."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from subspan.kg.queries.predict import predict
from subspan.kg.run import Run
from subspan.runtime import machine
from subspan.runtime.errors import RunError
from subspan.runtime.progress import OnProgress, Progress

T = TypeVar("T")


class Service(AbstractContextManager["Service"]):
    """Runs a model's work off the event loop.

    Each thread has scratch memory as large as the graph, so the threads are few and long-lived.
    Searches of the whole graph queue on a thread of their own, so they delay no other request.
    """

    def __init__(self, trained: Run, threads: int | None) -> None:
        self.trained = trained
        with machine.using_threads(threads):
            self._threads = machine.thread_count()
        self._questions = ThreadPoolExecutor(self._threads, "subspan-question")
        self._searches = ThreadPoolExecutor(1, "subspan-search")
        self.is_closing = False
        self.progress: Progress | None = None
        """The progress of the search that is under way."""
        # The first answer loads the kernels and builds the indexes.
        head, relation, _ = trained.graph.named(trained.graph.train[:1]).row(0)
        predict(trained, head=head, relation=relation, explain=True, threads=1)

    def __exit__(self, *_: object) -> None:
        self.is_closing = True
        for pool in (self._questions, self._searches):
            pool.shutdown(cancel_futures=True)

    async def ask(self, question: Callable[[], T]) -> T:
        """Return the result of quick work."""

        def work() -> T:
            with machine.using_threads(1):
                return question()

        return await asyncio.wrap_future(self._questions.submit(work))

    async def search(self, work: Callable[[OnProgress], T]) -> T:
        """Return the result of slow work."""
        return await asyncio.wrap_future(self._searches.submit(self._search, work))

    def _search(self, work: Callable[[OnProgress], T]) -> T:
        def report(progress: Progress) -> None:
            self.check_running(progress)
            self.progress = progress

        try:
            with machine.using_threads(self._threads):
                return work(report)
        finally:
            self.progress = None

    def check_running(self, _: Progress) -> None:
        """A progress callback that ends the work if the server is stopping."""
        if self.is_closing:
            raise RunError("The server is stopping.")
