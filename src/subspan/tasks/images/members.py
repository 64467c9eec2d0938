"""The files of a folder, a tar or a zip, alike. Nothing is unpacked to disk."""

import functools
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from subspan.runtime.errors import InputError
from subspan.tables.text import unreadable

_FAULTS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    RuntimeError,
    UnicodeError,
)
_Opener = Callable[[], IO[bytes] | None]


def members(path: Path, limit: int) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    """Yield the name of each file that is not hidden, and a function that reads up to `limit` bytes, gunzipped."""
    try:
        for text, opener in _openers(path):
            name = PurePosixPath(text.replace("\\", "/").lstrip("/"))
            if not any(part.startswith((".", "__MACOSX")) for part in name.parts):
                yield name, functools.partial(_read, opener, path / name, limit)
    except _FAULTS as error:
        raise unreadable(path, error) from None


def _openers(path: Path) -> Iterator[tuple[str, _Opener]]:
    if path.is_dir():
        for folder, subfolders, names in os.walk(path, followlinks=True):
            subfolders.sort()
            for file in (Path(folder, name) for name in sorted(names)):
                yield file.relative_to(path).as_posix(), functools.partial(io.FileIO, file)
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if entry.filename and not entry.is_dir():
                    yield entry.filename, functools.partial(archive.open, entry)
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile():
                    yield member.name, functools.partial(tar.extractfile, member)
    else:
        raise InputError(
            f"{path} is not a folder, a tar or a zip. Give the folder that holds all the files."
        )


def _read(opener: _Opener, where: Path, limit: int) -> bytes:
    try:
        with opener() or io.BytesIO() as file:
            content = _at_most(file, limit)
        if content.startswith(b"\x1f\x8b"):
            content = _at_most(gzip.GzipFile(fileobj=io.BytesIO(content)), limit)
    except _FAULTS as error:
        raise unreadable(where, error) from None
    if len(content) > limit:
        raise InputError(
            f"{where} holds over {limit:,} bytes, more than fits in memory. Use a smaller set."
        )
    return content


def _at_most(file: IO[bytes] | gzip.GzipFile, limit: int) -> bytes:
    """Read to the end, or until just past `limit`."""
    pieces = []
    while limit >= 0 and (piece := file.read(2**20)):
        pieces.append(piece)
        limit -= len(piece)
    return b"".join(pieces)
