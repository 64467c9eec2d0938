"""What ordinary training scripts need of `fit`, against hand-written loops and torchmetrics."""

import copy
import itertools
import random
import threading
from functools import partial

import pytest
import torch
from runs import records
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchmetrics.classification import BinaryAUROC, MulticlassAUROC, MulticlassF1Score
from torchmetrics.functional.classification import multiclass_f1_score
from torchmetrics.regression import MeanSquaredError

import subspan
from subspan import InputError, Stepper, Updater
from subspan.tasks import metrics as whole_set

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(90, 4, generator=RANDOM)
CLASSES = (X[:, 0] > 0).long() + (X[:, 1] > 1).long()
Y = X[:, :1] - X[:, 1:2]
WEIGHTS = torch.tensor([1.0, 3, 9])
SEQUENCES = torch.randn(90, 4, 6, generator=RANDOM)
TAGS = torch.randint(3, (90, 6), generator=RANDOM).masked_fill(torch.arange(6) >= torch.arange(90)[:, None] // 13, -100)


def network(outputs=1):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, outputs))


f1 = partial(multiclass_f1_score, num_classes=3, ignore_index=-100)


def wrong_figures(batch_size, workers=1):
    """Return what `fit` and a computation on the whole set disagree on."""
    classifier, tagger = network(3).eval(), nn.Conv1d(4, 3, 1)
    options = {"epochs": 0, "batch_size": batch_size, "workers": workers}
    metrics = {"f1": MulticlassF1Score(3), "auc": MulticlassAUROC(3), "own": f1}
    loss = nn.CrossEntropyLoss(weight=WEIGHTS)
    found = [subspan.fit(classifier, loss, (X, CLASSES), valid=(X, CLASSES), metrics=metrics, **options).valid]
    outputs = classifier(X).detach()
    figures = {"loss": loss, "accuracy": lambda o, t: (o.argmax(1) == t).float().mean(), **metrics}
    expected = [{name: float(figure(outputs, CLASSES)) for name, figure in figures.items()}]

    metrics = {"f1": MulticlassF1Score(3, ignore_index=-100), "own": f1}
    loss = partial(functional.cross_entropy, weight=WEIGHTS)
    data = SEQUENCES, TAGS  # the first 13 sequences are all padding
    found.append(subspan.fit(tagger, loss, data, valid=data, metrics=metrics, **options).valid)
    outputs = tagger(SEQUENCES).detach()
    figures = {"loss": loss, "accuracy": lambda o, t: (o.argmax(1) == t)[t >= 0].float().mean(), **metrics}
    expected.append({name: float(figure(outputs, TAGS)) for name, figure in figures.items()})
    return [(a, b) for a, b in zip(found, expected, strict=True) if a != pytest.approx(b, rel=1e-5)]


@pytest.mark.parametrize("batch_size", [2, 13, 1000])
def test_validation_figures_are_those_of_the_whole_set(batch_size):
    assert wrong_figures(batch_size) == []


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [2, 13, 1000])
def test_they_are_on_two_workers_too(batch_size):
    assert wrong_figures(batch_size, workers=2) == []


@pytest.mark.parametrize("size", [1, 7, 90])
def test_a_dicts_size_a_sum_and_a_count_of_tokens(size):
    def loss(model, batch):
        return functional.mse_loss(model(batch["x"]), batch["wanted"])

    model = network().eval()
    whole = functional.mse_loss(model(X), Y).item()
    batches = [{"scale": torch.ones(3), "x": x, "wanted": y} for x, y in zip(X.split(size), Y.split(size), strict=True)]
    for keys in itertools.permutations(batches[0]):
        found = Stepper(model, loss).evaluate({key: batch[key] for key in keys} for batch in batches)
        assert found["loss"] == pytest.approx(whole, rel=1e-5)
    pairs = list(zip(X.split(size), Y.split(size), strict=True))
    assert Stepper(model, nn.MSELoss(reduction="sum")).evaluate(pairs)["loss"] == pytest.approx(whole, rel=1e-5)

    def of_positives(model, batch):
        errors = (model(batch[0]) - batch[1])[batch[1] > 0]
        return {"loss": errors.square().mean(), "loss_count": len(errors)}

    expected = {"loss": of_positives(model, (X, Y))["loss"].item()}
    assert Stepper(model, of_positives).evaluate(pairs) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("size", [1, 4, 90])
@pytest.mark.parametrize("most_held", [30, 1000])
def test_a_few_small_logits_are_not_taken_for_probabilities(size, most_held, monkeypatch):
    monkeypatch.setattr(whole_set, "_MOST_HELD", most_held)
    logits, targets = X[:, 0] + X[:, 2], CLASSES.clamp(max=1)
    stepper = Stepper(nn.Identity(), lambda output, target: output.sum(), metrics={"auc": BinaryAUROC()})
    found = stepper.evaluate(zip(logits.split(size), targets.split(size), strict=True))["auc"]
    assert found == pytest.approx((logits[targets == 1, None] > logits[targets == 0]).float().mean().item())


def test_a_torchmetrics_object_says_that_lower_is_better():
    options = {"metrics": {"gap": MeanSquaredError()}, "settings": {"stop.metric": "gap"}, "epochs": 3}
    assert subspan.fit(network(), nn.MSELoss(), (X, Y), valid=(X, Y), **options).best_epoch == 3


def two_groups(model):
    return torch.optim.AdamW([{"params": model[0].parameters(), "lr": 0.001}, {"params": model[3].parameters()}], 0.05)


SCHEDULERS = {
    "by epoch": partial(lr_scheduler.MultiStepLR, milestones=[1, 3]),
    "by step": partial(lr_scheduler.OneCycleLR, max_lr=[0.01, 0.1], total_steps=15),
    "plateau": partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.9),
    "nested": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o), lr_scheduler.LambdaLR(o, lambda epoch: 0.5**epoch)], [2]
    ),
}
BATCHES = list(zip(X.split(30), Y.split(30), strict=True))


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_your_own_optimizer_and_scheduler_take_the_steps_of_a_hand_written_loop_across_resumes(kind, tmp_path):
    expected = network()
    optimizer = two_groups(expected)
    scheduler = SCHEDULERS[kind](optimizer)
    for _ in range(5):
        for x, y in BATCHES:
            expected.train().zero_grad()
            functional.mse_loss(expected(x), y).backward()
            optimizer.step()
            if kind == "by step":
                scheduler.step()
        if kind != "by step":
            scheduler.step(*[functional.mse_loss(expected.eval()(X), Y).item()] * (kind == "plateau"))

    def interrupt(step):
        if next(calls) in (4, 9):
            raise KeyboardInterrupt

    def fit(**options):
        data, settings = DataLoader(BATCHES, None), {"train.checkpoint_every": 0}
        own = {"optimizer": two_groups, "scheduler": SCHEDULERS[kind]} | options
        subspan.fit(network(), nn.MSELoss(), data, valid=(X, Y), epochs=5, out=tmp_path, settings=settings, **own)

    calls, last = itertools.count(), {}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(after_step=interrupt)
    fit(on_epoch=lambda epoch: last.update(copy.deepcopy(epoch.updater._parameters)))
    torch.testing.assert_close(last, dict(expected.named_parameters()), rtol=0, atol=0)
    with pytest.raises(InputError, match="different run"):
        fit(optimizer=lambda parameters: torch.optim.AdamW(parameters, 0.001), scheduler=None)


@pytest.mark.parametrize(("change", "named"), [({"length": 6}, "scheduler.T_max"), ({"momentum": 0}, "momentum")])
def test_a_resume_with_other_arguments_is_refused(change, named, tmp_path):
    def fit(length=2, momentum=0.9):
        own = {"optimizer": partial(torch.optim.SGD, momentum=momentum)}
        own["scheduler"] = partial(lr_scheduler.CosineAnnealingLR, T_max=length)
        subspan.fit(network(), nn.MSELoss(), (X, Y), epochs=length, out=tmp_path, **own)

    fit()
    with pytest.raises(InputError, match=named):
        fit(**change)


def test_a_group_that_a_hook_has_added_is_resumed(tmp_path):
    def fit(epochs, out):
        model = network()
        optimizer = torch.optim.Adam(model[3].parameters())

        def thaw(epoch):
            if epoch.number == 1:
                optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.1})

        result = subspan.fit(model, nn.MSELoss(), (X, Y), optimizer=optimizer, epochs=epochs, on_epoch=thaw, out=out)
        assert not any("initial_lr" in group for group in optimizer.param_groups)
        return result.weights_sha256

    assert fit(2, tmp_path) != fit(4, tmp_path) == fit(4, None)


def test_a_warm_up_by_epochs_a_used_scheduler_and_a_check_that_never_comes_are_named(caplog):
    optimizer = two_groups(model := network())
    own = {"optimizer": optimizer, "scheduler": lr_scheduler.LambdaLR(optimizer, lambda step: step / 100)}
    subspan.fit(model, nn.MSELoss(), (X, Y), epochs=2, **own)
    assert ("scheduler_interval" in caplog.text, "already taken" in caplog.text) == (True, False)
    subspan.fit(model, nn.MSELoss(), (X, Y), epochs=2, settings={"train.validate_every": 3}, **own)
    assert ("already taken 2" in caplog.text, "no check will count" in caplog.text) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("size", [9, 15, 45])
def test_two_workers_take_the_steps_of_hand_written_local_sgd_until_a_hook_stops_them(size, tmp_path):
    """With an own optimizer and scheduler, a frozen BatchNorm, a complex buffer, dict batches and autocast."""

    def frozen():
        model = network()
        model[1].requires_grad_(False)
        model.register_buffer("phases", torch.tensor([1 + 2j], dtype=torch.complex128))
        return model

    def groups(model):
        return torch.optim.SGD([{"params": model[0].parameters(), "lr": 0.01}, {"params": model[3].parameters()}], 0.05)

    def loss(model, batch):
        return functional.mse_loss(model(batch["x"]).float(), batch["y"])

    batches = [{"scale": torch.ones(3), "x": x, "y": y} for x, y in zip(X.split(size), Y.split(size), strict=True)]
    expected = frozen().eval()
    for epoch in range(2):
        copies = [copy.deepcopy(expected) for _ in range(2)]
        for rank, model in enumerate(copies):
            optimizer = groups(model)
            for group in optimizer.param_groups:
                group["lr"] *= 0.5**epoch
            for batch in batches[rank::2]:
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16):
                    value = loss(model, batch)
                value.backward()
                optimizer.step()
        first, second = (model.state_dict() for model in copies)
        expected.load_state_dict({name: (first[name] + second[name]) / 2 for name in first})

    model, loader = frozen(), DataLoader(batches, None)
    own = {"optimizer": groups, "scheduler": partial(lr_scheduler.ExponentialLR, gamma=0.5)}
    settings = {"train.autocast": "bfloat16", "train.validate_every": len(batches)}
    options = {"settings": settings, "workers": 2, "out": tmp_path, "on_epoch": lambda e: e.number == 2 and e.stop()}
    result = subspan.fit(model, loss, loader, valid=loader, **own, **options)
    assert (result.reason, result.epochs) == ("hook", 2)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert result.valid["loss"] == pytest.approx(loss(model.eval(), {"x": X, "y": Y}).item(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": two_groups(network())}, "not the model's"),
        ({"scheduler": SCHEDULERS["by epoch"]}, "needs your own optimizer"),
        ({"optimizer": two_groups, "settings": {"optimizer.lr": 1}}, "has its settings"),
        ({"optimizer": two_groups, "scheduler": SCHEDULERS["by epoch"](two_groups(network()))}, "not of this"),
        ({"metrics": {"each": lambda outputs, targets: outputs}}, "several numbers"),
        ({"metrics": [f1]}, "by their names"),
        ({"metrics": {"f1": MulticlassF1Score}}, "Give a torchmetrics object"),
        ({"metrics": {"f1": "f1"}}, "Give a torchmetrics object"),
        ({"metrics": {"loss": f1}}, "another name"),
        ({"metrics": {"none": lambda outputs, targets: None}}, "gives None"),
        ({"optimizer": two_groups, "scheduler": "cosine"}, "schedule.name"),
        ({"optimizer": two_groups, "scheduler": lambda optimizer: None}, "returned None"),
        ({"optimizer": two_groups, "scheduler_interval": "step"}, "without a scheduler"),
        ({"optimizer": two_groups, "scheduler": partial(lr_scheduler.ReduceLROnPlateau, mode="max")}, "mode='min'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        subspan.fit(network(), nn.MSELoss(), (X, Y), **options)


def test_lr_scale_takes_nested_names_and_the_longest_wins():
    model = nn.ModuleDict({"body": network()})
    before = copy.deepcopy(dict(model.named_parameters()))
    updater = Updater(model, {"name": "sgd", "lr": 1, "lr_scale": {"body.0": 0.5, "body.3.bias": 0.25}})
    updater.step({name: torch.ones_like(weights) for name, weights in before.items()})
    moves = [round((before[name] - weights).mean().item(), 4) for name, weights in model.named_parameters()]
    assert moves == [0.5, 0.5, 1, 1, 1, 0.25]
    for scales in itertools.permutations([("body", 0), ("body.0", 2)]):
        before = copy.deepcopy(dict(model.named_parameters()))
        optimizer = {"name": "sgd", "lr": 1, "lr_scale": dict(scales)}
        subspan.fit(model, lambda model, _: sum(map(torch.sum, model.parameters())), X, optimizer=optimizer, epochs=1)
        moves = [round((before[name] - weights).mean().item(), 4) for name, weights in model.named_parameters()]
        assert moves == [2, 2, 0, 0, 0, 0]


def test_validation_every_few_steps_can_stop_a_run_within_its_first_epoch(tmp_path):
    settings = {"train.validate_every": 4, "stop.patience": 2, "stop.min_delta": 100}
    result = subspan.fit(network(), nn.MSELoss(), (X, Y), valid=(X, Y), batch_size=3, settings=settings, out=tmp_path)
    lines = records(tmp_path, "epoch")
    assert (result.reason, result.epochs, sorted({line["step"] for line in lines})) == ("patience", 0, [0, 4, 8])
    assert result.valid["loss"] == min(line["valid"]["loss"] for line in lines)


@pytest.mark.parametrize("hook", ["before_step", "after_step", "on_epoch"])
def test_hooks_come_round_each_step_and_may_stop_the_run(hook):
    heard = []

    def listen(name, event):
        heard.append((name, event.number, getattr(event, "loss", None) is not None))
        if name == hook and event.number == 1:
            event.stop()

    hooks = {name: partial(listen, name) for name in ("before_step", "after_step", "on_epoch")}
    result = subspan.fit(network(), nn.MSELoss(), (X, Y), batch_size=30, **hooks)
    steps = [(name, n, name == "after_step") for n in range(3) for name in ("before_step", "after_step")]
    ending = [*steps[4:], ("on_epoch", 1, False)] if hook == "on_epoch" else []
    assert heard == [("on_epoch", 0, False), *steps[:4], *ending]
    assert (result.reason, result.status) == ("hook", "stopped_early")


def test_autocast_takes_the_step_of_a_hand_written_one():
    expected, model = network(), network()
    with torch.autocast("cpu", torch.bfloat16):
        loss = functional.mse_loss(expected(X), Y)
    loss.backward()
    torch.optim.SGD(expected.parameters(), 0.1).step()
    options = {"optimizer": {"name": "sgd", "lr": 0.1}, "settings": {"train.autocast": "bfloat16"}, "epochs": 1}
    subspan.fit(model, nn.MSELoss(), DataLoader([(X, Y)], None), **options)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [2, 13, 90])
def test_a_frozen_batch_norm_keeps_its_statistics_until_it_is_thawed(batch_size):
    model, means = network(), []
    options = {"settings": {"train.trainable": {0: ["3"], 1: ["*"]}}, "epochs": 2, "batch_size": batch_size}
    subspan.fit(model, nn.MSELoss(), (X, Y), on_epoch=lambda _: means.append(model[1].running_mean.any()), **options)
    assert (means, model[1].training) == ([False, False, True], True)


def test_a_loaders_settings_are_honoured_or_named(caplog):
    def fit(loader, **options):
        seen = []
        subspan.fit(network(), nn.MSELoss(), loader, epochs=2, before_step=lambda s: seen.append(s.batch[0]), **options)
        return torch.cat(seen)

    data = TensorDataset(X, Y)
    sampler = DistributedSampler(data, 1, 0)
    found = fit(DataLoader(data, 40, sampler=sampler, drop_last=True))
    orders = [sampler.set_epoch(epoch) or list(sampler)[:80] for epoch in range(2)]
    assert (torch.equal(found, X[orders[0] + orders[1]]), caplog.text) == (True, "")
    fit(
        DataLoader(data, 30, True, generator=torch.Generator()), batch_size=5, valid=DataLoader(data, 7, drop_last=True)
    )
    assert all(name in caplog.text for name in ("generator's seed", "train.batch_size", "drop_last"))
    with pytest.raises(InputError, match="DistributedSampler"):
        fit(DataLoader(data, 30, sampler=DistributedSampler(data, 2, 0)))


def test_two_fits_in_threads_each_give_what_they_would_alone():
    def loss(model, batch):
        return functional.mse_loss(model(functional.dropout(batch[0]) + random.random()), batch[1])

    def fit(seed, after_step=None):
        options = {"seed": seed, "epochs": 2, "batch_size": 10, "after_step": after_step}
        found[seed] = subspan.fit(models[seed], loss, (X, Y), **options).weights_sha256

    found, models = {}, [network(), network()]
    for seed in range(2):
        fit(seed)
    alone, found, models = found, {}, [network(), network()]
    barrier = threading.Barrier(2, timeout=60)  # so that their steps alternate
    threads = [threading.Thread(target=fit, args=[seed, lambda _: barrier.wait()]) for seed in range(2)]
    for call in ("start", "join"):
        for thread in threads:
            getattr(thread, call)()
    assert found == alone


def test_a_metric_may_call_fit():
    def probe(outputs, targets):
        return subspan.fit(nn.Linear(1, 1), nn.MSELoss(), (outputs, targets), epochs=1).epochs

    result = subspan.fit(network(), nn.MSELoss(), (X, Y), valid=(X, Y), metrics={"probe": probe}, epochs=1)
    assert result.valid["probe"] == 1


def test_complex_and_sparse_buffers_are_saved_and_others_refused_before_any_step(tmp_path):
    def with_buffers(scale):
        model = network()
        model.register_buffer("phases", scale * torch.tensor([1 + 2j, 1e-200j], dtype=torch.complex128))
        model.register_buffer("edges", (scale * torch.eye(3)).to_sparse())
        model.register_buffer("rows", (scale * torch.eye(3)).to_sparse_csr())
        model.register_buffer("blocks", (scale * torch.eye(4)).to_sparse_bsr(2))
        return model

    subspan.fit(trained := with_buffers(1), nn.MSELoss(), (X, Y), epochs=1, out=tmp_path / "a")
    subspan.load_weights(tmp_path / "a", fresh := with_buffers(5))
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)
    trained.register_buffer("bits", torch.zeros(2, dtype=torch.bits8))
    with pytest.raises(InputError, match="Cannot save bits"):
        subspan.fit(trained, nn.MSELoss(), (X, Y), out=tmp_path / "b")
    assert not (tmp_path / "b").exists()
