"""Facts as ids. They take eight bytes each, and only this module knows how they are packed.

A fact's key is (relation · E + head) · E + tail, for E entities. Sorted keys keep each relation's
facts together, and within those each query's answers. A run folder stores these keys.

Every relation r has an inverse, r + R for R relations. So "which head?" is just "which tail?" under
the inverse, and a query is always a head and a relation.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from subspan.runtime.errors import InputError

Ids = NDArray[np.int64]
Flags = NDArray[np.bool_]
_BLOCK = 2**20  # facts that are unpacked at a time, to keep the temporaries small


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
        return Facts((relation * entities + head) * entities + tail, entities, relations)

    def like(self, head: Any, relation: Any, tail: Any) -> "Facts":
        """Return other facts of the same graph."""
        return Facts.of(head, relation, tail, self.entities, self.relations)

    def ids(self) -> tuple[Any, Any, Any]:
        """Return the heads, relations and tails."""
        query = self.query
        relation = query // self.entities
        return query - relation * self.entities, relation, self._keys - query * self.entities

    @property
    def relation(self) -> Any:
        """Each fact's relation, which may be an inverse."""
        return self._keys // self.entities**2

    @property
    def forward_relation(self) -> Any:
        """Each fact's relation, or the one whose inverse that is."""
        return self.relation % self.relations

    @property
    def tail(self) -> Any:
        """Each fact's tail."""
        return self._keys % self.entities

    @property
    def query(self) -> Any:
        """A number for each fact's head and relation, which rises in the order of an index."""
        return self._keys // self.entities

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
        return (self[start : start + _BLOCK] for start in range(0, len(self) or 1, _BLOCK))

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
        both = np.concatenate([self._keys, self._keys])
        inverses = both[len(self) :]
        for start, block in zip(range(0, len(self), _BLOCK), self.blocks(), strict=False):
            inverses[start : start + _BLOCK] = block.inverses()._keys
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

    def holds(self, facts: Facts) -> Flags:
        """Say of each fact whether it is here."""
        return locate(facts._keys, self._keys)[1]

    def answers(self, heads: Ids | int, relations: Ids | int) -> tuple[Ids, Ids]:
        """Return all the answers to some queries: for each, its query's number and its tail."""
        lowest = self.like(heads, relations, 0)._keys
        query, places = spans(*self._bounds(lowest))
        return query, self._keys[places] - lowest[query]

    def some_answers(self, heads: Ids, relation: int, most: int) -> tuple[Ids, Ids]:
        """Like `answers`, but evenly spaced ones stand for a query that has more than `most`."""
        lowest = self.like(heads, relation, 0)._keys
        first, end = self._bounds(lowest)
        counts = np.minimum(end - first, most)
        query, number = spans(np.zeros_like(counts), counts)
        places = first[query] + number * (end - first)[query] // counts[query]
        return query, self._keys[places] - lowest[query]

    def cells(self, heads: Ids, relation: int, candidates: Ids) -> tuple[Ids, Ids]:
        """Return the rows and columns of the facts in a table of heads and sorted candidates."""
        row, answer = self.answers(heads, relation)
        column, is_candidate = locate(answer, candidates)
        return row[is_candidate], column[is_candidate]

    def count_answers(self, heads: Ids | int, relations: Ids | int) -> Ids:
        """Return how many answers each of some queries has."""
        first, end = self._bounds(self.like(heads, relations, 0)._keys)
        return end - first

    def _bounds(self, lowest: Ids) -> tuple[Ids, Ids]:
        return self._keys.searchsorted(lowest), self._keys.searchsorted(lowest + self.entities)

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
        return self.select(~other.holds(self))

    def is_sound(self) -> bool:
        """Say whether stored facts are in order and within the graph, as kernels will trust."""
        keys = self._keys
        is_within = not len(keys) or 0 <= keys[0] <= keys[-1] < self.relations * self.entities**2
        return bool(is_within and (keys[1:] > keys[:-1]).all())


def require_fit(entities: int, relations: int) -> None:
    """Refuse a graph whose keys would overflow."""
    if 2 * relations * entities**2 >= 2**63:
        raise InputError(
            f"{entities:,} entities and {relations:,} relations are past the limit, which is that "
            "entities² × relations stays under 2⁶². Train on a part of the graph."
        )


def distinct(numbers: Ids) -> Ids:
    """Return each number once, sorted. On large arrays `np.unique` is many times slower."""
    numbers = np.sort(numbers, axis=None)
    repeated = np.flatnonzero(numbers[1:] == numbers[:-1])
    return np.delete(numbers, repeated) if len(repeated) else numbers


def locate(wanted: Ids, ordered: Ids) -> tuple[Ids, Flags]:
    """Return where each wanted number belongs among sorted ones, and whether it is there."""
    places = ordered.searchsorted(wanted)
    is_there = ordered.take(places, mode="clip") == wanted if len(ordered) else places < 0
    return places, is_there


def spans(starts: Ids, ends: Ids) -> tuple[Ids, Ids]:
    """Return all the numbers of some ranges: for each, its range's place and the number itself."""
    counts = ends - starts
    row = np.repeat(np.arange(len(starts)), counts)
    return row, np.arange(len(row)) + (ends - counts.cumsum())[row]


def evenly(numbers: Ids, size: int) -> Ids:
    """Return a sample of evenly spaced numbers."""
    size = min(size, len(numbers))
    return numbers[(2 * np.arange(size) + 1) * len(numbers) // max(2 * size, 1)]
