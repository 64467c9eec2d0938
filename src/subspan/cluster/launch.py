"""Run a callable on every worker, wherever the settings and the environment put them.

One worker on the CPU needs no torch, so every other way of running is imported late.
"""

import sys
from pathlib import Path

from subspan.cluster.group import Group, T
from subspan.cluster.placement import Placement, Work, is_cpu
from subspan.runs.settings import PathLike
from subspan.runtime import machine
from subspan.runtime.progress import OnProgress

__all__ = ["Placement", "is_cpu", "launch"]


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
