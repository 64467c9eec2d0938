"""`metrics.jsonl`: a line of JSON for each epoch and for some steps."""

import json
import os
from pathlib import Path
from typing import Any

from subspan.runtime.errors import DamagedFile
from subspan.runtime.files import flush_descriptor, strict_json, writing


class Journal:
    """Appends to the file, after cutting it back to the `length` that the last checkpoint saw."""

    def __init__(self, path: Path, length: int) -> None:
        self._file = path.open("ab")
        self._file.truncate(min(length, self._file.tell()))
        self._file.seek(0, os.SEEK_END)

    def write(self, **record: Any) -> None:
        """Add a line, visible at once to whoever follows the file."""
        with writing(self._file.name):
            self._file.write(json.dumps(strict_json(record)).encode() + b"\n")
            self._file.flush()

    def flush(self) -> int:
        """Put the file on disk, and return its length."""
        with writing(self._file.name):
            flush_descriptor(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        """Close the file."""
        with writing(self._file.name):
            self._file.close()


def read_journal(path: Path) -> list[dict[str, Any]]:
    """Return the records so far, less a last line that is still being written or was cut off."""
    if not path.exists():
        return []
    lines = path.read_bytes().split(b"\n")[:-1]
    try:
        return [record for record in map(json.loads, lines) if record["event"]]
    except (ValueError, KeyError, TypeError):
        raise DamagedFile(
            f"{path} is damaged. Restore it, or delete it to go on without its curves."
        ) from None


def is_recorded(step: int, steps_per_epoch: int | None, stride: int) -> bool:
    """Thin the steps: the first, then every fiftieth, and never more than about twenty an epoch.

    A worker sees only every `stride`th step, and takes the nearest.
    """
    return step % max(50, (steps_per_epoch or step) // 1000 * 50) < stride
