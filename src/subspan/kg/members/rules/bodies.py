"""The kernel that finds bodies, by meeting in the middle between the ends of facts."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows
from subspan.compiled.jit import inline, inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.kg.graph.adjacency import Adjacency, answers, inverse, queries_of, tails_of

_TALLIED = 2**17  # places in the tally; bodies that are first met when it is half full are rare


class Paths(NamedTuple):
    """Paths from one entity, shortest first."""

    ends: Ids
    befores: Ids  # the entity before the end
    bodies: Ids  # as read from the fact's head towards its tail
    lengths: Ids
    chances: Floats  # that a walk along the body takes this path, raised if others were left out


class Tally(NamedTuple):
    """A hash table of the bodies that were found. A body of 0 is an empty place."""

    bodies: Ids
    support: Floats  # Σ √chance over facts: a body must be common, and lead to few other places
    facts: Ids  # the latest fact that the body explained
    chances: Floats  # of reaching that fact's tail
    used: Ids


class SearchSpace(NamedTuple):
    """One thread's scratch memory."""

    outward: Paths
    inward: Paths
    first_arrival: Ids  # for each entity, an inward path that ends there, or 0
    next_arrival: Ids  # for each inward path, another with the same end, or 0


def new_search_space(entities: int, longest: int, paths: int) -> SearchSpace:
    """Return room for that many paths of each length."""
    size = 1 + paths * longest
    outward, inward = (Paths(*np.zeros((4, size), np.int64), np.zeros(size, f32)) for _ in range(2))  # type: ignore[call-arg]
    return SearchSpace(outward, inward, np.zeros(entities, np.int64), np.zeros(size, np.int64))


def new_tally() -> Tally:
    """Return an empty tally."""
    bodies, facts = np.zeros((2, _TALLIED), np.int64)
    support, chances = np.zeros((2, _TALLIED), f32)
    return Tally(bodies, support, facts, chances, np.zeros(1, np.int64))


@inline
def _scramble(number: int) -> int:
    """Return 31 bits that look random, by Fibonacci hashing."""
    return int(np.int64(np.uint64(number) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)))


@inner
def _record(tally: Tally, body: int, fact: int, chance: Scalar) -> None:
    place = _scramble(body) % _TALLIED
    while tally.bodies[place] != 0 and tally.bodies[place] != body:
        place = (place + 1) % _TALLIED
    if tally.bodies[place] == 0:
        if 2 * tally.used[0] >= _TALLIED:
            return
        tally.bodies[place] = body
        tally.used[0] += 1
    before = tally.chances[place] if tally.facts[place] == fact else f32(0)
    after = min(before + chance, f32(1))
    tally.support[place] += math.sqrt(after) - math.sqrt(before)
    tally.chances[place] = after
    tally.facts[place] = fact


@inner
def _branch_out(
    graph: Adjacency, paths: Paths, source: int, avoided: int, depth: int, most: int, inward: bool
) -> int:
    """Find up to `most` paths of each length from `source`, and return their number in all."""
    radix = len(graph.shifts) + 1
    paths.ends[0] = source
    paths.chances[0] = 1
    first = 0
    last = 1
    for length in range(1, depth + 1):
        edges = 0
        for end in paths.ends[first:last]:
            edges += graph.degrees[end]
        count = last
        for turn in range(last - first):
            i = first + (turn + _scramble(avoided + length)) % (last - first)
            queries = queries_of(graph, paths.ends[i])
            for place in range(len(queries)):
                query = queries[(place + _scramble(avoided + i)) % len(queries)]
                step = graph.relations[query]
                tails = tails_of(graph, query)
                # With too many edges, a few of every relation show more bodies than all of one.
                taken = len(tails) if edges <= most else min(len(tails), 3)
                for j in range(min(taken, last + most - count)):
                    end = np.int64(tails[(j + _scramble(avoided + query)) % len(tails)])
                    if end == source or end == avoided or (i > 0 and end == paths.befores[i]):  # noqa: SIM109
                        continue
                    chance = paths.chances[i] / f32(taken)
                    body = paths.bodies[i] * radix + step + 1
                    if inward:  # the walk will take this step the other way, and before the rest
                        back = inverse(graph, step)
                        chance *= f32(len(tails)) / f32(len(answers(graph, end, back)))
                        body = (back + 1) * radix ** (length - 1) + paths.bodies[i]
                    paths.ends[count] = end
                    paths.befores[count] = paths.ends[i]
                    paths.bodies[count] = body
                    paths.lengths[count] = length
                    paths.chances[count] = chance
                    count += 1
            if count == last + most:
                break
        first = last
        last = count
    return last


@kernel("finds rules")
def find_bodies(
    graph: Adjacency,
    relation: int,
    heads: Ids,
    tails: Ids,
    longest: int,
    most: int,
    space: SearchSpace,
    tally: Tally,
) -> None:
    """Tally the bodies of other paths from each fact's head to its tail."""
    outward, inward, first_arrival, next_arrival = space
    radix = len(graph.shifts) + 1
    for fact in range(len(heads)):
        head = heads[fact]
        tail = tails[fact]
        for query in queries_of(graph, head):
            linked = tails_of(graph, query)
            if graph.relations[query] != relation and rows.contains(linked, tail):  # type: ignore[arg-type]
                _record(tally, graph.relations[query] + 1, fact, f32(1 / len(linked)))

        # The flags are computed, since Numba would compile the function anew for each constant.
        outs = _branch_out(graph, outward, head, tail, (longest + 1) // 2, most, fact < 0)
        ins = _branch_out(graph, inward, tail, head, longest // 2, most, fact >= 0)
        for j in range(ins - 1, 0, -1):
            next_arrival[j] = first_arrival[inward.ends[j]]
            first_arrival[inward.ends[j]] = j
        joined = 0
        for i in range(1, outs):
            j = first_arrival[outward.ends[i]]
            while j > 0 and joined < 4 * most:
                # A path is joined at its middle alone, so that it is counted once.
                is_middle = 0 <= outward.lengths[i] - inward.lengths[j] <= 1
                if is_middle and outward.befores[i] != inward.befores[j]:
                    body = outward.bodies[i] * radix ** inward.lengths[j] + inward.bodies[j]
                    _record(tally, body, fact, outward.chances[i] * inward.chances[j])
                    joined += 1
                j = next_arrival[j]
        for j in range(1, ins):
            first_arrival[inward.ends[j]] = 0
