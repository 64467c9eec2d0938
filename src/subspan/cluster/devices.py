"""What this machine offers: cores, memory and devices."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from subspan.runtime.errors import InputError, suggest
from subspan.runtime.machine import usable_cores

MAX_THREADS = 1024
_DEVICES = ("cpu", "cuda", "mps")


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Run a block on `count` threads. torch's setting is the only one: the kernels follow it too."""
    before = torch.get_num_threads()
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise InputError(f"threads is {count}. Give a number from 1 to {MAX_THREADS}.")
    if count is None:  # torch counts cores that we may not use
        count = min(before, usable_cores())
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def find_device(name: str | None) -> torch.device:
    """Return the device called `name`, by default the CPU, or refuse if this machine lacks it."""
    name = name or "cpu"
    kind, colon, index = name.lower().partition(":")
    if kind not in _DEVICES or (colon and not index.isdecimal()):
        raise InputError(f"Unknown device {name!r}. {suggest(kind, _DEVICES)}")
    if kind == "cpu":
        return torch.device("cpu")
    backend = torch.get_device_module(kind)
    count = backend.device_count() if backend.is_available() else 0
    if int(index or 0) >= count:
        raise InputError(
            f"Device {name!r} is not available: torch {torch.__version__} finds {count} of that kind. "
            "Use --device cpu, or install a build of torch for your accelerator."
        )
    return torch.device(name.lower())


def memory_bytes() -> int:
    """Return the memory that this process could get: what is free, within its container's limit."""
    available: int = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such file, or it says "max"
            available = min(available, int(Path(limit).read_text()))
    return available
