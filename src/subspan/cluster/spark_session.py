"""Spark's session: start one, say what to set in it, and explain its errors."""

import logging
import math
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from subspan.cluster.placement import Placement
from subspan.runtime.errors import InputError, RunError

log = logging.getLogger(__name__)
_SLOT_CHECK = "spark.scheduler.barrier.maxConcurrentTasksCheck"
_DYNAMIC = "spark.dynamicAllocation.enabled"
_OVERHEAD = "spark.executor.memoryOverhead"
_CPUS = "spark.task.cpus"
_GPUS = "spark.task.resource.gpu.amount"
_UNLESS_SET = {
    # Left alone, Spark waits ten minutes for slots that may never come.
    f"{_SLOT_CHECK}.interval": "1s",
    f"{_SLOT_CHECK}.maxFailures": "60",
    "spark.log.level": "ERROR",
}
_MIB = 2**20
_LEAST_BYTES = 1024 * _MIB  # of a worker, with torch and its libraries


def check_settings(conf: Mapping[str, str], placement: Placement, needed: int) -> None:
    """Refuse what cannot work and warn of what may not. Each worker takes `needed` bytes."""
    master = conf.get("spark.master", "")
    if conf.get(_DYNAMIC, "").lower() == "true" and not re.match(r"local($|\[)", master):
        raise InputError(
            "The workers must all start at once, which Spark's dynamic allocation does not allow. "
            f"Start Spark with --conf {_DYNAMIC}=false and --conf spark.executor.instances=N."
        )
    if str(placement.device).lower().startswith("cuda") and not float(conf.get(_GPUS, 0)):
        raise InputError(
            f"Spark gives its tasks no GPU. Start it with --conf {_GPUS}=1, and with "
            "spark.executor.resource.gpu.amount and spark.executor.resource.gpu.discoveryScript."
        )
    cpus = _task_cpus(conf)
    cores = int(conf.get("spark.executor.cores", 1))
    threads = placement.threads or 1
    if threads > cpus:
        message = "Each worker takes %s thread(s), and Spark reserves %g. Set %s=%s."
        log.warning(message, threads, cpus, _CPUS, threads)
    elif cores > cpus and not placement.threads:
        message = "Each worker gets %g core(s). Fewer workers are quicker, with %s=%s."
        log.info(message, cpus, _CPUS, cores)
    wanted = _overhead_for(conf, needed)
    if wanted > _python_memory(conf):
        log.warning(
            "The workers on an executor need about %s MB, which count against %s, and that is %s "
            "MB. The executor may be killed. Set %s=%sm.",
            *(wanted, _OVERHEAD, _python_memory(conf), _OVERHEAD, wanted),
        )


def _task_cpus(conf: Mapping[str, str]) -> float:
    return float(conf.get(_CPUS, 1))  # since Spark 4.3 it may be a fraction


def _tasks_on(cores: int, conf: Mapping[str, str]) -> int:
    return max(int(cores / _task_cpus(conf)), 1)


def _overhead_for(conf: Mapping[str, str], needed: int) -> int:
    """Return the MiB that an executor's workers take, where containers enforce any limit."""
    if not conf.get("spark.master", "").startswith(("yarn", "k8s")):
        return 0
    tasks = _tasks_on(int(conf.get("spark.executor.cores", 1)), conf)
    return tasks * math.ceil(max(needed, _LEAST_BYTES) / _MIB)


def _python_memory(conf: Mapping[str, str]) -> int:
    heap = _mebibytes(conf.get("spark.executor.memory", "1g"))
    usual = max(int(heap * float(conf.get(f"{_OVERHEAD}Factor", 0.1))), 384)
    overhead = _mebibytes(conf.get(_OVERHEAD, str(usual)))
    return overhead + _mebibytes(conf.get("spark.executor.pyspark.memory", "0"))


def _mebibytes(size: str) -> int:
    """Read one of Spark's sizes, such as 2g."""
    number, unit = re.findall(r"(\d*) *([bkmgtp]?)", size.strip().lower())[0]
    return int(number or 0) * 1024 ** "bkmgtp".index(unit or "m") // _MIB  # type: ignore[no-any-return]


@contextmanager
def explained(workers: int = 0) -> Iterator[None]:
    """Turn the failure of a Spark job into an error that names its cause."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JError, PySparkException) as error:  # Spark tells causes apart only in the text
        if re.search("SPARK-24819|BarrierJobSlotsNumberCheckFailed", str(error)):
            raise too_few_slots(workers) from None
        if missing := re.search(r"No module named '([\w.]+)'", str(error)):
            raise lacking(missing[1]) from None
        raise RunError(
            f"The Spark job failed: {cause_in(str(error))} "
            "Run the same command again to continue from the last checkpoint."
        ) from error


def cause_in(text: str) -> str:
    """Return the line of Spark's message that says most: Python's error, or else the JVM's."""
    lines = [line.strip(" :") for line in text.splitlines() if not re.match(r"\s|$", line)]
    for pattern in (
        r"^[\w.]*(Error|Interrupt)\b.*",
        "ExecutorLostFailure.*",
        r"^[\w.]+Exception: .*",
    ):
        for line in lines:
            if found := re.search(pattern, line):
                return found[0][:500]
    return " ".join(lines[:2])[:500]


def lacking(module: str) -> InputError:
    """Return the error for a module that executors cannot import."""
    return InputError(
        f"Spark's executors lack {module}. Install it, and subspan[spark], in the Python of "
        "PYSPARK_PYTHON."
    )


def running_settings() -> dict[str, str]:
    """Return the settings of the Spark that this process has started, in any thread, or none."""
    import pyspark

    # `getActiveSession` would miss a session of another thread, and a context without a session.
    context = pyspark.SparkContext._active_spark_context
    return dict(context.getConf().getAll()) if context else {}


def local_slots(master: str, conf: Mapping[str, str]) -> int | None:
    """Return the slots of a master on this machine, which its name gives away."""
    if cluster := re.fullmatch(r"local-cluster\[ *(\d+) *, *(\d+) *,.*\]", master):
        return int(cluster[1]) * _tasks_on(int(cluster[2]), conf)
    local = re.fullmatch(r"local(?:\[(\d+|\*).*\])?", master)
    if not local:
        return None
    return _tasks_on((os.cpu_count() or 1) if local[1] == "*" else int(local[1] or 1), conf)


def too_few_slots(workers: int) -> InputError:
    """Return the error for more workers than can run at once."""
    return InputError(
        f"Spark has too few slots to run {workers} workers at once. "
        "Lower `workers`, or give Spark more executor cores."
    )


@contextmanager
def session_for(master: str, placement: Placement, needed: int) -> Iterator[Any]:
    """Yield the caller's session, or else one that lasts for the block."""
    import pyspark
    from pyspark.sql import SparkSession

    if running := running_settings().get("spark.master"):
        if running != master:
            raise InputError(f"The Spark session has the master {running}. Give that as spark.")
        yield SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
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
    # pyspark says this of every session. No table passes through pandas in one that is made here.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    try:
        # Only after this does SparkConf hold what spark-submit was told.
        pyspark.SparkContext._ensure_initialized()
        settings = pyspark.SparkConf().setMaster(master).setIfMissing("spark.app.name", "subspan")
        for key, value in _UNLESS_SET.items():
            settings.setIfMissing(key, value)
        settings.set("spark.ui.showConsoleProgress", "false")  # it would garble our own
        settings.set(_DYNAMIC, "false")  # which a cluster's defaults often turn on
        if placement.threads and not master.startswith("local"):
            settings.setIfMissing(_CPUS, str(placement.threads))
            settings.setIfMissing("spark.executor.cores", str(placement.threads))
        if (wanted := _overhead_for(dict(settings.getAll()), needed)) and not settings.get(
            _OVERHEAD
        ):
            settings.set(_OVERHEAD, f"{wanted}m")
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
