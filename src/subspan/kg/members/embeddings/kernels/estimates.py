"""Estimate the scores of some queries against many candidates."""

from typing import NamedTuple

import numpy as np

from subspan.compiled import integers, simd
from subspan.compiled.integers import WORDS
from subspan.compiled.jit import inline, inner
from subspan.compiled.rows import Floats, Scalar, aligned_zeros
from subspan.compiled.simd import LANES, Vector
from subspan.kg.members.embeddings.kernels.quantizers import Codes, Quantizer


class Screen(NamedTuple):
    """One thread's scratch memory for estimates."""

    queries: Codes
    candidates: Codes


def new_screen(quantizer: Quantizer, queries: int, candidates: int, width: int) -> Screen:
    """Return room for that many points of that padded width."""
    words = width // quantizer.numbers_per_word
    return Screen(_new_codes(queries, words, True), _new_codes(candidates, words, False))


def _new_codes(count: int, words: int, are_queries: bool) -> Codes:
    panels = -(-count // LANES)
    memory = aligned_zeros(panels, words, 2 * LANES).view(np.int64)
    steps, offsets, errors = np.zeros((3, panels * LANES), np.float32)
    return Codes(memory, steps, offsets, errors, np.zeros(panels * LANES, np.int64), are_queries)


@inner
def encode_candidates(quantizer: Quantizer, points: Floats, screen: Screen) -> Scalar:
    """Put candidates into the screen, and return the step by which queries must be rounded."""
    step = quantizer.common_step(points)
    for j in range(len(points)):
        quantizer.encode(points[j], step, screen.candidates, j)
    return step


@inner
def estimate_block(
    quantizer: Quantizer, queries: Floats, step: Scalar, screen: Screen, size: int, scores: Floats
) -> None:
    """Set `scores[i, j]` for some query points and the `size` candidates, in tiles of 4 × LANES."""
    asked = screen.queries
    for i in range(len(queries)):
        quantizer.encode(queries[i], step, asked, i)
    for j in range(0, size, LANES):
        panel = screen.candidates.words[j // LANES]
        for i in range(0, len(queries), 4):
            words = asked.words[i // LANES]
            first = i % LANES
            a0 = b0 = integers.spread(asked.starts, i)
            a1 = b1 = integers.spread(asked.starts, i + 1)
            a2 = b2 = integers.spread(asked.starts, i + 2)
            a3 = b3 = integers.spread(asked.starts, i + 3)
            for k in range(len(panel)):
                a = integers.load(panel, k * LANES)
                b = integers.load(panel, k * LANES + WORDS)
                word = integers.spread(words, k * LANES + first)
                a0 = quantizer.compare(a0, word, a)
                b0 = quantizer.compare(b0, word, b)
                word = integers.spread(words, k * LANES + first + 1)
                a1 = quantizer.compare(a1, word, a)
                b1 = quantizer.compare(b1, word, b)
                word = integers.spread(words, k * LANES + first + 2)
                a2 = quantizer.compare(a2, word, a)
                b2 = quantizer.compare(b2, word, b)
                word = integers.spread(words, k * LANES + first + 3)
                a3 = quantizer.compare(a3, word, a)
                b3 = quantizer.compare(b3, word, b)
            _finish(quantizer, quantizer.gather(a0, b0), screen, i, j, scores)
            _finish(quantizer, quantizer.gather(a1, b1), screen, i + 1, j, scores)
            _finish(quantizer, quantizer.gather(a2, b2), screen, i + 2, j, scores)
            _finish(quantizer, quantizer.gather(a3, b3), screen, i + 3, j, scores)


@inline
def _finish(
    quantizer: Quantizer, sums: Vector, screen: Screen, i: int, j: int, scores: Floats
) -> None:
    simd.store(scores[i], j, quantizer.estimate(sums, screen.queries, i, screen.candidates, j))
