"""The Triton kernels against autograd, torch's optimizers and naive ranks.

They run on a GPU if there is one, and else in Triton's interpreter.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import VARIANTS, all_ranks, graph_of, make_task, naive_ranks, random_graph

from subspan.kg.members.embeddings.autograd import AutogradGradients
from subspan.kg.members.embeddings.device import TorchPredictor
from subspan.kg.members.embeddings.gpu.gradients import TritonGradients
from subspan.kg.members.embeddings.gpu.predictor import TritonPredictor
from subspan.kg.members.embeddings.gpu.update import update_rows
from subspan.kg.members.embeddings.sampling import Batch
from subspan.kg.ranking.kernels import RankCounts
from subspan.kg.ranking.ranker import NotFinite
from subspan.kg.ranking.ranks import rank_remaining
from subspan.optim.catalogue import OptimizerSettings
from subspan.optim.gradients import RowGradient
from subspan.optim.rule import Rule

HERE = Path(__file__).parent
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
COVERED = ["transe", "transe-l2", "rotate", "distmult", "complex"]
FILTERED = {"filter_negatives": True}
SELF = {"self_negative": True}


def model_of(graph, name):
    return make_task(graph, {**VARIANTS[name], "kernels": False, "dim": 9, "inverses": "tied"}).model.to(DEVICE)


def assert_matches_autograd(model, graph, batch):
    batch = Batch(*(ids.to(DEVICE) for ids in batch[:-1]), 0)
    loss, gradients = TritonGradients(model.to(DEVICE), graph)(batch)
    expected_loss, expected = AutogradGradients(model, graph)(batch)
    assert loss.item() == pytest.approx(expected_loss, rel=1e-4)
    assert gradients.keys() == expected.keys()
    for name, table in model.named_parameters():
        wanted = expected[name].dense(table)
        assert wanted.abs().max() > 1e-3
        torch.testing.assert_close(gradients[name].dense(table), wanted, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("transe", {"loss": "self_adversarial", "margin": 5, "sharpness": 1.5, **FILTERED}),
        ("transe", {"loss": "margin", "inverses": "tied", "chunk": 1, "n3": 0.1, **SELF}),
        ("transe-l2", {"loss": "self_adversarial", "sharpness": 0, **SELF, **FILTERED}),
        ("transe-l2", {"loss": "margin", "chunk": 40, "negatives": 33, "dim": 5, **FILTERED}),
        ("rotate", {"loss": "self_adversarial", "margin": 9, "inverses": "tied", "n3": 0.1, **FILTERED}),
        ("rotate", {"sharpness": 0.5, **SELF}),
        ("distmult", {"negatives": "all", "n3": 0.1, "sharpness": 2}),
        ("distmult", {"negatives": 131, "chunk": 8, "dim": 131, "typed_negatives": 0.5, **SELF}),
        ("complex", {"n3": 0.1, "inverses": "tied", "group": 4, **SELF}),
        ("complex", {"negatives": "all", **FILTERED}),
    ],
)
def test_gradients_match_autograd(name, options):
    graph = random_graph(entities=13)  # so dense that the filter has work to do
    settings = {**VARIANTS[name], "kernels": False, "negatives": 7, "chunk": 5, "dim": 7, **options}
    task = make_task(graph, settings, {"batch_size": settings["chunk"] * 3 // 2 + 1})
    assert_matches_autograd(task.model, graph, next(task.batches(0, 0)))  # its last chunk has padding


@pytest.mark.parametrize(("name", "loss"), [("transe-l2", "softmax"), ("rotate", "self_adversarial")])
def test_facts_with_no_negative_left_and_points_that_coincide(name, loss):
    graph = graph_of(3, 1, [(0, 0, 0), (0, 0, 1), (0, 0, 2), (1, 0, 2)])
    model = make_task(graph, {**VARIANTS[name], "kernels": False, "loss": loss, "dim": 2, **FILTERED}).model
    model.relations.data[0] = torch.tensor([1.0, 0, 1, 0]) if name == "rotate" else 0  # the query is the head
    facts = torch.tensor([[[0, 0, 0], [0, 0, 1], [1, 0, 2]]])
    assert_matches_autograd(model, graph, Batch(facts, torch.tensor([3]), torch.arange(3)[None], facts[:, :0, 0], 0))


@pytest.mark.parametrize("name", ["sgd", "adagrad", "row_adagrad"])
def test_updates_match_torchs(name):
    random = torch.Generator().manual_seed(0)
    found = torch.randn(5, 19, generator=random).to(DEVICE)
    expected = found.clone()
    by_kernel = Rule({"table": found}, OptimizerSettings(name=name))
    by_kernel.row_kernel = update_rows
    by_torch = Rule({"table": expected}, OptimizerSettings(name=name))
    for ids in ([4, -1, 0, *[2] * 18, 4], [2, 0]):  # one row has more slots than a tile
        values = torch.randn(len(ids), 19, generator=random)
        gradient = RowGradient(torch.tensor(ids, device=DEVICE), values.to(DEVICE))
        by_kernel.apply({"table": gradient}, 0.3)
        by_torch.apply({"table": gradient.dense(expected)}, 0.3)
    torch.testing.assert_close(found, expected)
    if name != "sgd":
        torch.testing.assert_close(*(rule.state_dict()["table"]["sum"] for rule in (by_kernel, by_torch)))


@pytest.mark.parametrize("name", COVERED)
def test_ranks_match_the_naive_ones_and_equal_points_tie(name):
    graph = random_graph(entities=70)
    model = model_of(graph, name)
    model.entities.data[:] = model.entities.data[torch.arange(70) % 9]

    def score(head, relation):
        return [model(*torch.tensor([head, relation, e], device=DEVICE)).item() for e in range(9)] * 8

    facts = graph.test.with_inverses().sample(6)
    np.testing.assert_array_equal(all_ranks(TritonPredictor(model, graph), facts), naive_ranks(graph, facts, score))


def test_standings_over_several_tiles_and_blocks_match_torchs():
    train = [(0, 0, 7), (0, 0, 530), (1, 0, 529), (2, 1, 3)]
    graph = graph_of(540, 2, train, test=[(0, 0, 520), (0, 0, 3), (1, 0, 7), (2, 1, 3 + 9)])
    model = model_of(graph, "distmult")
    model.entities.data[:520] = model.entities.data[torch.arange(520) % 9]
    model.entities.data[520:] *= 1.5
    predictor = TritonPredictor(model, graph)
    predictor.ranked_at_once = 4
    facts = graph.test.with_inverses()
    found, expected = (RankCounts.blank(len(facts), with_competitors=True) for _ in range(2))
    rank_remaining(predictor, facts, found)
    rank_remaining(TorchPredictor(model, graph), facts, expected)
    np.testing.assert_equal(found, expected)
    assert expected.competitors.min() == -1 and expected.competitors.max() > 512


def test_proposals_match_the_hosts_and_nan_is_an_error():
    graph = random_graph()
    model = model_of(graph, "distmult")
    model.entities.data[:] = model.entities.data[torch.arange(23) % 5]
    state = TorchPredictor(model, graph).fit_logits(None)
    plain = TorchPredictor(model, graph).with_logits(state)
    predictor = TritonPredictor(model, graph).with_logits(state)
    facts, logits = predictor.propose(np.arange(6), 4)
    expected, expected_odds = plain.propose(np.arange(6), 4)
    np.testing.assert_array_equal(facts.ids(), expected.ids())
    np.testing.assert_allclose(logits, expected_odds, atol=1e-3)

    model.entities.data[graph.allowed_tails(4)[-1], 1] = torch.nan
    with pytest.raises(NotFinite):
        predictor.propose(np.arange(6), 4)
    with pytest.raises(NotFinite):
        all_ranks(predictor, graph.test[:1])


@pytest.mark.slow
def test_every_kernel_compiles_for_ampere_and_hopper_without_atomics(tmp_path):
    paths = os.pathsep.join([str(HERE.parents[3]), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": paths}
    done = subprocess.run([sys.executable, HERE / "compile_kernels.py"], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = json.loads(done.stdout)

    sources = (HERE.parents[4] / "src/subspan/kg/members/embeddings/gpu").glob("*.py")
    launched = {name for path in sources for name in re.findall(r"(\w+)\[.*\]\(\n", path.read_text("utf-8"))}
    for architecture in (80, 90):
        assert {row["name"] for row in compiled if row["architecture"] == architecture} == launched
    for row in compiled:
        assert f".target sm_{row['architecture']}" in row["ptx"]
        assert not re.search(r"\b(atom|red)\.", row["ptx"]), row["name"]
        assert row["shared"] <= 48 * 1024, row["name"]  # what every CUDA device has
