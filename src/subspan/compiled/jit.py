"""Compile functions with Numba, and keep the machine code between runs.

Kernels are serial, release the GIL and never allocate. They are compiled without `fastmath`, so the
order of every sum is the one in the source, and the bits do not depend on what the optimiser did.
They check no bounds: callers validate ids first. Numba cannot type `:=` in a loop's condition.
"""

import functools
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numba
import platformdirs
from numba.core import event, types
from numba.extending import models, overload_method, register_jitable, register_model, typeof_impl

from subspan.runtime import clock

log = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime, taking a row of an array costs no atomic reference count.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_IS_KERNEL_SOURCE = re.compile(rb"(?m)^from (numba|subspan\.compiled\.jit)\b")
_purposes: dict[object, str] = {}
_methods: set[str] = set()


def kernel(purpose: str) -> Callable[[Function], Function]:
    """Compile a function that Python calls. `purpose` tells the user what the wait is for."""

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
        if folder := _cache_folder():
            before = numba.config.CACHE_DIR
            numba.config.CACHE_DIR = str(folder)
            try:
                dispatcher.enable_caching()
            finally:
                numba.config.CACHE_DIR = before
        _purposes[dispatcher] = purpose
        return cast(Function, dispatcher)

    return decorate


def inner(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, register_jitable(**_INNER_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small function into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, **_INNER_OPTIONS)(function))


class _Fields(NamedTuple):
    unused: int = (
        0  # Numba passes named tuples quickly, but cannot call the methods of an empty one
    )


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
    """A type of its own, so that the methods of parts do not hide the fields of other named tuples."""


register_model(_PartType)(models.UniTupleModel)
typeof_impl.register(Part)(lambda part, _: _PartType(types.int64, 1, type(part)))


def _declare_method(name: str, example: FunctionType) -> None:
    @functools.wraps(example)  # Numba wants one signature for all methods of a name
    def choose(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, name)

    options = {**_INNER_OPTIONS, "forceinline": True}
    overload_method(_PartType, name, jit_options=options, strict=False)(choose)
    _methods.add(name)


@functools.cache
def _cache_folder() -> Path | None:
    """Name the folder after all kernel sources: Numba alone misses edits to callees in other files.

    They are told by what they import, so that moving one cannot leave its stale code running.
    """
    package = Path(__file__).parent.parent
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    digest = hashlib.sha256(b"".join(filter(_IS_KERNEL_SOURCE.search, sources))).hexdigest()
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("subspan")
    folder = Path(root, f"kernels-{digest[:16]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        log.warning(
            "Cannot write to %s, so each run compiles its kernels. Set NUMBA_CACHE_DIR.", root
        )
        return None
    return folder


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
