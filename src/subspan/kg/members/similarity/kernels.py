"""Kernels that compare entities by a vector for each, which may be sparse or dense."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from subspan.compiled import matrices, rows
from subspan.compiled.jit import Part, inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.kg.graph.adjacency import (
    Adjacency,
    Entities,
    answers,
    inverse,
    queries_of,
    stride,
    tails_of,
)
from subspan.kg.graph.facts import Flags

# The highest and the mean similarity of the candidate with the head's known answers and with the
# head's neighbours. Then those of the head with the candidate's other heads and its neighbours.
WITH_ANSWERS, WITH_HEADS_NEIGHBOURS, WITH_OTHER_HEADS, WITH_ITS_NEIGHBOURS = range(0, 8, 2)
COLUMNS = tuple(
    f"{partners}_{summary}"
    for partners in ("answers", "head_neighbours", "other_heads", "tail_neighbours")
    for summary in ("max", "mean")
)
_PARTNERS = 12
_SIDES = 4  # of an entity's relations, that give it neighbours
TILE = 512


class Bags(NamedTuple):
    """Sparse rows, end to end."""

    starts: Ids
    columns: NDArray[np.uint32]
    weights: Floats


class Layout(Part):
    """How the vectors of a `table` are stored. `room` holds one, or a sum, as a dense row."""

    def hold(self, table: Any, entity: int, weight: Scalar, room: Floats) -> None:
        """Add a multiple of an entity's vector to the room."""
        raise NotImplementedError

    def release(self, table: Any, entity: int, room: Floats) -> None:
        """Set to zero what `hold` has touched."""
        raise NotImplementedError

    def against(self, table: Any, entity: int, room: Floats) -> Scalar:
        """Return the inner product of an entity's vector with the room."""
        raise NotImplementedError


class Sparse(Layout):
    """The table is `Bags`."""

    def hold(self, table: Any, entity: int, weight: Scalar, room: Floats) -> None:
        for i in range(table.starts[entity], table.starts[entity + 1]):
            room[table.columns[i]] += weight * table.weights[i]

    def release(self, table: Any, entity: int, room: Floats) -> None:
        for i in range(table.starts[entity], table.starts[entity + 1]):
            room[table.columns[i]] = 0

    def against(self, table: Any, entity: int, room: Floats) -> Scalar:
        total = f32(0)
        for i in range(table.starts[entity], table.starts[entity + 1]):
            total += room[table.columns[i]] * table.weights[i]
        return total


class Dense(Layout):
    """The table is a matrix."""

    def hold(self, table: Any, entity: int, weight: Scalar, room: Floats) -> None:
        rows.add_scaled(weight, table[entity], room, len(room))

    def release(self, table: Any, entity: int, room: Floats) -> None:
        rows.clear(room)

    def against(self, table: Any, entity: int, room: Floats) -> Scalar:
        return rows.dot(table[entity], room, len(room))


@kernel("compares attributes")
def products(
    layout: Layout, left: Any, right: Any, heads: Ids, candidates: Ids, room: Floats, out: Floats
) -> None:
    """Multiply each head's vector in `left` with its candidates' in `right`."""
    for q in range(len(heads)):
        layout.hold(left, heads[q], f32(1), room)
        for j in range(candidates.shape[1]):
            if candidates[q, j] >= 0:
                out[q, j] = layout.against(right, candidates[q, j], room)
        layout.release(left, heads[q], room)


@kernel("compares attributes with a sum")
def products_with_sum(
    layout: Layout, table: Any, terms: Ids, weights: Floats, others: Ids, room: Floats, out: Floats
) -> None:
    """Multiply a weighted sum of some entities' vectors with each of the others'."""
    for i in range(len(terms)):
        layout.hold(table, terms[i], weights[i], room)
    for j in range(len(others)):
        if others[j] >= 0:
            out[j] = layout.against(table, others[j], room)
    for term in terms:
        layout.release(table, term, room)


@inner
def _sample(partners: Entities, most: int, found: Ids, count: int) -> int:
    for place in range(0, len(partners), stride(len(partners), most)):
        found[count] = partners[place]
        count += 1
    return count


@inner
def _partners(graph: Adjacency, entity: int, relation: int, found: Ids) -> int:
    """Fill in some of an entity's answers, or for a relation of −1 some of its neighbours."""
    if relation >= 0:
        return _sample(answers(graph, entity, relation), _PARTNERS, found, 0)
    queries = queries_of(graph, entity)
    count = 0
    for place in range(0, len(queries), stride(len(queries), _SIDES)):
        count = _sample(tails_of(graph, queries[place]), _PARTNERS // _SIDES, found, count)
    return count


@kernel("compares attributes with partners'")
def compare(
    layout: Layout,
    table: Any,
    graph: Adjacency,
    relation: int,
    heads: Ids,
    candidates: Ids,
    scratch: tuple[Floats, Ids],
    out: Floats,
) -> None:
    """Fill in each candidate's COLUMNS, which begin at zero. Nothing is compared with itself."""
    room, partners = scratch
    for q in range(len(heads)):
        head = heads[q]
        row = candidates[q]
        for column, step in ((WITH_ANSWERS, relation), (WITH_HEADS_NEIGHBOURS, -1)):
            count = _partners(graph, head, step, partners)
            for partner in partners[:count]:
                layout.hold(table, partner, f32(1), room)
                for j in range(len(row)):
                    if row[j] >= 0 and row[j] != partner:
                        _note(out[q, j, column:], layout.against(table, row[j], room), count)
                layout.release(table, partner, room)
        layout.hold(table, head, f32(1), room)
        for column, step in (
            (WITH_OTHER_HEADS, inverse(graph, relation)),
            (WITH_ITS_NEIGHBOURS, -1),
        ):
            for j in range(len(row)):
                count = _partners(graph, row[j], step, partners) if row[j] >= 0 else 0
                for partner in partners[:count]:
                    if partner != head:
                        _note(out[q, j, column:], layout.against(table, partner, room), count)
        layout.release(table, head, room)


@inner
def _note(out: Floats, similarity: Scalar, count: int) -> None:
    out[0] = max(out[0], similarity)
    out[1] += similarity / f32(count)


def new_partners() -> Ids:
    """Return the second part of `compare`'s scratch memory."""
    return np.zeros(_PARTNERS, np.int64)


@kernel("searches words")
def search_bags(
    bags: Bags,
    postings: Bags,
    heads: Ids,
    is_wanted: Flags,
    scratch: tuple[Floats, Ids],
    best: Ids,
    values: Floats,
) -> None:
    """Find the other entities that share most with each head. `values` begin at zero.

    `postings` has a row of entities for each column of `bags`. The scratch has a zero for each
    entity, and room for a list of them all.
    """
    totals, touched = scratch
    for q in range(len(heads)):
        count = 0
        for i in range(bags.starts[heads[q]], bags.starts[heads[q] + 1]):
            term = bags.columns[i]
            for k in range(postings.starts[term], postings.starts[term + 1]):
                entity = postings.columns[k]
                touched[count] = entity
                count += int(totals[entity] == 0)
                totals[entity] += bags.weights[i] * postings.weights[k]
        for other in touched[:count]:
            if totals[other] > values[q, -1] and is_wanted[other] and other != heads[q]:
                rows.insert(values[q], best[q], totals[other], other)
            totals[other] = 0


@kernel("searches vectors")
def search_vectors(
    table: Floats,
    among: Ids,
    queries: Floats,
    heads: Ids,
    scratch: tuple[Floats, Floats, Floats, Floats],
    best: Ids,
    values: Floats,
) -> None:
    """Find for each column of `queries` the best entities but its head. `values` begin at zero."""
    tile, scores, panel, floors = scratch
    for start in range(0, len(among), TILE):
        some = among[start : start + TILE]
        for i in range(len(some)):
            rows.copy(table[some[i]], tile[i], table.shape[1])
        matrices.multiply(tile[: len(some)], queries, scores, queries.shape[1], panel)
        for i in range(len(some)):
            for q in range(len(heads)):
                if scores[i, q] > floors[q] and some[i] != heads[q]:
                    rows.insert(values[q], best[q], scores[i, q], some[i])
                    floors[q] = values[q, -1]
