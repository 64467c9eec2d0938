"""Real processes: the command's own workers, torchrun's and Spark's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from runs import EXAMPLES, dies, wait_for_checkpoint

from subspan import InputError, kg
from subspan.kg.plan import origin_of
from subspan.runs.folder import RunFolder

WORLD = EXAMPLES / "world.tsv"
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    return kg.train(WORLD, tmp_path_factory.mktemp("two"), epochs=20, workers=2).weights_sha256


@pytest.mark.slow
def test_workers_die_with_their_parent(spawn, tmp_path):
    process = spawn("train", EXAMPLES / "regression.toml", "--out", tmp_path, "--workers", 2, "--epochs", 10**6)
    wait_for_checkpoint(process, tmp_path, 0)
    (child,) = psutil.Process(process.pid).children()
    process.kill()
    assert "Traceback" not in process.communicate(timeout=30)[1]  # the child holds the pipe open while it lives
    assert dies(child)


@pytest.mark.slow
def test_a_worker_killed_under_torchrun_restarts_and_ends_the_same(two_workers, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher += ["--nproc-per-node=2", "--max-restarts=1", "-m", "subspan", "kg", "train", WORLD, "--out", tmp_path]
    launcher += ["--epochs=20", "--set=train.checkpoint_every=0", "--json"]
    with subprocess.Popen(launcher, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_checkpoint(process, tmp_path, 200)
            early = (tmp_path / "metrics.jsonl").read_text().splitlines()[:4]
            psutil.Process(process.pid).children()[-1].kill()
            out, err = process.communicate(timeout=200)
        finally:
            process.terminate()
    assert process.returncode == 0, err
    assert "exitcode: -9" in err
    assert (json.loads(out)["status"], json.loads(out)["weights_sha256"]) == ("finished", two_workers)
    assert (tmp_path / "metrics.jsonl").read_text().splitlines()[:4] == early  # with its times: it went on


@pytest.mark.slow
@needs_java
def test_spark_submit_with_a_dataframe_gives_the_weights_of_local_workers(two_workers, tmp_path):
    pyspark = pytest.importorskip("pyspark")
    home = Path(pyspark.__file__).parent
    environment = os.environ | {"SPARK_HOME": home, "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # short-lived JVMs start sooner
    kg.read(WORLD).write_parquet(tmp_path / "facts")
    command = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"]
    command += [EXAMPLES / "on_spark.py", "facts", "run", "20"]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-3000:]
    assert kg.load(tmp_path / "run").weights_sha256 == two_workers


def test_what_spark_lacks_is_named(tmp_path, monkeypatch, cli):
    pytest.importorskip("pyspark")
    command = "kg", "train", WORLD, "--out", tmp_path, "--spark", "local-cluster[2,1,1024]"
    assert "too few slots to run 3 workers" in cli(*command, "--workers", 3).err
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "needs Java 17" in cli(*command).err
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert "pip install 'subspan[spark]'" in cli(*command).err


def test_a_run_folder_does_not_choose_where_its_update_runs(tmp_path):
    kg.train(WORLD, tmp_path, epochs=0)
    description = json.loads((tmp_path / "run.json").read_text())
    description["settings"]["train"] |= {"spark": "local[2]", "workers": 2}
    (tmp_path / "run.json").write_text(json.dumps(description))
    assert not {"spark", "workers"} & origin_of(RunFolder(tmp_path), {})["train"].keys()
    with pytest.raises(InputError, match="workers"):
        kg.evaluate(tmp_path, workers=0)
