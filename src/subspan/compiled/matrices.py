"""Small matrix products, for kernels. Unlike BLAS, they treat every row by the same arithmetic."""

import numpy as np

from subspan.compiled import rows, simd
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats

PANEL = 2 * simd.LANES  # four rows of sums this wide keep the multiply-add units busy


@inner
def transpose(matrix: Floats, flipped: Floats) -> None:
    """Set `flipped` to the transpose of `matrix`."""
    height, width = matrix.shape
    for first in range(0, height, 8):
        for j in range(width):
            for i in range(first, min(first + 8, height)):
                flipped[j, i] = matrix[i, j]


@inner
def multiply(left: Floats, right: Floats, product: Floats, width: int, panel: Floats) -> None:
    """Set the first `width` columns of `product` to left @ right.

    Columns of `right` are first copied to `panel`. In place they lie a row apart, and if that is a
    power of two they all compete for the same few lines of the cache.
    """
    if width < PANEL:
        for i in range(len(left)):
            rows.scale(left[i, 0], right[0], product[i], width)
            for k in range(1, len(right)):
                rows.add_scaled(left[i, k], right[k], product[i], width)
        return
    last = len(left) - 1
    for start in range(0, width, PANEL):
        # Tiles overlap at the edges, where they write the same values twice.
        j = min(start, width - PANEL)
        for k in range(len(right)):
            simd.store(panel[k], 0, simd.load(right[k], j, PANEL))
        for i0 in range(0, len(left), 4):
            i1 = min(i0 + 1, last)
            i2 = min(i0 + 2, last)
            i3 = min(i0 + 3, last)
            l0 = left[i0]
            l1 = left[i1]
            l2 = left[i2]
            l3 = left[i3]
            p0 = p1 = p2 = p3 = simd.fill(0, PANEL)
            for k in range(len(right)):
                r = simd.load(panel[k], 0, PANEL)
                p0 = simd.multiply_add(r, l0[k], p0)
                p1 = simd.multiply_add(r, l1[k], p1)
                p2 = simd.multiply_add(r, l2[k], p2)
                p3 = simd.multiply_add(r, l3[k], p3)
            simd.store(product[i0], j, p0)
            simd.store(product[i1], j, p1)
            simd.store(product[i2], j, p2)
            simd.store(product[i3], j, p3)


def product(left: Floats, right: Floats) -> Floats:
    """Return left @ right, on this thread alone. `left` may be a stack of matrices."""
    flat = np.ascontiguousarray(left).reshape(-1, len(right))
    result = np.empty((len(flat), right.shape[1]), np.float32)
    _multiply(flat, np.array(right), result, rows.aligned_zeros(len(right), PANEL))
    return result.reshape(*left.shape[:-1], right.shape[1])


@kernel("multiplies matrices")
def _multiply(left: Floats, right: Floats, result: Floats, panel: Floats) -> None:
    for start in range(0, len(left), 512):  # these rows stay in cache while each panel meets them
        some = slice(start, start + 512)
        multiply(left[some], right, result[some], right.shape[1], panel)


def solve(positive: Floats, right: Floats) -> Floats:
    """Return x for which positive @ x = right. The matrix is symmetric and positive definite."""
    system = np.hstack([positive, right])
    _eliminate(system)
    return system[:, len(positive) :]


@kernel("solves equations")
def _eliminate(system: Floats) -> None:
    """Gauss and Jordan's method, which on such a matrix needs no pivoting."""
    for k in range(len(system)):
        pivot = system[k, k:]
        rows.scale(np.float32(1) / pivot[0], pivot, pivot, len(pivot))
        for i in range(len(system)):
            if i != k:
                rows.add_scaled(-system[i, k], pivot, system[i, k:], len(pivot))
