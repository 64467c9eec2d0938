"""Room on disk for work in progress, such as the indexes of a graph that is too large for memory.

Training keeps it inside the run's folder: that disk has the room, all workers see it, and a
finished file moves into the run without a copy. Anything else uses the system's temporary folder.
"""

import atexit
import functools
import gc
import logging
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import filelock

from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
NAME = ".scratch"
_current: ContextVar["_Scratch | None"] = ContextVar("scratch", default=None)


class _Scratch(ExitStack):
    """A folder that is made when it is first needed, and is locked for as long as it is in use."""

    def __init__(self, run: Path) -> None:
        super().__init__()
        self._run = run

    @functools.cached_property
    def path(self) -> Path:
        common = self._run.absolute() / NAME
        path = common / uuid.uuid4().hex
        if not self._run.exists():
            self.callback(_remove_if_empty, self._run)
        self.callback(_remove_if_empty, common)
        try:
            common.mkdir(parents=True, exist_ok=True)
            self.enter_context(_held(path))
            path.mkdir()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self._run}: {error.strerror}. Choose another folder."
            ) from None
        for other in set(common.glob("[0-9a-f]" * 32 + "/")) - {path}:
            with suppress(filelock.Timeout, OSError), _held(other):
                pass  # nobody holds it, so a kill left it
        return path


@contextmanager
def _held(path: Path) -> Iterator[None]:
    """Lock a folder for a block, and then remove it."""
    lock = filelock.FileLock(path.with_suffix(".lock"), timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)
        lock.release()  # first, because Windows cannot remove an open file
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        if path.exists():  # nor a mapped one, and the caller may still hold its array
            atexit.register(_remove_if_empty, path.parent)
            atexit.register(_remove_at_exit, path)  # the last registered runs first


def _remove_at_exit(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # garbage may still map its files
        gc.unfreeze()  # the command freezes all objects as it ends
        gc.collect()
        shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        log.warning("Cannot remove %s, whose files may be in use. Delete it later.", path)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def inside(run: Path) -> Iterator[None]:
    """Keep a block's scratch files in a run's folder, and remove them when it ends."""
    with _Scratch(run) as scratch:
        scratch.callback(_current.reset, _current.set(scratch))
        yield


def folder() -> Path:
    """Return the folder for scratch files."""
    scratch = _current.get()
    return _temporary() if scratch is None else scratch.path


@functools.cache
def _temporary() -> Path:
    path = Path(tempfile.mkdtemp(prefix="subspan-"))
    atexit.register(_remove_at_exit, path)
    return path
