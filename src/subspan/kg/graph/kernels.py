"""Kernels that look up known facts, and filter out the negatives that form one.

The facts are indexed by tail. A training query may have thousands of answers, but a negative is a
random entity and answers few queries. So filtering loops over the queries of each negative.
"""

from typing import NamedTuple

import numpy as np

from subspan.compiled import rows, simd
from subspan.compiled.jit import inline, inner, view
from subspan.compiled.rows import Floats, Ids
from subspan.kg.graph.facts import Facts, Flags

_AHEAD = 6  # how many negatives ahead to prefetch
_SEARCH_COST = 16  # of a binary search, in steps of a scan


class Known(NamedTuple):
    """The queries that each entity answers. Only this module reads the fields."""

    queries: Ids  # sorted within each entity's list
    starts: Ids  # the offset of each list, and then the total length
    has_loop: Flags  # whether each entity is the head and the tail of some fact


def known_of(facts: Facts) -> Known:
    """Index facts for the kernels."""
    span = 2 * facts.relations * facts.entities
    keys = np.empty(len(facts), np.int64)
    has_loop = np.zeros(facts.entities, np.bool_)
    done = 0
    for block in facts.blocks():
        heads, _, tails = block.ids()
        has_loop[heads[heads == tails]] = True
        keys[done : done + len(block)] = tails * span + block.query
        done += len(block)
    keys.sort()
    starts = keys.searchsorted(np.arange(facts.entities + 1) * span)
    keys %= span
    return Known(keys, starts, has_loop)


class Filter(NamedTuple):
    """One thread's scratch memory for filtering a chunk."""

    queries: Ids  # of each fact
    buckets: Ids  # a hash table of the facts' places; −1 is empty
    marks: Flags  # a sparse pre-filter for `buckets`, which keeps the branch predictable
    struck: Ids  # for each fact, a bit for each negative that answers its query


def new_filter(facts: int, negatives: int) -> Filter:
    """Allocate a filter for this many facts and negatives."""
    size = 1 << facts.bit_length()
    return Filter(
        np.zeros(facts, np.int64),
        np.zeros(2 * size, np.int64),
        np.zeros(32 * size, np.bool_),
        np.zeros((facts, negatives // 64 + 1), np.int64),
    )


@inline
def _query(known: Known, head: int, relation: int) -> int:
    return relation * (len(known.starts) - 1) + head


@view
def _answered_by(known: Known, tail: int) -> Ids:
    return known.queries[known.starts[tail] : known.starts[tail + 1]]


@inline
def holds(known: Known, head: int, relation: int, tail: int) -> bool:
    """Say whether a fact is known."""
    if head == tail and not known.has_loop[tail]:  # a shortcut: `self_negative` checks every query
        return False
    return rows.contains(_answered_by(known, tail), _query(known, head, relation))


@inner
def prepare(known: Known, facts: Ids, negatives: Ids, scratch: Filter) -> None:
    """Find the negatives that answer each fact's query."""
    queries, buckets, marks, struck = scratch
    for tail in negatives:
        simd.prefetch(known.starts, tail)
    buckets[:] = -1
    for i in range(len(facts)):
        queries[i] = _query(known, facts[i, 0], facts[i, 1])
        bucket = queries[i] & (len(buckets) - 1)
        while buckets[bucket] >= 0:
            bucket = (bucket + 1) & (len(buckets) - 1)
        buckets[bucket] = i
        marks[queries[i] & (len(marks) - 1)] = True
        struck[i] = 0
    for j in range(len(negatives)):
        ahead = known.starts[negatives[min(j + _AHEAD, len(negatives) - 1)]]
        for line in range(0, 32, 8):
            simd.prefetch(known.queries, ahead + line)
        answered = _answered_by(known, negatives[j])
        if len(answered) > _SEARCH_COST * len(facts):
            for i in range(len(facts)):
                struck[i, j // 64] |= int(rows.contains(answered, queries[i])) << (j % 64)
            continue
        for query in answered:
            if not marks[np.uint64(query & (len(marks) - 1))]:  # unsigned indices are faster
                continue
            bucket = query & (len(buckets) - 1)
            while buckets[bucket] >= 0:
                if queries[buckets[bucket]] == query:
                    struck[buckets[bucket], j // 64] |= 1 << (j % 64)
                bucket = (bucket + 1) & (len(buckets) - 1)
    for i in range(len(facts)):
        marks[queries[i] & (len(marks) - 1)] = False


@inline
def rule_out_known(scratch: Filter, fact: int, scores: Floats) -> None:
    """Set to −inf the scores of the negatives that answer a fact's query."""
    for word in range(scratch.struck.shape[1]):
        bits = scratch.struck[fact, word]
        while bits:
            scores[64 * word + simd.lowest_bit(bits)] = -np.inf
            bits &= bits - 1
