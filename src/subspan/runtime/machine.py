"""What this process has been given: its cores, and its place under torchrun."""

import os
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """Return the cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no such file, or it says "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def is_under_torchrun() -> bool:
    """Say whether this process is a worker of torchrun, or of a launcher that sets the same variables."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))


def is_follower() -> bool:
    """Say whether it is such a worker, but not the first."""
    return is_under_torchrun() and os.environ["RANK"] != "0"


def may_restart() -> bool:
    """Say whether torchrun would start it again after a failure."""
    return os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"
