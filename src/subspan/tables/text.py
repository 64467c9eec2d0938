"""Read a text file as people save it: in any usual encoding and line ends."""

import codecs
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from subspan.runtime.errors import InputError
from subspan.tables.packed import byte_chunks

MAX_LINE = 2**24  # characters
_CHUNK = 2**23
_WIDE = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]
_NAMES = {"utf_8": "UTF-8", "cp1252": "Windows-1252", "utf_32": "UTF-32"}


def read_text(path: Path) -> str:
    """Return the whole text of a file."""
    return "".join(block for _, block in text_blocks(path))


def text_blocks(path: Path, chunks: Iterable[str] | None = None) -> Iterator[tuple[int, str]]:
    """Yield blocks of lines that end in a line feed, each with the number of its first line.

    `chunks` are the file's `text_chunks`, if those have been opened already.
    """
    line = 1
    rest = ""
    for chunk in text_chunks(path) if chunks is None else chunks:
        if "\0" in chunk and chunk.count("\0") < chunk.count("\n") / 2:
            line += chunk.count("\n", 0, chunk.index("\0"))
            raise InputError(f"{path}, line {line}: a NUL character, which no text has. Remove it.")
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
    chunks = byte_chunks(path, _CHUNK)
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
    return InputError(
        f"{path} is not a text file. Save it as TSV or CSV, in UTF-8. "
        "If it is a tar, unpack it. If it is a zip or a workbook, it is cut short: copy it again."
    )


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough bytes to show a compression's or an encoding's mark, and all the chunks."""
    opening = b""
    for chunk in chunks:
        opening += chunk
        if len(opening) >= 4:
            break
    return opening, itertools.chain([opening], chunks)
