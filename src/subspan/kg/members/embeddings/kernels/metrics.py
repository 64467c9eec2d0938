"""Metrics, and the two loops that take most of the time: a block's scores, and their gradients.

Every pair of points goes through the same arithmetic wherever it falls in a block, so equal points
tie exactly and the block size never changes a rank. BLAS makes no such promise.
"""

from typing import NamedTuple

from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import Part, inner
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.compiled.simd import LANES, Vector

PADDING = 32  # points are a multiple of this wide, and blocks of them a multiple of 4 long
TINY = f32(1e-12)


class Metric(Part):
    """How near a candidate `c` is to a query `q`. Higher is nearer."""

    def stride(self) -> int:
        """Return how many coordinates one `add` consumes."""
        return LANES

    def add(self, total: Vector, q: Floats, c: Floats, k: int) -> Vector:
        """Add the terms of the coordinates from `k` to the lanes of `total`."""
        raise NotImplementedError

    def offset(self, point: Floats) -> Scalar:
        """Return the part of the score that depends on one point alone."""
        return f32(0)

    def finish(self, total: Vector, offsets: Vector) -> Vector:
        """Turn sums of terms, and of both points' offsets, into scores."""
        raise NotImplementedError

    def weigh(self, weight: Scalar, score: Scalar) -> Scalar:
        """Fold into `weight` any factor that all coordinates of the gradient share."""
        return weight

    def gradients(
        self, q: Vector, c: Vector, weight: Scalar, d_q: Vector, d_c: Vector
    ) -> tuple[Vector, Vector]:
        """Add `weight` times the score's gradients to `d_q` and `d_c`."""
        raise NotImplementedError


class Dot(Metric):
    """Σ q·c."""

    def add(self, total: Vector, q: Floats, c: Floats, k: int) -> Vector:
        return simd.multiply_add(simd.load(q, k, LANES), simd.load(c, k, LANES), total)

    def finish(self, total: Vector, offsets: Vector) -> Vector:
        return total

    def gradients(
        self, q: Vector, c: Vector, weight: Scalar, d_q: Vector, d_c: Vector
    ) -> tuple[Vector, Vector]:
        return simd.multiply_add(c, weight, d_q), simd.multiply_add(q, weight, d_c)


class L1(Metric):
    """−Σ |q − c|, as Σ q + Σ c − 2 Σ max(q, c): two instructions a vector in place of three."""

    def add(self, total: Vector, q: Floats, c: Floats, k: int) -> Vector:
        # A multiply-add runs on other units than the maximum, where an addition would queue.
        return simd.multiply_add(
            simd.maximum(simd.load(q, k, LANES), simd.load(c, k, LANES)), -2, total
        )

    def offset(self, point: Floats) -> Scalar:
        return rows.total(point)

    def finish(self, total: Vector, offsets: Vector) -> Vector:
        return offsets + total

    def gradients(
        self, q: Vector, c: Vector, weight: Scalar, d_q: Vector, d_c: Vector
    ) -> tuple[Vector, Vector]:
        sign = simd.copysign(1, q - c)
        return simd.multiply_add(sign, -weight, d_q), simd.multiply_add(sign, weight, d_c)


class L2(Metric):
    """−√Σ (q − c)²."""

    def add(self, total: Vector, q: Floats, c: Floats, k: int) -> Vector:
        gap = simd.load(q, k, LANES) - simd.load(c, k, LANES)
        return simd.multiply_add(gap, gap, total)

    def finish(self, total: Vector, offsets: Vector) -> Vector:
        return 0 - simd.sqrt(total)

    def weigh(self, weight: Scalar, score: Scalar) -> Scalar:
        return weight / max(-score, TINY)

    def gradients(
        self, q: Vector, c: Vector, weight: Scalar, d_q: Vector, d_c: Vector
    ) -> tuple[Vector, Vector]:
        gap = q - c
        return simd.multiply_add(gap, -weight, d_q), simd.multiply_add(gap, weight, d_c)


class Modulus(Metric):
    """−Σ |q − c| over complex numbers, stored as (real, imaginary) pairs."""

    def stride(self) -> int:
        return 2 * LANES

    def add(self, total: Vector, q: Floats, c: Floats, k: int) -> Vector:
        first = simd.load(q, k, LANES) - simd.load(c, k, LANES)
        second = simd.load(q, k + LANES, LANES) - simd.load(c, k + LANES, LANES)
        return total + simd.sqrt(simd.add_pairs(first * first, second * second))

    def finish(self, total: Vector, offsets: Vector) -> Vector:
        return 0 - total

    def gradients(
        self, q: Vector, c: Vector, weight: Scalar, d_q: Vector, d_c: Vector
    ) -> tuple[Vector, Vector]:
        gap = q - c
        # Roots and quotients are slow, so each is taken once for both halves of a number.
        moduli = simd.maximum(simd.sqrt(simd.fold_pairs(gap * gap)), TINY)
        pull = gap * simd.unfold_pairs(weight / moduli)
        return d_q - pull, d_c + pull


class Block(NamedTuple):
    """Scratch rows for points, with what the metric and the way back need to know of each."""

    points: Floats
    offsets: Floats  # the metric's `offset` of each point
    norms: Floats  # each point's length before it was normalised
    gradients: Floats  # the loss's gradient at each point


@inner
def score_block(
    metric: Metric,
    queries: Block,
    count: int,
    candidates: Block,
    size: int,
    scores: Floats,
    column: int,
) -> None:
    """Set `scores[i, column + j]` for `count` queries and `size` candidates, in whole tiles.

    A tile of 2 × 4 sums fills the registers, and 16 candidates stay in the first-level cache.
    """
    q = queries.points
    c = candidates.points
    offsets = candidates.offsets
    for first in range(0, size, 16):
        for i in range(0, count, 2):
            q0 = q[i]
            q1 = q[i + 1]
            for j in range(first, min(first + 16, size), 4):
                c0 = c[j]
                c1 = c[j + 1]
                c2 = c[j + 2]
                c3 = c[j + 3]
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = simd.fill(0, LANES)
                k = 0
                while k < len(q0):
                    a0 = metric.add(a0, q0, c0, k)
                    b0 = metric.add(b0, q1, c0, k)
                    a1 = metric.add(a1, q0, c1, k)
                    b1 = metric.add(b1, q1, c1, k)
                    a2 = metric.add(a2, q0, c2, k)
                    b2 = metric.add(b2, q1, c2, k)
                    a3 = metric.add(a3, q0, c3, k)
                    b3 = metric.add(b3, q1, c3, k)
                    k += metric.stride()
                theirs = simd.load(offsets, j, 4)
                a = metric.finish(simd.totals(a0, a1, a2, a3), theirs + queries.offsets[i])
                b = metric.finish(simd.totals(b0, b1, b2, b3), theirs + queries.offsets[i + 1])
                simd.store(scores[i], column + j, a)
                simd.store(scores[i + 1], column + j, b)


@inner
def score_pair(metric: Metric, queries: Block, i: int, candidates: Block, j: int) -> Scalar:
    """Return the score of one query and one candidate, bit for bit as `score_block` would."""
    q = queries.points[i]
    c = candidates.points[j]
    lanes = simd.fill(0, LANES)
    k = 0
    while k < len(q):
        lanes = metric.add(lanes, q, c, k)
        k += metric.stride()
    offsets = simd.fill(candidates.offsets[j] + queries.offsets[i], 4)
    score: Scalar = simd.largest(metric.finish(simd.totals(lanes, lanes, lanes, lanes), offsets))
    return score


@inner
def add_gradients(
    metric: Metric, queries: Block, i: int, candidates: Block, chosen: Ids, weights: Floats
) -> None:
    """Differentiate query `i`'s weighted scores, and add to its and the candidates' gradients."""
    query = queries.points[i]
    for k in range(0, len(query), 32):
        q = simd.load(query, k, 32)
        d_q = simd.load(queries.gradients[i], k, 32)
        for n in range(len(chosen)):
            j = chosen[n]
            gradient = candidates.gradients[j]
            c = simd.load(candidates.points[j], k, 32)
            d_q, d_c = metric.gradients(q, c, weights[n], d_q, simd.load(gradient, k, 32))
            simd.store(gradient, k, d_c)
        simd.store(queries.gradients[i], k, d_q)
