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
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from subspan.compiled.llvm import FLOAT, INT, VectorType, address, has_feature, intrinsic, pick

Vector = Any  # for annotations; the values only exist in compiled code
LANES = 16 if has_feature("avx512f") else 8  # for loops whose sums must fit the registers
ROUNDER = np.float32(1.5 * 2**23)
"""Added to a small float32, it rounds that to an integer, and leaves it in the lowest bits."""


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [pick(builder, vector, vector, list(range(start, start + half))) for start in (0, half)]


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, VectorType):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(
        ir.Constant(ir.VectorType(FLOAT, 1), ir.Undefined), scalar, INT(0)
    )
    return pick(builder, one, one, [0] * lanes)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{kind.count}f32"
    )
    return builder.call(function, vectors)


def _lanewise(function: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """Teach Numba `function` on vectors, where any but one of the operands may be a scalar."""

    def result(*operands: Any) -> Any:
        return next((kind for kind in operands if isinstance(kind, VectorType)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.return_type.lanes
        operands = zip(values, signature.args, strict=True)
        return emit(
            builder, *(_broadcast(context, builder, value, kind, lanes) for value, kind in operands)
        )

    typers = {
        1: lambda a: result(a),
        2: lambda a, b: result(a, b),
        3: lambda a, b, c: result(a, b, c),
    }
    type_callable(function)(lambda context: typers[arity])
    for scalar in range(-1, arity):
        lower_builtin(
            function, *(types.Number if i == scalar else VectorType for i in range(arity))
        )(lower)
    return function


def _declare(arity: int, emit: Callable[..., Any]) -> Callable[..., Vector]:
    def only_in_kernels(*operands: Vector) -> Vector:
        raise TypeError("Vector operations exist only in compiled code.")

    _lanewise(only_in_kernels, arity, emit)
    return only_in_kernels


_lanewise(operator.add, 2, ir.IRBuilder.fadd)
_lanewise(operator.sub, 2, ir.IRBuilder.fsub)
_lanewise(operator.mul, 2, ir.IRBuilder.fmul)
_lanewise(operator.truediv, 2, ir.IRBuilder.fdiv)

multiply_add = _declare(3, lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
maximum = _declare(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _declare(2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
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
        return _add_pairs(builder, *_halves(builder, values[0]))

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
            sums = builder.fadd(*_halves(builder, sums))
        return sums

    return VectorType(4)(a, b, c, d), emit


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def define(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value = values[0]
            while value.type.count > 1:
                value = combine(builder, *_halves(builder, value))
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
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c of scalars, in one instruction if the processor has it."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        signature = ir.FunctionType(FLOAT, [FLOAT] * 3)
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.fmuladd.f32")
        return builder.call(function, values)

    return types.float32(*[types.float32] * 3), emit


@intrinsic
def times_power_of_two(typing: Any, x: Any, exponent: Any) -> Any:
    """Return x · 2ⁿ, given n + ROUNDER. The result must be a normal number."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits, power = (builder.bitcast(value, INT) for value in values)
        return builder.bitcast(builder.add(bits, builder.shl(power, INT(23))), FLOAT)

    return types.float32(types.float32, types.float32), emit


@intrinsic
def prefetch(typing: Any, row: Any, index: Any) -> Any:
    """Ask for the cache line that holds `row[index]`, without waiting for it."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        line = address(context, builder, row, values[0], values[1], ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [line.type, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [line, INT(0), INT(2), INT(1)])  # to read, into L2, data

    return types.void(row, types.intp), emit


@intrinsic
def claim(typing: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return its value before: the next piece of work."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit
