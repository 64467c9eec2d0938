"""What test_spark.py submits: the example, and then jobs that fail. It notes what it sees."""

import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

import subspan
from subspan.cluster import relay
from subspan.cluster.launch import Placement, launch

spark = SparkSession.builder.getOrCreate()
labels, addresses = set(), set()


def look(progress):
    labels.add(progress.label)
    for process in (jvm := psutil.Process().parent(), *jvm.children(recursive=True)):
        try:
            addresses.update(each.laddr.ip for each in process.net_connections() if each.status == "LISTEN")
        except psutil.NoSuchProcess:
            continue


def no_collect(*_):
    raise AssertionError("The facts were collected.")


def fail(group, on_progress):
    if group.rank:
        raise ZeroDivisionError("worker 1 divides by zero")
    group.gather(0)


def error_of(work):
    try:
        launch(work, Placement(spark=spark), out="other")
    except (subspan.InputError, subspan.RunError) as error:
        return str(error)


frame = type(spark.range(1))
frame.toArrow = frame.toPandas = frame.toLocalIterator = no_collect
subspan.kg.train = partial(subspan.kg.train, on_progress=look)
sys.argv = [sys.argv[1], "facts", "run", "3", "4"]
runpy.run_path(sys.argv[0])
with ThreadPoolExecutor(1) as thread:  # in which Spark has no active session
    failure = thread.submit(error_of, fail).result()
is_alive = spark.sparkContext._jsc is not None
seen = {"labels": [*labels], "addresses": [*addresses], "failure": failure, "is_alive": is_alive}
# To the executors, the driver's file is as absent as it would be on another machine's own disk.
Path.touch = relay.Relay.pass_on = lambda *_: None
Path("seen.json").write_text(json.dumps(seen | {"unshared": error_of(fail)}))
