"""Facts as ids. They take eight bytes each, and only this module knows how they are packed.

A fact's key is (relation · E + head) · E + tail, for E entities. Sorted keys keep each relation's
facts together, and within those each query's answers. A run folder stores these keys. Where they
would overflow, as Freebase's do, a key is twice as wide: a complex number, whose real part is
relation · E + head and whose imaginary part is the tail. NumPy sorts those in the same order.

Every relation r has an inverse, r + R for R relations. So "which head?" is just "which tail?" under
the inverse, and a query is always a head and a relation.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from subspan.runs import arrays
from subspan.runs.arrays import distinct as distinct
from subspan.runtime.errors import InputError

Ids = NDArray[np.int64]
Flags = NDArray[np.bool_]
Numbers = NDArray[np.floating[Any]]
_NARROW = 2**63
_EXACT = 2**53  # in a part of a complex number


class Facts:
    """A list of facts of a graph with that many `entities` and `relations`.

    It is indexed and sliced like an array, and `+` joins two. Its ids are NumPy arrays, or tensors
    if it was made of tensors.

    >>> facts = Facts.of(np.array([0, 2]), 1, np.array([1, 0]), entities=3, relations=2)
    >>> [ids.tolist() for ids in facts.inverses().ids()]
    [[1, 0], [3, 3], [0, 2]]
    """

    def __init__(self, keys: Any, entities: int, relations: int) -> None:
        self._keys = keys
        self.entities = entities
        self.relations = relations

    @staticmethod
    def of(head: Any, relation: Any, tail: Any, entities: int, relations: int) -> "Facts":
        """Return the facts with these ids, which may broadcast."""
        query = relation * entities + head
        keys = query + 1j * tail if is_wide(entities, relations) else query * entities + tail
        return Facts(keys, entities, relations)

    def like(self, head: Any, relation: Any, tail: Any) -> "Facts":
        """Return other facts of the same graph."""
        return Facts.of(head, relation, tail, self.entities, self.relations)

    def ids(self) -> tuple[Any, Any, Any]:
        """Return the heads, relations and tails."""
        query = self.query
        relation = query // self.entities
        tail = self.tail if self.is_wide else self._keys - query * self.entities
        return query - relation * self.entities, relation, tail

    @property
    def is_wide(self) -> bool:
        """Whether its keys are wide. Kernels and torch take only narrow ones."""
        return is_wide(self.entities, self.relations)

    @property
    def is_on_disk(self) -> bool:
        """Whether it is mapped from a file. The indexes that are made from it then are too."""
        return arrays.is_mapped(self._keys)

    @property
    def relation(self) -> Any:
        """Each fact's relation, which may be an inverse."""
        return self.query // self.entities if self.is_wide else self._keys // self.entities**2

    @property
    def forward_relation(self) -> Any:
        """Each fact's relation, or the one whose inverse that is."""
        return self.relation % self.relations

    @property
    def tail(self) -> Any:
        """Each fact's tail."""
        return self._keys.imag.astype(np.int64) if self.is_wide else self._keys % self.entities

    @property
    def query(self) -> Any:
        """A number for each fact's head and relation, which rises in the order of an index."""
        return self._keys.real.astype(np.int64) if self.is_wide else self._keys // self.entities

    def serials(self) -> NDArray[np.uint64]:
        """Return a number for each fact to hash. They differ, but for a rare pair of wide keys."""
        keys = self.query * self.entities + self.tail if self.is_wide else self._keys
        return np.array(keys).view(np.uint64)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, places: Any) -> "Facts":
        return self.converted(lambda keys: keys[places])

    def __add__(self, other: "Facts") -> "Facts":
        return Facts.join([self, other])

    @staticmethod
    def join(parts: Iterable["Facts"]) -> "Facts":
        """Return one or more lists of facts, one after another."""
        first, *rest = parts
        return first.converted(lambda keys: np.concatenate([keys, *(part._keys for part in rest)]))

    def converted(self, convert: Callable[[Any], Any]) -> "Facts":
        """Apply a function that only moves an array's elements, such as `torch.from_numpy`."""
        return Facts(convert(self._keys), self.entities, self.relations)

    def blocks(self) -> Iterator["Facts"]:
        """Yield the facts in portions, at least one."""
        return (Facts(keys, self.entities, self.relations) for keys in arrays.blocks(self._keys))

    def select(self, wanted: Flags) -> Self:
        """Return the facts that are marked, in their order."""
        return self._with(self._keys[wanted])

    def sample(self, size: int) -> Self:
        """Return evenly spaced facts. Of an index, each relation gets its share."""
        return self._with(evenly(self._keys, size))

    def inverses(self) -> "Facts":
        """Return the inverse of each fact."""
        head, relation, tail = self.ids()
        return self.like(tail, (relation + self.relations) % (2 * self.relations), head)

    def turned(self, wanted: Flags) -> "Facts":
        """Return the inverses of the facts that are marked, and the others as they are."""
        return self.converted(lambda keys: np.where(wanted, self.inverses()._keys, keys))

    def forward(self) -> "Facts":
        """Return each fact, or the one whose inverse it is."""
        return self.turned(self.relation >= self.relations)

    def with_inverses(self) -> Self:
        """Return these facts, and then their inverses in the order of an index."""
        if self.is_on_disk:
            inverted = (block.inverses() for block in self.blocks())
            return self._with(index_of(itertools.chain(self.blocks(), inverted), True)._keys)
        both = np.concatenate([self._keys, self._keys])
        inverses = both[len(self) :]
        for part, block in zip(arrays.blocks(inverses), self.blocks(), strict=True):
            part[:] = block.inverses()._keys
        inverses.sort()
        return self._with(both)

    def order(self) -> Ids:
        """Return the places of the facts in the order of an index."""
        return np.argsort(self._keys)

    def index(self) -> "FactIndex":
        """Return the distinct facts, ready to be looked up."""
        return FactIndex(distinct(self._keys), self.entities, self.relations)

    def query_starts(self) -> Ids:
        """Return where each run of facts with one query begins, and lastly their number."""
        query = self.query
        is_start = np.ones(len(self) + 1, np.bool_)
        is_start[1:-1] = query[1:] != query[:-1]
        return np.flatnonzero(is_start)

    def to_array(self) -> Any:
        """Return a number for each fact, to store, hash or compare. An index's numbers rise."""
        return self._keys

    def _with(self, keys: Any) -> Self:
        return type(self)(keys, self.entities, self.relations)


class FactIndex(Facts):
    """Distinct facts in order of relation, head and tail, so that any query is found quickly.

    >>> index = Facts.of(0, 0, np.array([2, 1, 2]), entities=3, relations=1).index()
    >>> index.holds(index.like(0, 0, np.arange(3))).tolist()
    [False, True, True]
    >>> [ids.tolist() for ids in index.answers(heads=np.array([1, 0]), relations=0)]
    [[1, 1], [1, 2]]
    """

    @classmethod
    def from_stored(cls, stored: Ids | Path, entities: int, relations: int) -> Self:
        """Return the index that `to_stored` gave."""
        keys = arrays.opened(stored)
        if is_wide(entities, relations) and not isinstance(stored, Path):
            keys = keys.view(complex)  # safetensors has no such type
        return cls(keys, entities, relations)

    def to_stored(self) -> Ids | Path:
        """Return the index for a saved state."""
        stored = arrays.stored(self._keys)
        return stored if isinstance(stored, Path) else stored.view(np.int64)

    @cached_property
    def directed(self) -> "FactIndex":
        """These facts and their inverses."""
        return self.with_inverses()

    def holds(self, facts: Facts) -> Flags:
        """Say of each fact whether it is here."""
        return locate(facts._keys, self._keys)[1]

    def answers(self, heads: Ids | int, relations: Ids | int) -> tuple[Ids, Ids]:
        """Return all the answers to some queries: for each, its query's number and its tail."""
        query, places = spans(*self._bounds(heads, relations))
        return query, self[places].tail

    def some_answers(self, heads: Ids, relation: int, most: int) -> tuple[Ids, Ids]:
        """Like `answers`, but evenly spaced ones stand for a query that has more than `most`."""
        first, end = self._bounds(heads, relation)
        counts = np.minimum(end - first, most)
        query, number = spans(np.zeros_like(counts), counts)
        places = first[query] + number * (end - first)[query] // counts[query]
        return query, self[places].tail

    def cells(self, heads: Ids, relation: int, candidates: Ids) -> tuple[Ids, Ids]:
        """Return the rows and columns of the facts in a table of heads and sorted candidates."""
        row, answer = self.answers(heads, relation)
        column, is_candidate = locate(answer, candidates)
        return row[is_candidate], column[is_candidate]

    def count_answers(self, heads: Ids | int, relations: Ids | int) -> Ids:
        """Return how many answers each of some queries has."""
        first, end = self._bounds(heads, relations)
        return end - first

    def _bounds(self, heads: Ids | int, relations: Ids | int) -> tuple[Ids, Ids]:
        lowest = self.like(heads, relations, 0)._keys
        following = self.like(heads, relations, self.entities)._keys
        return arrays.search(self._keys, lowest), arrays.search(self._keys, following)

    def neighbours(self, entity: int) -> tuple[Ids, Ids]:
        """Return the relation and the tail of each fact whose head is `entity`."""
        return self.answers(entity, np.arange(2 * self.relations))

    def of_relations(self, first: int, count: int = 1) -> "FactIndex":
        """Return the facts of one relation, or of several in a row."""
        bounds = self.like(0, np.array([first, first + count]), 0)._keys
        start, end = self._keys.searchsorted(bounds)
        return self._with(self._keys[start:end])

    def without(self, other: "FactIndex") -> "FactIndex":
        """Return the facts that `other` lacks."""
        if not other:
            return self
        kept = (block._keys[~other.holds(block)] for block in self.blocks())
        return self._with(arrays.joined(kept, self.is_on_disk))

    def union(self, *others: Facts) -> "FactIndex":
        """Return these facts and some more."""
        if not any(others):
            return self
        blocks = (block for facts in (self, *others) for block in facts.blocks())
        return index_of(blocks, self.is_on_disk)

    def query_firsts(self) -> Iterator[tuple[Ids, Facts]]:
        """Yield in portions the first fact of each query, and its place."""
        start = 0
        for block in self.blocks():
            places = start + block.query_starts()[:-1]
            if start and self[start - 1].query == self[start].query:
                places = places[1:]
            yield places, self[places]
            start += len(block)

    def is_sound(self) -> bool:
        """Say whether stored facts are in order and within the graph, as kernels will trust."""
        keys = self._keys
        end = self.like(0, self.relations, 0)._keys
        is_within = not len(keys) or 0 <= keys[0] <= keys[-1] < end
        pairs = zip(arrays.blocks(keys[:-1]), arrays.blocks(keys[1:]), strict=True)
        return bool(is_within and all((earlier < later).all() for earlier, later in pairs))


def index_of(blocks: Iterable[Facts], on_disk: bool) -> FactIndex:
    """Index one or more portions of facts. On disk, only a few are in memory at a time."""
    blocks = iter(blocks)
    first = next(blocks)
    keys = (block.to_array() for block in itertools.chain([first], blocks))
    return FactIndex(arrays.merged(keys, on_disk), first.entities, first.relations)


def is_wide(entities: int, relations: int) -> bool:
    """Say whether a graph of that size needs wide keys."""
    return 2 * relations * entities**2 >= _NARROW


def require_fit(entities: int, relations: int) -> None:
    """Refuse a graph whose keys would overflow."""
    if 2 * relations * entities >= _EXACT:
        raise InputError(
            f"{entities:,} entities and {relations:,} relations are past the limit, which is that "
            "entities × relations stays under 2⁵². Train on a part of the graph."
        )


def locate(wanted: Ids, ordered: Ids) -> tuple[Ids, Flags]:
    """Return where each wanted number belongs among sorted ones, and whether it is there."""
    places = arrays.search(ordered, wanted)
    if not len(ordered):
        return places, places < 0
    return places, arrays.take(ordered, np.minimum(places, len(ordered) - 1)) == wanted


def spans(starts: Ids, ends: Ids) -> tuple[Ids, Ids]:
    """Return all the numbers of some ranges: for each, its range's place and the number itself."""
    counts = ends - starts
    row = np.repeat(np.arange(len(starts)), counts)
    return row, np.arange(len(row)) + (ends - counts.cumsum())[row]


def evenly(numbers: Ids, size: int) -> Ids:
    """Return a sample of evenly spaced numbers."""
    size = min(size, len(numbers))
    return numbers[(2 * np.arange(size) + 1) * len(numbers) // max(2 * size, 1)]


def groups(labels: Ids) -> dict[int, Ids]:
    """Return the places of each label."""
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts)[1:], strict=True))
