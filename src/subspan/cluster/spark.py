"""Workers on Spark's executors, as one barrier stage.

Spark only places them. They talk to each other through torch.distributed.
"""

import logging
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from subspan.cluster.group import T
from subspan.runtime.errors import InputError, RunError
from subspan.runtime.imports import require_extra

# Left alone, Spark waits ten minutes for slots that may never come.
_SLOT_CHECK = "spark.scheduler.barrier.maxConcurrentTasksCheck"
_UNLESS_SET = {
    f"{_SLOT_CHECK}.interval": "1s",
    f"{_SLOT_CHECK}.maxFailures": "60",
    "spark.log.level": "ERROR",
}


def run_on_spark(
    member: Callable[[], T], master: str, workers: int | None, device: str | None
) -> T:
    """Call `member` under torchrun on `workers` executor slots, and return the first's result."""
    for module in ("pyspark", "pandas", "pyarrow"):
        require_extra(module, "spark", "Running on Spark")
    from pyspark.ml.torch.distributor import TorchDistributor

    slots = _local_slots(master)
    if workers and slots and workers > slots:
        raise _too_few_slots(workers)
    with _session(master) as session:
        workers = workers or int(session.conf.get("spark.executor.instances", None) or slots or 2)
        try:
            distributor = TorchDistributor(
                workers, local_mode=False, use_gpu=str(device).startswith("cuda")
            )
            distributor.logger.setLevel(logging.WARNING)
            outcome: T | Exception = distributor.run(_on_executor, member, Path.cwd(), sys.path)
        except Exception as error:  # Spark tells causes apart only in the text
            if re.search("SPARK-24819|BarrierJobSlotsNumberCheckFailed", str(error)):
                raise _too_few_slots(workers) from None
            if missing := re.search(r"No module named '([\w.]+)'", str(error)):
                raise InputError(
                    f"Spark's executors lack {missing[1]}. "
                    "Install subspan[spark] in the Python of PYSPARK_PYTHON."
                ) from None
            raise RunError(
                f"The Spark job failed: {str(error).strip().splitlines()[0][:300]} "
                "Run the same command again to continue from the last checkpoint."
            ) from error
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _on_executor(member: Callable[[], T], folder: Path, import_paths: list[str]) -> T | Exception:
    """Let paths mean what they do on the driver, and hand failures back as they are."""
    sys.path += [path for path in import_paths if path not in sys.path]
    logging.basicConfig(format="%(message)s")
    try:
        with suppress(FileNotFoundError):
            os.chdir(folder)
        return member()
    except (InputError, RunError, OSError) as error:
        return error


def _local_slots(master: str) -> int | None:
    """Return the slots of a master on this machine, which its name gives away."""
    if cluster := re.fullmatch(r"local-cluster\[ *(\d+) *, *(\d+) *,.*\]", master):
        return int(cluster[1]) * int(cluster[2])
    local = re.fullmatch(r"local(?:\[(\d+|\*).*\])?", master)
    if not local:
        return None
    return os.cpu_count() if local[1] == "*" else int(local[1] or 1)


def _too_few_slots(workers: int) -> InputError:
    return InputError(
        f"Spark has too few slots to run {workers} workers at once. "
        "Lower --workers, or give Spark more executor cores."
    )


@contextmanager
def _session(master: str) -> Iterator[Any]:
    """Yield the caller's session, or else one that lasts for the block."""
    import pyspark
    from pyspark.sql import SparkSession

    if session := SparkSession.getActiveSession():
        if session.sparkContext.master != master:
            raise InputError(
                f"The Spark session has the master {session.sparkContext.master}. "
                "Give that as spark."
            )
        yield session
        return
    java = Path(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    if not shutil.which(java):
        raise InputError(
            "Spark needs Java 17 or newer, and none was found. Install it, or set JAVA_HOME."
        )
    if master.startswith("local"):
        os.environ.setdefault("SPARK_HOME", str(Path(pyspark.__file__).parent))
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    try:
        # Only after this does SparkConf hold what spark-submit was told.
        pyspark.SparkContext._ensure_initialized()
        settings = pyspark.SparkConf().setMaster(master).setIfMissing("spark.app.name", "subspan")
        for key, value in _UNLESS_SET.items():
            settings.setIfMissing(key, value)
        session = SparkSession.builder.config(conf=settings).getOrCreate()
    except Exception as error:
        cause = " ".join(str(error).strip().splitlines()[:2])[:300]
        raise InputError(
            f"Spark cannot start with the master {master}: {cause} Check that, and Java's version."
        ) from None
    try:
        yield session
    finally:
        session.stop()
