"""Know a file again after it has grown, or has been compressed."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from subspan.tables.packed import byte_chunks
from subspan.tables.workbook import is_workbook


def prefixes(path: Path, sizes: Iterable[int]) -> dict[tuple[int, str], bool]:
    """Say for a file's prefixes of those sizes whether they end within a line.

    A key is a prefix's size and hash. The last is that of the whole file.
    """
    cuts = sorted(set(sizes))
    sha = hashlib.sha256()
    found = {}
    size = 0
    last = b"\n"
    for chunk in [path.read_bytes()] if is_workbook(path) else byte_chunks(path):
        while chunk:
            if cuts and cuts[0] == size:
                ends_line = last.rstrip(b"\0").endswith((b"\n", b"\r")) or chunk[0] in b"\r\n"
                found[cuts.pop(0), sha.hexdigest()] = not ends_line
            piece = chunk[: cuts[0] - size] if cuts else chunk
            sha.update(piece)
            size += len(piece)
            last = piece[-2:]
            chunk = chunk[len(piece) :]
    found[size, sha.hexdigest()] = False
    return found
