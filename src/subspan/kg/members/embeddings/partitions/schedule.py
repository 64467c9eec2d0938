"""Which entities are trained together, by which worker, and in what order.

- A *shard* is a fixed set of entities, stored as one file.
- A *partition* is a set of shards. Each epoch draws new partitions, so an entity gets different
  negatives, and no row has to move.
- A *bucket* is the facts between two partitions.
- In a *phase*, each worker has its own partitions, and trains the buckets among them.
"""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

import numpy as np

from subspan.kg.graph.facts import Ids

SLOTS = 3
"""How many partitions a worker holds: two for the current bucket, and one that is loading."""
_MOST_PER_PARTITION = 8
_MOST_SHARDS = 1024
_FEWEST_ROWS = 16

Pair = tuple[int, int]


class Layout(NamedTuple):
    """Entity e is row e div M of shard e mod M, for M shards. Spare rows are only negatives."""

    partitions: int
    per_partition: int  # shards
    rows: int  # of a shard

    @classmethod
    def of(cls, entities: int, partitions: int) -> Self:
        """Return the layout of that many entities."""
        most = min(_MOST_PER_PARTITION, _MOST_SHARDS // partitions)
        per_partition = min(max(entities // (_FEWEST_ROWS * partitions), 1), most)
        return cls(partitions, per_partition, -(-entities // (per_partition * partitions)))

    @property
    def shards(self) -> int:
        """The total number of shards."""
        return self.partitions * self.per_partition

    @property
    def size(self) -> int:
        """The number of rows in a partition."""
        return self.per_partition * self.rows

    @property
    def resident(self) -> int:
        """The number of rows that a worker holds."""
        return min(SLOTS, self.partitions) * self.size

    def entities_of(self, shard: int) -> Ids:
        """Return the entity in each row of a shard. Spare rows get ids past the last entity."""
        return shard + self.shards * np.arange(self.rows)


class Visit(NamedTuple):
    """A bucket, and the slots that hold its partitions."""

    partitions: Pair
    slots: Pair


class EpochPlan:
    """One epoch's partitions, and the buckets that each worker visits in each phase."""

    def __init__(
        self, layout: Layout, counts: Ids, workers: int, random: np.random.Generator
    ) -> None:
        """`counts[i, j]` is the number of facts from shard i to shard j."""
        self.shards = _assign_shards(layout, counts.sum(0) + counts.sum(1), random)
        """The shards of each partition."""
        self._counts = counts
        self._groups = np.array_split(np.arange(layout.partitions), 2 * workers)
        self.phases = 2 * workers - 1

    def shards_of(self, pair: Pair) -> Ids:
        """Return the shards of two partitions."""
        return self.shards[list(pair)].ravel()

    def cells(self, pair: Pair) -> Ids:
        """Return a mask over pairs of `shards_of(pair)`: 1 where the bucket has their facts.

        A bucket has all facts between its two partitions. The facts within one partition are spread
        over all of that partition's buckets.
        """
        count, size = self.shards.shape
        cells = np.ones((2, size, 2, size), np.int64)
        for side, (own, other) in enumerate((pair, pair[::-1])):
            partners = (own + 1 + np.arange(size * size) % (count - 1)) % count
            cells[side, :, side] = (partners == other).reshape(size, size)
        return cells.reshape(2 * size, 2 * size)

    def size_of(self, pair: Pair) -> int:
        """Return the number of facts in a bucket."""
        shards = self.shards_of(pair)
        return int((self._counts[np.ix_(shards, shards)] * self.cells(pair)).sum())

    def visits(self, phase: int, worker: int) -> list[Visit]:
        """Return a worker's buckets. Groups of partitions are paired by a round-robin schedule."""
        last = self.phases
        opponent = (phase - worker) % last if worker else last
        one, other = (self._groups[i].tolist() for i in ((phase + worker) % last, opponent))
        pairs = itertools.product(one, other) if phase else itertools.combinations(one + other, 2)
        buckets = [(min(pair), max(pair)) for pair in pairs]
        return list(_order_buckets([pair for pair in buckets if self.size_of(pair)]))


def _assign_shards(layout: Layout, degrees: Ids, random: np.random.Generator) -> Ids:
    """Assign shards in random rounds. The partition with the fewest facts gets the largest."""
    rounds = random.permutation(layout.shards).reshape(layout.per_partition, layout.partitions)
    rounds = rounds[np.argsort(-degrees[rounds].max(1), kind="stable")]
    loads = np.zeros(layout.partitions, np.int64)
    for shards in rounds:
        largest_first = shards[np.argsort(-degrees[shards], kind="stable")]
        shards[np.argsort(loads, kind="stable")] = largest_first
        loads += degrees[shards]
    return rounds.T[random.permutation(layout.partitions)]


def _order_buckets(buckets: Collection[Pair]) -> Iterator[Visit]:
    """Order buckets so that few partitions are loaded, each while another bucket trains.

    Prefer to load a partition that has buckets with both of the partitions in use.
    """
    waiting: dict[int, set[int]] = {}
    for one, other in buckets:
        waiting.setdefault(one, set()).add(other)
        waiting.setdefault(other, set()).add(one)
    slots = [-1] * SLOTS
    pair = None
    for _ in buckets:
        earlier = pair or ()
        pair = _next_bucket(waiting, earlier, slots)
        waiting[pair[0]].remove(pair[1])
        waiting[pair[1]].remove(pair[0])
        for partition in pair:
            if partition not in slots:
                free = [slot for slot in range(SLOTS) if slots[slot] not in pair]
                slots[min(free, key=lambda slot: slots[slot] in earlier)] = partition
        yield Visit(pair, (slots.index(pair[0]), slots.index(pair[1])))


def _next_bucket(waiting: dict[int, set[int]], earlier: Collection[int], slots: list[int]) -> Pair:
    def cost(pair: Pair) -> tuple[bool, int, int, Pair]:
        _, other = pair
        gain = sum(other in waiting[partition] for partition in earlier)
        return other not in slots, -gain, -len(waiting[other]), pair

    for among in (earlier, slots, waiting):
        if pairs := [(kept, other) for kept in among for other in waiting.get(kept, ())]:
            break
    kept, other = min(pairs, key=cost)
    return min(kept, other), max(kept, other)
