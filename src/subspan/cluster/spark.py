"""Workers on Spark's executors, as one barrier stage.

Spark only places them. They talk to each other through torch.distributed.
"""

import math
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle

from subspan.cluster.group import T
from subspan.cluster.placement import Placement, Work
from subspan.cluster.relay import Relay
from subspan.cluster.spark_session import (
    check_settings,
    explained,
    local_slots,
    running_settings,
    session_for,
    too_few_slots,
)
from subspan.cluster.spark_task import Job
from subspan.runs import scratch
from subspan.runtime import progress
from subspan.runtime.errors import WorkerLost
from subspan.runtime.imports import require_extra
from subspan.runtime.progress import OnProgress

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_FOR_CAUSE = 3  # after a worker is lost, since its own task may be about to say why


def run_on_spark(
    work: Work[T],
    placement: Placement,
    on_progress: OnProgress | None,
    out: Path | None,
    needed: int,
) -> T:
    """Call `work` on Spark's executors, and return the first's result. See `launch`."""
    for module in ("pyspark", "pandas", "pyarrow"):
        require_extra(module, "spark", "Running on Spark")
    master = str(placement.spark)
    slots = local_slots(master, running_settings())
    if placement.workers and slots and placement.workers > slots:
        raise too_few_slots(placement.workers)
    progress.announce("Waiting for Spark")
    with ExitStack() as stack:
        session = stack.enter_context(session_for(master, placement, needed))
        context = session.sparkContext
        check_settings(running_settings(), placement, needed)
        workers = placement.workers or int(
            session.conf.get("spark.executor.instances", None) or slots or 2
        )
        if out:
            stack.enter_context(scratch.inside(out))
        relay = Relay(scratch.folder() / f"{uuid.uuid4().hex}.jsonl")
        on_executor = placement.model_copy(update={"spark": None, "workers": None})
        payload = context.broadcast(cloudpickle.dumps((work, on_executor)))
        stack.callback(payload.destroy)
        job = Job(relay.path, out, Path.cwd(), list(sys.path), slots is not None, placement.timeout)
        stage = context.parallelize(range(workers), workers).barrier()
        tasks = stage.mapPartitions(lambda _: [job.run(payload.value)])
        with explained(workers):
            outcomes = _follow(session, tasks, relay, on_progress)
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if errors:  # a worker that lost touch only suffered from another's failure
        raise min(errors, key=lambda error: isinstance(error, WorkerLost))
    result: T = outcomes[0]
    return result


def _follow(session: Any, tasks: Any, relay: Relay, on_progress: OnProgress | None) -> list[Any]:
    """Run Spark's tasks, and meanwhile pass on what the first worker says."""
    from pyspark import inheritable_thread_target

    context = session.sparkContext
    tag = uuid.uuid4().hex

    def collect() -> list[Any]:
        context.addJobTag(tag)
        return list(tasks.collect())

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(inheritable_thread_target(session)(collect))
        deadline = math.inf
        try:
            while time.monotonic() < deadline:
                is_done = wait([running], _SECONDS_BETWEEN_LOOKS).done
                relay.pass_on(on_progress)
                if is_done:
                    return list(running.result())
                if relay.loss:
                    deadline = min(deadline, time.monotonic() + _SECONDS_FOR_CAUSE)
            raise WorkerLost(relay.loss)
        finally:
            while not running.done():  # after a loss, Ctrl-C, or an error in the callback
                context.cancelJobsWithTag(tag)
                wait([running], _SECONDS_BETWEEN_LOOKS)
