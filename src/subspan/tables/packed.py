"""A file's bytes, unpacked, within the limits on size and expansion."""

import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import IO, Any

from subspan.runtime import progress
from subspan.runtime.errors import InputError
from subspan.runtime.files import writing

MAX_BYTES = 2**38  # of a file once it is unpacked
MAX_EXPANSION = 200  # by unpacking, once a file is past SMALL; facts shrink 3 to 40 times
SMALL = 2**26
COMPRESSED = r"\.(gz|bz2|xz|zst)"
"""The suffixes that say nothing of a file's format."""
_ZIP = b"PK\3\4"


def byte_chunks(path: Path, size: int = 2**23) -> Iterator[bytes]:
    """Yield a file's bytes, unpacked, that many at a time."""
    if is_pipe(path):
        raise InputError(
            f"{path} is a pipe or device, which cannot be read twice. Save it to a file first."
        )
    with reading(path), path.open("rb") as packed, unpacked(packed, path) as file:
        total = path.stat().st_size
        _require_size(path, total, total)
        while chunk := file.read(size):
            _require_size(path, file.tell(), packed.tell())
            progress.announce(f"Reading {path.name}", packed.tell(), total, unit="bytes")
            yield chunk


class _Nameless(io.BufferedReader):
    name = ""  # or xopen would believe a suffix rather than the content


def unpacked(packed: Any, path: Path) -> IO[bytes]:
    """Return a file's content, unpacked if it is gzip, bzip2, xz, Zstandard, or a zip of one."""
    from xopen import xopen

    file = _Nameless(packed)
    if file.peek().startswith(_ZIP) and is_zip(path):
        archive = zipfile.ZipFile(file)
        inside = members(archive, path)
        if len(inside) != 1:
            raise InputError(f"{path} holds {len(inside)} files. Unpack it, and give one of them.")
        return archive.open(inside[0])
    if re.match(rb"BZh(?!\d1AY)", file.peek()):  # a name such as BZhang, and not bzip2's mark
        return file
    return xopen(file, "rb", threads=0)


def members(archive: zipfile.ZipFile, path: Path) -> list[zipfile.ZipInfo]:
    """Return the files in a zip archive, without the hidden ones that an archiver adds."""
    inside = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    _require_size(path, sum(member.file_size for member in inside), path.stat().st_size)
    return inside


def is_zip(path: Path) -> bool:
    """Say whether a file is a zip archive, as most workbooks are too."""
    return opening_of(path).startswith(_ZIP) and zipfile.is_zipfile(path)


def opening_of(path: Path) -> bytes:
    """Return a file's first bytes as they are stored. A folder or a pipe has none."""
    with reading(path):
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(8)


@contextmanager
def extracted(path: Path) -> Iterator[Path]:
    """Yield a temporary copy of what a zip archive holds: one file, or else a folder."""
    with tempfile.TemporaryDirectory() as scratch, _called(Path(scratch), str(path)):
        progress.announce(f"Unpacking {path.name}")
        with reading(path), zipfile.ZipFile(path) as archive:
            archive.extractall(scratch, members(archive, path))
        inside = Path(scratch)
        while inside.is_dir() and len(entries := list(inside.iterdir())) == 1:
            inside = entries[0]
        yield inside


@contextmanager
def as_file(path: Path) -> Iterator[Path]:
    """Yield a file that can be read again: `path`, or a temporary copy of a pipe or of `-`."""
    is_stdin = str(path) == "-"
    if not is_stdin and not path.is_fifo():
        yield path
        return
    if is_stdin and sys.stdin.isatty():
        raise InputError("Standard input is a terminal. Pipe the facts in, or give a file.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"piped{''.join(path.suffixes)}")
        with (
            nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as source,
            writing(copy),
            copy.open("wb") as file,
        ):
            unbroken = 0  # a row without end stops the copy, and the reader then refuses it
            while unbroken <= SMALL and (chunk := source.read(2**23)):
                unbroken = 0 if re.search(rb"[\n\r\]}]", chunk) else unbroken + len(chunk)
                file.write(chunk)
                _require_size(path, file.tell(), file.tell())
                progress.announce("Reading the pipe", file.tell(), unit="bytes")
        with _called(copy, describe_path(path)):
            yield copy


_aliases: dict[str, str] = {}


@contextmanager
def _called(copy: Path, name: str) -> Iterator[None]:
    """Have messages call a temporary copy by the name that the user knows."""
    _aliases[str(copy)] = name
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(str(copy), name)) from None
    finally:
        del _aliases[str(copy)]


def describe_path(path: Path) -> str:
    """Name a file in a message."""
    name = "Standard input" if str(path) == "-" else str(path)
    for copy, alias in reversed(_aliases.copy().items()):
        name = name.replace(copy, alias)
    return name


def is_pipe(path: Path) -> bool:
    """Say whether `path` is standard input or something else that cannot be read again."""
    return str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir())


def _require_size(path: Path, size: int, packed: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{describe_path(path)} is past the limit of {MAX_BYTES // 2**30} GiB. "
            "Give a part of it."
        )
    if size > max(SMALL, MAX_EXPANSION * packed):
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it is sound, unpack it yourself."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or unpack a file into an InputError."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has error classes that are peculiar to it
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    """Return the error to raise for a file that could not be read."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist. Check the path.")
    if isinstance(error, OSError) and error.strerror:
        return InputError(f"Cannot read {path}: {error.strerror.lower()}.")
    return InputError(f"{path} is cut short or damaged ({error}). Copy or download it again.")
