"""Estimates of scores from points that are rounded to 8 or 16 bits, with bounds that always hold.

An estimate costs a third to an eighth of a score. Training weighs its negatives by estimates, and
ranking computes only the scores whose bounds leave in doubt which side of an answer they are on.

The bounds are on the float32 score that `score_pair` gives, so they allow for its rounding too.
For a point that is huge or not finite they are infinite or NaN, which both mean "unknown".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import integers, rows, simd
from subspan.compiled.integers import Words
from subspan.compiled.jit import Part, inline, inner
from subspan.compiled.rows import Floats, Scalar
from subspan.compiled.simd import LANES, Vector
from subspan.kg.members.embeddings.kernels.metrics import TINY

_HUGE = f32(1e17)  # past this length, a square or a product may overflow
_LENGTH = f32(32000)  # of a 16-bit code. By Cauchy and Schwarz, no sum of products overflows.
_SHORT_LENGTH = 180  # of a quarter of an 8-bit code, likewise
_ROUNDING = f32(2**-22)  # more than float32 loses, for each term of a sum, relative to their sizes
_ZERO = simd.ROUNDER + f32(128)  # the byte that stands for 0
_OFFSET_ZERO = simd.ROUNDER + f32(integers.BYTE_OFFSET)
_OFFSET_WORD = np.full(8, integers.BYTE_OFFSET, np.uint8).view(np.int64)
_HALF_ROOT = f32(math.sqrt(0.5))
_TURN = np.array([_HALF_ROOT, -_HALF_ROOT] * 8, f32)


class Codes(NamedTuple):
    """Rounded points. Point i is near steps[i] times its code."""

    words: Words  # [panel, word, point]. With LANES points side by side, no sum crosses lanes.
    steps: Floats
    offsets: Floats  # the part of an estimate that depends on this point alone
    errors: Floats  # the part of a bound that does
    starts: Words  # what a query's sums begin at
    are_queries: bool


@inline
def _place(codes: Codes, i: int, word: int) -> int:
    """Return how far into the codes' memory a word of point `i` is."""
    words: int = codes.words.shape[1]
    return ((i // LANES) * words + word) * LANES + i % LANES


class Quantizer(Part):
    """How one metric's scores are estimated. `j` is the first of LANES candidates."""

    numbers_per_word = 4

    def common_step(self, candidates: Floats) -> Scalar:
        """Return the step by which these points and their queries are rounded, if they share it."""
        return f32(0)

    def encode(self, point: Floats, step: Scalar, codes: Codes, i: int) -> None:
        """Set code `i`."""
        raise NotImplementedError

    def compare(self, sums: Vector, query: Vector, candidates: Vector) -> Vector:
        """Add the terms of one word of a query, and of that word of some candidates."""
        raise NotImplementedError

    def gather(self, first: Vector, second: Vector) -> Vector:
        """Return the total for each candidate of two registers, as floats."""
        return integers.totals(first, second)

    def estimate(self, sums: Vector, queries: Codes, i: int, candidates: Codes, j: int) -> Vector:
        """Turn sums of terms into estimates."""
        raise NotImplementedError

    def bounds(
        self, estimates: Vector, queries: Codes, i: int, candidates: Codes, j: int
    ) -> tuple[Vector, Vector]:
        """Return the least and the greatest that the scores can be. The estimates lie between."""
        raise NotImplementedError


class Dot(Quantizer):
    """Each point is rounded to 8 bits, by a step of its own.

    If that moves q by a and c by b, their product is off by at most (|q| + a) b + a |c|.

    Candidates have an offset added, which the instruction needs, and a query's sums start at minus
    what that adds. A sum may have only 16 bits, and then has a quarter of the coordinates. It may
    wrap round on the way, and by Cauchy and Schwarz's inequality it ends within range.
    """

    numbers_per_word = 8

    def encode(self, point: Floats, step: Scalar, codes: Codes, i: int) -> None:
        squares = simd.fill(0, 8)  # two of these make a quarter
        widest = simd.fill(TINY, 8)
        for k in range(0, len(point), 16):
            x = simd.load(point, k, 16)
            squares = squares + simd.fold_pairs(x * x)
            widest = simd.maximum(simd.fold_pairs(simd.absolute(x)), widest)
        room = f32(_SHORT_LENGTH - math.sqrt(len(point)) / 4)  # what rounding cannot use up
        step = max(
            simd.sqrt(f32(2) * simd.largest(squares)) / room, simd.largest(widest) / f32(126)
        )
        zero = simd.ROUNDER if codes.are_queries else _OFFSET_ZERO
        moves = simd.fill(0, 16)
        for k in range(0, len(point), 16):
            x = simd.load(point, k, 16)
            rounded = x * (f32(1) / step) + zero
            integers.store_bytes(codes.words, _place(codes, i, k // 8), rounded)
            move = simd.multiply_add(rounded - zero, -step, x)
            moves = simd.multiply_add(move, move, moves)
        length = max(simd.sqrt(simd.total(squares)), TINY)
        moved = f32(1.01) * simd.sqrt(simd.total(moves)) + length * f32(len(point)) * _ROUNDING
        codes.steps[i] = step
        codes.offsets[i] = length
        codes.errors[i] = moved if length < _HUGE else np.inf
        added = integers.zeros()
        for word in range(codes.words.shape[1] if codes.are_queries else 0):
            query = integers.spread(codes.words, _place(codes, i, word))
            added = integers.add_byte_products(added, query, integers.spread(_OFFSET_WORD, 0))
        codes.starts[i] = integers.negated_word(added)

    def compare(self, sums: Vector, query: Vector, candidates: Vector) -> Vector:
        return integers.add_byte_products(sums, query, candidates)

    def gather(self, first: Vector, second: Vector) -> Vector:
        return integers.totals(integers.widen(first), integers.widen(second))

    def estimate(self, sums: Vector, queries: Codes, i: int, candidates: Codes, j: int) -> Vector:
        return sums * queries.steps[i] * simd.load(candidates.steps, j, LANES)

    def bounds(
        self, estimates: Vector, queries: Codes, i: int, candidates: Codes, j: int
    ) -> tuple[Vector, Vector]:
        error = simd.load(candidates.errors, j, LANES) * (queries.offsets[i] + queries.errors[i])
        error = simd.multiply_add(simd.load(candidates.offsets, j, LANES), queries.errors[i], error)
        return estimates - error, estimates + error


class L2(Quantizer):
    """From a product in 16 bits, as |q − c|² = |q|² + |c|² − 2 q·c.

    Each point is scaled to one length. Rounding moves a point of width d by at most √d / 2 steps,
    a share ε of its length, so a product is off by at most (2ε + ε²) |q| |c|. `errors` holds |x|
    times the root of that factor.

    If the square is off by at most E, and is taken to be no less than E, its root r is off by at
    most E / r. The floor also keeps training from dividing by a distance of nearly zero.
    """

    def encode(self, point: Floats, step: Scalar, codes: Codes, i: int) -> None:
        square = rows.dot(point, point, len(point))
        length = max(f32(math.sqrt(square)), TINY)
        for k in range(0, len(point), 32):
            rounded = simd.load(point, k, 32) * (_LENGTH / length) + simd.ROUNDER
            integers.store_shorts(codes.words, _place(codes, i, k // 4), rounded)
        factor = 1.05 * math.sqrt(len(point)) / _LENGTH + len(point) * _ROUNDING
        codes.steps[i] = length / _LENGTH
        codes.offsets[i] = square
        codes.errors[i] = length * math.sqrt(factor) if square < _HUGE * _HUGE else np.inf

    def compare(self, sums: Vector, query: Vector, candidates: Vector) -> Vector:
        return integers.add_products(sums, query, candidates)

    def estimate(self, sums: Vector, queries: Codes, i: int, candidates: Codes, j: int) -> Vector:
        product = sums * queries.steps[i] * simd.load(candidates.steps, j, LANES)
        square = simd.load(candidates.offsets, j, LANES) + queries.offsets[i] - 2 * product
        return 0 - simd.sqrt(simd.maximum(square, _error_of_square(queries, i, candidates, j)))

    def bounds(
        self, estimates: Vector, queries: Codes, i: int, candidates: Codes, j: int
    ) -> tuple[Vector, Vector]:
        # A tenth more, for the rounding of the root and of this quotient.
        error = -1.1 * _error_of_square(queries, i, candidates, j) / estimates
        return estimates - error, estimates + error


@inline
def _error_of_square(queries: Codes, i: int, candidates: Codes, j: int) -> Vector:
    """At least twice the product's error, and it covers the rounding of each square too."""
    theirs = simd.load(candidates.errors, j, LANES)
    return theirs * theirs + queries.errors[i] * queries.errors[i]


class L1(Quantizer):
    """All points are rounded to one grid of 255 steps, which spans the candidates.

    A query is first clipped to the grid, which brings it equally nearer to every candidate. By the
    triangle inequality, a distance is off by at most how far rounding moved the two points.
    """

    numbers_per_word = 8

    def common_step(self, candidates: Floats) -> Scalar:
        return _extent(candidates) / f32(127)

    def encode(self, point: Floats, step: Scalar, codes: Codes, i: int) -> None:
        moves = _no_moves()
        for k in range(0, len(point), 16):
            moves = _round(simd.load(point, k, 16), step, codes, i, k // 8, moves)
        _note_moves(moves, step, codes, i)

    def compare(self, sums: Vector, query: Vector, candidates: Vector) -> Vector:
        return integers.add_distances(sums, query, candidates)

    def estimate(self, sums: Vector, queries: Codes, i: int, candidates: Codes, j: int) -> Vector:
        return sums * -queries.steps[i] - queries.offsets[i]

    def bounds(
        self, estimates: Vector, queries: Codes, i: int, candidates: Codes, j: int
    ) -> tuple[Vector, Vector]:
        error = simd.load(candidates.errors, j, LANES) + queries.errors[i]
        return estimates - error, estimates + error


# For a complex z, let N(z) = |z|₁ + |z turned by 45°|₁. Then |z| / N(z) has this mean and range.
_MEAN = f32(math.pi / 8)
_LEAST = f32(math.sin(math.pi / 8) / _MEAN)
_MOST = f32(math.tan(math.pi / 8) / _MEAN)


class Modulus(L1):
    """The circle is taken for an octagon, which makes a sum of moduli an L1 distance.

    Each term is then off by 5% at most. Their sum is far nearer, but no bound can count on that.
    """

    numbers_per_word = 4

    def common_step(self, candidates: Floats) -> Scalar:
        return _extent(candidates) / f32(127 * _HALF_ROOT)

    def encode(self, point: Floats, step: Scalar, codes: Codes, i: int) -> None:
        moves = _no_moves()
        for k in range(0, len(point), 16):
            z = simd.load(point, k, 16)
            inverted_where = z * simd.load(_TURN, 0, 16) + simd.swap_pairs(z) * _HALF_ROOT
            moves = _round(z, step, codes, i, k // 4, moves)
            moves = _round(inverted_where, step, codes, i, k // 4 + 2, moves)
        _note_moves(moves, step, codes, i)
        codes.steps[i] *= _MEAN
        codes.offsets[i] *= _MEAN
        codes.errors[i] *= _MEAN

    def bounds(
        self, estimates: Vector, queries: Codes, i: int, candidates: Codes, j: int
    ) -> tuple[Vector, Vector]:
        error = simd.load(candidates.errors, j, LANES) + queries.errors[i]
        return (estimates - error) * _MOST, (estimates + error) * _LEAST + error


class _Moves(NamedTuple):
    """Running sums over a point's numbers."""

    clipping: Vector
    rounding: Vector


@inline
def _no_moves() -> _Moves:
    return _Moves(simd.fill(0, 16), simd.fill(0, 16))


@inline
def _round(x: Vector, step: Scalar, codes: Codes, i: int, word: int, moves: _Moves) -> _Moves:
    """Write 16 numbers as bytes from 1 to 255, and add how far that moves them."""
    edge = f32(127) * step
    clipped = simd.minimum(simd.maximum(x, -edge), edge)
    rounded = clipped * (f32(1) / step) + _ZERO
    integers.store_bytes(codes.words, _place(codes, i, word), rounded)
    return _Moves(
        moves.clipping + simd.absolute(x - clipped),
        moves.rounding + simd.absolute(simd.multiply_add(rounded - _ZERO, -step, clipped)),
    )


@inline
def _note_moves(moves: _Moves, step: Scalar, codes: Codes, i: int) -> None:
    width = f32(8 * codes.words.shape[1])
    clipping = simd.total(moves.clipping)
    size = clipping + width * f32(127) * step  # no less than Σ |x|
    lost = width * (_ROUNDING * size + TINY)
    codes.steps[i] = step
    codes.offsets[i] = clipping
    codes.errors[i] = simd.total(moves.rounding) + lost if size < _HUGE else np.inf


@inner
def _extent(points: Floats) -> Scalar:
    """Return the greatest size of any number, but no less than TINY."""
    lanes = simd.fill(TINY, 32)
    for i in range(len(points)):
        for k in range(0, points.shape[1], 32):
            lanes = simd.maximum(simd.absolute(simd.load(points[i], k, 32)), lanes)
    extent: Scalar = simd.largest(lanes)
    return extent
