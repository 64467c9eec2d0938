"""Work as one of several workers: those that torchrun has started, or new ones on this machine."""

import atexit
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial

import torch
from torch import distributed as dist

from subspan.cluster.devices import find_device
from subspan.cluster.distributed import DistributedGroup
from subspan.cluster.followers import Followers
from subspan.cluster.group import T
from subspan.cluster.local import local_workers
from subspan.cluster.placement import Placement, Work
from subspan.runtime import machine
from subspan.runtime.errors import InputError, WorkerLost
from subspan.runtime.progress import OnProgress


def run_as_member(work: Work[T], placement: Placement, on_progress: OnProgress | None) -> T:
    """Call `work` as one of the workers that torchrun, or the user's own program, has started."""
    _join_torchrun(placement.timeout)
    size = dist.get_world_size()
    if placement.workers not in (None, size):
        raise InputError(
            f"workers is {placement.workers}, but this process is one of {size} already. "
            "Under torchrun, leave `workers` out."
        )
    return _run(work, placement, int(os.environ.get("LOCAL_RANK", 0)), on_progress)


def run_locally(
    work: Work[T], placement: Placement, on_progress: OnProgress | None, followers: Followers
) -> T:
    """Call `work` in this process and in its followers, which divide the cores among them."""
    workers = placement.workers or 1
    with machine.using_threads(placement.threads):  # which refuses a bad number
        threads = placement.threads or max(1, machine.thread_count() // workers)
    member = partial(_run, work, placement.model_copy(update={"threads": threads}))
    with local_workers(member, followers, placement.timeout):
        return member(0, on_progress)


def _run(
    work: Work[T], placement: Placement, local_rank: int, on_progress: OnProgress | None = None
) -> T:
    device = find_device(placement.device)
    with ExitStack() as stack:
        if device.type == "cuda":
            index = local_rank % torch.cuda.device_count() if device.index is None else device.index
            device = torch.device("cuda", index)
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(machine.using_threads(placement.threads))
        group = stack.enter_context(DistributedGroup(placement.timeout, device))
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
        # torchrun's store outlives a restart and holds the addresses of dead workers, so each
        # attempt has separate keys. The first worker counts attempts. Another that comes early
        # finds its place in the last attempt taken, and moves on to the next.
        attempt = store.add("attempt", int(rank == 0))
        while not attempt or store.add(f"{attempt}/taken/{rank}", 1) > 1:
            attempt += 1
            if not rank:
                store.add("attempt", 1)
        attempt_store = dist.PrefixStore(str(attempt), store)
        dist.init_process_group(
            "gloo", store=attempt_store, rank=rank, world_size=size, timeout=wait
        )
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] *", "", str(error)).splitlines()[0]
        raise WorkerLost(
            f"The workers could not all meet within {timeout:g} s ({cause}). "
            "Check that each has started, and name the network interface that links the machines "
            "in GLOO_SOCKET_IFNAME."
        ) from error
    atexit.register(_leave_torchrun)  # or the process aborts at exit


def _leave_torchrun() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
