"""Workers on this machine. The calling process is the first, and the others are its children.

They meet through a file, and listen on loopback alone.
"""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from queue import Empty

import cloudpickle
import psutil
from torch import distributed as dist

from subspan.cluster.children import next_message, tell
from subspan.cluster.followers import Followers
from subspan.runtime.errors import InputError, WorkerLost

LOOPBACK = "127.0.0.1"


@contextmanager
def local_workers(
    member: Callable[[int], object], followers: Followers, timeout: float
) -> Iterator[None]:
    """Within the block, this process is rank 0 and followers call `member` with the other ranks."""
    size = 1 + len(followers.children)
    try:
        work = cloudpickle.dumps(member)
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"The model and its data cannot be copied to other workers: {error}. "
            "Give data that can be pickled, or start the script with torchrun."
        ) from None
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        meeting = Path(folder, "meeting")
        for rank, child in enumerate(followers.children, 1):
            stack.enter_context(child)  # so that it ends before the caller removes any files
            child.call(f"{__name__}:follow", work, meeting, rank, size, timeout)
        _wait_until_ready(followers)
        try:
            with joined(dist.FileStore(str(meeting), size), 0, size, timeout):
                yield
        except WorkerLost as lost:
            with suppress(Empty):  # a worker that failed is about to say why
                cause = lost
                while isinstance(cause, WorkerLost):
                    cause = followers.inbox.get(timeout=1).value
                if isinstance(cause, Exception):
                    raise type(cause)(f"Another worker failed: {cause}") from lost
            raise


def _wait_until_ready(followers: Followers) -> None:
    ready = 0
    while ready < len(followers.children):
        _, kind, value = next_message(followers.inbox)
        if kind == "raised":
            raise WorkerLost(f"A worker failed as it started: {value}")
        if kind == "ended":
            raise WorkerLost(
                f"A worker ended as it started, with exit code {value}. "
                "If memory ran out, ask for fewer workers."
            )
        if kind == "told":  # "returned" only says that its imports are done
            ready += 1


def follow(work: bytes, meeting: Path, rank: int, size: int, timeout: float) -> None:
    """Be one of the other workers. However this ends, the first worker reports it."""
    member = pickle.loads(work)
    tell("ready")
    with joined(dist.FileStore(str(meeting), size), rank, size, timeout):
        member(rank)


@contextmanager
def joined(
    store: dist.Store, rank: int, size: int, timeout: float, address: str = LOOPBACK
) -> Iterator[None]:
    """Within the block, this process is one of the workers that meet at `store`.

    It listens on the interface that has `address`. Left alone, torch goes by the machine's name,
    which often resolves to loopback. Between machines, an interface that the user names wins.
    """
    interfaces = psutil.net_if_addrs().items()
    names = [name for name, entries in interfaces if address in (each.address for each in entries)]
    chosen = {}
    if address == LOOPBACK:
        chosen = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), names[0])
    elif names and "GLOO_SOCKET_IFNAME" not in os.environ:
        chosen = {"GLOO_SOCKET_IFNAME": names[0]}
    before = {name: os.environ.get(name) for name in chosen}
    os.environ.update(chosen)
    hook = sys.excepthook  # torch replaces it
    try:
        wait = timedelta(seconds=timeout)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=wait)
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        sys.excepthook = hook
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
