"""Have LLVM work on each kernel once, as a whole.

Left alone, Numba optimises every function that a kernel calls, three times over, and turns it into
machine code that is never run. Then it does the same again for each caller. That was over a third
of the wait on first use. This leans on Numba's insides, so pyproject.toml pins its minor version.
"""

from typing import Any

from numba.core import codegen, compiler


class _Kernel(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimised in one pass, after all that it calls has been linked in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Callee(_Kernel):
    """Left as unoptimised IR, to be linked into kernels."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> "_Callee":
        """Numba only calls `set_env` on this, which would write into the missing machine code."""
        return self

    def set_env(self, name: str, environment: Any) -> None:
        pass


class KernelPipeline(compiler.Compiler):  # type: ignore[misc]
    """Compiles a function that Python calls."""

    library = _Kernel

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = self.library(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()


class CalleePipeline(KernelPipeline):
    """Compiles a function that only kernels call."""

    library = _Callee
