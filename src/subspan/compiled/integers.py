"""Vectors of 8- and 16-bit integers for kernels, of which one instruction compares very many.

Arrays hold them in words of 64 bits. In a register each word has two lanes of 32 bits, in which
its sums are kept. Sums of integers are exact, so every processor gives the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy.typing import NDArray

from subspan.compiled.llvm import (
    FLOAT,
    INT,
    VectorType,
    address,
    call,
    halves,
    has_arm_dot_product,
    has_feature,
    intrinsic,
    pick,
)
from subspan.compiled.simd import LANES

Words = NDArray[np.int64]
WORDS = LANES // 2
"""How many words a register holds."""
_HAS_ARM_DOT = has_arm_dot_product()
BYTE_OFFSET = 0 if _HAS_ARM_DOT else 128
"""What `add_byte_products` needs added to its second operand. On x86 that must be unsigned."""
_BYTE_SUM_BITS = 32 if _HAS_ARM_DOT else 16

_REGISTER = VectorType(LANES, INT)
# LLVM does not find these by itself. Each is listed by the feature it needs, with its words.
_DISTANCES = {"avx512bw": ("avx512.psad.bw.512", 8), "avx2": ("avx2.psad.bw", 4)}
_PRODUCTS = {"avx512bw": ("avx512.pmaddw.d.512", 8), "avx2": ("avx2.pmadd.wd", 4)}
_BYTE_PRODUCTS = {"avx512bw": ("avx512.pmaddubs.w.512", 8), "avx2": ("avx2.pmadd.ub.sw", 4)}


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _evens_and_odds(builder: Any, first: Any, second: Any, count: int) -> list[Any]:
    return [pick(builder, first, second, list(range(k, 2 * count, 2))) for k in (0, 1)]


def _add_neighbours(builder: Any, first: Any, second: Any, count: int) -> Any:
    return builder.add(*_evens_and_odds(builder, first, second, count))


def _x86(builder: Any, names: dict[str, tuple[str, int]], result: Any, *values: Any) -> Any:
    """Emit one of x86's instructions, or return None if this processor has none that fits."""
    for feature, (name, words) in names.items():
        if has_feature(feature) and words == WORDS:
            return call(builder, f"llvm.x86.{name}", result, *values)
    return None


def _arm_dot(builder: Any, name: str, *values: Any) -> Any:
    """Emit `sdot` or `udot`, which add four products of bytes to each lane of half a register."""
    low, high = (
        call(builder, f"llvm.aarch64.neon.{name}.v4i32.v16i8", _vector(32, 4), *operands)
        for operands in zip(*(halves(builder, value) for value in values), strict=True)
    )
    return pick(builder, low, high, list(range(LANES)))


@intrinsic
def zeros(typing: Any) -> Any:
    """Return a register of empty sums."""
    return _REGISTER(), lambda *_: ir.Constant(_vector(32, LANES), None)


@intrinsic
def load(typing: Any, words: Any, start: Any) -> Any:
    """Return the words that begin `start` words into an array's memory."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = address(context, builder, words, values[0], values[1], _vector(32, LANES))
        return builder.load(source, align=8)

    return _REGISTER(words, types.intp), emit


@intrinsic
def spread(typing: Any, words: Any, place: Any) -> Any:
    """Return a register that is filled with one word of an array's memory."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = address(context, builder, words, values[0], values[1], _vector(64, 1))
        one = builder.load(source, align=8)
        return builder.bitcast(pick(builder, one, one, [0] * WORDS), _vector(32, LANES))

    return _REGISTER(words, types.intp), emit


@intrinsic
def add_products(typing: Any, sums: Any, first: Any, second: Any) -> Any:
    """Add to each word's sums Σ a·b, over its four signed numbers of 16 bits."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        total = values[0]
        a, b = (builder.bitcast(value, _vector(16, 2 * LANES)) for value in values[1:])
        if (pairs := _x86(builder, _PRODUCTS, total.type, a, b)) is not None:
            return builder.add(total, pairs)
        # On ARM, each of these two steps becomes a widening multiply-add.
        for pair in zip(*(_evens_and_odds(builder, x, x, LANES) for x in (a, b)), strict=True):
            total = builder.add(total, builder.mul(*(builder.sext(x, total.type) for x in pair)))
        return total

    return _REGISTER(sums, first, second), emit


@intrinsic
def add_byte_products(typing: Any, sums: Any, signed: Any, offset: Any) -> Any:
    """Add to each word's sums Σ a·b over its eight bytes, where b includes BYTE_OFFSET.

    The sums are narrow until `widen` is called. A word may have four of 16 bits, one for each pair
    of bytes, which wrap round. So the two products of a pair must together fit 16 bits.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        a, b = (builder.bitcast(value, _vector(8, 4 * LANES)) for value in values[1:])
        if _HAS_ARM_DOT:
            return _arm_dot(builder, "sdot", values[0], a, b)
        shorts = _vector(16, 2 * LANES)
        pairs = _x86(builder, _BYTE_PRODUCTS, shorts, b, a)
        if pairs is None:
            wide = _vector(16, 4 * LANES)
            products = builder.mul(builder.sext(a, wide), builder.zext(b, wide))
            pairs = _add_neighbours(builder, products, products, 2 * LANES)
        total = builder.add(builder.bitcast(values[0], shorts), pairs)
        return builder.bitcast(total, _vector(32, LANES))

    return _REGISTER(sums, signed, offset), emit


@intrinsic
def widen(typing: Any, sums: Any) -> Any:
    """Turn each word's narrow sums into the usual two of 32 bits."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if _HAS_ARM_DOT:
            return values[0]
        shorts = builder.bitcast(values[0], _vector(16, 2 * LANES))
        wide = builder.sext(shorts, _vector(32, 2 * LANES))
        return _add_neighbours(builder, wide, wide, LANES)

    return _REGISTER(sums), emit


@intrinsic
def negated_word(typing: Any, sums: Any) -> Any:
    """Return the first word of a register, with each of its narrow sums negated."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        narrow = builder.bitcast(values[0], _vector(_BYTE_SUM_BITS, 64 * WORDS // _BYTE_SUM_BITS))
        negated = builder.sub(ir.Constant(narrow.type, None), narrow)
        return builder.extract_element(builder.bitcast(negated, _vector(64, WORDS)), INT(0))

    return types.int64(sums), emit


@intrinsic
def add_distances(typing: Any, sums: Any, first: Any, second: Any) -> Any:
    """Add to each word's sums Σ |a − b|, over its eight unsigned bytes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        total = values[0]
        a, b = (builder.bitcast(value, _vector(8, 4 * LANES)) for value in values[1:])
        if (found := _x86(builder, _DISTANCES, _vector(64, WORDS), a, b)) is not None:
            return builder.add(total, builder.bitcast(found, total.type))
        is_above = builder.icmp_unsigned(">", a, b)
        gaps = builder.sub(builder.select(is_above, a, b), builder.select(is_above, b, a))
        if _HAS_ARM_DOT:
            return _arm_dot(builder, "udot", total, gaps, ir.Constant(gaps.type, 1))
        gaps = builder.zext(gaps, _vector(32, 4 * LANES))
        pairs = _add_neighbours(builder, gaps, gaps, 2 * LANES)
        return builder.add(total, _add_neighbours(builder, pairs, pairs, LANES))

    return _REGISTER(sums, first, second), emit


@intrinsic
def totals(typing: Any, first: Any, second: Any) -> Any:
    """Return the sum of each word of two registers, in order, as one vector of floats."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sums = _add_neighbours(builder, values[0], values[1], LANES)
        return builder.sitofp(sums, ir.VectorType(FLOAT, LANES))

    return VectorType(LANES)(first, second), emit


def _narrowing_store(bits: int) -> Callable[..., None]:
    def define(typing: Any, words: Any, start: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            rounded = builder.bitcast(values[2], _vector(32, vector.lanes))
            narrow = builder.trunc(rounded, _vector(bits, vector.lanes))
            packed = builder.bitcast(narrow, _vector(64, vector.lanes * bits // 64))
            first = address(context, builder, words, values[0], values[1], ir.IntType(64))
            for k in range(packed.type.count):
                word = builder.extract_element(packed, INT(k))
                builder.store(word, builder.gep(first, [INT(k * LANES)]))

        return types.void(words, types.intp, vector), emit

    return intrinsic(define)


store_bytes = _narrowing_store(8)
"""Write the lowest byte of each lane, as words that lie LANES apart from `start` on.

After `simd.ROUNDER` is added to a float, those bits are the nearest integer's.
"""
store_shorts = _narrowing_store(16)
"""The same for the lowest 16 bits."""
