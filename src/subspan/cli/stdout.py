"""Standard output holds the result and nothing else, and a failure to write it is reported once."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from subspan.runtime.files import writing
from subspan.runtime.machine import is_follower


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Leave `sys.stdout` as the only way to standard output. Native code and children print too."""
    original = sys.__stdout__
    if not (original and sys.stdout is original and sys.__stderr__):
        yield  # a stream is closed, or a caller is capturing
        return
    for stream in (original, sys.__stderr__):
        # A terminal needs its own encoding, but a file or a program should get every name whole.
        encoding = stream.encoding if stream.isatty() else "utf-8"
        stream.reconfigure(encoding=encoding, errors="backslashreplace")
    buffering = 1 if original.write_through else -1
    sys.stdout = results = os.fdopen(os.dup(1), "w", buffering, original.encoding, original.errors)
    os.dup2(2, 1)
    if is_follower():  # the first worker prints the result
        _discard(results)
    try:
        yield
    finally:
        try:
            with writing("standard output"):
                results.flush()
        except OSError:
            _discard(results)  # or Python would try again as it exits, and print a second error
            raise


def _discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
