"""A run's large arrays, each in a file that is named by its SHA-256 and never changes.

Checkpoints and weights hold such files by name. So they share what has not changed, and an
interrupted write can spoil none of them.
"""

import functools
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from subspan.runtime import files, machine, progress
from subspan.runtime.errors import DamagedFile

FOLDER = "arrays"
_NAME = re.compile(r"[0-9a-f]{64}\.npy")


def is_array_file(path: Path) -> bool:
    """Say whether a run keeps an array under that name, or might."""
    return path.parent.name == FOLDER and _NAME.fullmatch(path.name) is not None


def checksum(path: Path) -> str:
    """Return a file's SHA-256, as its name states it or else from its content."""
    return path.stem if is_array_file(path) else _hashed(path)


def place_of(sha256: str, run: Path) -> Path:
    """Return where a run keeps the array with that checksum."""
    folder = run.absolute() / FOLDER  # it is opened later, perhaps from another working folder
    place = folder / f"{sha256}.npy"
    if place.parent != folder or not is_array_file(place):
        raise DamagedFile(f"{run} is damaged: {sha256!r} is not the name of an array.")
    return place


def keep(path: Path, run: Path) -> Path:
    """Give a run a file that will not change again, and return its place there.

    Its name lasts through a power cut once `flush` has been called.
    """
    place = place_of(checksum(path), run)
    if path.absolute() == place:
        return place
    place.parent.mkdir(exist_ok=True)
    # Two workers may bring equal files at once.
    temporary = place.with_name(f"{uuid.uuid4().hex}{files.PARTIAL}")
    try:
        try:
            os.link(path, temporary)
        except OSError:  # another disk, or one without links
            shutil.copyfile(path, temporary)
        files.flush_file(temporary)
        temporary.replace(place)
    finally:
        temporary.unlink(missing_ok=True)
    return place


def flush(run: Path) -> None:
    """Put the names of a run's arrays on disk, before anything refers to them."""
    if (run / FOLDER).exists():
        files.flush_folder(run / FOLDER)


def verify(paths: Iterable[Path]) -> None:
    """Raise DamagedFile unless each of a run's files has the content that its name says."""
    paths = [path for path in paths if is_array_file(path)]
    with ThreadPoolExecutor(machine.thread_count()) as pool:
        for done, (path, found) in enumerate(zip(paths, pool.map(_hashed, paths), strict=True)):
            if found != path.stem:
                raise DamagedFile(f"{path} is damaged (its checksum does not match).")
            progress.announce("Checking the run's files", done, len(paths))


def prune(run: Path, needed: Collection[Path]) -> None:
    """Remove a run's other arrays, and whatever a kill left of one."""
    for path in run.absolute().glob(f"{FOLDER}/*"):
        if (is_array_file(path) or path.suffix == files.PARTIAL) and path not in needed:
            with suppress(OSError):  # on Windows a reader may hold it; the next pruning gets it
                path.unlink()


def _hashed(path: Path) -> str:
    try:
        with files.permitted(path):
            status = path.stat()
            # A scratch file is written over in place, perhaps within one tick of the clock.
            is_final = is_array_file(path)
            return (_hash if is_final else _hash.__wrapped__)(path, status.st_ctime_ns)
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing.") from None


@functools.lru_cache(2**14)
def _hash(path: Path, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
