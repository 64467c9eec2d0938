"""Ranks that are found from estimates are those of the float32 scores, however hard the vectors make that."""

import numpy as np
import pytest
from graphs import VARIANTS, all_ranks, make_task, random_graph

from subspan.kg.members.embeddings import predictor
from subspan.kg.members.embeddings.kernels import ranking
from subspan.kg.ranking.ranker import NotFinite, Ranker

pytestmark = pytest.mark.slow  # each model compiles its own kernels
every_metric = pytest.mark.parametrize("model", ["transe", "transe-l2", "complex", "rotate"])


class Unscreened(Ranker):
    """Counts ranks from every score of another ranker."""

    def __init__(self, ranker):
        super().__init__(ranker.graph, ranker.block)
        self._ranker = ranker

    def padded_scores(self, heads, relations, candidates):
        return self._ranker.padded_scores(heads, relations, candidates)


def near_ties(table, random):
    table[:] = table[np.arange(len(table)) % 5]
    table.view(np.int32)[:] += random.integers(-2, 3, table.shape, np.int32)  # the last bits alone differ


def one_outlier(table, random):
    table[7] *= 1e6


def along_the_axes(table, random):
    """Where the octagon is furthest from the circle."""
    table[:, 1::2] = 0


CHANGES = {
    "plain": lambda table, random: None,
    "near ties": near_ties,
    "all equal": lambda table, random: np.copyto(table, table[0]),
    "all zero": lambda table, random: table.fill(0),
    "huge": lambda table, random: np.multiply(table, 3e17, out=table),
    "tiny": lambda table, random: np.multiply(table, 1e-21, out=table),
    "any size": lambda table, random: np.multiply(table, 10 ** random.uniform(-15, 15, (len(table), 1)), out=table),
    "far from the origin": lambda table, random: np.add(table, 1000, out=table),
    "on a coarse grid": lambda table, random: np.round(table * 2, out=table),
    "one outlier": one_outlier,
    "along the axes": along_the_axes,
}


@every_metric
@pytest.mark.parametrize("dim", [1, 12, 300])
def test_ranks_are_those_of_the_exact_scores(model, dim, monkeypatch):
    monkeypatch.setattr(ranking, "_NUMBERS_PER_TILE", 1)  # so that there are several tiles, of 64
    monkeypatch.setattr(predictor, "_NUMBERS_PER_TILE", 150 * dim)
    graph = random_graph(entities=203, facts=600)
    facts = graph.test.with_inverses()
    for name, change in CHANGES.items():
        for relation_scale in (1, 0):
            task = make_task(graph, {**VARIANTS[model], "dim": dim})
            change(task.model.entities.data.numpy(), np.random.default_rng(0))
            if relation_scale == 0:  # the query is then its head
                task.model.relations.data[:] = 0
                task.model.relations.data[:, ::2] = int("transe" not in model)
            expected = all_ranks(Unscreened(task.predictor), facts)
            np.testing.assert_array_equal(all_ranks(task.predictor, facts), expected, name)


@every_metric
@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_a_score_that_is_not_finite_is_noticed_though_it_is_no_answer(model, value):
    graph = random_graph(entities=203, facts=600)
    facts = graph.test[:1]
    task = make_task(graph, VARIANTS[model])
    stranger = min({0, 1, 2} - {int(ids[0]) for ids in facts.ids()[::2]})
    task.model.entities.data *= 100
    task.model.entities.data[stranger] = value
    with pytest.raises(NotFinite):
        all_ranks(task.predictor, facts)
