"""Read a text file as people save it: compressed or not, in any usual encoding and line ends."""

import codecs
import io
import itertools
import logging
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
MAX_LINE = 2**24  # characters
MAX_BYTES = 2**38  # of a file once it is unpacked
MAX_EXPANSION = 200  # by unpacking, once a file is past _SMALL; facts shrink 3 to 40 times
_SMALL = 2**26
_CHUNK = 2**23
_WIDE = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]


def read_text(path: Path) -> str:
    """Return the whole text of a file."""
    return "".join(block for _, block in text_blocks(path))


def text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Yield blocks of lines that end in a line feed, each with the number of its first line."""
    line = 1
    rest = ""
    for chunk in text_chunks(path):
        if "\0" in chunk:
            raise InputError(f"{path} is not a text file. Save it as TSV or CSV, in UTF-8.")
        block, end, rest = (rest + chunk).rpartition("\n")
        block += end
        if max(len(rest), block.find("\n")) > MAX_LINE:
            raise InputError(
                f"{path}, line {line}: longer than the limit of {MAX_LINE:,} characters."
            )
        if block:
            yield line, block
            line += block.count("\n")
    if rest:
        yield line, rest + "\n"


def text_chunks(path: Path) -> Iterator[str]:
    """Yield a file's text, some megabytes at a time, with a line feed for every line end."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        for text, following in itertools.pairwise(itertools.chain(_decoded(path), [""])):
            yield newlines.decode(text, final=not following)
    except UnicodeError:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
        ) from None


def _decoded(path: Path) -> Iterator[str]:
    """Decode in one pass. The first character past ASCII settles UTF-8 against Windows-1252."""
    opening, chunks = peek(byte_chunks(path))
    encoding = wide_encoding(opening)
    is_settled = opening.startswith(codecs.BOM_UTF8)
    line = 1
    try:
        for text in codecs.iterdecode(chunks, encoding or "utf-8-sig"):
            yield text
            is_settled |= not text.isascii()
            line += text.count("\n")
    except UnicodeDecodeError as error:
        if encoding or b"\0" in error.object:
            raise
        before = error.object[: error.start]
        if is_settled or not before.isascii():
            line += before.count(b"\n")
            raise InputError(
                f"{path}, line {line}: not UTF-8, unlike the lines before. Save it as UTF-8."
            ) from None
        has_utf8 = False
        for chunk in itertools.chain([error.object], chunks):
            has_utf8 |= not chunk.decode(errors="ignore").isascii()
            yield chunk.decode("cp1252")
        if has_utf8:  # no error, since Windows-1252 such as NESTLÉ® is valid UTF-8 by chance
            log.warning(
                "%s is read as Windows-1252, but some of it could be UTF-8. If it mixes the two, "
                "save it all as UTF-8.",
                path,
            )


def wide_encoding(opening: bytes) -> str | None:
    """Return the encoding of a text that opens with these bytes, if it is UTF-16 or UTF-32.

    The detector is not asked about UTF-8 and Windows-1252, as it takes some of both for UTF-16.
    """
    from charset_normalizer import from_bytes

    # The sample must decode wherever it is cut: whole code units, and no half of a surrogate pair.
    sample = re.sub(rb"[\xd8-\xdf]", b"?", opening[: min(len(opening), 512) // 4 * 4] or opening)
    for match in from_bytes(sample, cp_isolation=_WIDE, threshold=float("inf")):
        # Any bytes decode as UTF-16, so without a mark the text must come out mostly as Latin-1.
        text = str(match)
        is_latin = len(text.encode("latin-1", "ignore")) > len(text) / 2
        if match.bom or (is_latin and "\0" not in text):
            return match.encoding
    return None


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough bytes to show a compression's or an encoding's mark, and all the chunks."""
    opening = b""
    for chunk in chunks:
        opening += chunk
        if len(opening) >= 4:
            break
    return opening, itertools.chain([opening], chunks)


def byte_chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes, unpacked, within the limits on size and expansion."""
    if is_pipe(path):
        raise InputError(
            f"{path} is a pipe or device, which cannot be read twice. Save it to a file first."
        )
    with reading(path), path.open("rb") as packed, unpacked(packed) as file:
        _require_size(path, path.stat().st_size)
        while chunk := file.read(_CHUNK):
            _require_size(path, file.tell())
            if file.tell() > max(_SMALL, MAX_EXPANSION * packed.tell()):
                raise InputError(
                    f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
                    "If it is sound, unpack it yourself."
                )
            yield chunk


class _Nameless(io.BufferedReader):
    name = ""  # or xopen would believe a suffix rather than the content


def unpacked(packed: Any) -> BinaryIO:
    """Return a binary file's content, unpacked if it is gzip, bzip2, xz or Zstandard."""
    from xopen import xopen

    file = _Nameless(packed)
    if re.match(rb"BZh(?!\d1AY)", file.peek()):  # a name such as BZhang, and not bzip2's mark
        return file
    return xopen(file, "rb", threads=0)


def _require_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{describe_path(path)} is past the limit of {MAX_BYTES // 2**30} GiB. "
            "Give a part of it."
        )


def describe_path(path: Path) -> str:
    """Name a file in a message."""
    return "Standard input" if str(path) == "-" else str(path)


def is_pipe(path: Path) -> bool:
    """Say whether `path` is standard input or something else that cannot be read again."""
    return str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir())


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
            copy.open("wb") as file,
        ):
            since_line = 0  # a line without end stops the copy, and the reader then refuses it
            while since_line <= 4 * MAX_LINE and (chunk := source.read(_CHUNK)):
                since_line = 0 if b"\n" in chunk or b"\r" in chunk else since_line + len(chunk)
                file.write(chunk)
                _require_size(path, file.tell())
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), describe_path(path))) from None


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
