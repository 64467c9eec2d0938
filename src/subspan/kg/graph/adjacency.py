"""An adjacency index, in which kernels find a query's answers in a few instructions.

A bitmap has one bit for each relation and head, which is set if that query has an answer. Those
queries are numbered in the order of a FactIndex, so a query's number is the count of set bits
before its own.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.compiled import simd
from subspan.compiled.jit import inline, view
from subspan.kg.graph.facts import FactIndex, Ids
from subspan.runs import arrays

Id = int | np.int64
Entities = NDArray[np.uint32]  # unsigned, so that Numba skips its check for negative indices


class Adjacency(NamedTuple):
    """The facts of a graph and their inverses, by query and by head."""

    bits: Ids  # [relation, head // 64]
    bits_before: Ids
    first_answer: Ids  # for each query, its offset in `tails`
    tails: Entities
    relations: Ids  # for each query, its relation
    first_query: Ids  # for each head, its offset in `queries`
    queries: Ids
    degrees: Ids


def adjacency_of(directed: FactIndex) -> Adjacency:
    """Index `directed`, which must include inverses. If it is on disk, so are large arrays."""
    entities = directed.entities
    on_disk = directed.is_on_disk
    starts = (places for places, _ in directed.query_firsts())
    first_answer = arrays.joined(itertools.chain(starts, [np.array([len(directed)])]), on_disk)
    count = len(first_answer) - 1
    bits = np.zeros((2 * directed.relations, -(-entities // 64)), np.uint64)
    queries_of_head = np.zeros(entities + 1, np.int64)
    degrees = np.zeros(entities, np.int64)

    def numbered_queries() -> Iterator[Ids]:
        """Yield head · count + number for each query. Also fill the bitmap and the counts."""
        for start in range(0, count or 1, arrays.BLOCK):
            bounds = first_answer[start : start + arrays.BLOCK + 1]
            heads, relations, _ = directed[bounds[:-1]].ids()
            marks = np.uint64(1) << (heads % 64).astype(np.uint64)
            np.bitwise_or.at(bits, (relations, heads // 64), marks)
            np.add.at(queries_of_head, heads + 1, 1)
            np.add.at(degrees, heads, np.diff(bounds))
            arrays.release()
            yield heads * count + np.arange(start, start + len(heads))

    by_head = arrays.merged(numbered_queries(), on_disk)
    counts = np.bitwise_count(bits).astype(np.int64)
    return Adjacency(
        bits.view(np.int64),
        counts.cumsum().reshape(counts.shape) - counts,
        first_answer,
        arrays.joined((block.tail.astype(np.uint32) for block in directed.blocks()), on_disk),
        arrays.joined((first.relation for _, first in directed.query_firsts()), on_disk),
        queries_of_head.cumsum(),
        arrays.joined((keys % max(count, 1) for keys in arrays.blocks(by_head)), on_disk),
        degrees,
    )


@inline
def inverse(graph: Adjacency, relation: int) -> int:
    """Return a relation's inverse."""
    half = len(graph.bits) // 2
    return relation + half if relation < half else relation - half


@inline
def _bits_up_to(graph: Adjacency, head: Id, relation: int) -> int:
    """Return the head's word of the bitmap, shifted so that the head's bit is the sign bit."""
    # Unsigned indices skip Numba's check for negative ones.
    bits: int = graph.bits[np.uint64(relation), np.uint64(head >> 6)] << (63 - (head & 63))
    return bits


@inline
def has_answer(graph: Adjacency, head: Id, relation: int) -> bool:
    """Say whether a query has an answer."""
    return _bits_up_to(graph, head, relation) < 0


@inline
def find_query(graph: Adjacency, head: Id, relation: int) -> int:
    """Return a query's number, or −1 if it has no answer."""
    bits = _bits_up_to(graph, head, relation)
    before = graph.bits_before[np.uint64(relation), np.uint64(head >> 6)]
    number: int = before + simd.count_bits(bits) - 1
    return number if bits < 0 else -1


@view
def tails_of(graph: Adjacency, query: int) -> Entities:
    """Return the answers of a query by its number, sorted."""
    return graph.tails[graph.first_answer[query] : graph.first_answer[query + 1]]


@inline
def _span(graph: Adjacency, head: Id, relation: int) -> slice:
    query = find_query(graph, head, relation)
    if query < 0:
        return slice(0, 0)
    return slice(graph.first_answer[query], graph.first_answer[query + 1])


@view
def answers(graph: Adjacency, head: Id, relation: int) -> Entities:
    """Return the answers of any query, sorted."""
    return graph.tails[_span(graph, head, relation)]


@view
def queries_of(graph: Adjacency, head: Id) -> Ids:
    """Return the numbers of a head's queries."""
    return graph.queries[graph.first_query[head] : graph.first_query[head + 1]]


@inline
def stride(count: int, most: int) -> int:
    """Return the step size that selects at most `most` of `count` items."""
    return 1 if count <= most else (count + most - 1) // most
