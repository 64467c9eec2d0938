"""Read a text file as people save it: gzipped or not, in any usual encoding, with any line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from subspan.errors import InputError

MAX_LINE = 2**24  # characters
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
    line, rest = 1, ""
    with open_text(path) as file:
        while piece := file.read(_BLOCK):
            block, end, rest = (rest + piece).rpartition("\n")
            if "\0" in piece:
                raise InputError(f"{path} is not a text file. Save it as TSV or CSV, in UTF-8.")
            if len(rest) > MAX_LINE:
                raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE:,} characters.")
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
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None


def open_bytes(path: Path) -> BinaryIO:
    """Open a file for reading, through gzip if that is what it holds."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzip else path.open("rb")  # type: ignore[return-value]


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


def _encoding(path: Path) -> str:
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or device, which cannot be read twice. Save it to a file first.")
    with open_bytes(path) as file:
        block = file.read(_BLOCK)
        for mark, encoding in _MARKS:
            if block.startswith(mark):
                return encoding
        even, odd = block[0:512:2], block[1:512:2]  # UTF-16 without a mark: every other byte is mostly zero
        for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
            if zeros.count(0) > len(zeros) / 2 > letters.count(0):
                return encoding
        decoder, line, has_utf8 = codecs.getincrementaldecoder("utf-8")(), 1, False
        try:
            while block and b"\0" not in block:
                has_utf8 |= not decoder.decode(block).isascii()
                line, block = line + block.count(b"\n"), file.read(_BLOCK)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            before = error.object[: error.start]
            if has_utf8 or not before.isascii():  # reading it as Windows-1252 would garble those names
                line += before.count(b"\n")
                raise InputError(
                    f"{path}, line {line}: not UTF-8, unlike the lines before. Save it as UTF-8."
                ) from None
            return "cp1252"
    return "utf-8-sig"
