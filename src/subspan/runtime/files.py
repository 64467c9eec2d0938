"""Atomic writes: a reader finds the old file or the new one, never a part of either."""

import errno
import json
import math
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from subspan.runtime.errors import DamagedFile, InputError

PARTIAL = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


class DiskFull(OSError):
    """A file has no room to grow. The message names it."""


@contextmanager
def writing(name: Path | str) -> Iterator[None]:
    """Name the file if the disk is full. The system's own error does not."""
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:  # Polars and safetensors keep only the text of the system's error
        for cause in map(os.strerror, _NO_ROOM):
            if cause in str(error):
                raise DiskFull(
                    f"Cannot write {name}: {cause}. "
                    "Free some space, raise the limit, or write to another disk."
                ) from None
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` once it is whole and on disk."""
    temporary = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            yield temporary
            flush_file(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    flush_folder(path.parent)


def flush_descriptor(descriptor: int) -> None:
    """Wait until what was written to an open file is on disk."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync leaves it in the drive's cache
        import fcntl

        with suppress(OSError):  # some file systems, such as network shares, do not support it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def flush_file(path: Path) -> None:
    """Wait until a file's content is on disk."""
    with path.open("rb+") as file:
        flush_descriptor(file.fileno())


def flush_folder(path: Path) -> None:
    """Wait until the names in a folder are on disk, as a rename needs."""
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            flush_descriptor(folder)
        finally:
            os.close(folder)


def can_write(folder: Path) -> bool:
    """Make a folder if it is missing, and say whether files can be made in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def holds_other_than(folder: Path, names: set[str]) -> bool:
    """Say whether a path is taken: by a file, or by a folder with any entry but these."""
    if not folder.is_dir():
        return folder.exists()
    return any(entry.name not in {*names, ".DS_Store"} for entry in folder.iterdir())


@contextmanager
def permitted(path: Path) -> Iterator[None]:
    """Explain a lack of permission, which must not pass for damage."""
    try:
        yield
    except PermissionError:
        raise InputError(
            f"Cannot read {path}: permission denied. "
            f"Ask its owner for access, as with chmod -R a+rX {path.parent}."
        ) from None


def damaged(path: Path, cause: str = "") -> DamagedFile:
    """Return the error for a JSON file of a run that cannot be used."""
    return DamagedFile(f"{path} is damaged{cause}. Restore it, or train into a new folder.")


def write_json(path: Path, value: Any, checked: bool = False) -> None:
    """Write `value` as JSON, atomically. A table that is `checked` gets a checksum."""
    if checked:
        value = value | {"checksum": _checksum(value)}
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(strict_json(value), indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return a table that `write_json` wrote."""
    try:
        with permitted(path):
            table = json.loads(path.read_bytes())
    except InputError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(path, f" ({error})") from None
    if not isinstance(table, dict):
        raise damaged(path)
    if "checksum" in table and table.pop("checksum") != _checksum(table):
        raise damaged(path)
    return table


def _checksum(table: Any) -> int:
    return zlib.crc32(json.dumps(strict_json(table)).encode())


def strict_json(value: Any) -> Any:
    """Replace NaN and infinities, which JSON lacks, by null."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
