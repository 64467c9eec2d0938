"""What an output may replace: an earlier output of its kind, and nothing else of the user's."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from subspan.runs.folder import is_part_of_run
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.tables.formats import open_table

IsEarlier = Callable[[Path], bool]
"""Says whether a file is an output of the kind that is about to be written."""


def make_way(
    path: Path, is_earlier: IsEarlier, inputs: Iterable[Path | None] = (), force: bool | None = None
) -> None:
    """Make the folder of an output, and refuse to replace a file that would be missed.

    `force` is None for a command that cannot be forced. No force replaces one of the `inputs`.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file.")
    for source in filter(None, inputs):
        is_same = path.exists() and source.exists() and source.samefile(path)
        if is_same or source.resolve() == path.resolve():
            raise InputError(
                f"{path} is an input of this command. Choose another name for the output."
            )
    cure = "Choose another name, or " + ("remove it." if force is None else "use `force=True`.")
    if not force and is_part_of_run(path):
        raise InputError(f"{path} belongs to a run, which needs it. {cure}")
    if not force and path.exists() and _has_content(path) and not is_earlier(path):
        raise InputError(
            f"{path} exists and is not an earlier output of this kind, so it would be lost. {cure}"
        )
    if not files.can_write(path.parent):
        raise InputError(f"Cannot write in {path.parent}. Choose another place.")


def _has_content(path: Path) -> bool:
    return opening_of(path).strip() not in (b"", b"[]")


def opening_of(path: Path, size: int = 2**16) -> bytes:
    """Return a file's first bytes."""
    with path.open("rb") as file:
        return file.read(size)


def columns_of(path: Path) -> list[str]:
    """Return the header of the table in a file, or nothing if it is no table."""
    with suppress(InputError):
        return open_table(path, lambda _: True, has_header=True).header or []
    return []
