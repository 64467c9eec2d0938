"""Work other than training that survives an interruption, by saving the arrays that it fills in."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from subspan.runs.storage import load_state, save_state
from subspan.runtime import clock
from subspan.runtime.errors import DamagedFile, WorkerLost
from subspan.runtime.progress import OnProgress, Progress

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SAVES = 5


class Resumable:
    """Within its block, `arrays` hold what an earlier attempt left at `path`.

    The path's name must stand for the work's inputs. Without a path, nothing is read or saved.
    """

    def __init__(self, path: Path | None, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._path = path
        self._arrays = arrays
        self._next_save = time.perf_counter() + _SECONDS_BETWEEN_SAVES
        self._can_save = True
        self._timing_since: float | None = None
        self._seconds = 0.0

    def __enter__(self) -> Self:
        if not self._path:
            return self
        with suppress(DamagedFile):  # missing too; then the work starts from the beginning
            state = load_state(self._path, "numpy")
            self._seconds = state["seconds"]
            for name, array in self._arrays.items():
                array[...] = state["arrays"][name]
            log.info("Continuing from where this was interrupted.")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self._path:
            with suppress(OSError):
                self._path.unlink()
        elif kind and (issubclass(kind, WorkerLost) or not issubclass(kind, Exception)):
            self._save()  # a lost worker, Ctrl-C or an exit

    @property
    def seconds(self) -> float:
        """The time spent within `timing`, summed over attempts."""
        if self._timing_since is None:
            return self._seconds
        return self._seconds + (clock.now() - self._timing_since)

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Count a block towards `seconds`."""
        self._timing_since = clock.now()
        try:
            yield
        finally:
            self._seconds = self.seconds
            self._timing_since = None

    def saving(self, on_progress: OnProgress | None) -> OnProgress:
        """Return a progress callback that also saves. Call it only with the arrays at rest."""

        def report(progress: Progress) -> None:
            if time.perf_counter() >= self._next_save:
                self._save()
            if on_progress:
                on_progress(progress)

        return report

    def _save(self) -> None:
        if not (self._path and self._can_save):
            return
        start = time.perf_counter()
        try:
            with clock.paused():
                save_state(self._path, {"seconds": self.seconds, "arrays": self._arrays}, "numpy")
        except OSError:
            log.warning(
                "Cannot write to %s, so an interruption would lose this work.", self._path.parent
            )
            self._can_save = False
        end = time.perf_counter()
        self._next_save = end + max(_SECONDS_BETWEEN_SAVES, 33 * (end - start))
