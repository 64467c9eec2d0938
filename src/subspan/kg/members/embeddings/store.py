"""Entity stores, which say where each entity's embedding is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, groups, locate
from subspan.runs import arrays
from subspan.runtime.errors import DamagedFile

Array = TypeVar("Array")


@dataclass(frozen=True)
class EntityStore:
    """Maps entity ids to the rows of `table`. This base class has every entity, in order.

    Always find a row with `rows`. Gradients refer to rows too. The number of entities is `count`,
    which can differ from the table's length.
    """

    count: int
    table: Any
    """A NumPy array for the kernels, or a tensor for the torch definitions."""
    is_whole = True
    """Whether `table` has every entity. If not, it is empty, and rows must be read with `take`."""

    def rows(self, entities: Array) -> Array:
        """Return the rows of `table` that hold these entities."""
        return entities

    def take(self, entities: Ids) -> Floats:
        """Return a copy of some entities' rows."""
        rows: Floats = self.table[self.rows(entities)]
        return rows


@dataclass(frozen=True)
class Shards(EntityStore):
    """A table in M files. Entity e is in file e mod M, at row e div M."""

    files: Sequence[Path]
    is_whole = False

    @classmethod
    def of(cls, count: int, files: Sequence[Path]) -> "Shards":
        """Return the store of that many entities, after checking that the files fit them."""
        first = arrays.mapped(files[0])
        if len(first) * len(files) < count or len({file.stat().st_size for file in files}) > 1:
            raise DamagedFile("The run's weights do not fit its run.json. Restore that file.")
        return cls(count, first[:0].copy(), files)

    def take(self, entities: Ids) -> Floats:
        rows, shards = np.divmod(entities.ravel(), len(self.files))
        taken = np.empty((len(rows), self.table.shape[1]), self.table.dtype)
        for shard, places in groups(shards).items():
            taken[places] = arrays.read_rows(self.files[shard], rows[places], self.table)
        return taken.reshape(*entities.shape, taken.shape[1])


@dataclass(frozen=True)
class Overlay(EntityStore):
    """Another store, with some entities' rows replaced or added."""

    base: EntityStore
    entities: Ids
    """Sorted. They must include every entity that `base` lacks."""
    values: Floats
    is_whole = False

    @classmethod
    def of(cls, base: EntityStore, entities: Ids, values: Floats) -> "Overlay":
        """Return `base` with `values` as the rows of `entities`. `values` is not copied."""
        count = max(base.count, int(entities.max(initial=0)) + 1)
        return cls(count, values[:0], base, entities, values)

    def take(self, entities: Ids) -> Floats:
        places, is_own = locate(entities, self.entities)
        taken = self.base.take(np.where(is_own, 0, entities))
        taken[is_own] = self.values[places[is_own]]
        return taken
