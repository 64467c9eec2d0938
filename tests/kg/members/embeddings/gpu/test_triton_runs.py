"""Runs with `task.triton`, in Triton's interpreter: what they learn, when they wait, and how they fall back."""

import sys

import pytest
import torch
from graphs import learnable_facts, make_task, random_graph
from runs import records
from torch.utils._python_dispatch import TorchDispatchMode

from subspan import kg
from subspan.kg.members.embeddings.device import TorchPredictor
from subspan.kg.members.embeddings.gpu import checks, gradients, predictor
from subspan.kg.members.embeddings.gpu.choose import device_predictor, triton_step
from subspan.kg.members.embeddings.task import GraphTask
from subspan.optim.catalogue import OptimizerSettings

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/test_gpu.py runs these on the GPU")
TRITON = {"kernels": False, "triton": True, "negatives": 3, "chunk": 4}


class Waits(TorchDispatchMode):
    """Notes each operation for which the host would wait on a GPU: its result or shape depends on the data."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.events = []
        for name in ("tolist", "numpy", "cpu"):  # on the CPU these reach no operator
            monkeypatch.setattr(torch.Tensor, name, self.noting(name, getattr(torch.Tensor, name)))

    def noting(self, event, function):
        def noted(*arguments, **options):
            self.events.append(event)
            return function(*arguments, **options)

        return noted

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if operator.name().startswith("aten::index.") or operator.name().startswith("aten::index_put"):
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        if waits:
            self.events.append(operator.name())
        return operator(*arguments, **options or {})


def train(out, triton=True, **arguments):
    task = {**TRITON, "triton": triton, "dim": 4, "thinning": 0, "init_scale": 0.3}
    settings = {
        "task": task,
        "train.batch_size": 4,
        "schedule": "constant",
        "stop": {"metric": "epoch_loss", "patience": 0},
    }
    facts = learnable_facts(4)
    return kg.train(facts, out, settings=settings, **{"epochs": 2, **arguments})


@pytest.mark.slow
def test_a_run_learns_what_torch_learns_resumes_exactly_and_waits_once_an_epoch(tmp_path, monkeypatch, caplog):
    train(tmp_path / "torch", triton=False)
    with monkeypatch.context() as patch, Waits(patch) as waits:
        patch.setattr(GraphTask, "gradients", waits.noting("step", GraphTask.gradients))
        whole = train(tmp_path / "whole")
    assert "task.triton" not in caplog.text
    first = waits.events.index("step")
    assert waits.events[first : first + 4] == ["step", "step", "step", "tolist"]
    for event, key in (("step", "loss"), ("step", "gradient_norm"), ("epoch", "epoch_loss")):
        found, expected = ([line[key] for line in records(tmp_path / run, event)][-2:] for run in ("whole", "torch"))
        assert found == pytest.approx(expected, rel=1e-4)

    train(tmp_path / "broken", epochs=1)
    assert train(tmp_path / "broken").weights_sha256 == whole.weights_sha256
    assert type(kg.load(tmp_path / "whole").predictor) is predictor.TritonPredictor


def assert_falls_back(caplog, task, cause, ranks_in_triton=False):
    made = make_task(random_graph(), TRITON | task, {"batch_size": 4})
    loss, _ = made.gradients(next(made.batches(0, 0)))
    assert isinstance(loss, float)
    assert type(made.predictor) is (predictor.TritonPredictor if ranks_in_triton else TorchPredictor)
    works = ["Training"] if ranks_in_triton else ["Ranking", "Training"]
    assert caplog.messages == [f"{work} uses the torch definitions in spite of task.triton: {cause}" for work in works]


@pytest.mark.parametrize(
    ("task", "what"),
    [({"model": "transh"}, "transh"), ({"normalize": True}, "task.normalize"), ({"relation_negatives": 2}, None)],
)
def test_settings_without_kernels_fall_back(task, what, caplog):
    assert_falls_back(caplog, task, f"there are no kernels for {what or 'task.relation_negatives'}", not what)


def test_a_missing_triton_falls_back(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_falls_back(caplog, {}, "Triton is not installed")


def test_a_device_without_kernels_falls_back(monkeypatch, caplog):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert_falls_back(caplog, {}, 'the kernels need `device="cuda"`')


def test_a_kernel_that_does_not_compile_falls_back(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("at 3:4: some source\nptxas is too old")

    monkeypatch.setattr(gradients, "pair_scores", fail)
    monkeypatch.setattr(predictor, "pair_scores", fail)
    assert_falls_back(caplog, {}, "ptxas is too old")


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "cause"),
    [
        (gradients, "pair_scores", lambda right: lambda *a: right(*a) * 1.2, "the loss differs"),
        (gradients.TritonGradients, "_d_negatives", lambda right: lambda *a: right(*a) * 0.9, "the gradient of the"),
        (checks, "update_rows", lambda right: lambda *a: None, "the update differs"),
    ],
)
def test_a_wrong_step_falls_back(owner, name, spoil, cause, monkeypatch, caplog):
    task = make_task(graph := random_graph(), TRITON | {"kernels": True}, {"batch_size": 4})
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    assert triton_step(task.model, graph, task._sampler, OptimizerSettings(name="sgd")) is None
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "cause"),
    [
        (predictor, "pair_scores", lambda right: lambda *a: right(*a) * torch.nan, "a block of scores differs"),
        (predictor.TritonPredictor, "_mask", lambda right: lambda *a: right(*a) * 0, "the ranks differ"),
    ],
)
def test_wrong_ranks_fall_back(owner, name, spoil, cause, monkeypatch, caplog):
    task = make_task(graph := random_graph(), TRITON | {"kernels": True})
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    assert type(device_predictor(task.model, graph)) is TorchPredictor
    assert cause in caplog.text
