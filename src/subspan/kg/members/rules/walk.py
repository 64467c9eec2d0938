"""Kernels that walk a relation's bodies from a head, to count the rules or to apply them.

The walk is a random one: each step goes to any answer of its relation with equal probability. It
never returns to the head, and takes a step only if its probability so far is over `floor`.
"""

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
    may_have_answer,
    queries_of,
    tails_of,
)
from subspan.kg.graph.facts import Flags
from subspan.kg.members.rules.rules import BAND_EDGES, MAX_STEPS, Counts, Trie, Weighted

# What the rules that reach a candidate say of it. Unless noted, these are of their confidences.
COUNT, SUM, SQUARES, BY_CHANCE, BEST, SECOND, THIRD = range(7)
NEARNESS = 7  # by a walk over all relations, which needs no rule
BEST_OF_LENGTH = 8  # for bodies of 1, 2, 3 and more steps
SUM_OF_LENGTH = 12
SUMMARIES = 16
SUMMARY_NAMES = (
    *("count", "sum", "squares", "path_weighted", "best", "second", "third", "nearness"),
    *(f"{summary}_of_length_{length}" for summary in ("best", "sum") for length in (1, 2, 3, 4)),
)
_WANDERED = 6  # steps


class Walk(NamedTuple):
    """One thread's scratch memory. Between calls, `mass`, `is_known` and `found` are all zero."""

    floor: Scalar
    wandered: int  # the steps of the walk that gives NEARNESS
    band_edges: Floats
    reached: Entities  # [length, place]: where the latest body of each length has led
    chances: Floats  # with what probability
    sizes: Ids
    mass: Floats
    is_known: Flags
    found: Floats  # [entity, summary]
    seen: Entities  # the rows of `found` that are in use
    leads: Entities  # the places from which a step leads on


def new_walk(entities: int, floor: float) -> Walk:
    """Return room for walks among that many entities."""
    shape = MAX_STEPS + 1, entities + 1
    return Walk(
        f32(floor),
        _WANDERED,
        BAND_EDGES,
        np.zeros(shape, np.uint32),
        np.zeros(shape, f32),
        np.zeros(MAX_STEPS + 1, np.int64),
        np.zeros(entities, f32),
        np.zeros(entities, np.bool_),
        rows.aligned_zeros(entities, SUMMARIES),
        np.zeros(entities + 1, np.uint32),
        np.zeros(entities + 1, np.uint32),
    )


@inline
def _start(walk: Walk, head: int) -> None:
    walk.reached[0, 0] = head
    walk.chances[0, 0] = 1
    walk.sizes[0] = 1


@inner
def _step(graph: Adjacency, walk: Walk, length: int, step: int, relation: int, hidden: int) -> int:
    """Extend the walk of `length` − 1 steps by one more, and return how many entities it reaches.

    The fact (head, `relation`, `hidden`) is taken out of the graph, unless `hidden` is −1.
    """
    head = np.int64(walk.reached[0, 0])
    reached = walk.reached[length]
    mass = walk.mass
    # Most entities lead nowhere. They are weeded out first, without a branch to mispredict.
    sources = walk.reached[length - 1]
    leads = walk.leads
    going = 0
    for i in range(walk.sizes[length - 1]):
        leads[np.uint64(going)] = i
        going += may_have_answer(graph, np.int64(sources[i]), step)
    count = 0
    for i in leads[:going]:
        entity = np.int64(sources[i])
        query = find_query(graph, entity, step)
        if query < 0:
            continue
        skipped: Id = -1
        if entity == head and step == relation:
            skipped = hidden
        elif entity == hidden and step == inverse(graph, relation):
            skipped = head
        first = graph.first_answer[np.uint64(query)]
        end = graph.first_answer[np.uint64(query + 1)]
        ways = f32(end - first - (skipped >= 0))
        chance = walk.chances[length - 1, i] / ways
        if chance <= walk.floor:  # never 0, which marks an entity as not reached
            continue
        for place in range(first, end):
            tail = graph.tails[np.uint64(place)]
            if tail != skipped:
                reached[np.uint64(count)] = tail
                count += mass[tail] == 0
                mass[tail] += chance
    size = 0
    for i in range(count):
        tail = reached[i]
        reached[np.uint64(size)] = tail
        walk.chances[length, np.uint64(size)] = mass[tail]
        mass[tail] = 0
        size += (tail != head) | (length == 1)
    walk.sizes[length] = size
    return size


@inline
def _band(walk: Walk, chance: Scalar) -> int:
    above = simd.lanes_above(simd.load(walk.band_edges, 0, 8), simd.fill(chance, 8))
    band: int = simd.count_bits(above)
    return band


@inline
def _mark_known(graph: Adjacency, walk: Walk, head: int, relation: int, mark: bool) -> None:
    for tail in answers(graph, head, relation):
        walk.is_known[tail] = mark


@kernel("counts rules")
def count_rules(
    graph: Adjacency,
    trie: Trie,
    relation: int,
    heads: Ids,
    tails: Ids,
    walk: Walk,
    hits: Counts,
    tries: Counts,
) -> None:
    """Add each body's hits and tries on some facts, each taken out of the graph in its turn.

    The facts are sorted by head. They need not be in the graph.
    """
    for fact in range(len(heads)):
        head = heads[fact]
        tail = tails[fact]
        if fact == 0 or head != heads[fact - 1]:
            _mark_known(graph, walk, head, relation, True)
        is_held = walk.is_known[tail]
        walk.is_known[tail] = False
        _start(walk, head)
        for rule in range(len(trie.steps)):
            length = trie.lengths[rule]
            size = _step(graph, walk, length, trie.steps[rule], relation, tail if is_held else -1)
            for i in range(size):
                entity = walk.reached[length, i]
                band = _band(walk, walk.chances[length, i])
                tries[rule, band] += not walk.is_known[entity]
                if entity == tail:
                    hits[rule, band] += 1
        walk.is_known[tail] = is_held
        if fact == len(heads) - 1 or head != heads[fact + 1]:
            _mark_known(graph, walk, head, relation, False)


@inline
def _add(found: Floats, confidence: Scalar, chance: Scalar, length: int) -> None:
    found[COUNT] += f32(1)
    found[SUM] += confidence
    found[SQUARES] += confidence * confidence
    found[BY_CHANCE] += confidence * chance
    found[THIRD] = max(found[THIRD], min(found[SECOND], confidence))
    found[SECOND] = max(found[SECOND], min(found[BEST], confidence))
    found[BEST] = max(found[BEST], confidence)
    kind = np.uint64(min(length, 4) - 1)
    best = found[BEST_OF_LENGTH:]
    best[kind] = max(best[kind], confidence)
    found[SUM_OF_LENGTH:][kind] += confidence


@inner
def _wander(graph: Adjacency, head: int, walk: Walk) -> int:
    """Walk along any facts, and sum each entity's probabilities. Return how many there are."""
    count = 0
    _start(walk, head)
    for length in range(1, walk.wandered + 1):
        reached = walk.reached[length]
        size = 0
        for i in range(walk.sizes[length - 1]):
            entity = np.int64(walk.reached[length - 1, i])
            chance = walk.chances[length - 1, i] / f32(graph.degrees[entity])
            if chance <= walk.floor / f32(2):
                continue
            for query in queries_of(graph, entity):
                for tail in tails_of(graph, query):
                    reached[np.uint64(size)] = tail
                    size += walk.mass[tail] == 0
                    walk.mass[tail] += chance
        walk.sizes[length] = size
        for i in range(size):
            tail = reached[i]
            walk.chances[length, i] = walk.mass[tail] * f32(tail != head)
            walk.seen[np.uint64(count)] = tail
            count += walk.found[tail, NEARNESS] == 0
            walk.found[tail, NEARNESS] += walk.mass[tail]
            walk.mass[tail] = 0
    return count


@inner
def _gather(graph: Adjacency, rules: Weighted, head: int, walk: Walk) -> int:
    """Fill in `walk.found` for one head, and return how many entities were reached."""
    count = _wander(graph, head, walk)
    _start(walk, head)
    for rule in range(len(rules.trie.steps)):
        length = rules.trie.lengths[rule]
        size = _step(graph, walk, length, rules.trie.steps[rule], -1, -1)
        confidence = rules.confidence[rule]
        for i in range(size if confidence[0] > 0 else 0):
            entity = walk.reached[length, i]
            chance = walk.chances[length, i]
            found = walk.found[entity]
            walk.seen[np.uint64(count)] = entity
            count += found[COUNT] + found[NEARNESS] == 0
            _add(found, confidence[np.uint64(_band(walk, chance))], chance, length)
    return count


@kernel("applies rules")
def apply_rules(
    graph: Adjacency,
    rules: Weighted,
    relation: int,
    heads: Ids,
    candidates: Ids,
    strengths: Floats,
    walk: Walk,
    summaries: Floats,
) -> None:
    """Propose candidates for each head, and set the `summaries` [head, candidate] of all.

    The rules' proposals go in the last places of `candidates`, one for each of `strengths`, a
    scratch row. They are the strongest, mainly by SQUARES, that are neither known nor there
    already. An empty place holds −1.
    """
    given = candidates.shape[1] - len(strengths)
    for q in range(len(heads)):
        seen = walk.seen[: _gather(graph, rules, heads[q], walk)]
        row = candidates[q]
        _mark_known(graph, walk, heads[q], relation, True)
        for entity in row[:given]:
            if entity >= 0:
                walk.is_known[entity] = True
        rows.clear(strengths)
        for entity in seen:
            strength = walk.found[entity, SQUARES] + (walk.found[entity, NEARNESS] / f32(16)) ** 2
            if strength > strengths[-1] and not walk.is_known[entity]:
                rows.insert(strengths, row[given:], strength, np.int64(entity))
        _mark_known(graph, walk, heads[q], relation, False)
        for j in range(len(row)):
            if row[j] >= 0:
                walk.is_known[row[j]] = False
                rows.copy(walk.found[row[j]], summaries[q, j], SUMMARIES)
        for entity in seen:
            simd.store(walk.found[entity], 0, simd.fill(0, SUMMARIES))
