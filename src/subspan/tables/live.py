"""Read lines as they arrive from a file or a pipe, in one pass. No line, however bad, ends the reading."""

import codecs
import io
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from queue import Empty, Queue

from subspan.runtime.errors import InputError
from subspan.tables.text import describe_path, marked_encoding, unreadable

MAX_LINE = 2**20  # characters; a longer line is replaced by TOO_LONG
TOO_LONG = "\0"
_CHUNK = 2**20
_FIRST_CHUNK = 2**18
_PATIENCE = 0.2  # seconds
_OPENING = 4  # bytes that show gzip or an encoding's mark


def is_pipe(path: Path) -> bool:
    """Say whether `path` is standard input or something else that cannot be read again."""
    return str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir())


def arriving_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Like `text_blocks`, but yield whole lines at once, and an empty block now and then while a pipe is silent.

    Encodings are told as for any file, except that each line may be in UTF-8 or else Windows-1252.
    """
    chunks = _small_first(_at_least(_OPENING, _unpacked(_at_least(_OPENING, _chunks(path)))))
    decoder = None
    encoding = None
    line = 1
    rest = ""
    try:
        for chunk in chunks:
            if chunk and not decoder:
                encoding = marked_encoding(chunk)
                if not encoding and (
                    chunk.startswith((b"PAR1", b"PK\3\4")) or chunk[:512].count(0) > 8
                ):
                    raise InputError(
                        f"{describe_path(path)} is not text. Give CSV, TSV, JSON Lines or a Parquet file."
                    )
                inner = codecs.getincrementaldecoder(encoding or "utf-8-sig")(
                    "replace" if encoding else "surrogateescape"
                )
                decoder = io.IncrementalNewlineDecoder(inner, translate=True)
            block, end, rest = (rest + (decoder.decode(chunk) if decoder else "")).rpartition("\n")
            rest = rest[: MAX_LINE + 1]
            yield line, _mended(block + end)
            line += (block + end).count("\n")
    except (OSError, zlib.error, EOFError) as error:
        raise unreadable(path, error) from None
    if rest := rest + (decoder.decode(b"", final=True) if decoder else ""):
        yield line, _mended(rest.removesuffix("\n") + "\n")


def _mended(block: str) -> str:
    if len(block) > MAX_LINE and max(map(len, lines := block.split("\n"))) > MAX_LINE:
        block = "\n".join(TOO_LONG if len(line) > MAX_LINE else line for line in lines)
    return block if _is_unicode(block) else "\n".join(map(_from_windows, block.split("\n")))


def _is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _from_windows(line: str) -> str:
    return (
        line
        if _is_unicode(line)
        else line.encode(errors="surrogateescape").decode("cp1252", "replace")
    )


def _chunks(path: Path) -> Iterator[bytes]:
    if not is_pipe(path):
        with path.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK), b"")
        return
    if str(path) == "-" and sys.stdin.isatty():
        raise InputError("Standard input is a terminal. Pipe the events in, or give a file.")
    waiting: Queue[bytes | OSError] = Queue(16)

    def listen() -> None:
        try:  # unbuffered, since a thread that waits within a buffer would block Python's exit
            with open(os.dup(sys.stdin.fileno()) if str(path) == "-" else path, "rb", 0) as pipe:  # noqa: PTH123
                for chunk in iter(lambda: pipe.read(_CHUNK), b""):
                    waiting.put(chunk)
            waiting.put(b"")
        except OSError as error:
            waiting.put(error)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            arrived = [
                waiting.get(timeout=_PATIENCE),
                *(waiting.get() for _ in range(waiting.qsize())),
            ]
        except Empty:
            yield b""
            continue
        yield b"".join(chunk for chunk in arrived if isinstance(chunk, bytes))
        if isinstance(arrived[-1], OSError):
            raise arrived[-1]
        if not arrived[-1]:
            return


def _at_least(size: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Pass chunks on, the first that has any bytes with at least that many."""
    opening = b""
    for chunk in chunks:
        if len(opening := opening + chunk) >= size:
            break
        yield b""
    yield opening
    yield from chunks


def _small_first(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Cut the first chunk, so that work can begin while the rest is parsed."""
    for chunk in chunks:
        yield chunk[:_FIRST_CHUNK]
        if chunk:
            yield from [chunk[_FIRST_CHUNK:]] * (len(chunk) > _FIRST_CHUNK)
            break
    yield from chunks


def _unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    unpacker = None
    is_gzip = None
    for chunk in chunks:
        if is_gzip is None and chunk:
            is_gzip = chunk.startswith(b"\x1f\x8b")
        if not (is_gzip and chunk):
            yield chunk
        while is_gzip and chunk:
            if not unpacker or unpacker.eof:  # gzip files may be joined
                unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield unpacker.decompress(chunk, _CHUNK)
            chunk = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
    if unpacker and not unpacker.eof:
        yield unpacker.flush()
        if not unpacker.eof:
            raise EOFError("its compressed data ends early")
