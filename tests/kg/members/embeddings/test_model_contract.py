"""What every model must do."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from graphs import VARIANTS, all_ranks, learnable_facts, make_task, naive_ranks, random_graph
from runs import records

from subspan import kg
from subspan.kg.members.embeddings.autograd import AutogradGradients
from subspan.kg.members.embeddings.device import TorchPredictor
from subspan.kg.members.embeddings.gradients import CompiledGradients
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.specs import SPECS
from subspan.kg.members.embeddings.store import EntityStore
from subspan.kg.ranking.ranker import NotFinite


def by_kernels(model, graph, block=128):
    return VectorPredictor(model.vectors(), graph, block)


pytestmark = pytest.mark.slow  # each model compiles its own kernels
every_model = pytest.mark.parametrize("model", VARIANTS.values(), ids=VARIANTS)


def dense(task, gradients):
    return {name: g.dense(getattr(task.model, name)).detach() for name, g in gradients.items()}


def assert_kernels_match_autograd(settings, batch_size=50):
    graph = random_graph()
    task = make_task(graph, settings, {"batch_size": batch_size})
    batches = list(task.batches(0, 0))
    for batch in (batches[0], batches[-1]):  # the last is short, and must not see slots of the first
        loss, gradients = task.gradients(batch)
        expected_loss, expected = AutogradGradients(task.model, graph)(batch)
        assert loss == pytest.approx(expected_loss, rel=1e-4, abs=1e-6), settings
        torch.testing.assert_close(
            dense(task, gradients), dense(task, expected), rtol=1e-3, atol=2e-5, msg=lambda m: f"{settings}: {m}"
        )


@every_model
@pytest.mark.parametrize("loss", ["softmax", "margin", "self_adversarial"])
def test_kernels_match_autograd(model, loss):
    options = [
        {},
        {"inverses": "tied", "chunk": 1, "filter_negatives": True, "sides": "bernoulli"},
        {"negatives": "all", "group": 3, "n3": 0.1},
        {"negatives": "all", "filter_negatives": True, "sharpness": 0.5, "margin": 3},
        {"self_negative": True, "group": 2, "n3": 0.1},
        {"self_negative": True, "filter_negatives": True, "negatives": 40},
        {"typed_negatives": 0.5, "sides": "even", "group": 2, "sharpness": 0},
        {"relation_negatives": 3, "filter_negatives": True, "group": 4, "inverses": "tied"},
    ]
    if "normalize" in SPECS[model["model"]].options:
        options.append({"normalize": True, "relation_negatives": 1, "inverses": "tied"})
    if "relation_prediction" in SPECS[model["model"]].options:
        options += [{"relation_prediction": 0.7}, {"relation_prediction": 2, "inverses": "tied"}]
    for option in options:
        assert_kernels_match_autograd({"loss": loss, "negatives": 7, "chunk": 8, **model, **option})


@every_model
def test_kernels_take_any_width_and_batch_size(model):
    for dim, batch_size in [(1, 1), (3, 7), (16, 33), (33, 1000), (70, 64)]:
        assert_kernels_match_autograd({**model, "dim": dim, "negatives": dim + 1}, batch_size)


@every_model
def test_kernels_match_autograd_over_many_strips_with_the_self_negative(model):
    options = {"chunk": 100, "negatives": 70, "self_negative": True, "filter_negatives": True, "group": 3, "n3": 0.1}
    assert_kernels_match_autograd(model | options, batch_size=150)


@every_model
@pytest.mark.parametrize("loss", ["softmax", "self_adversarial"])
def test_estimated_negatives_give_nearly_the_same_gradient(model, loss):
    settings = {**model, "loss": loss, "dim": 64, "margin": 20, "sharpness": 0.5}
    exact, estimated = (make_task(random_graph(), settings | {"quantize": flag}) for flag in (False, True))
    batch = next(exact.batches(0, 0))
    expected, found = (dense(task, task.gradients(batch)[1])["entities"] for task in (exact, estimated))
    assert 0 < (found - expected).norm() < 0.03 * expected.norm()


@every_model
def test_thinning_leaves_the_mean_gradient_unchanged(model):
    exact, thinned = (make_task(random_graph(), {**model, "thinning": k}) for k in (0, 4))
    batch = next(exact.batches(0, 0))
    expected = dense(exact, exact.gradients(batch)[1])["entities"]
    draws = [dense(thinned, thinned.gradients(batch._replace(salt=1000 * s))[1])["entities"] for s in range(400)]
    assert (draws[0] - expected).norm() > 5 * (torch.stack(draws).mean(0) - expected).norm() > 0


@every_model
@pytest.mark.parametrize("ranker", [by_kernels, TorchPredictor])
def test_ranks_match_the_naive_ones_at_any_block_size(model, ranker):
    for seed, block in enumerate([1, 3, 500]):
        graph = random_graph(seed, entities=70)
        task = make_task(graph, {**model, "inverses": "tied" if seed else "own"})
        task.model.entities.data[:] = task.model.entities.data[torch.arange(70) % 9]  # many ties
        exact = make_task(graph, {**model, "inverses": "tied" if seed else "own"}).model.double()
        exact.load_state_dict(task.model.state_dict())

        def score(head, relation, exact=exact):
            return [exact(*torch.tensor([head, relation, e])).float().item() for e in range(9)] * 8

        keys = graph.test.with_inverses()
        np.testing.assert_array_equal(
            all_ranks(ranker(task.model, graph, block), keys), naive_ranks(graph, keys, score)
        )


@every_model
@pytest.mark.parametrize("ranker", [by_kernels, TorchPredictor])
def test_a_constant_model_ranks_at_chance_and_nan_is_an_error(model, ranker):
    graph = random_graph(entities=101)
    task = make_task(graph, model)
    task.model.entities.data[:] = task.model.entities.data[0].clone()
    for block in (1, 5, 64):
        assert (all_ranks(ranker(task.model, graph, block), graph.test)[:, 0] == 51).all()
    task.model.entities.data[100, 1] = torch.nan
    with pytest.raises(NotFinite):
        all_ranks(ranker(task.model, graph), graph.test)


@dataclass(frozen=True)
class Backwards(EntityStore):
    """Keeps entities in every second row from the end of a longer table."""

    def rows(self, entities):
        return len(self.table) - 1 - 2 * entities


@every_model
def test_nothing_takes_a_row_for_an_entity_or_the_tables_length_for_their_number(model):
    graph = random_graph()
    options = {"filter_negatives": True, "self_negative": True, "relation_negatives": 2, "negatives": 9}
    if "relation_prediction" in SPECS[model["model"]].options:
        options["relation_prediction"] = 1
    task = make_task(graph, model | options)
    batch, facts, moved = next(task.batches(0, 0)), graph.test.with_inverses(), make_task(graph, model | options).model
    loss, gradients = task.gradients(batch)
    expected = dense(task, gradients)["entities"]

    moved.entities.data = torch.full((50, moved.entities.shape[1]), torch.nan)
    moved.store = Backwards(23, moved.entities)
    rows = moved.store.rows(torch.arange(23))
    moved.entities.data[rows] = task.model.entities.data
    for differentiate in (CompiledGradients(moved.vectors(), graph, task._sampler), AutogradGradients(moved, graph)):
        found, gradients = differentiate(batch)
        assert found == pytest.approx(loss, rel=1e-4)
        torch.testing.assert_close(gradients["entities"].dense(moved.entities)[rows], expected, rtol=1e-3, atol=2e-5)
    for ranker in (by_kernels, TorchPredictor):
        here, there = ranker(task.model, graph), ranker(moved, graph)
        np.testing.assert_array_equal(all_ranks(there, facts), all_ranks(here, facts))
    np.testing.assert_equal(*((each.export(), each.similarities(3, each.everyone)) for each in (there, here)))


def train(out, model, **arguments):
    settings = {"task": {**model, "dim": 64}, "train": {"batch_size": 128, "checkpoint_every": 0}}
    settings["stop"] = {"metric": "epoch_loss", "patience": 0}  # so that the last weights are served
    return kg.train(learnable_facts(), out, settings=settings, epochs=3, **arguments)


@every_model
def test_weights_do_not_depend_on_threads_or_interruptions(model, tmp_path):
    unbroken = train(tmp_path / "unbroken", model, threads=1)
    assert unbroken.best_epoch == 3
    assert train(tmp_path / "three", model, threads=3).weights_sha256 == unbroken.weights_sha256

    def interrupt(progress):
        if progress.label == "Training" and next(calls) in (3, 9):
            raise KeyboardInterrupt

    calls = itertools.count()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "broken", model, on_progress=interrupt)
    assert train(tmp_path / "broken", model).weights_sha256 == unbroken.weights_sha256


@every_model
def test_the_torch_path_trains_as_the_kernels_do(model, tmp_path):
    for name, kernels in (("compiled", True), ("plain", False)):
        train(tmp_path / name, {**model, "kernels": kernels, "thinning": 0})
    compiled, plain = (records(tmp_path / name, "epoch")[-1] for name in ("compiled", "plain"))
    assert plain["epoch_loss"] == pytest.approx(compiled["epoch_loss"], rel=0.01)
    assert plain["valid"]["mr"] == pytest.approx(compiled["valid"]["mr"], rel=0.1)
