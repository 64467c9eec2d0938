"""What it takes to hand Numba a vector of LLVM's, and an instruction on it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import config, types
from numba.core.codegen import get_host_cpu_features

FLOAT = ir.FloatType()
INT = ir.IntType(32)
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def has_feature(name: str) -> bool:
    """Say whether kernels may use an extension of the instruction set, by LLVM's name for it."""
    return f"+{name}" in _FEATURES.split(",")


class VectorType(types.Type):
    """Numba's type for a register of 32-bit numbers."""

    def __init__(self, lanes: int, element: Any = FLOAT) -> None:
        self.lanes = lanes
        self.element = element
        super().__init__(f"{element}x{lanes}")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(vector.element, vector.lanes))


extending.register_model(VectorType)(_VectorModel)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function for kernels. `definition` returns its signature, and what emits its IR."""
    compiled: Callable[..., Any] = extending.intrinsic(prefer_literal=True)(definition)
    return compiled


def pick(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Emit a vector of some lanes of two others, which are numbered on from one to the next."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(lanes)), lanes))


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, pointee: Any) -> Any:
    """Emit a pointer to `array[index]`, as if a `pointee` lay there."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())
