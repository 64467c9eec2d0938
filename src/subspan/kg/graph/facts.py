"""Facts as packed integer keys. Only this module knows the packing.

A fact's key is (relation · E + head) · E + tail, for E entities, and takes eight bytes. Sorting the
keys groups the facts by relation, and then by head. A run folder stores these keys.

In a graph as large as Freebase the keys would overflow, so they are *wide*: complex numbers, with
relation · E + head as the real part and the tail as the imaginary part. NumPy sorts both alike.

Every relation r has an inverse, r + R for R relations. Asking for a head is asking for a tail of
the inverse. So a *query* is always a head and a relation, and its *answers* are tails.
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
_EXACT = 2**53  # a float64 holds integers below this exactly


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
        """Return the facts with these ids, in the same graph."""
        return Facts.of(head, relation, tail, self.entities, self.relations)

    def ids(self) -> tuple[Any, Any, Any]:
        """Return the heads, relations and tails."""
        query = self.query
        relation = query // self.entities
        tail = self.tail if self.is_wide else self._keys - query * self.entities
        return query - relation * self.entities, relation, tail

    @property
    def is_wide(self) -> bool:
        """Whether the keys are wide. Kernels and torch accept only narrow keys."""
        return is_wide(self.entities, self.relations)

    @property
    def is_on_disk(self) -> bool:
        """Whether the facts are memory-mapped. If so, indexes built from them are too."""
        return arrays.is_mapped(self._keys)

    @property
    def relation(self) -> Any:
        """Each fact's relation, which may be an inverse."""
        return self.query // self.entities if self.is_wide else self._keys // self.entities**2

    @property
    def forward_relation(self) -> Any:
        """Each fact's relation, with an inverse replaced by its original."""
        return self.relation % self.relations

    @property
    def tail(self) -> Any:
        """Each fact's tail."""
        return self._keys.imag.astype(np.int64) if self.is_wide else self._keys % self.entities

    @property
    def query(self) -> Any:
        """One number for each fact's head and relation. It increases along an index."""
        return self._keys.real.astype(np.int64) if self.is_wide else self._keys // self.entities

    def hashes(self, seed: int) -> NDArray[np.uint64]:
        """Hash each fact with SplitMix64's finalizer. Only wide keys can collide, and rarely."""
        keys = self.query * self.entities + self.tail if self.is_wide else self._keys
        mixed = np.array(keys).view(np.uint64)
        mixed += np.uint64(0x9E3779B97F4A7C15 * (2 * seed + 1) % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
        return mixed

    def uniforms(self, seed: int) -> Numbers:
        """Return a number in (0, 1] for each fact, which looks random and depends on no other."""
        return (self.hashes(seed) + 1.0) / 2**64

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, places: Any) -> "Facts":
        return self.converted(lambda keys: keys[places])

    def __add__(self, other: "Facts") -> "Facts":
        return Facts.join([self, other])

    @staticmethod
    def join(parts: Iterable["Facts"]) -> "Facts":
        """Concatenate one or more lists of facts."""
        first, *rest = parts
        return first.converted(lambda keys: np.concatenate([keys, *(part._keys for part in rest)]))

    def converted(self, convert: Callable[[Any], Any]) -> "Facts":
        """Apply a function to the keys. It must keep their values, as `torch.from_numpy` does."""
        return Facts(convert(self._keys), self.entities, self.relations)

    def blocks(self) -> Iterator["Facts"]:
        """Yield the facts in blocks. There is always at least one."""
        return (Facts(keys, self.entities, self.relations) for keys in arrays.blocks(self._keys))

    def select(self, wanted: Flags) -> Self:
        """Return the facts where `wanted` is true."""
        return self._with(self._keys[wanted])

    def sample(self, size: int) -> Self:
        """Return `size` evenly spaced facts. From an index, that is stratified by relation."""
        return self._with(evenly(self._keys, size))

    def inverses(self) -> "Facts":
        """Return the inverse of each fact."""
        head, relation, tail = self.ids()
        return self.like(tail, (relation + self.relations) % (2 * self.relations), head)

    def inverted_where(self, wanted: Flags) -> "Facts":
        """Replace each fact by its inverse where `wanted` is true."""
        return self.converted(lambda keys: np.where(wanted, self.inverses()._keys, keys))

    def forward(self) -> "Facts":
        """Replace each inverse fact by its original."""
        return self.inverted_where(self.relation >= self.relations)

    def with_inverses(self) -> Self:
        """Return these facts, followed by their inverses in sorted order."""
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
        """Return the permutation that sorts the facts."""
        return np.argsort(self._keys)

    def index(self) -> "FactIndex":
        """Return the distinct facts, ready to be looked up."""
        return FactIndex(distinct(self._keys), self.entities, self.relations)

    def query_starts(self) -> Ids:
        """Return the start of each run of facts that share a query, followed by the length."""
        query = self.query
        is_start = np.ones(len(self) + 1, np.bool_)
        is_start[1:-1] = query[1:] != query[:-1]
        return np.flatnonzero(is_start)

    def to_array(self) -> Any:
        """Return the keys, to store, hash or compare. An index's keys are sorted."""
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
        """Undo `to_stored`."""
        keys = arrays.opened(stored)
        if is_wide(entities, relations) and not isinstance(stored, Path):
            keys = keys.view(complex)  # safetensors has no complex type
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
        """Say of each fact whether it is in this index."""
        return locate(facts._keys, self._keys)[1]

    def answers(self, heads: Ids | int, relations: Ids | int) -> tuple[Ids, Ids]:
        """Return two arrays with a row for each answer: its query's position, and its tail."""
        query, places = spans(*self._bounds(heads, relations))
        return query, self[places].tail

    def some_answers(self, heads: Ids, relation: int, most: int) -> tuple[Ids, Ids]:
        """Like `answers`, but with at most `most` evenly spaced answers for each query."""
        first, end = self._bounds(heads, relation)
        counts = np.minimum(end - first, most)
        query, number = spans(np.zeros_like(counts), counts)
        places = first[query] + number * (end - first)[query] // counts[query]
        return query, self[places].tail

    def cells(self, heads: Ids, relation: int, candidates: Ids) -> tuple[Ids, Ids]:
        """Return the rows and columns of these facts in a matrix of heads by sorted candidates."""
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
        """Return the facts of `count` consecutive relations."""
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
        """Yield blocks of the positions and the facts that start each query."""
        start = 0
        for block in self.blocks():
            places = start + block.query_starts()[:-1]
            if start and self[start - 1].query == self[start].query:
                places = places[1:]
            yield places, self[places]
            start += len(block)

    def heads_and_counts(self) -> tuple[Ids, Ids]:
        """Return the head of each query, and its number of answers."""
        firsts = [(places, first.ids()[0]) for places, first in self.query_firsts()]
        starts, heads = map(np.concatenate, zip(*firsts, strict=True))
        return heads, np.diff(starts, append=len(self))

    def is_sound(self) -> bool:
        """Say whether the keys are sorted and in range, which kernels rely on."""
        keys = self._keys
        end = self.like(0, self.relations, 0)._keys
        is_within = not len(keys) or 0 <= keys[0] <= keys[-1] < end
        pairs = zip(arrays.blocks(keys[:-1]), arrays.blocks(keys[1:]), strict=True)
        return bool(is_within and all((earlier < later).all() for earlier, later in pairs))


def index_of(blocks: Iterable[Facts], on_disk: bool) -> FactIndex:
    """Index one or more blocks of facts. With `on_disk`, only a few are in memory at a time."""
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
    """Return each wanted number's insertion point in `ordered`, and whether it is present."""
    places = arrays.search(ordered, wanted)
    if not len(ordered):
        return places, places < 0
    return places, arrays.take(ordered, np.minimum(places, len(ordered) - 1)) == wanted


def spans(starts: Ids, ends: Ids) -> tuple[Ids, Ids]:
    """Expand ranges into two arrays: the position of each number's range, and the number."""
    counts = ends - starts
    row = np.repeat(np.arange(len(starts)), counts)
    return row, np.arange(len(row)) + (ends - counts.cumsum())[row]


def evenly(numbers: Ids, size: int) -> Ids:
    """Return a sample of evenly spaced numbers."""
    size = min(size, len(numbers))
    return numbers[(2 * np.arange(size) + 1) * len(numbers) // max(2 * size, 1)]


def groups(labels: Ids) -> dict[int, Ids]:
    """Map each label to the positions that have it."""
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts)[1:], strict=True))
