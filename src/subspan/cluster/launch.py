"""Run a callable on every worker, wherever the settings and the environment put them.

One worker on the CPU needs no torch, so every other way of running is imported late.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from subspan.cluster.followers import Followers, followers_of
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
    followers: Followers | None = None,
) -> T:
    """Call `work` on each worker. Return this process's result, or under Spark the first worker's.

    Workers that are started here get a pickled copy of `work`. Only the first reports progress.
    Spark's executors must share the folder `out`, and have room for the bytes that are `needed`.
    `followers` are those of `start_followers`, if that was called ahead.
    """
    if placement.spark:
        from subspan.cluster.spark import run_on_spark

        return run_on_spark(
            work, placement, on_progress, None if out is None else Path(out), needed
        )
    placement.check_device()
    if placement.workers != 1 and _is_member():
        from subspan.cluster.workers import run_as_member

        return run_as_member(work, placement, on_progress)
    if (placement.workers or 1) > 1:
        with nullcontext(followers) if followers else start_followers(placement) as started:
            from subspan.cluster.workers import run_locally

            return run_locally(work, placement, on_progress, started)
    with machine.using_threads(placement.threads):
        return work(Group(), on_progress)


def start_followers(placement: Placement, *modules: str) -> AbstractContextManager[Followers]:
    """Start the other local workers for a block, if there are any. They import `modules`."""
    is_local = not placement.spark and not _is_member()
    workers = (placement.workers or 1) if is_local else 1
    return followers_of(workers, ["subspan.cluster.workers", *modules])


def _is_member() -> bool:
    """Say whether torchrun or the user's own program has started the workers."""
    dist = sys.modules.get("torch.distributed")
    has_joined = bool(dist and dist.is_available() and dist.is_initialized())
    return has_joined or machine.is_under_torchrun()
