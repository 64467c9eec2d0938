"""The parts of a probability, each against its definition."""

import numpy as np
import pytest
import torch
from graphs import VARIANTS, make_task, random_graph, triples
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from subspan.kg.calibration import features
from subspan.kg.calibration.classification import best_threshold, thresholds
from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.calibration.negatives import corruptions


@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), min_size=1, max_size=30))
def test_no_threshold_is_more_accurate(examples):
    values, truth = (np.array(column) for column in zip(*examples, strict=True))
    best = max(((values > cut) == truth).sum() for cut in range(-5, 5))
    assert ((values > best_threshold(values.astype(float), truth)) == truth).sum() == best


def test_a_relation_with_few_examples_takes_the_common_threshold():
    values = np.concatenate([np.arange(200.0), np.arange(60.0), np.arange(10.0)])
    relation = np.repeat([0, 1, 2], [200, 60, 10])
    truth = values > np.array([100, 20, 3])[relation]
    assert thresholds(values, truth, relation, 4).tolist() == [100.5, 20.5, 100.5, 100.5]


@pytest.mark.parametrize("noise", [0, 2])
def test_the_logistic_fit_is_scikit_learns_with_the_priors_as_scales(noise):
    random = np.random.default_rng(0)
    inputs, group = random.normal(3, [1, 50], (400, 2)), random.integers(3, size=400)
    truth = inputs[:, 0] + group + noise * random.normal(size=400) > 4
    weights = fit_logistic(inputs, truth, group, 4)
    x = np.column_stack([np.ones(400), (inputs - inputs.mean(0)) / inputs.std(0)])
    design = np.hstack([2 * x, *(x * [1, 0.5, 0.5] * (group == g)[:, None] for g in range(3))])
    expected = LogisticRegression(fit_intercept=False, tol=1e-9).fit(design, truth).decision_function(design)
    np.testing.assert_allclose(weights[group, 0] + (weights[group, 1:] * inputs).sum(1), expected, atol=1e-4)


def test_a_weighted_example_counts_as_its_copies_and_an_offset_is_not_fitted():
    random = np.random.default_rng(0)
    inputs, counts, offsets = random.normal(size=(3000, 1)), random.integers(1, 4, 3000), random.normal(size=3000)
    truth = 2 * inputs[:, 0] + offsets > random.logistic(size=3000)
    group = np.zeros(3000, np.int64)
    weighted = fit_logistic(inputs, truth, group, 1, counts=counts, offsets=offsets)
    *copies, shifts = (np.repeat(each, counts, 0) for each in (inputs, truth, group, offsets))
    np.testing.assert_allclose(weighted, fit_logistic(*copies, 1, offsets=shifts), atol=1e-3)
    np.testing.assert_allclose(weighted, [[0, 2]], atol=0.2)


@pytest.mark.parametrize("model", ["transe", "transr", "complex"])
@pytest.mark.parametrize("kernels", [True, False])
def test_each_facts_context_is_as_defined(model, kernels, monkeypatch):
    monkeypatch.setattr(features, "_FEWEST_COMPETITORS", 0)
    graph = random_graph(entities=40, facts=150)
    task = make_task(graph, {**VARIANTS[model], "kernels": kernels, "sharpness": 2})
    ranker, train = task.predictor, set(triples(graph.directed_train))
    ranker.block = 3
    keys = graph.facts_of(*np.random.default_rng(0).integers([40, 6, 40], size=(40, 3)).T) + graph.directed_train[::9]
    expected = []
    for h, r, t in triples(keys):
        scores = task.model(*torch.tensor([[h, r, e] for e in range(40)]).T).detach()
        typed = sorted({e for _, own, e in train if own == r})
        totals = [(2 * scores[ids]).logsumexp(0) for ids in (typed, [e for e in typed if (h, r, e) not in train])]
        expected.append([scores[t], *totals, sum((h, r, e) in train for e in range(40) if e != t)])
    scores, context = features.scores_in_context(ranker, graph.directed_train, keys, None, None)
    np.testing.assert_allclose(np.stack([scores, *context[:3]], 1), expected, atol=1e-4)


def test_corruptions_are_typed_unknown_and_seeded():
    graph = random_graph(entities=40, facts=150)
    made = corruptions(graph, graph.train, 1)
    assert len(made) == len(graph.train)
    assert graph.types.allow(made).all()
    assert not graph.known.holds(made).any()
    assert triples(made) == triples(corruptions(graph, graph.train, 1))
    full = random_graph(entities=4, relations=1, facts=16)
    assert len(corruptions(full, full.train, 1)) == 0
