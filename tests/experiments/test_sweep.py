"""Sweeps: each run is trained once, however the sweep is interrupted, extended or shared."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from runs import EXAMPLES, dies, records, snapshot

import subspan
from subspan import InputError
from subspan.experiments import cells
from subspan.experiments.grid import read_grid
from subspan.experiments.results import Sweep, SweepFolder, SweepRun, at_equal_time
from subspan.runs.settings import merge

SMALL = {"task": {"name": "regression", "samples": 500, "hidden": [8]}, "train": {"epochs": 4, "threads": 1}}
GRID = """
[task]
name = "regression"
samples = 2000
hidden = [8]
[train]
epochs = 12
threads = 1
checkpoint_every = 0.05
[grid]
"optimizer.lr" = [0.02, 50, 0.05]
seeds = 2
"""


def outcomes(runs):
    return [(run["settings"], run["valid"], run["test"], Path(run["folder"]).name) for run in runs]


def test_product_zip_and_list():
    grid = {
        "a": {"x": [1, 2]},
        "zip": {"b.x": [3, 4], "b.y": [5, 6]},
        "list": [{"c.x": 7}, {"c": {"y": 8}}],
        "seeds": [9],
    }
    found = read_grid({"grid": grid}, None).cells
    expected = [
        {"a.x": a, "b.x": b, "b.y": b + 2, **c, "train.seed": 9}
        for a in (1, 2)
        for b in (3, 4)
        for c in ({"c.x": 7}, {"c.y": 8})
    ]
    assert found == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"grid": {"optimizer.lrr": [1]}}, "no option 'lrr'. Did you mean 'lr'"),
        ({"grid": {"outer.history": [1, 65]}}, "Bad value 65 for outer.history"),
        ({"grid": {"optimizer.momentum": [0.5, -1]}}, "refuses the options"),
        ({"grid": {"task.data": ["nowhere.csv"]}}, "does not exist"),
        ({"grid": {"train.epochs": [1, 2]}}, "train.epochs cannot vary"),
        ({"grid": {"optimizer.lr": 0.1}}, "Give a list"),
        ({"grid": {"seed": 3}}, "Did you mean 'seeds'"),
        ({"grid": {"seeds": 2, "train.seed": [1]}}, "varies train.seed twice"),
        ({"grid": {"seeds": 10**12}}, "Give from 1 to 10,000"),
        ({"grid": {"zip": {"a.b": [1], "a.c": [1, 2]}}}, "one length"),
        ({"search": {"optimizer.lr": {"low": 0, "high": 1, "log": True}}}, "over 0 with log"),
        ({"search": {"outer.history": {"low": 0, "high": 99}}}, "Bad value 99"),
        ({"search": {"train.batch_size": {"low": 25, "high": 200.0}}}, "valid integer"),
        ({"grid": {"stop.metric": ["los"]}}, "Did you mean 'loss'"),
        ({}, "Give either"),
    ],
)
def test_a_bad_grid_is_refused(table, message, tmp_path):
    with pytest.raises(InputError, match=message):
        cells.plan(read_grid(SMALL | table, None), SweepFolder(tmp_path), force=False)


def test_a_runs_identity_is_what_can_change_its_result():
    def name(*changes):
        return cells.name_of(cells.resolve(merge(SMALL, *changes)))

    assert name() == name({"train": {"epochs": 9, "threads": 2, "workers": 1, "batch_size": 100}, "optimizer.lr": 0.02})
    linear = {"schedule.name": "linear"}
    others = {"train.workers": 2}, {"train.seed": 1}, {"task.samples": 501}, linear, linear | {"train.epochs": 9}
    assert len({name(), *map(name, others)}) == 6


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("grids/*.toml")), ids=lambda path: path.stem)
def test_the_example_grids_are_sound(path, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert len(cells.plan(read_grid(path, None), SweepFolder(tmp_path), force=False)[2]) > 1


def test_selection_is_on_validation_and_by_the_mean():
    def run(rate, seed, valid, status="finished"):
        return SweepRun({"lr": rate, "train.seed": seed}, status, "", {"loss": valid}, {"loss": -valid})

    runs = [run(1, 0, 0.0), run(1, 1, 9.0, "failed"), run(2, 0, 1.0), run(2, 1, 7.0), run(3, 0, 2.0), run(3, 1, 4.0)]
    sweep = Sweep.of(runs, "loss", "min")
    assert [own.valid["loss"] for own in sweep.runs] == [0, 1, 2, 4, 7, 9]
    assert [group["settings"]["lr"] for group in sweep.groups] == [3, 2, 1]
    assert sweep.groups[0]["test"] == pytest.approx({"mean": -3, "std": 2**0.5})


@pytest.mark.slow
def test_a_sweep_that_is_killed_shared_and_extended_ends_like_an_unbroken_one(spawn, cli, tmp_path):
    (grid := tmp_path / "grid.toml").write_text(GRID)
    outcome = cli("sweep", grid, "--out", tmp_path / "whole", "--json")
    whole = outcome.json["runs"]
    assert [run["status"] for run in whole] == ["finished"] * 4 + ["failed"] * 2
    assert "optimizer.lr=50 train.seed=0 failed. Training diverged" in outcome.err
    alone = subspan.train(merge(read_grid(grid, None).base, whole[0]["settings"]), tmp_path / "alone")
    assert alone.test == whole[0]["test"]

    grid.write_text(GRID.replace("[0.02, 50, 0.05]", "[0.05, 0.02]"))
    process, out = spawn("sweep", grid, "--out", tmp_path / "broken"), tmp_path / "broken"
    while not list(out.glob("runs/*/result.json")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    children = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=30)
    assert all(map(dies, children))
    assert 1 <= len(kept := list(out.glob("runs/*/result.json"))) < 4

    grid.write_text(GRID)
    pair = [spawn("sweep", grid, "--out", out, "--json", "--jobs", 1) for _ in range(2)]
    both = [json.loads(own.communicate(timeout=120)[0])["runs"] for own in pair]
    assert outcomes(both[0]) == outcomes(both[1]) == outcomes(whole)
    assert sum(run["status"] == "finished" for runs in both for run in runs) == 4 - len(kept)

    before = {run: snapshot(run) for run in out.glob("runs/*")}
    assert "4 already finished, 2 failed" in cli("sweep", grid, "--out", out, "--jobs", 1).out
    assert cli("sweep", grid, "--out", out, "--epochs", 13, "--dry-run").out.count("resume") == 4
    assert {run: snapshot(run) for run in out.glob("runs/*")} == before
    assert "4 finished" in cli("sweep", grid, "--out", out, "--force", "--epochs", 1).out
    assert len(records(Path(both[0][0]["folder"]), "epoch")) == 2


@pytest.mark.slow
def test_a_run_whose_process_dies_stops_no_other(tmp_path, monkeypatch):
    (tmp_path / "fragile.py").write_text(
        "import os, torch, subspan\n"
        "def task(dies):\n"
        "    loss = lambda model, x: os._exit(9) if dies else model(x).square().mean()\n"
        "    return subspan.Problem(torch.nn.Linear(1, 1), loss, torch.ones(4, 1), valid=torch.ones(4, 1))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    sweep = subspan.sweep({"task.name": "fragile:task", "grid": {"task.dies": [True, False]}}, tmp_path / "out", jobs=1)
    assert [(run.settings["task.dies"], run.status) for run in sweep.runs] == [(False, "finished"), (True, "failed")]
    with pytest.raises(InputError, match="not a sweep's folder"):
        subspan.sweep(SMALL | {"grid": {"seeds": 1}}, tmp_path)


@pytest.mark.slow
def test_a_search_prunes_and_extends_exactly(tmp_path):
    def search(out, trials):
        space = {"trials": trials, "optimizer.lr": {"low": 1e-5, "high": 0.2, "log": True}, "task.hidden": [[4], [8]]}
        return subspan.sweep(SMALL | {"search": space}, tmp_path / out, jobs=1).runs

    whole, first, extended = search("a", 12), search("b", 7), search("b", 12)
    assert [(run.settings, run.valid) for run in extended] == [(run.settings, run.valid) for run in whole]
    assert sum(run.status == "already_finished" for run in extended) == sum(run.status == "finished" for run in first)
    assert whole[0].settings["optimizer.lr"] > 0.01
    assert whole[-1].status == "pruned"
    assert len(records(Path(whole[-1].folder), "epoch")) < 5


def test_the_sweeps_own_process_does_without_torch():
    program = "import sys, subspan.cli.sweeps; subspan.sweep; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_at_equal_time_a_slow_run_counts_only_as_far_as_it_had_come(tmp_path):
    def run(name, seconds, losses):
        (tmp_path / name).mkdir()
        lines = [
            {"event": "epoch", "epoch": i, "seconds": i * seconds / 2, "valid": {"loss": loss}}
            for i, loss in enumerate(losses)
        ]
        (tmp_path / name / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return SweepRun({"rule": name}, "finished", str(tmp_path / name), {"loss": losses[-1]}, {"loss": 0}, seconds, 2)

    def table(sweep):
        return [(g["settings"]["rule"], g["valid"]["mean"], g["train_seconds"]["mean"]) for g in sweep.groups]

    sweep = Sweep.of([run("quick", 4, [9, 5, 3]), run("slow", 8, [9, 4, 1])], "loss", "min")
    assert table(sweep) == [("slow", 1, 8), ("quick", 3, 4)]
    assert table(at_equal_time(sweep)) == [("quick", 3, 4), ("slow", 4, 4)]
    late = Sweep.of([*sweep.runs, run("late", 20, [9, 2, 1])], "loss", "min")
    assert table(at_equal_time(late))[-1] == ("late", None, 4)
