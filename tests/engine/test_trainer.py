"""Stopping and best weights, on a task whose metrics follow a script."""

import math

import pytest
import torch
from runs import records, snapshot
from torch import nn

from subspan import InputError, RunError, load_weights
from subspan.engine.run import run_task
from subspan.engine.settings import RunSettings
from subspan.engine.task import Task
from subspan.runs.folder import RunFolder
from subspan.runs.settings import merge
from subspan.runtime import clock


class Scripted(Task):
    """The one weight counts the steps. An epoch is two steps."""

    kind, steps_per_epoch = "scripted", 2

    def __init__(self, valid=(), losses=(), data="same"):
        self.model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(self.model.weight)
        self.valid, self.losses, self.name, self.steps_taken = valid, losses, data, 0

    @property
    def step(self):
        return round(self.model.weight.item())

    def batches(self, epoch, start, stride):
        return iter(range(start, 2))

    def gradients(self, batch):
        self.steps_taken += 1
        return self.losses[self.step] if self.losses else 1.0, {"weight": -torch.ones(1, 1)}

    def evaluate(self, split):
        if split == "test":
            return {"step": self.step}
        return {"loss": self.valid[self.step // 2], "accuracy": self.step} if self.valid else {}

    def fingerprint(self):
        return {"train": self.name}


def run(task, out, epochs=None, *, settings=None, **arguments):
    base = {"optimizer": {"name": "sgd", "lr": 1}, "train": {"epochs": epochs or len(task.valid) - 1}}
    return run_task(task, RunSettings.parse(merge(base, {"train.checkpoint_every": 0}, settings)), out, **arguments)


def interrupt_at(step):
    def on_progress(progress):
        if progress.done == step:
            raise KeyboardInterrupt

    return on_progress


def test_the_best_epoch_is_served_when_the_epochs_run_out(tmp_path):
    task = Scripted([9, 8, 7, 6, 5, 4, 3, 2, 1, 2, 3])
    result = run(task, tmp_path, settings={"stop.patience": 5})
    assert (result.status, result.reason, result.epochs, result.best_epoch) == ("finished", "epochs", 10, 8)
    assert result.test == {"step": 16}
    load_weights(tmp_path, (fresh := Scripted()).model)
    assert task.step == fresh.step == 16
    assert [record["epoch"] for record in records(tmp_path, "epoch")] == list(range(11))
    assert records(tmp_path, "step") == [
        {"event": "step", "step": 0, "epoch": 0, "loss": 1, "lr": 1, "gradient_norm": 1}
    ]


@pytest.mark.parametrize(
    ("valid", "stop", "epochs", "best"),
    [
        ([5, 4, 6, 6, 6, 1], {"patience": 3}, 4, 1),
        ([5, 4, 3.9, 3.8, 1], {"patience": 2, "min_delta": 0.5}, 3, 3),
        ([1, 5, 6, 7, 6, 8, 9, 0], {"patience": 2, "start": 3}, 6, 0),
        ([5, 9, 4, 9, 6, 9, 6, 0], {"patience": 2, "every": 2}, 6, 2),
        ([5, math.nan, math.nan, 1], {"patience": 2}, 2, 0),
        ([5, 6, 7, 8, 9], {"metric": "accuracy", "also": [{"metric": "loss", "patience": 3}]}, 3, 3),
        ([5, 6, 7, 8, 9], {"metric": "accuracy", "goal": "min", "patience": 2}, 2, 0),
        ([5, 4, 3, 2, 1], {"also": [{"metric": "epoch_loss", "patience": 2}]}, 3, 3),
    ],
)
def test_patience(valid, stop, epochs, best, tmp_path):
    result = run(Scripted(valid), tmp_path, settings={"stop": stop})
    assert (result.status, result.reason, result.epochs, result.best_epoch) == (
        "stopped_early",
        "patience",
        epochs,
        best,
    )


def test_metrics_are_measured_when_a_stopper_is_due_and_at_the_end(tmp_path):
    result = run(Scripted([9, 0, 0, 5, 0, 0, 4, 3]), tmp_path, settings={"stop.every": 3})
    assert [record["epoch"] for record in records(tmp_path, "epoch") if record["valid"]] == [0, 3, 6, 7]
    assert (result.best_epoch, len(records(tmp_path, "epoch"))) == (7, 8)


def test_the_last_weights_are_judged_when_the_data_ends_between_checks(tmp_path):
    task = Scripted([9, 5, 1, 0])
    task.batches = lambda epoch, start, stride: iter(range(start, 2 * (epoch < 2)))
    result = run(task, tmp_path, settings={"stop.every": 5})
    assert (result.reason, result.best_epoch, result.valid["loss"]) == ("data_ended", 2, 1)


def test_patience_carries_over_a_resume_and_an_early_stop_is_final(tmp_path):
    valid, settings = [5, 4, 6, 6, 6, 1, 1], {"stop.patience": 3}
    with pytest.raises(KeyboardInterrupt):
        run(broken := Scripted(valid), tmp_path, settings=settings, on_progress=interrupt_at(7))
    assert broken.step == 2  # the best weights, whatever ended the run
    assert run(resumed := Scripted(valid), tmp_path, settings=settings).epochs == 4
    assert resumed.steps_taken == 2
    assert run(again := Scripted(valid), tmp_path, 50, settings=settings).status == "already_finished"
    assert (again.steps_taken, again.step) == (0, 2)


def test_a_rising_loss_stops_after_twenty_steps(tmp_path):
    result = run(task := Scripted(losses=[*range(15), *range(99)]), tmp_path, 50, settings={"stop.rises": True})
    assert (result.reason, task.steps_taken) == ("rising_loss", 36)


def test_the_budget_is_summed_over_resumes_and_can_be_raised(tmp_path, monkeypatch):
    def with_budget(budget):
        task = Scripted(range(99, 0, -1))  # the metric moves with every second step
        monkeypatch.setattr(clock, "now", lambda: 10.0 * task.steps_taken)
        result = run(task, tmp_path, settings={"train.budget": budget})
        return result.status, result.reason, result.train_seconds, result.test["step"]

    assert with_budget("45s") == ("finished", "budget", 50, 4)
    assert with_budget("45s")[0] == "already_finished"
    assert with_budget("1.5m") == ("finished", "budget", 90, 8)


def test_more_epochs_continue_from_the_last_weights_and_not_the_best(tmp_path):
    valid = [5, 1, 3, 3, 0]
    assert run(Scripted(valid), tmp_path, 2).best_epoch == 1
    assert run(task := Scripted(valid), tmp_path, 4).best_epoch == 4
    assert task.steps_taken == 4


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e9])
def test_divergence_keeps_the_last_good_checkpoint(bad, tmp_path):
    with pytest.raises(RunError, match="diverged at step 5"):
        run(task := Scripted([3, 1, 2, 0], losses=[1] * 5 + [bad]), tmp_path)
    assert task.step == 2
    assert RunFolder(tmp_path).load_checkpoint()["model"]["weight"].item() == 5


def test_weights_that_overflow_are_never_saved(tmp_path):
    task = Scripted()
    task.gradients = lambda batch: (1.0, {"weight": torch.full((1, 1), math.inf)})
    with pytest.raises(RunError, match="no longer finite"):
        run(task, tmp_path, 3)
    assert RunFolder(tmp_path).load_checkpoint()["model"]["weight"].item() == 0


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"?", lambda data: b""])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        run(Scripted(), tmp_path, 5, on_progress=interrupt_at(6))
    latest = max(tmp_path.glob("checkpoint-*"))
    latest.write_bytes(damage(latest.read_bytes()))
    assert run(task := Scripted(), tmp_path, 5).test == {"step": 10}
    assert task.steps_taken == 6
    assert "Falling back" in caplog.text
    assert [record["epoch"] for record in records(tmp_path, "epoch")] == list(range(6))


@pytest.mark.parametrize(
    ("task", "settings", "force", "message"),
    [
        (Scripted(data="other"), {}, False, "data.train was 'same' and is now 'other'"),
        (Scripted(), {"optimizer.lr": 2}, False, "optimizer.lr was 1.0 and is now 2.0"),
        (Scripted([1]), {"stop.metric": "acuracy"}, True, "Did you mean 'accuracy'"),
        (Scripted(), {"stop.patience": 2}, True, "needs validation data"),
        (Scripted(), {"train.trainable": {3: ["wieght"]}}, True, "Did you mean 'weight'"),
    ],
)
def test_a_refusal_leaves_the_run_untouched(task, settings, force, message, tmp_path):
    run(Scripted(), tmp_path, 2)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=message):
        run(task, tmp_path, 2, settings=settings, force=force)
    assert snapshot(tmp_path) == before


def test_a_finished_run_without_checkpoints_is_not_started_over(tmp_path):
    run(Scripted([3, 2, 1]), tmp_path, 1)
    for path in tmp_path.glob("checkpoint-*"):
        path.unlink()
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="lost its checkpoints"):
        run(Scripted([3, 2, 1]), tmp_path, 2)
    assert snapshot(tmp_path) == before


def test_an_extended_run_that_is_interrupted_serves_its_newer_best(tmp_path, caplog):
    run(Scripted([5, 4, 3, 2, 1]), tmp_path, 1)
    with pytest.raises(KeyboardInterrupt):
        run(task := Scripted([5, 4, 3, 2, 1]), tmp_path, on_progress=interrupt_at(7))
    load_weights(tmp_path, task.model)
    assert task.step == 6
    assert "unfinished" in caplog.text


def test_force_replaces_a_run_but_nothing_else(tmp_path):
    run(Scripted(), tmp_path / "run", 3)
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert run(Scripted(data="other"), tmp_path / "run", 1, force=True).test == {"step": 2}
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="not a run folder"):
        run(Scripted(), tmp_path, 1, force=True)


def test_one_process_holds_a_folder(tmp_path):
    def intrude(epoch):
        run(Scripted(), tmp_path, 1)

    with pytest.raises(InputError, match="Another process is training"):
        run(Scripted(), tmp_path, 1, on_epoch=intrude)


def test_a_newer_format_is_refused(tmp_path):
    run(Scripted(), tmp_path, 1)
    description = tmp_path / "run.json"
    description.write_text(description.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(InputError, match="Upgrade subspan"):
        load_weights(tmp_path, Scripted().model)
