"""The command: what it prints where, its exit codes, and real processes that are killed."""

import json
import os
import signal
import subprocess
import sys

import pytest
from runs import EXAMPLES, records, wait_for_checkpoint

METRICS = {"mrr", "mr", "hits@1", "hits@3", "hits@10", "queries"}
WORLD = EXAMPLES / "world.tsv"


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["kg", "train", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "subspan", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "subspan" in done.stdout
    assert imported & {"typer", "torch", "numba", "polars"} == {"typer"}


def test_the_main_job_in_json(cli, tmp_path):
    train = ("kg", "train", WORLD, "--out", tmp_path, "--epochs", 3, "--set", "task.dim=32", "--json")
    result = cli(*train).json
    assert (result["status"], result["reason"], result["epochs"]) == ("finished", "epochs", 3)
    assert set(result["test"]) == METRICS
    assert cli(*train).json == result | {"status": "already_finished"}

    report = cli("kg", "evaluate", tmp_path, "--json").json
    assert report["ranking"]["filtered"]["both"] == result["test"]
    assert report["baseline"] == result["baseline"]
    assert set(report["ranking"]) == {"raw", "filtered", "raw_typed", "filtered_typed"}

    answers = cli("kg", "predict", tmp_path, "--queries", EXAMPLES / "world-queries.tsv", "--top", 2, "--json").json
    assert [(answer["query"], answer["rank"]) for answer in answers[:3]] == [(0, 1), (0, 2), (1, 1)]
    assert answers[0]["score"] >= answers[1]["score"]


def test_names_are_printed_as_text(cli, tmp_path):
    (tmp_path / "facts.tsv").write_text("a\tr\t[red]b\x1b[2J\nc\tr\td\n")
    assert cli("kg", "train", tmp_path / "facts.tsv", "--out", tmp_path / "run", "--epochs", 1).code == 0
    assert "[red]b\\x1b[2J" in cli("kg", "predict", tmp_path / "run", "--head", "c", "--relation", "r").out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["kg", "train", "missing.tsv"], 2, "missing.tsv does not exist"),
        (["kg", "train", WORLD, "--set", "dim"], 2, "section.key=value"),
        (["kg", "train", WORLD, "--budget", "soon"], 2, "Write it like 90s"),
        (["kg", "train", WORLD, "--device", "cuda:99"], 2, "not available"),
        (["kg", "train", WORLD, "--threads", "0"], 2, "threads is 0"),
        (["train", EXAMPLES / "regression.toml", "--set", "optimizer.name=adamm"], 2, "Did you mean 'adam'"),
        (["train", EXAMPLES / "regression.toml", "--set", "optimizer.momentun=0"], 2, "Did you mean 'momentum'"),
        (["train", EXAMPLES / "regression.toml", "--set", "task.hiden=[3]"], 2, "Did you mean 'hidden'"),
        (["train", EXAMPLES / "regression.toml", "--set", "optimizer.lr=50"], 1, "diverged"),
    ],
)
def test_a_failure_is_one_message_and_an_exit_code(arguments, code, message, cli, tmp_path):
    outcome = cli(*arguments, "--out", tmp_path / "run", "--json")
    assert (outcome.code, outcome.out) == (code, "")
    assert message in outcome.err
    assert (tmp_path / "run").exists() == (code == 1)


@pytest.mark.slow
def test_a_graph_run_killed_with_an_empty_kernel_cache_resumes_to_the_same_weights(cli, spawn, tmp_path):
    train = ("kg", "train", WORLD, "--epochs", 12, "--set", "train.checkpoint_every=0.02", "--json", "--out")
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    process = spawn(*train, tmp_path / "killed", "--threads", 2, **cache)
    wait_for_checkpoint(process, tmp_path / "killed", 30)
    process.kill()
    compiled = [line for line in process.communicate()[1].splitlines() if "Compiling" in line]
    out, err = spawn(*train, tmp_path / "killed", "--threads", 1, **cache).communicate()
    assert compiled
    assert not any(line in err for line in compiled)
    resumed, unbroken = json.loads(out), cli(*train, tmp_path / "unbroken").json
    assert (resumed["status"], resumed["weights_sha256"]) == ("finished", unbroken["weights_sha256"])


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs these signals")
def test_a_model_run_survives_every_signal(cli, spawn, tmp_path):
    settings = ["train.checkpoint_every=0.05", "gradient.accumulate=3", "gradient.noise=0.001", "schedule.name=cosine"]
    flags = [f"--set={setting}" for setting in settings]
    train = ("train", EXAMPLES / "regression.toml", "--epochs", 60, *flags, "--json", "--out")
    for number, code, step in [(signal.SIGKILL, -9, 100), (signal.SIGINT, 130, 700), (signal.SIGTERM, 143, 1300)]:
        process = spawn(*train, tmp_path / "broken")
        wait_for_checkpoint(process, tmp_path / "broken", step)
        process.send_signal(number)
        said = process.communicate()[1]
        assert "Traceback" not in said
        assert process.returncode == code
        assert ("Continuing from the checkpoint" in said, "Stopped." in said) == (code > 0, code > 0)
    resumed, unbroken = (cli(*train, tmp_path / name).json for name in ("broken", "unbroken"))
    assert (resumed["status"], resumed["weights_sha256"]) == ("finished", unbroken["weights_sha256"])
    assert records(tmp_path / "broken", "step") == records(tmp_path / "unbroken", "step")


def test_running_out_of_memory_is_one_message(cli, tmp_path):
    (config := tmp_path / "huge.toml").write_text('[task]\nname = "regression"\nhidden = [10_000_000_000_000]\n')
    outcome = cli("train", config, "--out", tmp_path / "run")
    assert (outcome.code, outcome.err.startswith("Error: out of memory. Lower")) == (1, True)


@pytest.mark.slow
def test_nothing_that_a_task_prints_gets_into_the_json(spawn, tmp_path):
    (tmp_path / "talkative.py").write_text(
        "import ctypes, os, subspan, torch\n"
        "def task():\n"
        "    print('from Python'), os.system('echo from a child'), ctypes.CDLL(None).puts(b'from C')\n"
        "    return subspan.Problem(torch.nn.Linear(1, 1), torch.nn.MSELoss(), (torch.ones(4, 1), torch.ones(4, 1)))\n"
    )
    (config := tmp_path / "task.toml").write_text('[task]\nname = "talkative:task"\n')
    out, err = spawn("train", config, "--out", tmp_path / "run", "--epochs", 1, "--json").communicate()
    assert json.loads(out)["status"] == "finished"
    assert {"from Python", "from a child", "from C"} <= set(err.splitlines())


DISK_FULL = (
    "Error: Cannot write standard output: No space left on device. "
    "Free some space, raise the limit, or write to another disk.\n"
)


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return writer


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("destination", "message"),
    [(closed_pipe, ""), (lambda: os.open("/dev/full", os.O_WRONLY), DISK_FULL)],
    ids=["a reader that has left", "a full disk"],
)
def test_a_result_that_cannot_be_written_is_at_most_one_message(destination, message, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with os.fdopen(destination(), "w") as out:
        command = [sys.executable, "-m", "subspan", "--version"]
        ended = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True)
    assert (ended.stderr, ended.returncode) == (message, 1)
