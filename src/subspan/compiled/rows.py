"""Arithmetic and search on rows of any length, for kernels."""

import math

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from subspan.compiled import simd
from subspan.compiled.jit import inline, inner
from subspan.compiled.simd import Vector

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
Scalar = np.float32


def aligned_zeros(*shape: int) -> Floats:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, f32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


@inner
def clear(row: Floats) -> None:
    """Set a row to zero."""
    for k in range(len(row)):
        row[k] = 0


@inner
def scale(a: Scalar, x: Floats, target: Floats, width: int) -> None:
    """Set the first `width` numbers of `target` to a·x. `target` may be `x`."""
    whole = width & -32
    for k in range(0, whole, 32):
        simd.store(target, k, simd.load(x, k, 32) * a)
    for k in range(whole, width):
        target[k] = a * x[k]


@inline
def copy(source: Floats, target: Floats, width: int) -> None:
    """Set the first `width` numbers of `target` to those of `source`."""
    scale(f32(1), source, target, width)


@inner
def combine(a: Scalar, x: Floats, b: Scalar, y: Floats, target: Floats, width: int) -> None:
    """Set the first `width` numbers of `target` to a·x + b·y. `target` may be `x` or `y`."""
    whole = width & -32
    for k in range(0, whole, 32):
        simd.store(target, k, simd.load(x, k, 32) * a + simd.load(y, k, 32) * b)
    for k in range(whole, width):
        target[k] = a * x[k] + b * y[k]


@inline
def add_scaled(a: Scalar, x: Floats, target: Floats, width: int) -> None:
    """Add a·x to the first `width` numbers of `target`."""
    combine(a, x, f32(1), target, target, width)


@inner
def dot(x: Floats, y: Floats, width: int) -> Scalar:
    """Return the inner product of the first `width` numbers of two rows."""
    whole = width & -32
    lanes = simd.fill(0, 32)
    for k in range(0, whole, 32):
        lanes = simd.multiply_add(simd.load(x, k, 32), simd.load(y, k, 32), lanes)
    result: Scalar = simd.total(lanes)
    for k in range(whole, width):
        result += x[k] * y[k]
    return result


@inner
def total(row: Floats) -> Scalar:
    """Return the sum of a row."""
    whole = len(row) & -32
    lanes = simd.fill(0, 32)
    for k in range(0, whole, 32):
        lanes = lanes + simd.load(row, k, 32)
    result: Scalar = simd.total(lanes)
    for k in range(whole, len(row)):
        result += row[k]
    return result


@inner
def largest(row: Floats) -> Scalar:
    """Return a row's largest number, at least -1e38 so that differences from it are defined."""
    whole = len(row) & -32
    lanes = simd.fill(-1e38, 32)
    for k in range(0, whole, 32):
        lanes = simd.maximum(simd.load(row, k, 32), lanes)
    result: Scalar = simd.largest(lanes)
    for k in range(whole, len(row)):
        result = max(result, row[k])
    return result


@inline
def prefetch(row: Floats) -> None:
    """Start fetching a row that is needed soon."""
    for k in range(0, len(row), 16):
        simd.prefetch(row, k)


@inline
def decay(x: Vector) -> Vector:
    """Return exp(x) for x ≤ 0, within 1e-6 of it. `x` is a vector or a scalar.

    exp(x) = 2ⁿ exp(r) with |r| ≤ ln(2) / 2, where six terms of the Taylor series suffice. Results
    under 2⁻⁶⁰ become 0: they cannot matter in a sum, and their products would be slow subnormals.
    """
    n = simd.multiply_add(x, 1.442695, simd.ROUNDER)
    r = simd.multiply_add(n - simd.ROUNDER, -0.6931472, x)
    series = simd.multiply_add(r, 1 / 720, 1 / 120)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = simd.multiply_add(series, r, coefficient)
    return simd.where_above(simd.times_power_of_two(series, n), x, -41)


@inner
def exponentials(row: Floats, top: Scalar, factor: Scalar, out: Floats) -> Scalar:
    """Set `out` to exp(factor · (row − top)), and return its sum. `out` may be `row`."""
    whole = len(row) & -32
    lanes = simd.fill(0, 32)
    for k in range(0, whole, 32):
        values = decay((simd.load(row, k, 32) - top) * factor)
        simd.store(out, k, values)
        lanes = lanes + values
    result: Scalar = simd.total(lanes)
    for k in range(whole, len(row)):
        out[k] = decay((row[k] - top) * factor)
        result += out[k]
    return result


@inner
def bisect(keys: Ids, key: int) -> int:
    """Return the first place in sorted `keys` that holds `key` or more, without branching."""
    low = 0
    size = len(keys)
    while size > 1:
        half = size // 2
        low += half * int(keys[low + half - 1] < key)
        size -= half
    return low + int(size == 1 and keys[low] < key)


@inline
def contains(keys: Ids, key: int) -> bool:
    """Say whether sorted `keys` holds `key`."""
    place = bisect(keys, key)
    return place < len(keys) and keys[place] == key


@inner
def insert(values: Floats, ids: Ids, value: Scalar, identity: int | np.int64) -> None:
    """Put a value into a list of the highest, best first, in place of the last. Ties keep order."""
    place = len(values) - 1
    while place > 0 and values[place - 1] < value:
        values[place] = values[place - 1]
        ids[place] = ids[place - 1]
        place -= 1
    values[place] = value
    ids[place] = identity
