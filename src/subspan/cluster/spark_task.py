"""One task of Spark's barrier stage. It runs a worker in a child process, and reports its end.

Spark reuses its own Python processes, so torch, the GPU and the threads are set up in a fresh one.
"""

import json
import os
import pickle
import socket
import sys
from contextlib import nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from subspan.cluster.children import Child, Message
from subspan.cluster.relay import relaying, report_loss
from subspan.cluster.spark_session import lacking
from subspan.cluster.stored import not_shared
from subspan.runtime.errors import RunError, WorkerLost

_prepared: dict[str, Any] = {}  # in the child, between its two calls


class Job(NamedTuple):
    """What every task needs to know, besides the work."""

    relay: Path
    out: Path | None
    folder: Path
    """The driver's, so that relative paths mean what they do there."""
    import_paths: list[str]
    is_local: bool
    timeout: float

    def run(self, payload: bytes) -> Any:
        """Return the worker's result or its error, which Spark would garble if it were raised."""
        from pyspark import BarrierTaskContext

        context = BarrierTaskContext.get()
        rank = context.partitionId()
        hosts = [
            "127.0.0.1" if self.is_local else task.address.rpartition(":")[0].strip("[]")
            for task in context.getTaskInfos()
        ]
        environment = {}
        if (gpus := context.resources().get("gpu")) and "CUDA_VISIBLE_DEVICES" not in os.environ:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.addresses)
        inbox: SimpleQueue[Message] = SimpleQueue()
        with Child(inbox, environment) as child:
            child.call(f"{__name__}:prepare", self, payload, None if rank else hosts[0])
            port = _outcome(inbox.get(), rank)
            has_failed = isinstance(port, Exception)
            ports = list(
                map(json.loads, context.allGather(json.dumps(None if has_failed else port)))
            )
            if None in ports:
                return port if has_failed else WorkerLost("Another worker could not start.")
            child.call(f"{__name__}:take_part", self, hosts, ports[0], rank)
            outcome = _outcome(inbox.get(), rank)
        if isinstance(outcome, WorkerLost):
            report_loss(self.relay, str(outcome))
        return outcome


def _outcome(message: Message, rank: int) -> Any:
    if message.kind != "ended":
        return message.value
    return RunError(
        f"Worker {rank}, on {socket.gethostname()}, ended with code {message.value}. If it was "
        "killed for its memory, raise spark.executor.memoryOverhead or give `memory`. Run the same "
        "command again to continue from the last checkpoint."
    )


def prepare(job: Job, payload: bytes, host: str | None) -> int:
    """Load the work. The first worker, which is given its `host`, returns the port to meet at."""
    sys.path += [path for path in job.import_paths if path not in sys.path]
    with suppress(FileNotFoundError):
        os.chdir(job.folder)
    if job.out and not job.relay.exists():
        raise not_shared(job.out, f"The executor on {socket.gethostname()}")
    try:
        _prepared["work"] = pickle.loads(payload)
    except ModuleNotFoundError as error:
        raise lacking(str(error.name)) from None
    if host is None:
        return 0
    family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
    listener = _prepared["listener"] = socket.create_server(address, family=family)
    port: int = listener.getsockname()[1]
    return port


def take_part(job: Job, hosts: list[str], port: int, rank: int) -> Any:
    """Join the other workers, and do the work."""
    # Only the child loads torch. Spark's own Python process imports this module too.
    from torch import distributed as dist

    from subspan.cluster.local import joined
    from subspan.cluster.workers import run_as_member

    # Given no socket, torch would listen on every interface.
    listener = None if rank else _prepared["listener"].detach()
    wait = timedelta(seconds=job.timeout)
    size = len(hosts)
    address = socket.getaddrinfo(hosts[rank], 0, type=socket.SOCK_STREAM)[0][4][0]
    store = dist.TCPStore(hosts[0], port, size, not rank, wait, master_listen_fd=listener)
    is_heard = not rank and job.relay.exists()
    with (
        joined(store, rank, size, job.timeout, str(address)),
        relaying(job.relay) if is_heard else nullcontext() as on_progress,
    ):
        work, placement = _prepared["work"]
        result = run_as_member(work, placement, on_progress)
    return None if rank else result
