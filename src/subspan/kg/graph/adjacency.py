"""An adjacency index, in which kernels find a query's answers in a few instructions.

Each relation has a bitmap with a bit for each head, which is set if that query has an answer. Those
queries are numbered in the order of a FactIndex, so a query's number is the count of set bits
before its own.

In a very large graph, a small relation has one bit for each range of heads, so that the bitmaps
grow with the facts. A query whose bit is set is then searched for among the few of its word.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.compiled import simd
from subspan.compiled.jit import inline, inner, view
from subspan.kg.graph.facts import FactIndex, Ids
from subspan.runs import arrays

Id = int | np.int64
Entities = NDArray[np.uint32]  # unsigned, so that Numba skips its check for negative indices
_FREE_BITS = 2**28  # in all bitmaps together, whatever the number of queries
_BITS_PER_QUERY = 32


class Adjacency(NamedTuple):
    """The facts of a graph and their inverses, by query and by head."""

    shifts: Ids  # for each relation; a head's bit is head >> shift
    first_word: Ids  # for each relation, its offset in `bits`
    bits: Ids
    queries_before: Ids  # for each word of `bits`, and for their end
    heads: Entities  # for each query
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
    shifts = _shifts(directed, first_answer)
    first_word = np.append(0, (((entities - 1) >> shifts >> 6) + 1).cumsum())
    bits = np.zeros(first_word[-1], np.uint64)
    queries_in_word = np.zeros(first_word[-1] + 1, np.int64)
    queries_of_head = np.zeros(entities + 1, np.int64)
    degrees = np.zeros(entities, np.int64)

    def numbered_queries() -> Iterator[Ids]:
        """Yield head · count + number for each query. Also fill the bitmap and the counts."""
        for start in range(0, count or 1, arrays.BLOCK):
            bounds = first_answer[start : start + arrays.BLOCK + 1]
            heads, relations, _ = directed[bounds[:-1]].ids()
            words, places = np.divmod(heads >> shifts[relations], 64)
            words += first_word[relations]
            np.bitwise_or.at(bits, words, np.uint64(1) << places.astype(np.uint64))
            np.add.at(queries_in_word, words + 1, 1)
            np.add.at(queries_of_head, heads + 1, 1)
            np.add.at(degrees, heads, np.diff(bounds))
            arrays.release()
            yield heads * count + np.arange(start, start + len(heads))

    by_head = arrays.merged(numbered_queries(), on_disk)
    heads = (first.ids()[0].astype(np.uint32) for _, first in directed.query_firsts())
    return Adjacency(
        shifts,
        first_word,
        bits.view(np.int64),
        queries_in_word.cumsum(),
        arrays.joined(heads, on_disk),
        first_answer,
        arrays.joined((block.tail.astype(np.uint32) for block in directed.blocks()), on_disk),
        arrays.joined((first.relation for _, first in directed.query_firsts()), on_disk),
        queries_of_head.cumsum(),
        arrays.joined((keys % max(count, 1) for keys in arrays.blocks(by_head)), on_disk),
        degrees,
    )


def _shifts(directed: FactIndex, first_answer: Ids) -> Ids:
    """Return for each relation the least shift at which its bitmap is small enough."""
    relations = range(2 * directed.relations)
    ends = np.cumsum([0, *(len(directed.of_relations(each)) for each in relations)])
    queries = np.diff(first_answer.searchsorted(ends))
    bits = np.maximum(_BITS_PER_QUERY * queries, max(_FREE_BITS // len(relations), 1))
    shifts: Ids = np.ceil(np.log2(directed.entities / bits)).clip(0).astype(np.int64)
    return shifts


@inline
def inverse(graph: Adjacency, relation: int) -> int:
    """Return a relation's inverse."""
    half = len(graph.shifts) // 2
    return relation + half if relation < half else relation - half


@inline
def _bits_up_to(graph: Adjacency, head: Id, relation: int) -> tuple[np.uint64, int]:
    """Return the place of a head's word, and the word with the head's bit as its sign bit."""
    # Unsigned indices skip Numba's check for negative ones.
    bit = head >> graph.shifts[np.uint64(relation)]
    word = np.uint64(graph.first_word[np.uint64(relation)] + (bit >> 6))
    return word, graph.bits[word] << (63 - (bit & 63))


@inline
def may_have_answer(graph: Adjacency, head: Id, relation: int) -> bool:
    """Say whether a query's bit is set. If not, it has no answer."""
    return _bits_up_to(graph, head, relation)[1] < 0


@inner
def _search(heads: Entities, head: int, first: int, end: int) -> int:
    """Return a head's place in a sorted range that is not empty, or −1."""
    while end - first > 1:
        middle = (first + end) >> 1
        if heads[middle] <= head:
            first = middle
        else:
            end = middle
    return first if heads[first] == head else -1


@inline
def find_query(graph: Adjacency, head: Id, relation: int) -> int:
    """Return a query's number, or −1 if it has no answer."""
    word, bits = _bits_up_to(graph, head, relation)
    before = graph.queries_before[word]
    if graph.shifts[np.uint64(relation)] and bits < 0:
        return _search(graph.heads, int(head), before, graph.queries_before[word + np.uint64(1)])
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
