"""The indexes that must not grow with entities times relations, against their definitions."""

import numpy as np
import pytest
from graphs import random_graph, triples

from subspan.kg.graph import adjacency, types
from subspan.kg.graph.query_prior import sample_queries
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Queries
from subspan.kg.members.rules.member import RuleMember
from subspan.kg.members.rules.mine import mine_rules
from subspan.kg.members.settings import MemberSettings, RuleSettings
from subspan.kg.members.structure import Structure
from subspan.runtime import cache


def naive_affinity(graph):
    """[relation, entity]"""
    has_role = np.zeros((2 * len(graph.relations), len(graph.entities)))
    for _, relation, tail in triples(graph.directed_train):
        has_role[relation, tail] = 1
    shares = has_role @ has_role.T / (has_role.sum(1) + 1)
    np.fill_diagonal(shares, 0)
    return (shares[:, :, None] * has_role).max(1)


def test_affinity_is_the_largest_share_among_an_entitys_other_roles():
    graph = random_graph(entities=3000, relations=12, facts=900)
    expected = naive_affinity(graph)
    assert ((expected > 0) & (expected < types.PLAUSIBLE)).any()
    evidence = Evidence(graph, MemberSettings())
    everyone = np.arange(3000)
    for relation, row in enumerate(expected):
        assert evidence.affinity(relation, everyone) == pytest.approx(row)
        assert graph.affinity(relation).ids.tolist() == np.flatnonzero(row >= types.PLAUSIBLE).tolist()


def test_a_huge_graph_keeps_the_best_fitting_entities_plausible(monkeypatch):
    graph = random_graph(entities=300, relations=12, facts=900)
    expected = naive_affinity(graph)[0]
    monkeypatch.setattr(types, "_PLAUSIBLE_PAIRS", 0)
    monkeypatch.setattr(types, "_PER_TAIL", 3)
    ids, values = graph.affinity(0)
    assert 0 < len(ids) < (expected >= types.PLAUSIBLE).sum()
    assert values.min() >= np.delete(expected, ids).max() - 1e-6
    assert Evidence(graph, MemberSettings()).affinity(0, np.arange(300)) == pytest.approx(expected)


def test_short_bitmaps_give_the_same_rules_and_features(monkeypatch):
    graph = random_graph(entities=700, relations=3, facts=1500)
    queries = Queries(np.arange(100), 1)

    def results():
        evidence = Evidence(graph, MemberSettings())
        rules = mine_rules(evidence.facts, evidence.adjacency, RuleSettings(), seed=0)
        candidates, summaries = RuleMember(evidence, rules).walk_from(queries.heads, 1, queries.no_candidates, 8)
        features = Structure(evidence).features(queries, candidates)
        return evidence.adjacency.shifts, [rules.bodies, rules.hits, rules.tries, summaries, *features.values()]

    none, exact = results()
    monkeypatch.setattr(adjacency, "_FREE_BITS", 0)
    monkeypatch.setattr(adjacency, "_BITS_PER_QUERY", 0.4)
    shifts, short = results()
    assert not none.any()
    assert shifts.all()
    assert exact[1].sum() > 0
    for ours, theirs in zip(short, exact, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_sample_of_queries_stands_for_all_of_them():
    graph = random_graph(entities=2000, relations=10, facts=1500)
    prior = Evidence(graph, MemberSettings()).query_prior
    held_out = graph.valid.with_inverses()
    plausible = sum(len(prior(relation).ids) for relation in range(20))
    totals = []
    for seed in range(20):
        queries, weights = sample_queries(graph, range(20), prior, held_out, 10**6, 800, np.random.default_rng(seed))
        assert len(queries.index()) == len(queries)
        has_prior = [prior(r).of(np.array([h]))[0] > 0 for h, r, _ in triples(queries)]
        totals.append([weights.sum(), weights[has_prior].sum()])
    assert plausible < 30_000
    assert np.mean(totals, 0) == pytest.approx([40_000, plausible], rel=0.04)


def test_a_full_cache_keeps_its_first_results_and_the_latest(monkeypatch):
    monkeypatch.setattr(cache, "_BYTES", 10 * 80)
    calls = []
    cached = cache.bounded_cache(lambda key: calls.append(key) or (np.full(5, key), np.zeros(5)))
    for key in [*range(30), 29, *range(30)]:
        assert cached(key)[0][0] == key
    assert calls == [*range(30), *range(10, 30)]
