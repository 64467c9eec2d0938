"""Run a callable on every worker, wherever the settings and the environment put them.

One worker on the CPU needs no torch, so every other way of running is imported late.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from subspan.cluster.group import Group, T
from subspan.runs.settings import Duration, PathLike, Section
from subspan.runtime import machine
from subspan.runtime.progress import OnProgress

Work = Callable[[Group, OnProgress | None], T]


class Placement(Section):
    """Where work runs."""

    threads: int | None = None
    """CPU threads for each worker. By default the cores that the process may use, shared among
    local workers."""
    device: str | None = None
    """`cpu`, `cuda`, `cuda:1` or `mps`. By default the CPU, or wherever the user's own model
    already is."""
    workers: int | None = Field(None, ge=1, le=1024)
    """Processes that share the work. By default one, or those of torchrun or Spark."""
    spark: str | None = None
    """A Spark master, such as `yarn` or `spark://host:7077`, on whose executors the workers run."""
    timeout: Duration = Field(300, ge=1, le=10**7)
    """How long a worker waits for another before it takes that one for lost."""

    @field_validator("spark", mode="before")
    @classmethod
    def _from_session(cls, value: Any) -> Any:
        return value.sparkContext.master if hasattr(value, "sparkContext") else value

    def check_device(self) -> None:
        """Refuse a device that this machine lacks, unless the work is for Spark's machines."""
        if not self.spark and not is_cpu(self.device):
            from subspan.cluster.devices import find_device

            find_device(self.device)


def is_cpu(device: str | None) -> bool:
    """Say whether a device's name is the CPU's, which is the default."""
    return (device or "cpu").lower() == "cpu"


def launch(
    work: Work[T],
    placement: Placement,
    on_progress: OnProgress | None = None,
    out: PathLike | None = None,
    needed: int = 0,
) -> T:
    """Call `work` on each worker. Return this process's result, or under Spark the first worker's.

    Workers that are started here get a pickled copy of `work`. Only the first reports progress.
    Spark's executors must share the folder `out`, and have room for the bytes that are `needed`.
    """
    if placement.spark:
        from subspan.cluster.spark import run_on_spark

        return run_on_spark(
            work, placement, on_progress, None if out is None else Path(out), needed
        )
    placement.check_device()
    if placement.workers != 1 and (machine.is_under_torchrun() or _has_joined()):
        from subspan.cluster.workers import run_as_member

        return run_as_member(work, placement, on_progress)
    if (placement.workers or 1) > 1:
        from subspan.cluster.workers import run_locally

        return run_locally(work, placement, on_progress)
    with machine.using_threads(placement.threads):
        return work(Group(), on_progress)


def _has_joined() -> bool:
    """Say whether the user's own program has set up torch.distributed."""
    dist = sys.modules.get("torch.distributed")
    return bool(dist and dist.is_available() and dist.is_initialized())
