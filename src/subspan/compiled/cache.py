"""Keep kernels' machine code between runs.

Numba's own cache misses edits to callees in other files, and two processes that write it at once
can pair one kernel's key with another's code. It also loads the whole compiler, half a second's
work, before it reads. Here each compiled kernel is one file, named after all that decides its code.
"""

import functools
import hashlib
import logging
import os
import pickle
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, serialize

from subspan.runtime import files

log = logging.getLogger(__name__)
_IS_KERNEL_SOURCE = re.compile(rb"\nfrom (numba|subspan\.compiled\.jit)\b")


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """What a Numba dispatcher asks before it compiles a function, and tells afterwards."""

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context)
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # then it is compiled again
            return compiler.CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.target_context)
        draft = path.with_suffix(f".{os.getpid()}")  # others may be compiling the same
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(draft) as temporary:
                temporary.write_bytes(serialize.dumps(compiled._reduce()))
            draft.replace(path)
        except OSError:
            _warn_once(path.parent.parent)

    def _path(self, signature: Any, context: Any) -> Path:
        processor = context.codegen().magic_tuple()
        key = repr([signature, processor, numba.__version__, sys.version, numba.config.OPT])
        return cache_folder() / f"{self._name}-{_digest(key.encode())}.code"


def cache_folder() -> Path:
    """Return the folder that holds the kernels of this version of the source."""
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("subspan")
    return Path(root, f"kernels-{sources_digest(Path(__file__).parent.parent)}")


@functools.cache
def sources_digest(package: Path) -> str:
    """Hash every kernel source. They are told by what they import, wherever they lie."""
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    return _digest(b"".join(filter(_IS_KERNEL_SOURCE.search, sources)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _warn_once(root: Path) -> None:
    log.warning("Cannot write to %s, so each run compiles its kernels. Set NUMBA_CACHE_DIR.", root)
