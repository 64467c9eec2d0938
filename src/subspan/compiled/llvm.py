"""What it takes to hand Numba a vector of LLVM's, and an instruction on it."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features, initialize_llvm

FLOAT = ir.FloatType()
INT = ir.IntType(32)
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_DOT_PRODUCT = """define i32 @product(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %terms = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %terms)
  ret i32 %sum
}"""


def has_feature(name: str) -> bool:
    """Say whether kernels may use an extension of the instruction set, by LLVM's name for it."""
    return f"+{name}" in _FEATURES.split(",")


def has_arm_dot_product() -> bool:
    """Say whether kernels may use `sdot`. LLVM does not list that feature, so see if it uses it."""
    triple = binding.get_process_triple()
    if not triple.startswith(("aarch64", "arm64")):
        return False
    initialize_llvm()
    processor = config.CPU_NAME or binding.get_host_cpu_name()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, _FEATURES)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT))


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


def halves(builder: Any, vector: Any) -> list[Any]:
    """Emit the first and the second half of a vector."""
    half = vector.type.count // 2
    return [pick(builder, vector, vector, list(range(start, start + half))) for start in (0, half)]


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call to one of LLVM's intrinsics, which returns the type `result`."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, pointee: Any) -> Any:
    """Emit a pointer to `array[index]`, as if a `pointee` lay there."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())
