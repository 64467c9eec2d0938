"""The places where people run subspan: shared disks, job schedulers, forks, terminals and logs."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from graphs import learnable_facts, write_facts

from subspan import InputError, Progress, kg
from subspan.cli import meter, output
from subspan.kg.members.embeddings.task import GraphTask
from subspan.runtime import clock, machine

FACTS = learnable_facts(20)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    kg.train([*FACTS, ("Győr", "\x1b[2Jr", "n1")], folder, epochs=2)
    return folder


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("mask", [0o022, 0o077])
def test_a_runs_files_follow_the_umask(mask, tmp_path):
    before = os.umask(mask)
    try:
        kg.train(FACTS, tmp_path / "run", epochs=1)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "run").glob("[a-z]*")} == {0o666 & ~mask}


@pytest.mark.parametrize("name", ["run.json", "data.safetensors", "weights"])
def test_a_lack_of_permission_is_not_called_damage(name, run, monkeypatch):
    def open_unless_denied(path, *arguments, real=Path.open, **options):  # the tests may run as root
        if path.name.startswith(name):
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_denied)
    with pytest.raises(InputError, match=r"^Cannot read .*: permission denied\. Ask its owner[^-]*-R"):
        kg.load(run)


def test_what_a_kill_left_is_removed_by_the_next_run(tmp_path):
    kg.train(FACTS, tmp_path, epochs=1)
    for name in (".tmpAb3xYz", "data.safetensors.partial", ".tmp-of-mine"):
        (tmp_path / name).write_text("x")
    kg.train(FACTS, tmp_path, epochs=1)
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_size == 1] == [".tmp-of-mine"]


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/job/step\n", "job/memory.max": "1000", "job/step/memory.max": "max"}
        | {"job/step/cpu.max": "50000 100000", "cpu.max": "max 100000"},
        {"proc/self/cgroup": "3:cpu,cpuacct:/job\n2:memory:/job/step\n", "memory/job/memory.limit_in_bytes": "1000"}
        | {"cpu,cpuacct/job/cpu.cfs_quota_us": "100000", "cpu,cpuacct/job/cpu.cfs_period_us": "100000"}
        | {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
    ],
    ids=["nested", "version 1"],
)
def test_a_cgroups_limits_are_honoured(files, tmp_path, monkeypatch):
    for name, content in files.items():
        path = tmp_path / ("" if name.startswith("proc") else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n" * (not content.endswith("\n")))
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    assert (machine.usable_cores(), machine.memory_bytes()) == (1, 1000)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_child_works_or_says_to_use_spawn(run):
    program = f"""
import multiprocessing, subspan
from subspan.kg import score
def ask():
    try:
        return score({str(run)!r}, {FACTS[:2]}).height
    except subspan.RunError as error:
        return "spawn" in str(error)
def in_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(ask)
print(in_child(), ask(), in_child())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=100) == "2 2 True\n"


def test_redirected_output_is_utf8_in_any_locale(tmp_path):
    path = write_facts(tmp_path / "f.tsv", [("Győr", "in", "Magyarország")])
    command = [sys.executable, "-m", "subspan", "kg", "inspect", path, "--triples"]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}) == path.read_bytes()


def test_no_message_holds_a_terminals_codes(run, cli, tmp_path):
    (tmp_path / "f.tsv").write_text("a\x1b[2J\tr\tb\t1\na\x1b[2J\tr\tb\t0\n")
    for outcome in (
        cli("kg", "predict", run, "--head", "n1", "--relation", "zzz"),
        cli("kg", "inspect", tmp_path / "f.tsv"),
        cli("kg", "inspect", tmp_path / "\x1b[2J.tsv"),
    ):
        assert ("\x1b" in outcome.out + outcome.err, "\\x1b[2J" in outcome.err) == (False, True)


def test_the_first_validation_is_not_charged_to_the_budget(tmp_path, monkeypatch):
    spent = []

    def slow_at_first(task, split, evaluate=GraphTask.evaluate):
        spent[:] = [1000]
        return evaluate(task, split)

    monkeypatch.setattr(GraphTask, "evaluate", slow_at_first)
    monkeypatch.setattr(clock, "now", lambda: sum(spent))
    result = kg.train(FACTS, tmp_path, budget=2, epochs=3)
    assert (result.reason, result.epochs) == ("epochs", 3)


def test_untrained_weights_are_not_served_silently(tmp_path, cli):
    facts = write_facts(tmp_path / "f.tsv", FACTS)
    assert "starting weights" in cli("kg", "train", facts, "--out", tmp_path / "run", "--budget", "0.0000001").err
    assert "random" in cli("kg", "predict", tmp_path / "run", "--head", "n1", "--relation", "plus1").err


def test_each_stage_reports(tmp_path, cli, monkeypatch):
    labels = set()
    monkeypatch.setattr(meter.Meter, "__call__", lambda _, progress: labels.add(progress.label))
    cli("kg", "train", write_facts(tmp_path / "f.tsv", FACTS), "--out", tmp_path / "run", "--epochs", 1)
    assert labels >= {
        "Reading f.tsv",
        "Splitting",
        "Indexing",
        "Validating",
        "Ranking by frequency",
        "Ranking",
        "Saving",
    }


def test_a_step_that_reports_nothing_is_still_shown_and_no_rate_is_negative(capsys, monkeypatch):
    monkeypatch.setattr(meter, "SECONDS_BETWEEN_LINES", 0.001)
    shown = ""
    with output.working() as on_progress:
        for done in (900, 1000, 10):
            on_progress(Progress("Ranking", done, 2000))
        capsys.readouterr()
        for _ in range(10_000):
            if (shown := shown + capsys.readouterr().err).count("so far") < 2:
                time.sleep(0.001)
    assert shown.count("so far") >= 2
    assert "-" not in shown
