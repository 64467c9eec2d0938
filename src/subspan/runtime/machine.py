"""What this process has been given: cores, memory, and its place under torchrun."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from subspan.runtime.errors import InputError

MAX_THREADS = 1024
_ROOT = Path("/")
_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def usable_cores() -> int:
    """Return the cores that this process may use, within its container's quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(cores, _cpu_quota())


@functools.cache
def _cpu_quota() -> int:
    cores = MAX_THREADS
    for group in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or it says "max"
                quota, period = " ".join((group / name).read_text() for name in names).split()
                if int(quota) > 0:
                    cores = min(cores, -(-int(quota) // int(period)))
    return cores


def thread_count() -> int:
    """Return the kernels' thread count: that of `using_threads`, or else torch's, or OpenMP's."""
    if count := _threads.get():
        return count
    torch = sys.modules.get("torch")
    limit = str(torch.get_num_threads()) if torch else os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(limit) if limit.isdecimal() else MAX_THREADS) or 1


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Run a block on `count` threads: the kernels, and torch too if it is loaded."""
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise InputError(f"threads is {count}. Give a number from 1 to {MAX_THREADS}.")
    count = count or thread_count()
    with ExitStack() as stack:
        stack.callback(_threads.reset, _threads.set(count))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        yield


def memory_bytes() -> int:
    """Return the memory that this process could get: what is free, within its container's limit."""
    import psutil

    available: int = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or it says "max"
                available = min(available, int((group / name).read_text()))
    return available


def _control_groups(controller: str) -> list[Path]:
    """Return the folders of this process's cgroup and of those above it, whose limits all hold."""
    mount = _ROOT / "sys/fs/cgroup"
    groups = [mount, mount / controller]
    with suppress(OSError, ValueError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2, or 1
                own = Path(name.lstrip("/"))
                groups += [mount / controllers / each for each in (own, *own.parents)]
    return groups


def is_under_torchrun() -> bool:
    """Say whether torchrun, or a launcher that sets the same variables, started this process."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))


def is_follower() -> bool:
    """Say whether it is such a worker, but not the first."""
    return is_under_torchrun() and os.environ["RANK"] != "0"


def may_restart() -> bool:
    """Say whether torchrun would start it again after a failure."""
    return os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"
