"""An isolation forest (Liu et al. 2008): random cuts soon set an odd row apart."""

import math
from typing import NamedTuple

import numpy as np

from subspan.compiled.jit import inline, inner, kernel
from subspan.compiled.rows import Floats, Ids
from subspan.stream.detectors.detector import Numbers, Verdict
from subspan.stream.detectors.reservoir import Sampled
from subspan.stream.encode import Rows, TableEncoder

_TREES = 32
_DEPTH = 8
_LEAVES = 2**_DEPTH  # also the rows that a tree is grown on
_ROWS_AT_ONCE = 256


class _Trees(NamedTuple):
    """Whole binary trees. Node 1 is the root, and node n has the children 2n and 2n + 1."""

    columns: Numbers  # [tree, node]
    cuts: Floats  # a row goes right if it is above this. Below a leaf it is infinite.
    depths: Floats  # [tree, node − _LEAVES]: the expected depth at which a row there is alone


class Forest(Sampled):
    """It names no column. Its score is the usual one, from 0 to 1."""

    parts = 0
    weight = 0.3
    resolution = 0.03

    def __init__(self, encoder: TableEncoder, seed: int) -> None:
        super().__init__(encoder, seed)
        shape = _TREES, _LEAVES
        self._trees = _Trees(np.zeros(shape, np.uint32), *np.zeros((2, *shape), np.float32))
        self._usual_depth = 1.0

    def fit(self, sample: Numbers, random: np.random.Generator) -> None:
        size = min(len(sample), _LEAVES)
        # The sample is in random order, so any stretch of it is a random part.
        members = (random.integers(len(sample), size=(_TREES, 1)) + np.arange(size)) % len(sample)
        draws = random.random((_TREES, _LEAVES, 2), np.float32)
        _grow(sample, members, draws, self._trees, np.empty((2 * _LEAVES, 3), np.int64))
        self._usual_depth = max(_expected_depth(size), 1)

    def score(self, rows: Rows) -> Verdict:
        depths = np.zeros(len(rows), np.float32)
        _descend(self.scaled(rows), self._trees, depths, np.empty(_ROWS_AT_ONCE, np.uint32))
        return Verdict(
            np.exp2(-depths / (_TREES * self._usual_depth)), np.empty((len(rows), 0), np.float32)
        )


@inline
def _expected_depth(size: int) -> float:
    """Return the mean number of random cuts that isolate one of that many rows."""
    return 2 * (math.log(size - 1) + 0.5772 - (size - 1) / size) if size > 2 else max(size - 1.0, 0)


@kernel("grows trees")
def _grow(sample: Floats, members: Ids, draws: Floats, trees: _Trees, nodes: Ids) -> None:
    """`nodes` is scratch room, for the span of a tree's members that each holds, and its depth."""
    for tree in range(_TREES):
        own = members[tree]
        nodes[1, 0] = nodes[1, 2] = 0
        nodes[1, 1] = len(own)
        for node in range(1, _LEAVES):
            start = nodes[node, 0]
            end = nodes[node, 1]
            column, cut = _choose_cut(sample, own[start:end], draws[tree, node])
            trees.columns[tree, node] = column
            trees.cuts[tree, node] = cut
            middle = start
            for i in range(start, end):
                member = own[i]
                own[i] = own[middle]
                own[middle] = member
                middle += int(sample[member, column] <= cut)
            nodes[2 * node, 0] = start
            nodes[2 * node, 1] = nodes[2 * node + 1, 0] = middle
            nodes[2 * node + 1, 1] = end
            nodes[2 * node, 2] = nodes[2 * node + 1, 2] = nodes[node, 2] + int(cut < np.inf)
        for leaf in range(_LEAVES):
            held = nodes[_LEAVES + leaf]
            trees.depths[tree, leaf] = held[2] + _expected_depth(held[1] - held[0])


@inner
def _choose_cut(sample: Floats, members: Ids, draws: Floats) -> tuple[int, float]:
    """Return a random column in which some rows differ, and a cut among them, or infinity."""
    width = sample.shape[1]
    for attempt in range(min(width, 16) if len(members) > 1 else 0):
        column = (int(draws[0] * width) + attempt) % width
        low = high = sample[members[0], column]
        for member in members:
            low = min(low, sample[member, column])
            high = max(high, sample[member, column])
        if low < high:
            return column, float(low + draws[1] * (high - low))
    return 0, np.inf


@kernel("walks trees")
def _descend(rows: Floats, trees: _Trees, depths: Floats, nodes: Numbers) -> None:
    """Add up each row's depths. Many rows go down a level together, so none waits for another."""
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[first : first + _ROWS_AT_ONCE]
        for tree in range(_TREES):
            columns = trees.columns[tree]
            cuts = trees.cuts[tree]
            nodes[:] = 1
            for _ in range(_DEPTH):
                for i in range(len(some)):
                    node = nodes[i]
                    nodes[i] = 2 * node + (some[i, columns[node]] > cuts[node])
            for i in range(len(some)):
                depths[first + i] += trees.depths[tree, nodes[i] - _LEAVES]
