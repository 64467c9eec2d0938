"""Kernels that propose candidates and compute their features. A candidate of −1 is an empty place.

Where an entity has very many facts, an evenly spaced sample of them is used.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inline, inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.kg.graph.adjacency import (
    Adjacency,
    Entities,
    Id,
    answers,
    find_query,
    inverse,
    queries_of,
    stride,
    tails_of,
)

_PARTNERS = 12
_RELATIONS = 96  # of one entity
COSINES = ("answers_max", "answers_mean", "other_heads_max", "other_heads_mean", "cosine")
"""The columns that `compare` fills."""

# Each kind of rule with a constant gives five summaries of its confidences.
_SUMMARIES = ("best", "best_same_relation", "squares", "mean", "mean_root")
COUNTS = (
    *("other_heads", "tail_degree", "is_linked", "common_neighbours", "rare_neighbours"),
    *(f"peers_{summary}" for summary in _SUMMARIES),
    *(f"answers_{summary}" for summary in _SUMMARIES),
)
"""The columns that `describe` fills."""
OTHER_HEADS, DEGREE, LINKED, NEIGHBOURS, RARE_NEIGHBOURS = range(5)
BY_PEERS = 5
BY_ANSWERS = 10


@kernel("proposes candidates")
def propose(
    scores: Floats, entities: Ids, scale: Scalar, best: Ids, values: Floats, totals: Floats
) -> None:
    """Find each row's `best` entities and their `values`, and log Σ exp(scale · score).

    A score of −inf is left out. `values` must begin at −inf, and the rows are overwritten.
    """
    for q in range(len(best)):
        row = scores[q, : len(entities)]
        kept = values[q]
        whole = len(row) & -8
        for start in range(0, whole, 8):
            if simd.lanes_above(simd.load(row, start, 8), simd.fill(kept[-1], 8)):
                for j in range(start, start + 8):
                    if row[j] > kept[-1]:
                        rows.insert(kept, best[q], row[j], entities[j])
        for j in range(whole, len(row)):
            if row[j] > kept[-1]:
                rows.insert(kept, best[q], row[j], entities[j])
        top = max(kept[0], f32(-1e30))
        mass = rows.exponentials(row, top, scale, row)
        totals[q] = scale * top + math.log(max(mass, f32(1)))


class Directions(NamedTuple):
    """Entities' vectors, for cosines."""

    table: Floats
    rows: Ids  # of each entity
    scales: Floats  # one over the length of each row


@inline
def _cosine(vectors: Directions, one: Id, other: Id) -> Scalar:
    table, places, scales = vectors
    i = places[one]
    j = places[other]
    cosine: Scalar = rows.dot(table[i], table[j], table.shape[1]) * (scales[i] * scales[j])
    return cosine


@inner
def _similarity(vectors: Directions, entity: int, partners: Entities, out: Floats) -> None:
    """Set `out` to the highest and the mean cosine of an entity with some others."""
    step = stride(len(partners), _PARTNERS)
    highest = f32(0)
    total = f32(0)
    for place in range(0, len(partners), step):
        cosine = _cosine(vectors, entity, np.int64(partners[place]))
        highest = max(highest, cosine)
        total += cosine
    out[0] = highest
    out[1] = total / f32(max(1, -(-len(partners) // step)))


@kernel("compares vectors")
def compare(
    graph: Adjacency, vectors: Directions, relation: int, heads: Ids, candidates: Ids, out: Floats
) -> None:
    """Compare each candidate with the known answers, and the head with the candidate's heads."""
    for q in range(len(heads)):
        head = heads[q]
        known = answers(graph, head, relation)
        for j in range(candidates.shape[1]):
            tail = candidates[q, j]
            if tail >= 0:
                row = out[q, j]
                _similarity(vectors, tail, known, row)
                other_heads = answers(graph, tail, inverse(graph, relation))
                _similarity(vectors, head, other_heads, row[2:])
                row[4] = _cosine(vectors, head, tail)


class Marks(NamedTuple):
    """One thread's scratch memory. Between queries its arrays are all zero."""

    peers: int  # that are looked at for one rule; an eighth as many constants of each relation
    places: Ids  # for each entity, its place among the candidates, counted from 1
    counts: Floats  # for each such place
    rarity: Floats  # for each neighbour of the head
    shared: Floats  # for each query of the graph, how many of the head's answers answer it too


def new_marks(graph: Adjacency, candidates: int, peers: int) -> Marks:
    """Return room for that many candidates."""
    entities = len(graph.degrees)
    sizes = candidates + 1, entities, len(graph.relations)
    return Marks(peers, np.zeros(entities, np.int64), *(np.zeros(size, f32) for size in sizes))


@inline
def _note(out: Floats, confidence: Scalar, is_same_relation: bool) -> None:
    out[0] = max(out[0], confidence)
    out[1] = max(out[1], confidence * f32(is_same_relation))
    out[2] += confidence * confidence
    out[3] += confidence
    out[4] += math.sqrt(confidence)


@inline
def _take_means(out: Floats, rules: int) -> None:
    out[3] /= f32(rules + 1)
    out[4] /= f32(rules + 1)


@inner
def _by_peers(graph: Adjacency, relation: int, head: int, marks: Marks, out: Floats) -> None:
    """Count the rules r(X, candidate) <= s(X, c), for each fact s(head, c)."""
    counts = marks.counts
    rules = 0
    queries = queries_of(graph, head)
    for query in queries[:: stride(len(queries), _RELATIONS)]:
        step = graph.relations[query]
        constants = tails_of(graph, query)
        for place in range(0, len(constants), stride(len(constants), marks.peers // 8)):
            peers = answers(graph, np.int64(constants[place]), inverse(graph, step))
            tries = 0
            for other in range(0, len(peers), stride(len(peers), marks.peers)):
                theirs = answers(graph, np.int64(peers[other]), relation)
                if peers[other] != head and len(theirs):
                    tries += 1
                    for answer in range(0, len(theirs), stride(len(theirs), 2 * marks.peers)):
                        counts[marks.places[theirs[answer]]] += f32(1)
            rules += tries > 0
            for j in range(len(out) if tries else 0):
                if counts[j + 1]:
                    _note(out[j, BY_PEERS:], counts[j + 1] / f32(tries + 2), step == relation)
                    counts[j + 1] = 0
    counts[0] = 0
    for j in range(len(out)):
        _take_means(out[j, BY_PEERS:], rules)


@inner
def _share(graph: Adjacency, known: Entities, marks: Marks, keep: Scalar) -> None:
    """Count the facts that the known answers have in common, or with a `keep` of 0 forget them."""
    step = stride(len(known), marks.peers)
    for place in range(0, len(known), step):
        queries = queries_of(graph, np.int64(known[place]))
        for query in queries[:: stride(len(queries), _RELATIONS)]:
            back = inverse(graph, graph.relations[query])
            constants = tails_of(graph, query)
            for edge in range(0, len(constants), stride(len(constants), marks.peers // 4)):
                common = find_query(graph, np.int64(constants[edge]), back)
                marks.shared[common] = keep * (marks.shared[common] + f32(step))


@inner
def _by_answers(
    graph: Adjacency, relation: int, tail: int, is_answered: bool, marks: Marks, out: Floats
) -> None:
    """Count the rules r(head, Y) <= s(Y, c) for each fact s(candidate, c); count neighbours."""
    rules = 0
    neighbours = f32(0)
    rare_neighbours = f32(0)
    queries = queries_of(graph, tail)
    skip = stride(len(queries), _RELATIONS)
    for query in queries[::skip]:
        back = inverse(graph, graph.relations[query])
        constants = tails_of(graph, query)
        step = stride(len(constants), marks.peers // 4)
        edge = 0
        while edge < len(constants):  # a `range` with a step would begin with a division
            constant = constants[np.uint64(edge)]
            edge += step
            rules += 1
            neighbours += f32(step * (marks.rarity[constant] > 0))
            rare_neighbours += f32(step) * marks.rarity[constant]
            if not is_answered:
                continue
            common = find_query(graph, np.int64(constant), back)
            shared = marks.shared[np.uint64(common)]
            if shared:
                tries = f32(len(tails_of(graph, common)) + 1)
                _note(out[BY_ANSWERS:], min(shared / tries, f32(1)), back == relation)
    out[NEIGHBOURS] = f32(skip) * neighbours
    out[RARE_NEIGHBOURS] = f32(skip) * rare_neighbours
    _take_means(out[BY_ANSWERS:], rules)


@inner
def _mark_neighbours(graph: Adjacency, head: int, marks: Marks, keep: Scalar) -> None:
    for query in queries_of(graph, head):
        for neighbour in tails_of(graph, query):
            marks.rarity[neighbour] = keep / f32(graph.degrees[neighbour])


@kernel("describes candidates")
def describe(
    graph: Adjacency, relation: int, heads: Ids, candidates: Ids, marks: Marks, out: Floats
) -> None:
    """Fill in each candidate's COUNTS, which begin at zero."""
    for q in range(len(heads)):
        head = heads[q]
        row = candidates[q]
        known = answers(graph, head, relation)
        _mark_neighbours(graph, head, marks, f32(1))
        _share(graph, known, marks, f32(1))
        for j in range(len(row)):
            if row[j] >= 0:
                marks.places[row[j]] = j + 1
                out[q, j, OTHER_HEADS] = len(answers(graph, row[j], inverse(graph, relation)))
                out[q, j, DEGREE] = graph.degrees[row[j]]
                out[q, j, LINKED] = marks.rarity[row[j]] > 0
                _by_answers(graph, relation, row[j], len(known) > 0, marks, out[q, j])
        _by_peers(graph, relation, head, marks, out[q])
        for tail in row:
            marks.places[max(tail, 0)] = 0
        _share(graph, known, marks, f32(0))
        _mark_neighbours(graph, head, marks, f32(0))
