"""A GPU gives what the CPU gives. These are skipped where there is none."""

import importlib.util

import numpy as np
import polars as pl
import pytest
import torch
from graphs import VARIANTS, learnable_facts, make_task, random_graph
from runs import EXAMPLES

import subspan
from subspan import kg
from subspan.kg.members.embeddings.autograd import AutogradGradients
from subspan.kg.members.embeddings.task import GraphTask
from subspan.runs.settings import flatten

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
every_model = pytest.mark.parametrize("model", VARIANTS.values(), ids=VARIANTS)
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@every_model
def test_gradients(model):
    graph = random_graph()
    task = make_task(graph, {**model, "kernels": False, "filter_negatives": True, "relation_negatives": 2})
    batch = next(task.batches(0, 0))
    loss, gradients = task.gradients(batch)
    expected = {name: g.dense(getattr(task.model, name)) for name, g in gradients.items()}
    found, gradients = AutogradGradients(task.model.cuda(), graph)(type(batch)(*(x.cuda() for x in batch[:-1]), 0))
    assert found == pytest.approx(loss, rel=1e-4)
    for name, gradient in gradients.items():
        torch.testing.assert_close(
            gradient.dense(getattr(task.model, name)).cpu(), expected[name], rtol=1e-3, atol=1e-5
        )


@every_model
def test_a_graph_trains_and_answers(model, tmp_path):
    result = kg.train(learnable_facts(), tmp_path, settings={"task": model}, epochs=20, device="cuda")
    assert result.test["mrr"] > result.baseline["mrr"]
    here, there = kg.load(tmp_path), kg.load(tmp_path, "cuda")
    reports = [kg.evaluate(run, ontology=[(f"n{i}", f"n{i + 1}") for i in range(59)]) for run in (here, there)]
    assert flatten(reports[1]["ranking"]) == pytest.approx(flatten(reports[0]["ranking"]), abs=0.02)  # near-ties
    for ask in (lambda run: kg.predict(run, relation="plus2"), lambda run: kg.nearest(run, "n5")):
        np.testing.assert_allclose(*(ask(run).select(pl.selectors.float()) for run in (here, there)), 1e-3, 1e-4)
    kg.export(here, tmp_path / "here.npz")
    for name in kg.export(there, tmp_path / "there.npz")["files"].keys() - {"recipe"}:
        np.testing.assert_allclose(*(np.load(tmp_path / f"{n}.npz")[name] for n in ("here", "there")), 1e-5)
    assert kg.audit(tmp_path, top=5, max_probability=1, folds=2, device="cuda").height == 5


@pytest.mark.parametrize("model", ["transe", "complex"])
def test_a_graph_is_repeatable_and_leaves_the_generator_alone(model, tmp_path):
    before = torch.cuda.get_rng_state()
    first, second = (kg.train(learnable_facts(), tmp_path / n, model=model, epochs=5, device="cuda") for n in "ab")
    assert first.weights_sha256 == second.weights_sha256
    assert torch.equal(torch.cuda.get_rng_state(), before)


@needs_triton
@pytest.mark.parametrize("name", ["transe", "transe-l2", "rotate", "distmult", "complex"])
def test_triton_trains_as_torch_does_and_resumes_exactly(name, tmp_path, caplog):
    def train(out, epochs, triton=True):
        settings = {"task": {**VARIANTS[name], "triton": triton}, "schedule": "constant"}
        settings["stop"] = {"metric": "epoch_loss", "patience": 0}  # so that the last weights are served
        return kg.train(learnable_facts(), tmp_path / out, settings=settings, epochs=epochs, device="cuda")

    whole = train("whole", 20)
    train("broken", 7)
    assert train("broken", 20).weights_sha256 == whole.weights_sha256
    assert whole.test["mrr"] == pytest.approx(train("torch", 20, triton=False).test["mrr"], abs=0.1)
    here, there = (kg.evaluate(tmp_path / "whole", device=device)["ranking"] for device in ("cpu", "cuda"))
    assert flatten(there) == pytest.approx(flatten(here), abs=0.02)  # near-ties
    assert "task.triton" not in caplog.text


@needs_triton
def test_triton_steps_never_wait_for_the_device(tmp_path, monkeypatch):
    steps = []
    differentiate = GraphTask.gradients

    def forbid_waiting(task, batch):
        torch.cuda.set_sync_debug_mode("error")
        return differentiate(task, batch)

    def allow_it_at_the_end(progress):
        if progress.label == "Training":
            steps.append(progress.done)
            if progress.done == progress.total:
                torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(GraphTask, "gradients", forbid_waiting)
    settings = {"task.triton": True, "train.checkpoint_every": 1000}
    try:
        kg.train(
            learnable_facts(), tmp_path, settings=settings, epochs=1, device="cuda", on_progress=allow_it_at_the_end
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(steps) > 2


@pytest.mark.parametrize("optimizer", ["momentum", "adam", "nadam", "adagrad"])
def test_a_model_resumes_and_may_change_device(optimizer, tmp_path):
    def train(name, device, epochs):
        settings = {"optimizer": {"name": optimizer, "lr": 0.003}, "gradient": {"clip_norm": 1, "noise": 1e-4}}
        return subspan.train(
            EXAMPLES / "regression.toml", tmp_path / name, settings=settings, epochs=epochs, device=device
        )

    unbroken = train("unbroken", "cuda", 3)
    train("broken", "cuda", 1)
    assert train("broken", "cuda", 3).weights_sha256 == unbroken.weights_sha256
    for device, epochs in (("cuda", 1), ("cpu", 2), ("cuda", 3)):
        moved = train("moved", device, epochs)
    assert moved.test["loss"] == pytest.approx(unbroken.test["loss"], rel=0.05)


@pytest.mark.parametrize("config", ["fashion-mnist.toml", "cifar10.toml"])
def test_images(config, tmp_path):
    labels = np.arange(400) % 2
    pixels = np.random.default_rng(0).integers(0, 100, (400, 3072)) + 100 * labels[:, None]
    for name in ("data_batch_1", "test_batch"):
        np.c_[labels, pixels].astype(np.uint8).tofile(tmp_path / f"{name}.bin")
    settings = {"task.data": str(tmp_path), "train.batch_size": 16}
    result = subspan.train(EXAMPLES / config, tmp_path / "run", settings=settings, epochs=4, device="cuda")
    assert result.test["accuracy"] > 0.9


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("outer", [{"rule": "nesterov"}, {"rule": "subspace", "anchors": [2], "momentum": 0.5}])
def test_outer_rules_and_workers(outer, workers, tmp_path):
    def train(name, device, epochs):
        options = {"settings": {"outer": outer}, "epochs": epochs, "device": device, "workers": workers}
        return subspan.train(EXAMPLES / "regression.toml", tmp_path / name, **options)

    train("broken", "cuda", 2)
    assert train("broken", "cuda", 3).weights_sha256 == (whole := train("whole", "cuda", 3)).weights_sha256
    assert whole.test["loss"] == pytest.approx(train("here", "cpu", 3).test["loss"], rel=0.2)


@pytest.mark.parametrize("solver", ["lbfgs", "natural_gradient"])
def test_a_graph_on_two_workers(solver, tmp_path):
    options = {"device": "cuda", "workers": 2, "settings": {"outer": {"rule": "subspace", "solver": solver}}}
    result = kg.train(learnable_facts(), tmp_path / "a", epochs=20, **options)
    assert result.test["mrr"] > result.baseline["mrr"]
    assert kg.evaluate(tmp_path / "a", device="cuda", workers=2)["ranking"]["filtered"]["both"] == result.test
    new, gone = learnable_facts(70), learnable_facts()[:3]
    assert kg.update(tmp_path / "a", new, retract=gone, out=tmp_path / "b", **options).added["entities"] == 10


def test_a_sweep_takes_the_gpus(tmp_path):
    grid = {"task.name": "regression", "train": {"epochs": 1, "device": "cuda"}, "grid": {"seeds": 2}}
    assert [run.status for run in subspan.sweep(grid, tmp_path).runs] == ["finished"] * 2
