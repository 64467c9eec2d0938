"""A task whose losses are tensors runs as if they were numbers, though the Trainer reads them late."""

import math
import signal

import pytest
import torch
from runs import records
from torch import nn

from subspan import RunError
from subspan.engine.run import run_task
from subspan.engine.settings import RunSettings
from subspan.engine.task import Task
from subspan.optim import pipeline
from subspan.optim.gradients import RowGradient
from subspan.runs.folder import RunFolder
from subspan.runs.settings import merge
from subspan.runtime import clock

FALLING = [1 / (3 + step) for step in range(120)]


class Counting(Task):
    """The one weight counts the steps."""

    kind, steps_per_epoch = "counting", 60

    def __init__(self, losses, as_tensors):
        self.model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(self.model.weight)
        self.losses = torch.tensor(losses, dtype=torch.float64) if as_tensors else losses
        self.steps_taken = 0

    def batches(self, epoch, start, stride):
        return iter(range(60 * epoch + start, 60 * epoch + 60))

    def gradients(self, batch):
        self.steps_taken += 1
        return self.losses[batch], {"weight": -torch.ones(1, 1)}

    def evaluate(self, split):
        return {"weight": self.model.weight.item()} if split == "test" else {}

    def fingerprint(self):
        return {}


def run(task, out, settings=None, **arguments):
    base = {"optimizer": {"name": "sgd", "lr": 1}, "train": {"epochs": 2, "checkpoint_every": 1000}}
    return run_task(task, RunSettings.parse(merge(base, settings)), out, **arguments)


def journal(out):
    return records(out, "step"), [(line["step"], line["epoch_loss"]) for line in records(out, "epoch")]


@pytest.mark.parametrize(
    ("losses", "settings", "steps"),
    [
        (FALLING, {}, 120),
        (FALLING, {"train.budget": 70, "schedule": {"name": "linear", "seconds": 100}}, 70),
        (FALLING, {"outer": {"rule": "nesterov", "every": 7}}, 120),
        ([*FALLING[:55], *range(1, 66)], {"stop.rises": 3}, 58),
    ],
)
def test_the_result_and_the_journal_are_the_same(losses, settings, steps, tmp_path, monkeypatch):
    outcomes = []
    for as_tensors in (False, True):
        task = Counting(losses, as_tensors)
        monkeypatch.setattr(clock, "now", lambda task=task: float(task.steps_taken))
        out = tmp_path / str(as_tensors)
        outcomes.append((run(task, out, settings), journal(out)))
        assert task.steps_taken == steps
    assert outcomes[0] == outcomes[1]


def test_a_signal_is_obeyed_at_once_and_the_run_resumes_exactly(tmp_path):
    def interrupt(progress):
        if progress.done == 17:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        run(Counting(FALLING, True), tmp_path / "broken", on_progress=interrupt)
    run(resumed := Counting(FALLING, True), tmp_path / "broken")
    run(Counting(FALLING, True), tmp_path / "whole")
    assert resumed.steps_taken == 120 - 17
    assert journal(tmp_path / "broken") == journal(tmp_path / "whole")


@pytest.mark.parametrize(("every", "steps", "saved"), [(1000, 60, 0), (0, 6, 5)])
def test_divergence_names_its_step_and_nothing_later_is_saved(every, steps, saved, tmp_path):
    task = Counting([*FALLING[:5], math.nan, *FALLING[6:]], True)
    with pytest.raises(RunError, match="diverged at step 5:"):
        run(task, tmp_path, {"train.checkpoint_every": every})
    assert task.steps_taken == steps
    assert RunFolder(tmp_path).load_checkpoint()["model"]["weight"].item() == saved
    assert [line["step"] for line in records(tmp_path, "step")] == [0]


def test_the_norm_on_the_device_sums_each_rows_slots_first():
    rows = RowGradient(torch.tensor([7, -1, 2, 7, -1]), torch.tensor([[5.0, 1], [9, 9], [0, 4], [-2, -1], [9, 9]]))
    assert pipeline.norm_on_device({"rows": rows, "dense": torch.tensor([12.0])}).item() == 13
