"""Rule out the negatives that make a known fact, at a cost that follows the answers and not the negatives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.compiled import rows
from subspan.compiled.jit import inner
from subspan.compiled.rows import Floats, Ids


class Filter(NamedTuple):
    """One thread's scratch memory for filtering a chunk."""

    keys: Ids  # the first possible key of each query, then the one past its last
    places: Ids  # where each of those falls among the known keys
    buckets: Ids  # a hash table of the negatives' places; −1 is empty
    marks: NDArray[
        np.bool_
    ]  # a sparser one that only says "perhaps", so that the branch on it is predictable


def new_filter(queries: int, negatives: int) -> Filter:
    """Return room for that many queries and negatives."""
    keys, places = np.zeros((2, 2 * queries), np.int64)
    size = 1 << negatives.bit_length()
    return Filter(keys, places, np.zeros(2 * size, np.int64), np.zeros(32 * size, np.bool_))


@inner
def prepare(
    known: Ids, entities: int, facts: Ids, first_facts: Ids, negatives: Ids, scratch: Filter
) -> None:
    """Find the known answers of the queries that start at `first_facts`, and index the negatives."""
    keys, places, buckets, marks = scratch
    for q in range(len(first_facts)):
        keys[2 * q] = (facts[first_facts[q], 1] * entities + facts[first_facts[q], 0]) * entities
        keys[2 * q + 1] = keys[2 * q] + entities
    rows.bisect_all(known, keys[: 2 * len(first_facts)], places)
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
    known: Ids, q: int, negatives: Ids, head: int, scratch: Filter, scores: Floats
) -> None:
    """Set to −inf the scores of known answers of query `q`. A score past the negatives' is that of its head."""
    answers = known[scratch.places[2 * q] : scratch.places[2 * q + 1]]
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
