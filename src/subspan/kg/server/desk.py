"""The threads that answer, and the answers that are worth keeping."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from subspan.kg.answers.load import TrainedModel
from subspan.kg.answers.predict import predict
from subspan.kg.answers.stored import store, stored
from subspan.runtime import machine
from subspan.runtime.errors import RunError
from subspan.runtime.progress import OnProgress, Progress

T = TypeVar("T")
_KEPT = 32  # lists, in memory


class Desk(AbstractContextManager["Desk"]):
    """Runs a model's work off the event loop.

    Each thread has scratch memory as large as the graph, so there are few, and they last. Searches
    of the whole graph take turns on a thread of their own, and hold up no question.
    """

    def __init__(self, trained: TrainedModel, threads: int | None) -> None:
        self.trained = trained
        with machine.using_threads(threads):
            self._threads = machine.thread_count()
        self._questions = ThreadPoolExecutor(self._threads, "subspan-question")
        self._searches = ThreadPoolExecutor(1, "subspan-search")
        self._kept: OrderedDict[str, Future[Any]] = OrderedDict()
        self._closing = threading.Event()
        self.progress: Progress | None = None
        """That of the search that is under way."""
        # The first answer loads the kernels and builds the indexes.
        head, relation, _ = trained.graph.named(trained.graph.train[:1]).row(0)
        predict(trained, head=head, relation=relation, explain=True, threads=1)

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for pool in (self._questions, self._searches):
            pool.shutdown(cancel_futures=True)

    async def ask(self, question: Callable[[], T]) -> T:
        """Return the result of quick work."""

        def work() -> T:
            with machine.using_threads(1):
                return question()

        return await asyncio.wrap_future(self._questions.submit(work))

    async def kept(self, key: object, search: Callable[[OnProgress], Any]) -> Any:
        """Return the result of slow work, which is done once and stored in the run's folder."""
        name = repr(key)
        if name not in self._kept:
            found = await self.ask(lambda: stored(self.trained, key))
            if name not in self._kept:  # unless another request came first
                pool = self._searches if found is None else self._questions
                self._kept[name] = pool.submit(
                    lambda: self._search(key, search) if found is None else found
                )
        future = self._kept[name]
        self._kept.move_to_end(name)
        if len(self._kept) > _KEPT:
            self._kept.popitem(last=False)
        try:
            return await asyncio.shield(asyncio.wrap_future(future))
        except Exception:
            self._kept.pop(name, None)
            raise

    def _search(self, key: object, search: Callable[[OnProgress], Any]) -> Any:
        try:
            with machine.using_threads(self._threads):
                value = search(self._report)
        finally:
            self.progress = None
        store(self.trained, key, value)
        return value

    def _report(self, progress: Progress) -> None:
        if self._closing.is_set():
            raise RunError("The server is stopping.")
        self.progress = progress
