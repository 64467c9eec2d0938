"""Read lines as they arrive from a file or a pipe. A bad line does not end the reading."""

import codecs
import io
import os
import re
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from queue import Empty, Queue

from subspan.runtime.errors import InputError
from subspan.tables.packed import SMALL, byte_chunks, describe_path, is_pipe, reading
from subspan.tables.text import detect_encoding, peek

MAX_LINE = 2**20  # characters; a longer line is replaced by TOO_LONG
TOO_LONG = "\0"
PAST_LIMIT = "a line past the limit of length"
_ENDLESS = SMALL
_CHUNK = 2**20
_PATIENCE = 0.2  # seconds


def arriving_chunks(path: Path) -> Iterator[str]:
    """Like `text_chunks`, but without delay, and with empty chunks while a pipe is silent.

    Each line may be in UTF-8 or else in Windows-1252, whatever the lines before it were.
    """
    if str(path) == "-" and sys.stdin.isatty():
        raise InputError("Standard input is a terminal. Pipe the events in, or give a file.")
    texts = map(_mended, _decoded(path))
    with reading(path):
        yield from _without_waiting(texts) if is_pipe(path) else texts


def arriving_blocks(path: Path, chunks: Iterable[str] | None = None) -> Iterator[tuple[int, str]]:
    """Like `text_blocks`, for `arriving_chunks`. A long line is replaced, unless it is endless."""
    line = 1
    rest = ""
    length = 0  # of the line that is still open
    for text in arriving_chunks(path) if chunks is None else chunks:
        block, end, rest = (rest + text).rpartition("\n")
        block += end
        length = len(rest) if end else length + len(text)
        if length > _ENDLESS:
            raise InputError(
                f"{describe_path(path)}, line {line}: no end within the limit of {_ENDLESS:,} "
                "characters. Give one event on each line."
            )
        rest = rest[: MAX_LINE + 1]
        yield line, _shortened(block)
        line += block.count("\n")
    if rest:
        yield line, _shortened(rest + "\n")


def _shortened(block: str) -> str:
    if len(block) <= MAX_LINE:
        return block
    return "\n".join(TOO_LONG if len(line) > MAX_LINE else line for line in block.split("\n"))


def _mended(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:  # the decoder has escaped bytes that are not UTF-8
        return re.sub("(?m)^.*[\udc80-\udcff].*", _as_windows, text)
    return text


def _as_windows(line: re.Match[str]) -> str:
    # Line by line, since one early stray byte must not decide how an endless stream is read.
    return line[0].encode(errors="surrogateescape").decode("cp1252", "replace")


def _decoded(path: Path) -> Iterator[str]:
    opening, chunks = peek(_pipe_chunks(path) if is_pipe(path) else byte_chunks(path, _CHUNK))
    encoding = detect_encoding(opening)
    errors = "replace"
    if encoding in ("utf_8", "cp1252"):  # `_mended` chooses between these for each line
        encoding = "utf_8_sig"
        errors = "surrogateescape"
    start = opening[:512].decode(encoding, errors)
    if opening.startswith((b"PAR1", b"PK\3\4")) or start.count("\0") > 8:
        raise InputError(
            f"{describe_path(path)} is not text. Give CSV, TSV or JSON. "
            "Parquet and workbooks must be files, and not packed."
        )
    texts = codecs.iterdecode(chunks, encoding, errors)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, texts)
    yield newlines.decode("", final=True)


def _pipe_chunks(path: Path) -> Iterator[bytes]:
    # Unbuffered, since a thread that waits within a buffer would block Python's exit.
    with io.FileIO(os.dup(sys.stdin.fileno()) if str(path) == "-" else path) as pipe:
        opening, chunks = peek(iter(lambda: pipe.read(_CHUNK), b""))
        yield from _gunzipped(chunks) if opening.startswith(b"\x1f\x8b") else chunks


def _gunzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unpack what has arrived. The readers of xopen and gzip hold lines back until more comes."""
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    for chunk in chunks:
        while chunk:
            if unpacker.eof:  # gzip files may be joined
                unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield unpacker.decompress(chunk, _CHUNK)
            chunk = unpacker.unused_data or unpacker.unconsumed_tail
    if not unpacker.eof:
        raise EOFError("its compressed data ends early")


def _without_waiting(texts: Iterator[str]) -> Iterator[str]:
    """Read on another thread. Yield all that has arrived, or "" after a moment of silence."""
    queue: Queue[str | Exception | None] = Queue(16)

    def listen() -> None:
        try:
            for text in texts:
                queue.put(text)
            queue.put(None)
        except Exception as error:
            queue.put(error)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            arrived = [queue.get(timeout=_PATIENCE)]
        except Empty:
            arrived = [""]
        arrived += [queue.get() for _ in range(queue.qsize())]
        yield "".join(text for text in arrived if isinstance(text, str))
        if isinstance(arrived[-1], Exception):
            raise arrived[-1]
        if arrived[-1] is None:
            return
