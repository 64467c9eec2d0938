"""Move partitions between a worker's memory and their files on disk."""

import shutil
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from subspan.cluster.group import Group
from subspan.compiled.rows import Floats
from subspan.compiled.threads import for_each
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.partitions.schedule import Layout
from subspan.kg.members.embeddings.store import EntityStore
from subspan.kg.members.embeddings.vectors import OPTIMIZER
from subspan.optim.updater import Updater, lend_state
from subspan.runs import array_files, arrays, scratch
from subspan.runtime import machine, progress
from subspan.runtime.errors import Divergence, InputError

_COPIES = 3  # the least that is on disk at once: two checkpoints, and the working files
Files = dict[str, list[Path]]
"""For the weights and for each part of the optimizer's state, the file of each shard."""


@dataclass(frozen=True)
class BucketStore(EntityStore):
    """The entities of a bucket's two partitions, which are in two `slots` of the buffer."""

    slots: list[int]

    def rows(self, entities: Any) -> Any:
        size = self.count // 2
        first, second = self.slots
        slots = first * (entities < size) + second * (entities >= size)  # for torch and NumPy alike
        return slots * size + entities % size


class ShardFiles:
    """Tracks the file that has the latest rows of each shard.

    A checkpoint's files never change. A shard that has changed since then is in a working file,
    which is overwritten until the next checkpoint takes it. So killing a run can damage only
    working files, and a resumed run never reads those.

    The constructor and the methods whose names start with `sync` are collective calls.
    """

    def __init__(self, layout: Layout, group: Group) -> None:
        self._layout = layout
        self._working = _working_folder(group)  # sync
        self._group = group
        self._saved: Files = {}
        self._changed: set[int] = set()

    def require_disk(self, tables: Mapping[str, Floats], rows: int) -> None:
        """Raise an error if the disk has no room for this many rows of each table."""
        needed = _COPIES * rows * sum(table[0].nbytes for table in tables.values())
        free = shutil.disk_usage(self._working).free
        if free < needed:
            raise InputError(
                f"The partitions need {needed / 1e9:,.1f} GB of disk, and the run's folder has "
                f"{free / 1e9:,.1f} GB free. Choose another folder, or lower task.dim."
            )

    def path(self, table: str, shard: int) -> Path:
        """Return the file that has a shard of a table."""
        if shard in self._changed:
            return self._working / f"{table}-{shard}.npy"
        return self._saved[table][shard]

    def paths(self, table: str) -> list[Path]:
        """Return the files of all shards of a table."""
        return [self.path(table, shard) for shard in range(self._layout.shards)]

    def write(self, shard: int, rows: Mapping[str, Floats]) -> None:
        """Store a shard of each table. No other worker may use it before `sync`."""
        self._changed.add(shard)
        for table, values in rows.items():
            arrays.write(self.path(table, shard), values)

    def sync(self) -> None:
        """Find out which shards the other workers have written."""
        self._changed.update(*self._group.gather(sorted(self._changed)))

    def sync_save(self, tables: Sequence[str], run: Path) -> dict[str, Any]:
        """Move the changed shards into the run folder. Return all shards' files, as weights."""
        self.sync()
        changed = [(table, shard) for shard in sorted(self._changed) for table in tables]
        mine = changed[self._group.part(len(changed))]
        found = {}

        def save(place: int) -> None:
            progress.announce("Saving", place, len(mine))
            path = self.path(*mine[place])
            blocks = arrays.blocks(arrays.mapped(path), 2**12)
            if not all(np.isfinite(rows).all() for rows in blocks):
                raise Divergence("the weights of entities are no longer finite")
            found[place] = array_files.keep(path, run).stem
            path.unlink()

        def save_mine() -> list[str]:
            for_each(save, range(len(mine)), machine.thread_count())
            return [found[place] for place in range(len(mine))]

        checksums = [each for some in self._group.agree(save_mine) for each in some]
        saved = {table: self.paths(table) for table in tables}
        for (table, shard), checksum in zip(changed, checksums, strict=True):
            saved[table][shard] = array_files.place_of(checksum, run)
        self.restore(saved)
        state = {table: paths for table, paths in saved.items() if table != "entities"}
        return {"entities": saved["entities"], OPTIMIZER: state}

    def sync_from_leader(self) -> None:
        """Use the files that the first worker has restored, if any."""
        saved = {table: list(map(str, paths)) for table, paths in self._saved.items()}
        if found := self._group.lead(lambda: saved):
            self.restore({table: list(map(Path, paths)) for table, paths in found.items()})

    def restore(self, saved: Files) -> None:
        """Use these saved files, and discard all changes."""
        self._saved = saved
        self._changed = set()


def _working_folder(group: Group) -> Path:
    """Create a scratch folder, and check that every worker sees it. This is a collective call."""

    def make() -> str:
        path = scratch.folder() / uuid.uuid4().hex
        path.mkdir()
        return str(path)

    def check() -> None:
        if not path.is_dir():
            raise InputError(
                f"Partitions pass through the run's folder, and a worker cannot see {path}. "
                "Choose another folder that has the same path on every machine, such as one on NFS."
            )

    path = Path(group.lead(make))
    group.agree(check)
    return path


def entity_tables(model: Model, updater: Updater) -> dict[str, Floats]:
    """Return the entities' weights and optimizer state, as arrays that share their memory."""
    tables = {"entities": model.entities, **lend_state(updater, "entities")}
    return {name: table.detach().numpy() for name, table in tables.items()}


class Buffer:
    """Holds a few partitions, one in each slot. A thread loads one slot while two are trained."""

    def __init__(self, tables: Mapping[str, Floats], layout: Layout, files: ShardFiles) -> None:
        shape = -1, layout.per_partition, layout.rows
        self._tables = {name: rows.reshape(*shape, rows.shape[1]) for name, rows in tables.items()}
        self._files = files
        self._held: dict[int, list[int]] = {}  # the shards in each slot
        self.changed: set[int] = set()
        """The slots whose files are out of date. The caller must add each slot that it trains."""
        self._thread = ThreadPoolExecutor(1, "subspan-partitions")
        self._fetching: list[Future[None]] = []

    def fetch(self, slot: int, shards: list[int]) -> None:
        """Start loading shards into an idle slot. Its old contents are saved first."""
        self._fetching.append(self._thread.submit(self._swap, slot, shards))

    def wait(self) -> None:
        """Wait until all fetches have finished."""
        while self._fetching:
            self._fetching.pop(0).result()

    def flush(self) -> None:
        """Write the changed slots to their files, and keep them in memory."""
        self.wait()
        for slot in sorted(self.changed):
            self._write(slot)

    def forget(self) -> None:
        """Empty the slots, without writing."""
        wait(self._fetching)
        self._fetching.clear()
        self._held.clear()
        self.changed.clear()

    def _swap(self, slot: int, shards: list[int]) -> None:
        if self._held.get(slot) == shards:
            return
        if slot in self.changed:
            self._write(slot)
        self._held.pop(slot, None)
        for place, shard in enumerate(shards):
            for name, table in self._tables.items():
                arrays.read_into(self._files.path(name, shard), table[slot, place])
        self._held[slot] = shards

    def _write(self, slot: int) -> None:
        for place, shard in enumerate(self._held[slot]):
            self._files.write(shard, {name: t[slot, place] for name, t in self._tables.items()})
        self.changed.remove(slot)
