"""Outer rules within whole runs, and within the user's own loop."""

import io
import itertools
import signal

import pytest
import torch
from graphs import learnable_facts
from runs import EXAMPLES, records
from torch import nn

import subspan
from subspan import kg
from subspan.runs.folder import RunFolder

RULES = {
    "nesterov": {"rule": "nesterov"},
    "subspace": {"rule": "subspace", "history": 2, "momentum": 0.9, "anchors": [2], "per_tensor": True},
    "natural": {"rule": "subspace", "solver": "natural_gradient", "evaluations": 4},
    "corrected": {"rule": "subspace", "base": "nesterov", "solver": "gauss_newton", "averages": [2], "share": 0.6}
    | {"history": 0, "lr": 0.5, "momentum": 0.5},
}


def regression(out, outer, **options):
    settings = {"task.samples": 1000, "task.hidden": [16], "outer": {"batch_size": 200} | outer}
    return subspan.train({"task": {"name": "regression"}}, out, settings=settings, epochs=3, **options)


def graph(out, outer, **options):
    settings = {"task.dim": 16, "outer": {"batch_size": 100} | outer}
    return kg.train(learnable_facts(), out, settings=settings, epochs=3, **options)


@pytest.mark.slow
@pytest.mark.parametrize("train", [regression, graph])
@pytest.mark.parametrize("outer", RULES.values(), ids=RULES)
def test_a_run_interrupted_within_rounds_ends_like_an_unbroken_one(train, outer, tmp_path):
    outer, calls = outer | {"every": 3}, itertools.count()

    def interrupt(progress):
        if progress.label == "Training" and next(calls) in (1, 7, 16):
            signal.raise_signal(signal.SIGINT)

    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "broken", outer, on_progress=interrupt)
    assert train(tmp_path / "broken", outer).weights_sha256 == train(tmp_path / "whole", outer).weights_sha256
    logs = [[line["worker_losses"] for line in records(tmp_path / name, "outer")] for name in ("broken", "whole")]
    assert logs[0] == logs[1]
    assert train(tmp_path / "plain", {}).weights_sha256 != train(tmp_path / "whole", outer).weights_sha256


def test_one_worker_without_history_trains_plainly(tmp_path):
    plain = regression(tmp_path / "a", {})
    assert regression(tmp_path / "b", {"rule": "subspace", "history": 0}).weights_sha256 == plain.weights_sha256
    assert RunFolder(tmp_path / "b").load_checkpoint()["outer"] is None
    assert regression(tmp_path / "c", {"rule": "subspace", "every": 3}).test["loss"] < 0.9 * plain.test["loss"]


@pytest.mark.parametrize("form", ["loader", "iterator", "examples"])
def test_the_search_takes_its_batches_from_any_form_of_data(form, tmp_path):
    torch.manual_seed(0)
    examples = list(zip(x := torch.randn(640, 3), x[:, :1], strict=True))
    loader = torch.utils.data.DataLoader(examples, 16, shuffle=True)
    data = {"loader": loader, "iterator": iter(loader), "examples": examples}[form]
    settings = {"outer": {"rule": "subspace", "every": 2, "batch_size": 32}}
    subspan.fit(nn.Linear(3, 1), nn.MSELoss(), data, epochs=1, settings=settings, out=tmp_path)
    first = records(tmp_path, "outer")[0]
    assert first["accepted"]
    assert first["check_loss"][0] != first["search_loss"][0]


def own_loop(steps, state=None, boosted=True):
    torch.manual_seed(0)
    model, x, loss = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1)), torch.randn(400, 5), nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    if boosted:
        optimizer = subspan.Boosted(optimizer, model, loss, (x, x[:, :1].sin()), every=4, anchors=[3], momentum=0.5)
    parts = model, optimizer, (scheduler := torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99))
    for part, saved in zip(parts, torch.load(io.BytesIO(state)) if state else (), strict=False):
        part.load_state_dict(saved)
    for batch in x.split(20)[steps]:
        optimizer.zero_grad()
        loss(model(batch), batch[:, :1].sin()).backward()
        optimizer.step()
        scheduler.step()
    torch.save([part.state_dict() for part in parts], file := io.BytesIO())
    return loss(model(x), x[:, :1].sin()).item(), optimizer.param_groups[0]["lr"], file.getvalue()


@pytest.mark.filterwarnings("error")
def test_the_wrapper_helps_and_resumes_exactly_within_a_round():
    loss, rate, _ = own_loop(slice(20))
    assert own_loop(slice(10, 20), own_loop(slice(10))[2])[:2] == (loss, rate)
    assert rate == pytest.approx(0.003 * 0.99**20)
    assert loss < 0.5 * own_loop(slice(20), boosted=False)[0]


def test_a_search_leaves_a_loaders_pass_alone():
    x, generator = torch.arange(64.0)[:, None] / 64, torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(
        list(zip(x, x, strict=True)), 4, shuffle=True, generator=generator, num_workers=1, persistent_workers=True
    )
    model, seen = nn.Linear(1, 1), []
    optimizer = subspan.Boosted(
        torch.optim.SGD(model.parameters(), 0.1), model, nn.MSELoss(), loader, every=5, batch_size=8
    )
    for inputs, targets in loader:
        state = generator.get_state()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        assert torch.equal(generator.get_state(), state)
        seen.append(inputs)
    assert torch.equal(torch.cat(seen).sort(0).values, x)


def test_weights_that_are_replaced_or_edited_stay_in_the_rounds(tmp_path):
    def fit(out, epochs, replaces=False):
        torch.manual_seed(0)
        model, x = nn.Linear(3, 1), torch.randn(64, 3)
        if replaces:
            model.register_forward_pre_hook(lambda own, _: setattr(own.weight, "data", own.weight.data.clone()))
        options = {
            "settings": {"outer.rule": "nesterov"},
            "on_epoch": lambda _: model.weight.data.mul_(0.9).numel() * 0,
        }
        return subspan.fit(
            model, nn.MSELoss(), (x, x[:, :1]), out=tmp_path / out, epochs=epochs, **options
        ).weights_sha256

    fit("parts", 2)
    assert fit("parts", 4) == fit("whole", 4) == fit("replaced", 4, replaces=True)


@pytest.mark.slow
def test_an_update_searches_on_all_facts(tmp_path):
    kg.train(EXAMPLES / "world.tsv", tmp_path / "a", model="complex", epochs=15)
    settings = {"outer": {"rule": "subspace", "batch_size": 256, "evaluations": 4}, "train.epochs": 4}
    result = kg.update(tmp_path / "a", [("Atlantis", "borders", "Spain")], out=tmp_path / "b", settings=settings)
    assert result.after["old"]["mrr"] > 0.9 * result.before["old"]["mrr"]
