"""Read a text file as people save it: compressed or not, in any usual encoding and line ends."""

import codecs
import io
import itertools
import math
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from subspan.runtime.errors import InputError

MAX_LINE = 2**24  # characters
MAX_BYTES = 2**38  # of a file once it is unpacked
MAX_EXPANSION = 200  # by unpacking, once a file is past _SMALL; facts shrink 3 to 40 times
_SMALL = 2**26
_CHUNK = 2**23
_WIDE = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]
_NAMES = {"utf_8": "UTF-8", "cp1252": "Windows-1252", "utf_32": "UTF-32"}


def read_text(path: Path) -> str:
    """Return the whole text of a file."""
    return "".join(block for _, block in text_blocks(path))


def text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Yield blocks of lines that end in a line feed, each with the number of its first line."""
    line = 1
    rest = ""
    for chunk in text_chunks(path):
        if "\0" in chunk:
            raise _not_text(path)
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
    for text, following in itertools.pairwise(itertools.chain(_decoded(path), [""])):
        yield newlines.decode(text, final=not following)


def _decoded(path: Path) -> Iterator[str]:
    """Decode in one pass. The encoding is left open for as long as the text is plain ASCII."""
    chunks = byte_chunks(path)
    line = 1
    for chunk in chunks:
        if not chunk.isascii() or b"\0" in chunk:
            break
        yield chunk.decode()
        line += chunk.count(b"\n")
    else:
        return
    chunk += next(chunks, b"")  # it may have ended within the character that decides
    encoding = detect_encoding(chunk)
    codec = "utf_8_sig" if encoding == "utf_8" else encoding
    try:
        for text in codecs.iterdecode(itertools.chain([chunk], chunks), codec):
            yield text
            line += text.count("\n")
    except UnicodeDecodeError as error:
        if "\0" in chunk.decode(codec, "replace"):
            raise _not_text(path) from None
        line += error.object[: error.start].decode(error.encoding).count("\n")
        name = _NAMES.get(encoding, "UTF-16")
        raise InputError(
            f"{path}, line {line}: not {name}, unlike the text before. Save it as UTF-8."
        ) from None


def detect_encoding(opening: bytes) -> str:
    """Ask charset-normalizer which of the promised encodings a text is in."""
    from charset_normalizer import from_bytes

    if is_wide(opening):
        candidates = _WIDE
        # It must decode wherever it is cut: whole code units, and no half of a surrogate pair.
        sample = opening[: min(len(opening), 512) // 4 * 4] or opening
        sample = re.sub(rb"[\xd8-\xdf]", b"\xe9", sample)
    else:
        candidates = _NARROW
        # One character decides, so that a later stray byte is an error and garbles nothing.
        first = re.search(rb"[\x80-\xff][\x80-\xbf]{0,3}", opening)
        sample = first[0] if first else b""
    matches = from_bytes(sample, cp_isolation=candidates, threshold=math.inf)
    # A wrong reading has more characters past ASCII. The library's own ranking is made for prose:
    # it takes UTF-8's £ for Windows-1252, and swaps the bytes of some UTF-16 tables.
    match = min(matches, key=lambda match: sum(c > "\x7f" for c in str(match)), default=None)
    return match.encoding if match else "utf_8"


def is_wide(opening: bytes) -> bool:
    """Say whether a text can only be UTF-16 or UTF-32. A few stray NULs do not make it so."""
    has_mark = opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_mark or opening[:512].count(0) > len(opening[:512]) / 4


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not a text file. Save it as TSV or CSV, in UTF-8.")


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
