"""The parts of a blend, each against its definition."""

from collections import defaultdict

import numpy as np
import pytest
import torch
import torch_reranker
from graphs import VARIANTS, make_task, random_graph, triples
from scipy.special import expit, logit, logsumexp

from subspan.compiled.matrices import product
from subspan.kg.blend import gradients
from subspan.kg.blend.network import ABSENT, Network, shapes
from subspan.kg.blend.reranker import Reranker, fixed_weights
from subspan.kg.calibration.blend import Scaling
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.graph.query_prior import choose_queries
from subspan.kg.graph.sparse import Sparse
from subspan.kg.members import kernels


def random_weights(random, networks, features, width):
    sizes = shapes(features, 4, width).items()
    weights = {name: random.normal(0, 0.2, (networks, *shape)).astype(np.float32) for name, shape in sizes}
    return weights | {"mean": random.random(features, np.float32), "scale": 0.1 + random.random(features, np.float32)}


def torch_forward(weights, number, features, counts, relations):
    network = {name: torch.tensor(weights[name][number], requires_grad=True) for name in Network._fields}
    inputs = map(torch.from_numpy, (weights["mean"], weights["scale"], features, counts, relations))
    return network, *torch_reranker.forward(network, *inputs)


@pytest.mark.parametrize(("candidates", "width"), [(11, 5), (96, 32), (70, 45)])
def test_the_reranker_answers_as_its_definition_does(candidates, width):
    random = np.random.default_rng(0)
    features = random.standard_normal((7, candidates, width), np.float32)
    is_real = random.random((7, candidates)) < 0.8
    found = Reranker([], fixed_weights(width, 4)).logits(features, is_real, 2)
    np.testing.assert_allclose(found[is_real], features[..., 0][is_real], atol=1e-5)  # untrained, it is the guess
    weights = random_weights(random, 3, width, 64)
    for name, shape in shapes(width, 4, 64).items():  # stored layers may have any width, such as 48 and 24
        if "query" not in name and "linear" not in name:
            sizes = [{64: 48, 32: 24}.get(size) for size in shape]
            sizes[0] = None if name == "first" else sizes[0]
            weights[name] = weights[name][:, *map(slice, sizes)]
    relations = random.integers(4, size=7)
    counts = np.where(is_real, 0, ABSENT).astype(np.float32)
    each = [torch_forward(weights, k, features, counts, relations)[2].detach().numpy() for k in range(3)]
    found = Reranker([], weights).logits(features, is_real, relations)
    np.testing.assert_allclose(found[is_real], np.mean(each, 0)[is_real], atol=2e-4, rtol=1e-4)
    assert found[~is_real].max() < found[is_real].min()


@pytest.mark.parametrize(("candidates", "width"), [(9, 32), (60, 64)])
def test_the_rerankers_gradients_are_autograds(candidates, width):
    random = np.random.default_rng(0)
    shape = 12, candidates
    features = random.standard_normal((*shape, 37)).astype(np.float16)
    priorities = np.where(random.random(shape) < 0.9, random.normal(size=shape), ABSENT).astype(np.float32)
    is_answer = (random.random(shape) < 0.1) & (priorities > ABSENT)
    relations = random.integers(4, size=12)
    sizes, ratios = 0.5 + random.random((2, 12), np.float32)
    noise = random.standard_exponential(1000, np.float32)
    draws = random.integers(900, size=12)
    weights = random_weights(random, 1, 37, width)
    scaling = weights["mean"], 1 / weights["scale"]
    data = gradients.Data(features.view(np.uint16), priorities, is_answer, relations, sizes, ratios, *scaling, noise)
    (network,) = Reranker([], weights).networks
    out = Network(*map(np.zeros_like, network))
    loss = gradients.add_gradients(network, data, np.arange(12), draws, gradients.new_work(network, candidates), out)

    drawn = priorities + noise[draws[:, None] + np.arange(candidates)]
    order = np.argsort(-drawn, kind="stable")
    taken = np.arange(12)[:, None], order[:, : gradients.SAMPLED]
    bar = np.take_along_axis(drawn, order[:, gradients.SAMPLED :], 1).max(1, keepdims=True, initial=ABSENT)
    counts = np.where(priorities[taken] > ABSENT, (bar - priorities[taken]).clip(0), ABSENT).astype(np.float32)
    parameters, *outputs = torch_forward(weights, 0, features[taken], counts, relations)
    expected = torch_reranker.loss(*outputs, *map(torch.from_numpy, (counts, is_answer[taken], sizes, ratios)))
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    for name, gradient in zip(parameters, torch.autograd.grad(expected, list(parameters.values())), strict=True):
        np.testing.assert_allclose(getattr(out, name), gradient, atol=1e-3 * gradient.abs().max(), err_msg=name)


@pytest.mark.parametrize("shape", [(1, 1, 1), (700, 9, 2), (5, 33, 70)])
def test_a_product_is_numpys(shape):
    rows, inner, columns = shape
    left, right = (np.random.default_rng(0).random(size, np.float32) for size in [(2, rows, inner), (inner, columns)])
    np.testing.assert_allclose(product(left, right), left @ right, rtol=1e-5)


@pytest.mark.parametrize("model", ["transe", "transr", "complex", "rotate"])
@pytest.mark.slow
def test_a_facts_score_has_the_bits_of_its_place_in_a_table(model):
    predictor = make_task(random_graph(), VARIANTS[model]).predictor
    heads = np.array([3, 0, 9])
    table = predictor.scores(heads, np.full(3, 4), predictor.everyone).copy()
    assert predictor.fact_scores(heads[:, None], 4, predictor.everyone).tolist() == table.tolist()


@pytest.mark.parametrize("entities", [3, 8, 101])
def test_proposals_are_the_best_scores(entities):
    scores = np.random.default_rng(0).integers(-20, 20, (6, entities)).astype(np.float32)
    scores[:, 1] = -np.inf
    best, values, totals = np.full((6, 5), -1), np.full((6, 5), -np.inf, np.float32), np.empty(6, np.float32)
    kernels.propose(scores.copy(), 2 * np.arange(entities), np.float32(0.5), best, values, totals)
    expected = 2 * np.argsort(-scores, kind="stable")[:, : min(5, entities - 1)]
    assert best.tolist() == np.pad(expected, [(0, 0), (0, 5 - expected.shape[1])], constant_values=-1).tolist()
    np.testing.assert_allclose(totals, logsumexp(0.5 * scores, 1), rtol=1e-5)


def test_candidates_are_described_as_defined():
    graph = random_graph(entities=25, relations=2, facts=110)
    facts = triples(graph.directed_train)
    answers, edges = defaultdict(set), defaultdict(list)
    for h, r, t in facts:
        answers[h, r].add(t)
        edges[h].append((r, t))
    assert max(map(len, answers.values())) <= 6  # past that, some stand for all
    adjacency, heads = adjacency_of(graph.directed_train), np.arange(25)
    candidates = np.tile(np.append(heads, -1), (25, 1))
    found, cosines = np.zeros((25, 26, len(kernels.COUNTS)), np.float32), np.zeros((25, 26, 5), np.float32)
    kernels.describe(adjacency, 1, heads, candidates, kernels.new_marks(adjacency, 26, 48), found)
    table = np.random.default_rng(0).normal(size=(25, 40)).astype(np.float32)
    scales = 1 / np.linalg.norm(table, axis=1)
    kernels.compare(
        adjacency,
        kernels.Directions(table[::-1].copy(), 24 - heads, scales[::-1].copy()),
        1,
        heads,
        candidates,
        cosines,
    )
    cosine = table @ table.T * scales * scales[:, None]

    def five(confidences, count, relation):
        best = max([0, *(c for _, c in confidences)])
        same = max([0, *(c for r, c in confidences if r == relation)])
        values = np.array([c for _, c in confidences])
        return [best, same, values @ values, values.sum() / (count + 1), np.sqrt(values).sum() / (count + 1)]

    def two(entity, partners):
        values = cosine[entity, sorted(partners)]
        return [values.max(initial=0), values.sum() / max(len(values), 1)]

    for h in heads:
        near = {t for _, t in edges[h]}
        peers = [(r, [p for p in answers[c, r ^ 2] if p != h and answers[p, 1]]) for r, c in edges[h]]
        for t in heads:
            common = [c for _, c in edges[t] if c in near]
            by_peers = [(r, sum(t in answers[p, 1] for p in ps) / (len(ps) + 2)) for r, ps in peers if ps]
            sharers = [(r ^ 2, answers[c, r ^ 2]) for r, c in edges[t]]
            by_answers = [(r, len(others & answers[h, 1]) / (len(others) + 1)) for r, others in sharers]
            expected = [len(answers[t, 3]), len(edges[t]), t in near, len(common)]
            expected += [sum(1 / len(edges[c]) for c in common)]
            expected += five(by_peers, len(by_peers), 1) + five(by_answers, len(edges[t]), 1)
            np.testing.assert_allclose(found[h, t], expected, atol=1e-5)
            expected = [*two(t, answers[h, 1]), *two(h, answers[t, 3]), cosine[h, t]]
            np.testing.assert_allclose(cosines[h, t], expected, atol=1e-5)
    assert not found[:, 25].any()


def test_the_scaling_recovers_the_truth_from_held_out_facts_alone():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2, (20_000, 10))
    missing = expit(0.4 + 1.3 * logits - 0.5 * (logits + 1).clip(0))
    ratios = random.choice([0.5, 3.0], (20_000, 1))
    is_held_out = random.random(logits.shape) < ratios * missing / (1 + ratios * missing)
    scaling = Scaling.fit(logits, is_held_out, np.ones((1, 1)), ratios, 0)
    assert scaling == pytest.approx([0.4, 1.3, -0.5, 0], abs=0.1)


def test_facts_that_the_whole_graph_lacks_do_not_count_as_false():
    true = np.array([0.001, 0.1, 0.5, 0.9])  # missing in equal numbers from the test and from the whole graph
    is_test = true / (1 + true)
    assert expit(Scaling(others=1).of_missing(logit(is_test))) == pytest.approx(true)
    assert (np.diff(Scaling(0, 1, -0.5, 0.6).of_missing(np.linspace(-20, 20, 999))) > 0).all()


def test_the_queries_of_highest_priority_are_chosen():
    graph = random_graph()
    priorities = np.random.default_rng(0).random((6, 23)) * (np.arange(23) > 2)
    priorities = priorities.astype(np.float32)
    sparse = [Sparse.where(row, row > 0) for row in priorities]
    queries, values, bar, eligible = choose_queries(graph, range(6), sparse.__getitem__, 10)
    assert values.tolist() == priorities[priorities > bar].tolist()
    assert (bar, eligible) == (np.sort(priorities, None)[-11], 120)
    assert [(r, h) for h, r, _ in triples(queries)] == list(zip(*np.nonzero(priorities > bar), strict=True))
