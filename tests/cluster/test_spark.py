"""Spark: a real cluster of two executors, and the advice for those that cannot be had here."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import polars as pl
import pytest
from packaging.requirements import Requirement
from runs import EXAMPLES

from subspan import InputError, kg
from subspan.cluster.launch import Placement
from subspan.cluster.spark_session import cause_in, check_settings, local_slots

pyspark = pytest.importorskip("pyspark")
WORLD = EXAMPLES / "world.tsv"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_on_two_executors(tmp_path):
    facts = kg.read(WORLD).with_columns(negated=False)
    odd = [("cafe\u0301", "r", "Spain", False), ("café", "r", "\U0001f600", False), ("\uff21", "r", "Spain", True)]
    pl.concat([facts, facts[:9], pl.DataFrame(odd, facts.schema, orient="row")]).write_parquet(tmp_path / "facts")
    local = kg.train(tmp_path / "facts", tmp_path / "local", epochs=3, workers=2, partitions=4)
    home = Path(pyspark.__file__).parent
    environment = os.environ | {"SPARK_HOME": home, "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # short-lived JVMs start sooner
    command = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]"]
    command += ["--conf", "spark.sql.shuffle.partitions=3", "--conf", "spark.sql.adaptive.enabled=false"]
    command += [Path(__file__).with_name("spark_driver.py"), EXAMPLES / "on_spark.py"]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert kg.load(tmp_path / "run").weights_sha256 == local.weights_sha256
    assert kg.load(tmp_path / "run").graph.fingerprint() == kg.load(tmp_path / "local").graph.fingerprint()
    assert "Training" in seen["labels"]
    assert seen["addresses"] and all(address.endswith("127.0.0.1") for address in seen["addresses"])
    assert "ZeroDivisionError: worker 1 divides by zero" in seen["failure"]
    assert seen["is_alive"], "a job from another thread stopped the user's session"
    assert "does not share" in seen["unshared"] and "NFS" in seen["unshared"]


def test_what_spark_lacks_is_named(tmp_path, monkeypatch, cli):
    command = "kg", "train", WORLD, "--out", tmp_path, "--spark", "local-cluster[2,1,1024]"
    assert "too few slots to run 3 workers" in cli(*command, "--workers", 3).err
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "needs Java 17" in cli(*command).err
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert "pip install 'subspan[spark]'" in cli(*command).err


def test_it_is_said_what_to_set(caplog):
    yarn = {"spark.master": "yarn", "spark.executor.cores": "4", "spark.task.cpus": "2", "spark.executor.memory": "8g"}
    with pytest.raises(InputError, match=r"spark\.dynamicAllocation\.enabled=false"):
        check_settings(yarn | {"spark.dynamicAllocation.enabled": "True"}, Placement(), 0)
    with pytest.raises(InputError, match=r"spark\.task\.resource\.gpu\.amount=1"):
        check_settings(yarn, Placement(device="cuda"), 0)
    check_settings(yarn, Placement(threads=4), 3 * 2**30)
    assert "spark.task.cpus=4" in caplog.text
    assert "that is 819 MB" in caplog.text and "spark.executor.memoryOverhead=6144m" in caplog.text
    caplog.clear()
    check_settings(yarn | {"spark.executor.memoryOverhead": "6G"}, Placement(threads=2), 3 * 2**30)
    assert not caplog.text


def test_a_task_may_have_a_fraction_of_a_core(caplog):
    half = {"spark.master": "yarn", "spark.executor.cores": "2", "spark.task.cpus": "0.5"}
    check_settings(half, Placement(), 0)
    assert "takes 1 thread(s), and Spark reserves 0.5. Set spark.task.cpus=1" in caplog.text
    assert "spark.executor.memoryOverhead=4096m" in caplog.text
    assert local_slots("local[2]", half) == 4
    assert local_slots("local[1]", {"spark.task.cpus": "0.1"}) == 10
    assert local_slots("local-cluster[2,4,1024]", {"spark.task.cpus": "1.5"}) == 4


def test_the_extra_asks_for_the_pyarrow_that_pyspark_needs():
    def pyarrow_in(lines):
        return next(each.specifier for each in map(Requirement, lines) if each.name == "pyarrow")

    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]
    (ours,) = pyarrow_in(project["optional-dependencies"]["spark"])
    assert ours.version in pyarrow_in(metadata.requires("pyspark"))


def test_the_cause_of_a_failed_job_is_found():
    start = "An error occurred while calling z:collectAndServe.\n: org.apache.spark.SparkException: Job aborted"
    python = ": Traceback (most recent call last):\n  File 'x.py'\n    raise KeyError(1)\nKeyError: 1\n\n\tat a.b(c)"
    assert cause_in(start + python) == "KeyError: 1"
    lost = "ExecutorLostFailure (executor 1 exited) Reason: Container killed by YARN for exceeding memory limits"
    assert cause_in(f"{start}: {lost}\n\tat a.b(c)") == lost
    assert cause_in(start) == "org.apache.spark.SparkException: Job aborted"
