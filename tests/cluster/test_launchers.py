"""Real processes: the command's own workers, and torchrun's."""

import json
import subprocess
import sys

import psutil
import pytest
from runs import EXAMPLES, dies, wait_for_checkpoint

from subspan import InputError, kg
from subspan.kg.families.plan import origin_of
from subspan.runs.folder import RunFolder

WORLD = EXAMPLES / "world.tsv"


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
def test_partitioned_workers_that_are_killed_end_with_the_same_bits(spawn, tmp_path):
    options = {"epochs": 6, "partitions": 5, "settings": {"outer.every": 3}}
    unbroken = kg.train(WORLD, tmp_path / "unbroken", workers=2, **options)
    assert unbroken.test["mrr"] > 0.9 * kg.train(WORLD, tmp_path / "one", **options).test["mrr"]
    flags = "--epochs=6", "--partitions=5", "--workers=2", "--set=outer.every=3", "--set=train.checkpoint_every=0"
    process = spawn("kg", "train", WORLD, "--out", tmp_path / "run", *flags)
    wait_for_checkpoint(process, tmp_path / "run", 80)
    psutil.Process(process.pid).children()[0].kill()
    assert process.wait(60) == 1
    assert kg.train(WORLD, tmp_path / "run", workers=2, **options).weights_sha256 == unbroken.weights_sha256
    assert not (tmp_path / "run" / ".scratch").exists()


def test_a_run_folder_does_not_choose_where_its_update_runs(tmp_path):
    kg.train(WORLD, tmp_path, epochs=0)
    description = json.loads((tmp_path / "run.json").read_text())
    description["settings"]["train"] |= {"spark": "local[2]", "workers": 2}
    (tmp_path / "run.json").write_text(json.dumps(description))
    assert not {"spark", "workers"} & origin_of(RunFolder(tmp_path), {})["train"].keys()
    with pytest.raises(InputError, match="workers"):
        kg.evaluate(tmp_path, workers=0)
