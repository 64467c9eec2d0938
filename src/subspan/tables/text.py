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
_ENCODINGS = {"utf_8": "UTF-8", "cp1252": "Windows-1252", "utf_16": "UTF-16", "utf_32": "UTF-32"}
_BYTE_ORDER_MARK = re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff|\xff\xfe|\xfe\xff")
_PAST_ASCII = re.compile(rb"[\x80-\xff]+")
_TRAIL = f"[{bytes(range(0x80, 0xC0)).decode('cp1252', 'ignore')}]"
# UTF-8 as Windows-1252 shows it. Beyond Latin it takes two characters, as "É®" may be meant.
_GARBLED = re.compile(f"[Â-Å]{_TRAIL}|â€{_TRAIL}|ðŸ|(?:[Æ-ß]{_TRAIL}|[à-ï]{_TRAIL}{{2}}){{2}}")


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
        if not chunk.isascii():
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
            if encoding == "cp1252" and (garbled := _GARBLED.search(text)):
                line += text.count("\n", 0, garbled.start())
                raise InputError(
                    f"{path}, line {line}: UTF-8, but the text before is Windows-1252. "
                    "The file mixes encodings: save each part as UTF-8, and join them again."
                )
            yield text
            line += text.count("\n")
    except UnicodeDecodeError as error:
        if "\0" in chunk.decode(codec, "replace"):
            raise _not_text(path) from None
        line += error.object[: error.start].decode(error.encoding).count("\n")
        name = _ENCODINGS[encoding]
        raise InputError(
            f"{path}, line {line}: not {name}, unlike the text before. Save it as UTF-8."
        ) from None


def detect_encoding(opening: bytes) -> str:
    """Return a text's encoding, by its byte order mark or else its first bytes past ASCII."""
    from charset_normalizer import from_bytes

    # The library's statistics are made for prose, and misjudge tables of symbols. With a chunk of
    # one byte and no threshold, it takes the first of the encodings that fits.
    match = from_bytes(
        _sample(opening), cp_isolation=list(_ENCODINGS), steps=1, chunk_size=1, threshold=math.inf
    ).best()
    return match.encoding if match else "utf_8"


def _sample(opening: bytes) -> bytes:
    """Return only the first clue, so that a later stray byte is an error and garbles nothing."""
    if mark := _BYTE_ORDER_MARK.match(opening):
        return mark[0]
    first = _PAST_ASCII.search(opening)
    return b" " + first[0] if first else b""  # after a space, no bytes can pass for a mark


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
