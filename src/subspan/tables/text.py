"""Read a text file as people save it: gzipped or not, in any usual encoding, with any line ends."""

import codecs
import gzip
import io
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from subspan.runtime.errors import InputError

MAX_LINE = 2**24  # characters
MAX_BYTES = 2**38  # of a file once it is unpacked
MAX_EXPANSION = 200  # by gzip, once a file is past _SMALL; facts shrink by a factor of 3 to 40
_SMALL = 2**26
_BLOCK = 2**23
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """Return the whole text of a file."""
    return "".join(block for _, block in text_blocks(path))


def text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, with the number of each block's first line. Lines end in a line feed."""
    line = 1
    rest = ""
    with open_text(path) as file:
        while piece := file.read(_BLOCK):
            block, end, rest = (rest + piece).rpartition("\n")
            if "\0" in piece:
                raise InputError(f"{path} is not a text file. Save it as TSV or CSV, in UTF-8.")
            if max(len(rest), block.find("\n") if "\n" in block else len(block)) > MAX_LINE:
                raise InputError(
                    f"{path}, line {line}: longer than the limit of {MAX_LINE:,} characters."
                )
            if end:
                yield line, block + end
                line += block.count("\n") + 1
    if rest:
        yield line, rest + "\n"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file as text. A failure to read it, also within the block, becomes an InputError."""
    try:
        encoding = _encoding(path)
        with io.TextIOWrapper(open_bytes(path), encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None


def open_bytes(path: Path) -> BinaryIO:
    """Open a file for reading, through gzip if that is what it holds."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    _require_size(path, path.stat().st_size)
    return _Unpacked(path) if is_gzip else path.open("rb")  # type: ignore[return-value]


class _Unpacked(gzip.GzipFile):
    """Refuses a small file that unpacks without end."""

    def read(self, size: int | None = -1) -> bytes:
        piece = super().read(size)
        _require_size(Path(self.name), self.tell())
        if self.tell() > max(_SMALL, MAX_EXPANSION * self.fileobj.tell()):  # type: ignore[union-attr]
            raise InputError(
                f"{self.name} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
                "If it is sound, unpack it yourself."
            )
        return piece


def _require_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{describe_path(path)} is past the limit of {MAX_BYTES // 2**30} GiB. Give a part of it."
        )


def describe_path(path: Path) -> str:
    """Name a file in a message."""
    return "Standard input" if str(path) == "-" else str(path)


@contextmanager
def as_file(path: Path) -> Iterator[Path]:
    """Yield a file that can be read more than once: `path`, or a temporary copy if it is a pipe or `-`."""
    if str(path) != "-" and not path.is_fifo():
        yield path
        return
    if str(path) == "-" and sys.stdin.isatty():
        raise InputError("Standard input is a terminal. Pipe the facts in, or give a file.")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        copy = Path(folder, f"piped{''.join(path.suffixes)}")
        source = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        with copy.open("wb") as file:
            since_line = 0
            while since_line <= 4 * MAX_LINE and (
                piece := source.read(_BLOCK)
            ):  # the reader refuses such a line
                since_line = 0 if b"\n" in piece or b"\r" in piece else since_line + len(piece)
                file.write(piece)
                _require_size(path, file.tell())
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), describe_path(path))) from None


def plain_suffix(path: Path) -> str:
    """Return a file's suffix in lower case, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def unreadable(path: Path, error: Exception) -> InputError:
    """Return the error to raise for a file that could not be read."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist. Check the path.")
    if isinstance(error, OSError) and error.strerror:
        return InputError(f"Cannot read {path}: {error.strerror.lower()}.")
    return InputError(f"{path} is cut short or damaged ({error}). Copy or download it again.")


def marked_encoding(opening: bytes) -> str | None:
    """Return the encoding of a text that opens with these bytes, if it is UTF-16 or UTF-32."""
    for mark, encoding in _MARKS:
        if opening.startswith(mark):
            return encoding
    even = opening[0:512:2]
    odd = opening[1:512:2]  # UTF-16 without a mark: every other byte is mostly zero
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 > letters.count(0):
            return encoding
    return None


def _encoding(path: Path) -> str:
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(
            f"{path} is a pipe or device, which cannot be read twice. Save it to a file first."
        )
    with open_bytes(path) as file:
        block = file.read(_BLOCK)
        if encoding := marked_encoding(block):
            return encoding
        decoder = codecs.getincrementaldecoder("utf-8")()
        line = 1
        has_utf8 = False
        try:
            while block and b"\0" not in block:
                has_utf8 |= not decoder.decode(block).isascii()
                line = line + block.count(b"\n")
                block = file.read(_BLOCK)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            before = error.object[: error.start]
            if (
                has_utf8 or not before.isascii()
            ):  # reading it as Windows-1252 would garble those names
                line += before.count(b"\n")
                raise InputError(
                    f"{path}, line {line}: not UTF-8, unlike the lines before. Save it as UTF-8."
                ) from None
            return "cp1252"
    return "utf-8-sig"
