"""Compile functions with Numba.

Kernels are serial, release the GIL and never allocate. They are compiled without `fastmath`, so the
order of every sum is the one in the source, and the bits do not depend on what the optimiser did.
They check no bounds: callers validate ids first. Numba cannot type `:=` in a loop's condition.
"""

import functools
import logging
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numba
from numba.core import event, types
from numba.extending import models, overload_method, register_jitable, register_model, typeof_impl

from subspan.compiled.cache import KernelCache
from subspan.compiled.pipelines import CalleePipeline, KernelPipeline
from subspan.runtime import clock

log = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime, taking a row of an array costs no atomic reference count.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": CalleePipeline}
_purposes: dict[object, str] = {}
_methods: set[str] = set()


def kernel(purpose: str) -> Callable[[Function], Function]:
    """Compile a function that Python calls. `purpose` tells the user what the wait is for."""

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, pipeline_class=KernelPipeline, **_OPTIONS)(function)
        dispatcher._cache = KernelCache(function)
        _purposes[dispatcher] = purpose
        return cast(Function, dispatcher)

    return decorate


def inner(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, register_jitable(**_INNER_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small function into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, **_INNER_OPTIONS)(function))


def view(function: Function) -> Function:
    """Paste a function into each kernel that calls it. Only then may it return part of an array."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


class _Fields(NamedTuple):
    # Numba passes named tuples quickly, but cannot call the methods of an empty one.
    unused: int = 0


class Part(_Fields):
    """An interchangeable piece of a kernel, whose methods compiled code may call.

    A kernel is compiled once for each combination of parts that it is given, with their methods
    inlined. So a loop is written once and is as fast as if each part had its own copy.
    """

    def __init_subclass__(cls) -> None:
        for name, method in vars(cls).items():
            if isinstance(method, FunctionType) and name not in _methods:
                _declare_method(name, method)


class _PartType(types.NamedUniTuple):  # type: ignore[name-defined,misc]
    """A separate type, so that parts' methods do not hide the fields of other named tuples."""


register_model(_PartType)(models.UniTupleModel)
typeof_impl.register(Part)(lambda part, _: _PartType(types.int64, 1, type(part)))


def _declare_method(name: str, example: FunctionType) -> None:
    @functools.wraps(example)  # Numba wants one signature for all methods of a name
    def choose(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, name)

    options = {**_INNER_OPTIONS, "forceinline": True}
    overload_method(_PartType, name, jit_options=options, strict=False)(choose)
    _methods.add(name)


class _Announce(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if purpose := _purposes.get(compilation.data["dispatcher"]):
            log.info("Compiling the kernel that %s for this processor (first use only)...", purpose)

    def on_end(self, compilation: Any) -> None:
        pass


class _StopClock(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        clock.pause()

    def on_end(self, _: Any) -> None:
        clock.resume()


event.register("numba:compile", _Announce())
event.register("numba:compiler_lock", _StopClock())  # also held while the cache is read
