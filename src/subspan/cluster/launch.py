"""Run a callable on every worker, wherever the settings and the environment put them."""

import atexit
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from pydantic import Field, field_validator
from torch import distributed as dist

from subspan.cluster import devices
from subspan.cluster.group import Group
from subspan.runs.settings import Duration, Section
from subspan.runtime.errors import InputError, WorkerLost
from subspan.runtime.machine import is_under_torchrun
from subspan.runtime.progress import OnProgress

T = TypeVar("T")
Work = Callable[[Group, OnProgress | None], T]


class Placement(Section):
    """Where work runs."""

    threads: int | None = None
    """CPU threads for each worker. By default the cores that the process may use, shared among local workers."""
    device: str | None = None
    """`cpu`, `cuda`, `cuda:1` or `mps`. By default the CPU, or wherever the user's own model already is."""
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
        if not self.spark:
            devices.find_device(self.device)


def launch(work: Work[T], placement: Placement, on_progress: OnProgress | None = None) -> T:
    """Call `work` on each worker, and return this process's result, or under Spark the first worker's.

    Workers that are started here get a pickled copy of `work`. Only the first reports progress.
    """
    if placement.spark:
        from subspan.cluster.spark import run_on_spark

        on_executor = placement.model_copy(update={"spark": None, "workers": None})
        return run_on_spark(lambda: launch(work, on_executor), placement.spark, placement.workers, placement.device)
    placement.check_device()
    is_member = placement.workers != 1 and (is_under_torchrun() or (dist.is_available() and dist.is_initialized()))
    if is_member:
        _join_torchrun(placement.timeout)
        if placement.workers not in (None, dist.get_world_size()):
            raise InputError(
                f"workers is {placement.workers}, but this process is one of {dist.get_world_size()} already. "
                "Under torchrun, leave --workers out."
            )
        return _as_member(work, placement, int(os.environ.get("LOCAL_RANK", 0)), on_progress)
    if (workers := placement.workers or 1) == 1:
        with devices.using_threads(placement.threads):
            return work(Group(), on_progress)

    from subspan.cluster.local import local_workers

    with devices.using_threads(placement.threads):
        threads = placement.threads or max(1, torch.get_num_threads() // workers)
    member = partial(_as_member, work, placement.model_copy(update={"threads": threads}))
    with local_workers(member, workers, placement.timeout):
        return member(0, on_progress)


def _as_member(work: Work[T], placement: Placement, local_rank: int, on_progress: OnProgress | None = None) -> T:
    device = devices.find_device(placement.device)
    with ExitStack() as stack:
        if device.type == "cuda":
            index = local_rank % torch.cuda.device_count() if device.index is None else device.index
            stack.enter_context(torch.cuda.device(device := torch.device("cuda", index)))
        stack.enter_context(devices.using_threads(placement.threads))
        group = stack.enter_context(Group.of_process(placement.timeout, device))
        if not group.leads:
            stack.enter_context(_silenced())
        return work(group, on_progress if group.leads else None)


@contextmanager
def _silenced() -> Iterator[None]:
    """The first worker says all that the others would."""
    log = logging.getLogger("subspan")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _join_torchrun(timeout: float) -> None:
    """Join the other workers, for as long as the process lives."""
    if dist.is_initialized():
        return
    wait = timedelta(seconds=timeout)
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=wait))
        store = dist.PrefixStore(f"subspan/{size}", store)
        # torchrun's store outlives a restart, and holds the addresses of dead workers. So each attempt has its own
        # keys. The first worker counts attempts; another that is early finds its place in the last one taken.
        attempt = store.add("attempt", int(rank == 0))
        while not attempt or store.add(f"{attempt}/taken/{rank}", 1) > 1:
            attempt += 1
            if not rank:
                store.add("attempt", 1)
        own = dist.PrefixStore(str(attempt), store)
        dist.init_process_group("gloo", store=own, rank=rank, world_size=size, timeout=wait)
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] *", "", str(error)).splitlines()[0]
        raise WorkerLost(
            f"The workers could not all meet within {timeout:g} s ({cause}). Check that each has started, and "
            "name the network interface that links the machines in GLOO_SOCKET_IFNAME."
        ) from error
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())  # or the process aborts at exit
