"""Know a file again after it has grown, or has been gzipped."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from subspan.tables.text import open_bytes, unreadable


class Prefix(NamedTuple):
    """The start of a file."""

    mark: tuple[int, str]  # its size and hash
    splits_line: bool


def prefixes(path: Path, sizes: Iterable[int]) -> list[Prefix]:
    """Return the file's starts of those sizes, and last the whole of it."""
    sha = hashlib.sha256()
    found = []
    last = b"\n"
    try:
        with open_bytes(path) as file:
            for size in [*sorted(set(sizes)), 2**63]:
                while chunk := file.read(min(size - file.tell(), 2**20)):
                    sha.update(chunk)
                    last = chunk[-2:]
                following = file.peek(1)[:1]  # type: ignore[attr-defined]
                splits_line = (
                    not last.rstrip(b"\0").endswith((b"\n", b"\r")) and following not in b"\r\n"
                )
                found.append(Prefix((file.tell(), sha.hexdigest()), splits_line))
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None
    return found
