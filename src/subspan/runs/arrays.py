"""Arrays that may be too large for memory. They are made block by block, and mapped from files.

The system reads a mapped array's pages as they are touched, and takes them back when it needs the
room. The files are NumPy's `.npy`.
"""

import itertools
import mmap
import re
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from subspan.runs import scratch
from subspan.runtime import files
from subspan.runtime.errors import DamagedFile

Array = NDArray[Any]
BLOCK = 2**20  # elements that are worked on at a time, to keep the temporaries small
_RUN = 2**23  # keys that are sorted at a time
_MARKS = 256  # in that many keys, from which the ranges are chosen
_WINDOW = 2**24  # elements of a mapped array that are looked up at a time
_HEADER = 128  # bytes, for any array of one or two axes
_mappings: set[weakref.ref["_Mapping"]] = set()


class _Mapping(mmap.mmap):
    path: Path
    is_kept = False


def mapped(path: Path, writable: bool = False) -> Array:
    """Return the array in a file, without reading it."""
    try:
        with path.open("r+b" if writable else "rb") as file:
            shape, dtype = _read_header(file)
            access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
            mapping = _Mapping(file.fileno(), 0, access=access)
            mapping.path = path
            _mappings.add(weakref.ref(mapping, _mappings.discard))
            return np.ndarray(shape, dtype, mapping, _HEADER)
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise DamagedFile(f"{path} is missing or damaged ({error}).") from None


def is_mapped(array: Any) -> bool:
    """Say whether an array is in a file, or is a view of one that is."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Mapping)


def stored(array: Array) -> Array | Path:
    """Return an array for a saved state, which holds a mapped one by its file."""
    return array.base.path if isinstance(array.base, _Mapping) else array


def opened(value: Array | Path) -> Array:
    """Undo `stored`."""
    return mapped(value) if isinstance(value, Path) else value


def release() -> None:
    """Give up the pages that have been touched, so that they do not count as this process's."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for reference in _mappings.copy():  # another thread may add one
            if (mapping := reference()) is not None and not mapping.is_kept:
                mapping.madvise(mmap.MADV_DONTNEED)


def keep(array: Array) -> None:
    """Exempt a mapped array from `release`, because it is read whole again and again."""
    if isinstance(array.base, _Mapping):
        array.base.is_kept = True


def blocks(array: Array, size: int = BLOCK) -> Iterator[Array]:
    """Yield an array in portions, at least one."""
    for start in range(0, len(array) or 1, size):
        yield array[start : start + size]
        release()


def take(array: Array, places: Array) -> Array:
    """Return `array[places]`, in bounded memory however they are scattered."""
    if len(array) <= _WINDOW or not is_mapped(array):
        return array.take(places)
    return _by_window(array.take, places, places // _WINDOW, array.dtype)


def search(ordered: Array, wanted: Array) -> Array:
    """Return `ordered.searchsorted(wanted)`, in bounded memory."""
    if len(ordered) <= _WINDOW or not is_mapped(ordered):
        return ordered.searchsorted(wanted)
    windows = ordered[_WINDOW::_WINDOW].searchsorted(wanted)
    return _by_window(ordered.searchsorted, wanted, windows, np.int64)


def _by_window(look_up: Callable[[Array], Array], keys: Array, windows: Array, dtype: Any) -> Array:
    """The system may map 2 MB for each element that is read, so release each window in turn."""
    found = np.empty(np.shape(keys), dtype)
    for window in distinct(windows):
        is_its = windows == window
        found[is_its] = look_up(np.asarray(keys)[is_its])
        release()
    return found


def joined(parts: Iterable[Array], on_disk: bool) -> Array:
    """Return one or more arrays, one after another: in memory, or else in a scratch file."""
    if not on_disk:
        return np.concatenate(list(parts))
    path = scratch.folder() / f"{uuid.uuid4().hex}.npy"
    length = 0
    with files.writing(path), path.open("wb") as file:
        file.seek(_HEADER)
        for part in parts:
            file.write(np.ascontiguousarray(part).data)
            length += len(part)
        file.seek(0)
        _write_header(file, part, length)
    array = mapped(path, writable=True)  # kernels would be compiled again for a read-only one
    weakref.finalize(array.base, _remove, path)
    return array


def distinct(keys: Array) -> Array:
    """Return each key once, sorted. On large arrays `np.unique` is many times slower."""
    keys = np.sort(keys, axis=None)
    repeated = np.flatnonzero(keys[1:] == keys[:-1])
    return np.delete(keys, repeated) if len(repeated) else keys


def merged(parts: Iterable[Array], on_disk: bool) -> Array:
    """Like `joined`, but return the `distinct` keys.

    On disk this is an external sort. Runs that fit in memory are sorted, and then each range of
    keys is collected from all runs and sorted in turn.
    """
    if not on_disk:
        return distinct(joined(parts, on_disk))
    bounds = [0]
    marks = []

    def sorted_runs() -> Iterator[Array]:
        for run in map(distinct, _runs(parts)):
            bounds.append(bounds[-1] + len(run))
            marks.append(run[:: _RUN // _MARKS].copy())
            yield run

    whole = joined(sorted_runs(), on_disk)
    if len(marks) == 1:
        return whole
    splitters = np.sort(np.concatenate(marks))[_MARKS::_MARKS]
    cuts = []  # for each run, where each range begins
    for start, end in itertools.pairwise(bounds):
        cuts.append([start, *(start + whole[start:end].searchsorted(splitters)), end])
        release()

    def ranges() -> Iterator[Array]:
        for starts, ends in itertools.pairwise(np.transpose(cuts)):
            keys = np.concatenate([whole[span] for span in map(slice, starts, ends)])
            release()
            yield distinct(keys)

    return joined(ranges(), on_disk)


def _runs(parts: Iterable[Array]) -> Iterator[Array]:
    waiting: list[Array] = []
    for part in parts:
        if sum(map(len, waiting)) >= _RUN:
            yield np.concatenate(waiting)
            waiting.clear()
        waiting.append(part)
    yield np.concatenate(waiting)


def write(path: Path, array: Array) -> None:
    """Write an array over any of the same shape. That is far quicker than filling a new file."""
    with files.writing(path), path.open("r+b" if path.exists() else "wb") as file:
        _write_header(file, array, len(array))
        file.write(array.data)


def read_into(path: Path, array: Array) -> None:
    """Fill an array from a file that `write` gave one of the same shape."""
    with path.open("rb") as file:
        file.seek(_HEADER)
        if file.readinto(array.data) != array.nbytes or file.read(1):
            raise DamagedFile(f"{path} is damaged (it has the wrong size).")


def read_rows(path: Path, rows: Array, like: Array) -> Array:
    """Return some rows of a table that `write` stored. It is mapped only for this moment."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
            return (
                np.frombuffer(pages, like.dtype, offset=_HEADER)
                .reshape(-1, like.shape[1])
                .take(rows, 0)
            )
    except FileNotFoundError:
        raise DamagedFile(
            f"{path} is missing. If the run was trained again, load it again."
        ) from None


def _read_header(file: IO[bytes]) -> tuple[list[int], str]:
    """Return the shape and the type. NumPy would use `ast`, which 3.11 may crash in threads."""
    header = file.read(_HEADER).decode("latin-1")
    found = re.search(
        r"'descr': '(.[biufc]\d+)', 'fortran_order': False, 'shape': (.*) \n$", header
    )
    if not found:
        raise ValueError("it has no header")
    return [int(size) for size in re.findall(r"\d+", found[2])], found[1]


def _write_header(file: IO[bytes], like: Array, length: int) -> None:
    shape = length, *like.shape[1:]
    header = {"descr": like.dtype.str, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, header)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
