"""Workers on this machine. The calling process is the first, and the others are its children.

They meet through a file and listen on loopback alone. A child gets its work through a pipe, and ends when that
closes, which it does however the parent dies.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO

import cloudpickle
import psutil
from torch import distributed as dist

from subspan import hardware
from subspan.cluster.group import WorkerLost
from subspan.errors import InputError, RunError

_BYTES_PER_WORKER = 2**28  # the least: torch's libraries
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from subspan.cluster.local import serve; serve()"


@contextmanager
def local_workers(member: Callable[[int], object], size: int, timeout: float) -> Iterator[None]:
    """Within the block this process has rank 0 in torch.distributed, and children call `member` with the others."""
    if size * _BYTES_PER_WORKER > hardware.memory_bytes():
        raise InputError(f"{size} workers do not fit in this machine's memory. Ask for fewer.")
    try:
        work = cloudpickle.dumps(member)
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"The model and its data cannot be copied to other workers: {error}. "
            "Give data that can be pickled, or start the script with torchrun."
        ) from None
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        meeting = Path(folder, "meeting")
        children = [stack.enter_context(_child()) for _ in range(1, size)]
        for rank, (orders, _) in enumerate(children, 1):
            with suppress(BrokenPipeError):
                pickle.dump((meeting, rank, size, timeout, work), orders)
                orders.flush()
        if not all(answer.read(1) for _, answer in children):
            raise WorkerLost("A worker ended as it started. Its own message, above, says why.")
        with _joined(meeting, 0, size, timeout):
            yield


@contextmanager
def _child() -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    command = [sys.executable, "-c", _CHILD, *sys.path]
    # In a session of its own, it does not hear Ctrl-C. The first worker passes that on when all can stop.
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert child.stdin
    assert child.stdout
    try:
        yield child.stdin, child.stdout
    finally:
        child.kill()
        child.communicate()


def serve() -> None:
    """Be one child."""
    answer = os.dup(1)
    os.dup2(2, 1)  # whatever the user's code prints stays out of the results
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        meeting, rank, size, timeout, work = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the parent is gone already
        return
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    member = pickle.loads(work)
    os.write(answer, b".")
    with suppress(InputError, RunError, KeyboardInterrupt), _joined(meeting, rank, size, timeout):
        member(rank)  # the first worker reports such endings


@contextmanager
def _joined(meeting: Path, rank: int, size: int, timeout: float) -> Iterator[None]:
    loopback = next(name for name, own in psutil.net_if_addrs().items() if any(a.address == "127.0.0.1" for a in own))
    before = {name: os.environ.get(name) for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}
    os.environ.update(dict.fromkeys(before, loopback))
    hook = sys.excepthook  # torch replaces it
    try:
        store, wait = dist.FileStore(str(meeting), size), timedelta(seconds=timeout)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=wait)
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        sys.excepthook = hook
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
