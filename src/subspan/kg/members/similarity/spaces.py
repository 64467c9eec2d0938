"""A vector for each entity, in which similar ones are found: sparse, or dense."""

import threading
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.matrices import PANEL
from subspan.compiled.rows import Floats, aligned_zeros
from subspan.kg.graph.adjacency import Adjacency
from subspan.kg.graph.facts import Flags, Ids, spans
from subspan.kg.members.similarity import kernels
from subspan.kg.members.similarity.kernels import Bags

_POSTINGS = 1000  # of a term, that a search reads; so its cost does not grow with the graph
_LEVELS = 255  # of a posting's weight


class Nearest(NamedTuple):
    """For each query, the most similar entities, best first. An empty place holds −1 and 0."""

    entities: Ids
    similarity: Floats

    @classmethod
    def blank(cls, queries: int, count: int) -> "Nearest":
        """Return room for that many."""
        return cls(np.full((queries, count), -1), np.zeros((queries, count), np.float32))


class Space(ABC):
    """Vectors of length 1, or 0 for an entity that is not described. Threads may share it."""

    layout: kernels.Layout

    def __init__(self, table: Any, width: int) -> None:
        self.table = table
        self.width = width
        self._scratch = threading.local()

    @abstractmethod
    def nearest(self, heads: Ids, is_wanted: Flags, count: int) -> Nearest:
        """Return the other entities that are most like each head, among those wanted."""

    def _room(self) -> Floats:
        if not hasattr(self._scratch, "room"):
            self._scratch.room = np.zeros(self.width, np.float32)
        room: Floats = self._scratch.room
        return room

    def cosines(self, heads: Ids, candidates: Ids, theirs: "Space | None" = None) -> Floats:
        """Return each head's cosines with its candidates, whose vectors may be `theirs`."""
        found = np.zeros(candidates.shape, np.float32)
        tables = self.table, (theirs or self).table
        kernels.products(self.layout, *tables, heads.copy(), candidates.copy(), self._room(), found)
        found[candidates == heads[:, None]] = 0
        return found

    def contrast(self, entities: Ids, these: Ids, those: Ids) -> Floats:
        """Return how much more the entities are like the mean of `these` than that of `those`."""
        shares = [1 / max(len(these), 1), -1 / max(len(those), 1)]
        weights = np.repeat(shares, [len(these), len(those)]).astype(np.float32)
        found = np.zeros(entities.size, np.float32)
        arguments = np.append(these, those), weights, entities.flatten(), self._room()
        kernels.products_with_sum(self.layout, self.table, *arguments, found)
        return found.reshape(entities.shape)

    def compare(self, graph: Adjacency, heads: Ids, relation: int, candidates: Ids) -> Floats:
        """Return how similar each end of a fact is to the entities linked to its other end."""
        found = np.zeros((*candidates.shape, len(kernels.COLUMNS)), np.float32)
        scratch = self._room(), kernels.new_partners()
        queries = relation, heads.copy(), candidates.copy()
        kernels.compare(self.layout, self.table, graph, *queries, scratch, found)
        return found


class BagSpace(Space):
    """Each entity is a bag of terms."""

    layout = kernels.Sparse()

    def __init__(self, entities: Ids, terms: Ids, weights: Floats, shape: tuple[int, int]) -> None:
        """The entities are sorted, and have each term once. `shape` counts both."""
        lengths = np.sqrt(np.bincount(entities, weights * weights, shape[0]), dtype=np.float32)
        starts = entities.searchsorted(np.arange(shape[0] + 1))
        bags = Bags(
            starts, terms.astype(np.uint32), (weights / lengths[entities]).astype(np.float32)
        )
        super().__init__(bags, shape[1])

    @cached_property
    def postings(self) -> Bags:
        """For each term, the entities in which it weighs most."""
        starts, terms, weights = self.table
        count = len(starts) - 1
        # One sort orders them by term, by falling weight, and by entity.
        keys = terms.astype(np.int64) * _LEVELS + ((1 - weights) * (_LEVELS - 1)).astype(np.int64)
        keys *= count
        keys += np.repeat(np.arange(count), np.diff(starts))
        keys.sort()
        bounds = keys.searchsorted(np.arange(self.width + 1) * _LEVELS * count)
        sizes = np.diff(bounds).clip(max=_POSTINGS)
        levels, entities = np.divmod(keys[spans(bounds[:-1], bounds[:-1] + sizes)[1]], count)
        rounded = (1 - levels % _LEVELS / _LEVELS).astype(np.float32)
        return Bags(np.append(0, sizes.cumsum()), entities.astype(np.uint32), rounded)

    def nearest(self, heads: Ids, is_wanted: Flags, count: int) -> Nearest:
        if not hasattr(self._scratch, "totals"):
            size = len(is_wanted) + 1
            self._scratch.totals = np.zeros(size, np.float32), np.zeros(size, np.int64)
        found = Nearest.blank(len(heads), count)
        scratch = self._scratch.totals
        kernels.search_bags(self.table, self.postings, heads.copy(), is_wanted, scratch, *found)
        return found


class VectorSpace(Space):
    """Each entity is a row of a matrix."""

    layout = kernels.Dense()

    def __init__(self, vectors: Floats) -> None:
        super().__init__(vectors, vectors.shape[1])

    def nearest(self, heads: Ids, is_wanted: Flags, count: int) -> Nearest:
        return self.nearest_to(self.table[heads], heads, is_wanted, count)

    def products(self, queries: Floats, candidates: Ids) -> Floats:
        """Return the inner products of each query's vector with its candidates'."""
        found = np.zeros(candidates.shape, np.float32)
        rows = np.arange(len(queries)), candidates.copy()
        kernels.products(self.layout, queries, self.table, *rows, self._room(), found)
        return found

    def nearest_to(self, queries: Floats, heads: Ids, is_wanted: Flags, count: int) -> Nearest:
        """Like `nearest`, with another vector in place of each head's."""
        # Whole panels keep the arithmetic the same, however many queries there are.
        columns = np.zeros((self.width, -(-len(heads) // PANEL) * PANEL), np.float32)
        columns[:, : len(heads)] = queries.T
        scratch = (
            aligned_zeros(kernels.TILE, self.width),
            aligned_zeros(kernels.TILE, columns.shape[1]),
            aligned_zeros(self.width, PANEL),
            np.zeros(len(heads), np.float32),
        )
        found = Nearest.blank(len(heads), count)
        among = np.flatnonzero(is_wanted)
        kernels.search_vectors(self.table, among, columns, heads.copy(), scratch, *found)
        return found
