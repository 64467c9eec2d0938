"""A FactIndex for kernels: find a fact, and rule out the negatives that make one.

Ruling out costs in proportion to a query's answers, and not to the negatives.
"""

from typing import NamedTuple

import numpy as np

from subspan.compiled import rows, simd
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

    keys: Ids  # the first possible key of each fact's query
    places: Ids  # where each of those falls among the known keys
    heads: Ids  # of each fact
    buckets: Ids  # a hash table of the negatives' places; −1 is empty
    marks: Flags  # a sparser one that only says "perhaps", so that its branch is predictable


def new_filter(facts: int, negatives: int) -> Filter:
    """Return room for that many facts and negatives."""
    keys, places, heads = np.zeros((3, facts), np.int64)
    size = 1 << negatives.bit_length()
    return Filter(keys, places, heads, np.zeros(2 * size, np.int64), np.zeros(32 * size, np.bool_))


@inline
def _key(known: Known, head: int, relation: int, tail: int) -> int:
    return (relation * known.entities + head) * known.entities + tail


@inner
def holds(known: Known, head: int, relation: int, tail: int) -> bool:
    """Say whether a fact is known."""
    return rows.contains(known.keys, _key(known, head, relation, tail))


@inner
def prepare(known: Known, facts: Ids, negatives: Ids, scratch: Filter) -> None:
    """Find where the answers of each fact's query begin, and index the negatives."""
    keys, places, heads, buckets, marks = scratch
    for i in range(len(facts)):
        heads[i] = facts[i, 0]
        keys[i] = _key(known, facts[i, 0], facts[i, 1], 0)
    rows.bisect_all(known.keys, keys[: len(facts)], places)
    for i in range(len(facts)):
        simd.prefetch(known.keys, places[i] + 32 * len(negatives))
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
    known: Known, fact: int, negatives: Ids, scratch: Filter, scores: Floats
) -> None:
    """Set to −inf the scores of a fact's fellow answers. One past the negatives' is its head's."""
    keys = known.keys
    first_key = scratch.keys[fact]
    end_key = first_key + known.entities
    start = scratch.places[fact]
    far = start + 32 * len(negatives)
    if far < len(keys) and keys[far] < end_key:  # so many answers that it is quicker to search
        answers = keys[start : start + known.entities]
        for j in range(len(scores)):
            tail = negatives[j] if j < len(negatives) else scratch.heads[fact]
            if rows.contains(answers, first_key + tail):
                scores[j] = -np.inf
        return
    own = scratch.heads[fact] if len(scores) > len(negatives) else -1
    buckets = scratch.buckets
    marks = scratch.marks
    for place in range(np.uint64(start), np.uint64(len(keys))):  # unsigned, to spare a check
        tail = keys[place] - first_key
        if tail >= known.entities:
            return
        if tail == own:
            scores[len(negatives)] = -np.inf
        if not marks[np.uint64(tail & (len(marks) - 1))]:
            continue
        bucket = tail & (len(buckets) - 1)
        while buckets[bucket] >= 0:
            if negatives[buckets[bucket]] == tail:
                scores[buckets[bucket]] = -np.inf
            bucket = (bucket + 1) & (len(buckets) - 1)
