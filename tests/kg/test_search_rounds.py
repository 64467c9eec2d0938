"""The rounds of a search, on made-up logits."""

import numpy as np

from subspan.kg.graph.facts import Facts
from subspan.kg.queries.adaptive import ROUND, Rounds


def searched(relations, priors, logits, budget=10**6, floor=0.0):
    """Return how often each query is asked for."""
    queries = Facts.of(np.arange(len(priors)), relations, 0, len(priors), relations.max() + 1)
    rounds = Rounds(queries, priors, budget)
    times = np.zeros(len(priors), int)
    while len(places := rounds.next(floor)):
        assert (np.diff(places) > 0).all()
        times[places] += 1
        rounds.record(places, logits[places])
    assert rounds.searched == times.sum()
    return times


def test_a_run_of_good_queries_is_found_behind_thousands_of_bad_ones():
    relations = np.repeat([0, 1], 20_000)
    priors = np.tile(np.linspace(0.9, 0.1, 20_000), 2)
    logits = np.full(40_000, -np.inf)
    logits[7000:7150] = logits[20_000:20_500] = 1
    times = searched(relations, priors, logits)
    assert times.max() == 1
    assert times[logits > 0].all()
    assert times.sum() < 5000


def test_a_search_that_keeps_finding_facts_stops_at_its_budget():
    times = searched(np.zeros(50_000, int), np.linspace(0.9, 0.1, 50_000), np.ones(50_000), budget=10_000)
    assert 10_000 <= times.sum() < 10_200
    assert times[:9000].all()


def test_a_small_graph_is_searched_whole():
    assert searched(np.zeros(ROUND, int), np.full(ROUND, 0.5), np.full(ROUND, -np.inf)).all()


def test_very_many_relations_are_sampled_only_while_that_pays():
    relations = np.repeat(np.arange(3000), 4)
    priors = np.linspace(0.9, 0.1, len(relations))
    assert searched(relations, priors, np.ones(len(priors))).all()
    times = searched(relations, priors, np.where(relations < 600, 1.0, -9.0))
    assert times[relations < 600].all()
    assert not times[relations >= 2000].any()


def test_negligible_facts_do_not_keep_a_search_going():
    priors = np.linspace(0.9, 0.1, 50_000)
    assert searched(np.zeros(50_000, int), priors, np.full(50_000, -12.0), floor=-12.0).sum() < 4000
