"""The files of a folder, a tar or a zip, alike. Nothing is unpacked to disk."""

import functools
import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from subspan.runtime.errors import InputError
from subspan.tables.packed import reading, unpacked

_Opener = Callable[[], IO[bytes] | None]


def members(path: Path, limit: int) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    """Yield the name of each file that is not hidden, and a function that reads it, unpacked."""
    with reading(path):
        for text, opener in _openers(path):
            name = PurePosixPath(text.replace("\\", "/").lstrip("/"))
            if not any(part.startswith((".", "__MACOSX")) for part in name.parts):
                yield name, functools.partial(_read, opener, path / name, limit)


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
    content = io.BytesIO()
    with reading(where), opener() or io.BytesIO() as packed, unpacked(packed, where) as file:
        while chunk := file.read(2**20):
            content.write(chunk)
            if content.tell() > limit:
                raise InputError(
                    f"{where} holds over {limit:,} bytes, more than fits in memory. "
                    "Use a smaller set."
                )
    return content.getvalue()
