"""A FactIndex for kernels: find a fact, and rule out the negatives that make one.

Ruling out costs in proportion to a query's answers, and not to the negatives.
"""

from typing import NamedTuple

import numpy as np

from subspan.compiled import rows
from subspan.compiled.jit import inline, inner
from subspan.compiled.rows import Floats, Ids
from subspan.kg.graph.facts import FactIndex, Flags


class Known(NamedTuple):
    """An index as kernels take it. Only this module looks inside."""

    keys: Ids
    entities: int


def known_of(index: FactIndex) -> Known:
    """Return an index for kernels, which shares its memory."""
    return Known(index.to_array(), index.entities)


class Filter(NamedTuple):
    """One thread's scratch memory for filtering a chunk."""

    keys: Ids  # the first possible key of each query, then the one past its last
    places: Ids  # where each of those falls among the known keys
    buckets: Ids  # a hash table of the negatives' places; −1 is empty
    marks: Flags  # a sparser one that only says "perhaps", so that its branch is predictable


def new_filter(queries: int, negatives: int) -> Filter:
    """Return room for that many queries and negatives."""
    keys, places = np.zeros((2, 2 * queries), np.int64)
    size = 1 << negatives.bit_length()
    return Filter(keys, places, np.zeros(2 * size, np.int64), np.zeros(32 * size, np.bool_))


@inline
def _key(known: Known, head: int, relation: int, tail: int) -> int:
    return (relation * known.entities + head) * known.entities + tail


@inner
def holds(known: Known, head: int, relation: int, tail: int) -> bool:
    """Say whether a fact is known."""
    return rows.contains(known.keys, _key(known, head, relation, tail))


@inner
def prepare(known: Known, facts: Ids, first_facts: Ids, negatives: Ids, scratch: Filter) -> None:
    """Find the answers of the queries that start at `first_facts`, and index the negatives."""
    keys, places, buckets, marks = scratch
    for q in range(len(first_facts)):
        keys[2 * q] = _key(known, facts[first_facts[q], 0], facts[first_facts[q], 1], 0)
        keys[2 * q + 1] = keys[2 * q] + known.entities
    rows.bisect_all(known.keys, keys[: 2 * len(first_facts)], places)
    for bucket in range(len(buckets)):
        buckets[bucket] = -1
    for mark in range(len(marks)):
        marks[mark] = False
    for j in range(len(negatives)):
        bucket = negatives[j] & (len(buckets) - 1)
        while buckets[bucket] >= 0:
            bucket = (bucket + 1) & (len(buckets) - 1)
        buckets[bucket] = j
        marks[negatives[j] & (len(marks) - 1)] = True


@inner
def rule_out_known(
    known: Known, q: int, negatives: Ids, head: int, scratch: Filter, scores: Floats
) -> None:
    """Set to −inf the scores of query `q`'s answers. One past the negatives' is its head's."""
    answers = known.keys[scratch.places[2 * q] : scratch.places[2 * q + 1]]
    first_key = scratch.keys[2 * q]
    buckets = scratch.buckets
    marks = scratch.marks
    if len(scores) > len(negatives) and rows.contains(answers, first_key + head):
        scores[len(negatives)] = -np.inf
    if len(answers) > 32 * len(negatives):
        for j in range(len(negatives)):
            if rows.contains(answers, first_key + negatives[j]):
                scores[j] = -np.inf
        return
    for key in answers:
        if not marks[(key - first_key) & (len(marks) - 1)]:
            continue
        bucket = (key - first_key) & (len(buckets) - 1)
        while buckets[bucket] >= 0:
            if negatives[buckets[bucket]] == key - first_key:
                scores[buckets[bucket]] = -np.inf
            bucket = (bucket + 1) & (len(buckets) - 1)
