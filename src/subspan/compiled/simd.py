"""Vectors of float32 for kernels, as LLVM vector values that live in registers.

A compiler may only vectorise a sum by reordering it, which makes the bits depend on the build.
With the lanes spelt out, the order is fixed and the hot loops can be tiled by hand. LLVM splits or
joins these vectors to suit the processor. Vectors take `+`, `-`, `*` and `/`, also with a scalar.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, type_callable

from subspan.compiled.llvm import (
    FLOAT,
    INT,
    VectorType,
    address,
    call,
    halves,
    has_feature,
    intrinsic,
    pick,
)

Vector = Any  # for annotations; the values only exist in compiled code
LANES = 16 if has_feature("avx512f") else 8  # for loops whose sums must fit the registers
ROUNDER = np.float32(1.5 * 2**23)
"""Added to a small float32, it rounds that to an integer, and leaves it in the lowest bits."""


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, VectorType):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(ir.Constant(ir.VectorType(FLOAT, 1), ir.Undefined), scalar, INT(0))
    return pick(builder, one, one, [0] * lanes)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}f32", kind, *vectors)


def _widest(*operands: Any) -> Any:
    return next((kind for kind in operands if isinstance(kind, VectorType)), None)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return what compiles an operation on vectors, to whose width scalars are spread."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _widest(*signature.args)
        lanes = vector.lanes if vector else 1
        operands = zip(values, signature.args, strict=True)
        result = emit(builder, *(_broadcast(context, builder, *each, lanes) for each in operands))
        return result if vector else builder.extract_element(result, INT(0))

    return lower


def _overload(function: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba an operator on two vectors, or on a vector and a scalar."""
    type_callable(function)(lambda context: lambda a, b: _widest(a, b))
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *pair)(_lowering(emit))


def _declare(arity: int, emit: Callable[..., Any]) -> Callable[..., Vector]:
    """Return a function of vectors or scalars. Given scalars alone, it returns a float32."""

    def only_in_kernels(*operands: Vector) -> Vector:
        raise TypeError("Vector operations exist only in compiled code.")

    typers = {
        1: lambda a: _widest(a) or types.float32,
        2: lambda a, b: _widest(a, b) or types.float32,
        3: lambda a, b, c: _widest(a, b, c) or types.float32,
    }
    type_callable(only_in_kernels)(lambda context: typers[arity])
    lower_builtin(only_in_kernels, *[types.Any] * arity)(_lowering(emit))
    return only_in_kernels


def _where_above(builder: Any, value: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), value, ir.Constant(value.type, None))


def _times_power_of_two(builder: Any, x: Any, exponent: Any) -> Any:
    kind = ir.VectorType(INT, x.type.count)
    power = builder.shl(builder.bitcast(exponent, kind), ir.Constant(kind, 23))
    return builder.bitcast(builder.add(builder.bitcast(x, kind), power), x.type)


_overload(operator.add, ir.IRBuilder.fadd)
_overload(operator.sub, ir.IRBuilder.fsub)
_overload(operator.mul, ir.IRBuilder.fmul)
_overload(operator.truediv, ir.IRBuilder.fdiv)

multiply_add = _declare(3, lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
maximum = _declare(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _declare(2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
where_above = _declare(3, _where_above)
"""(value, a, b) gives the value where a > b, and 0 elsewhere."""
times_power_of_two = _declare(2, _times_power_of_two)
"""(x, n + ROUNDER) gives x · 2ⁿ, if that is a normal number."""
absolute = _declare(1, lambda builder, a: _call(builder, "fabs", a))
sqrt = _declare(1, lambda builder, a: _call(builder, "sqrt", a))
floor = _declare(1, lambda builder, a: _call(builder, "floor", a))
copysign = _declare(2, lambda builder, a, b: _call(builder, "copysign", a, b))
swap_pairs = _declare(
    1, lambda builder, a: pick(builder, a, a, [i ^ 1 for i in range(a.type.count)])
)
evens = _declare(1, lambda builder, a: pick(builder, a, a, [i & -2 for i in range(a.type.count)]))


@intrinsic
def load(typing: Any, row: Any, start: Any, lanes: Any) -> Any:
    """Return `row[start : start + lanes]` as a vector. `lanes` is a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = ir.VectorType(FLOAT, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(address(context, builder, row, values[0], values[1], vector), align=4)

    return VectorType(lanes.literal_value)(row, types.intp, lanes), emit


@intrinsic
def store(typing: Any, row: Any, start: Any, vector: Any) -> Any:
    """Write a vector to `row[start:]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        target = address(context, builder, row, values[0], values[1], values[2].type)
        builder.store(values[2], target, align=4)

    return types.void(row, types.intp, vector), emit


@intrinsic
def fill(typing: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], types.float32, lanes.literal_value)

    return VectorType(lanes.literal_value)(types.float32, lanes), emit


def _first_of_pairs(lanes: int) -> list[int]:
    # Within each four lanes: two pairs of one vector, then two of another. That suits x86.
    return [base + offset for base in range(0, lanes, 4) for offset in (0, 2, lanes, lanes + 2)]


def _add_pairs(builder: Any, first: Any, second: Any) -> Any:
    even = _first_of_pairs(first.type.count)
    odd = [lane + 1 for lane in even]
    return builder.fadd(pick(builder, first, second, even), pick(builder, first, second, odd))


@intrinsic
def add_pairs(typing: Any, first: Any, second: Any) -> Any:
    """Return one vector with the sums of neighbouring lanes of both, in a fixed but mixed order."""
    return first(first, second), lambda context, builder, _, values: _add_pairs(builder, *values)


@intrinsic
def fold_pairs(typing: Any, vector: Any) -> Any:
    """Return `add_pairs` of a vector's two halves."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _add_pairs(builder, *halves(builder, values[0]))

    return VectorType(vector.lanes // 2)(vector), emit


@intrinsic
def unfold_pairs(typing: Any, vector: Any) -> Any:
    """Copy each lane to both places of the pair that `fold_pairs` summed into it."""
    firsts = _first_of_pairs(vector.lanes)
    lanes = [firsts.index(lane & -2) for lane in range(2 * vector.lanes)]

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return pick(builder, values[0], values[0], lanes)

    return VectorType(2 * vector.lanes)(vector), emit


@intrinsic
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Sum each of four vectors of LANES, all by the same arithmetic, into one 4-lane vector."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sums = _add_pairs(
            builder, _add_pairs(builder, *values[:2]), _add_pairs(builder, *values[2:])
        )
        while sums.type.count > 4:
            sums = builder.fadd(*halves(builder, sums))
        return sums

    return VectorType(4)(a, b, c, d), emit


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def define(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value = values[0]
            while value.type.count > 1:
                value = combine(builder, *halves(builder, value))
            return builder.extract_element(value, INT(0))

        return types.float32(vector), emit

    return intrinsic(define)


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def lanes_above(typing: Any, first: Any, second: Any) -> Any:
    """Return an integer whose bit i says whether lane i of `first` is above that of `second`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(first.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(first, second), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Return the place of the lowest bit that is set. There must be one."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(
        values[0], ir.IntType(1)(1)
    )


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """Return how many bits of an integer are set."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def prefetch(typing: Any, row: Any, index: Any) -> Any:
    """Ask for the cache line that holds `row[index]`, without waiting for it."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        line = address(context, builder, row, values[0], values[1], ir.IntType(8))
        hints = INT(0), INT(2), INT(1)  # to read, into L2, data
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, *hints)

    return types.void(row, types.intp), emit


@intrinsic
def claim(typing: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return its value before: the next piece of work."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit
