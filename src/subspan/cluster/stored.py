"""Files that workers have in common: stored results, and a check that all see one folder."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from subspan.cluster.group import Group
from subspan.runs import scratch
from subspan.runs.settings import Table
from subspan.runs.storage import load_state, save_state
from subspan.runtime.errors import DamagedFile, InputError


def sync_stored(path: Path, compute: Callable[[], Table], group: Group) -> Table:
    """Return the arrays at `path`, or else those of `compute`, which all workers call together.

    Only the first worker touches the file.
    """
    state: Table = {}

    def load() -> None:
        if path.exists():
            with suppress(DamagedFile):  # then it is computed again
                state.update(load_state(path, "numpy"))

    def save() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_state(path, state, "numpy")

    group.lead(load)  # sync
    if stored := group.gather_arrays(state)[0]:  # sync
        return stored
    state = compute()  # sync
    group.lead(save)  # sync
    return state


def sync_require_shared(folder: Path, group: Group) -> None:
    """Refuse a run's folder unless every worker sees what the first writes there."""

    def look(name: str) -> None:
        if not (folder / scratch.NAME / name).exists():
            raise not_shared(folder, f"The worker on {socket.gethostname()}", "the first worker")

    with scratch.inside(folder):
        name = group.lead(lambda: scratch.folder().name)  # sync
        group.agree(lambda: look(name))  # sync


def not_shared(folder: Path, who: str, other: str = "the driver") -> InputError:
    """Return the error for a run's folder that is on one machine's own disk."""
    return InputError(
        f"{who} does not share {folder.absolute()} with {other}. "
        "Choose a folder on storage that every machine mounts at the same path, such as NFS."
    )
