"""The arithmetic of the members for attributes, against plain NumPy."""

import numpy as np
import pytest
from graphs import random_graph, triples

from subspan.compiled.matrices import solve
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.io.read import read_facts, read_graph
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Training
from subspan.kg.members.numbers import NumberMember
from subspan.kg.members.settings import MemberSettings, RuleSettings
from subspan.kg.members.similarity import kernels
from subspan.kg.members.similarity.spaces import BagSpace, VectorSpace
from subspan.kg.members.text.encoded import Encoded, EncoderMember
from subspan.kg.members.text.encoder import Encodings
from subspan.kg.members.text.words import WordMember, texts_of, words_of

COUNT = 40


@pytest.fixture(params=["sparse", "dense"])
def space_and_cosines(request):
    random = np.random.default_rng(0)
    table = (random.random((COUNT, 50)) * (random.random((COUNT, 50)) < 0.2)).astype(np.float32)
    table[3] = 0  # it has no text
    unit = table / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-9)
    rows, columns = np.nonzero(table)
    space = (
        VectorSpace(unit) if request.param == "dense" else BagSpace(rows, columns, table[rows, columns], table.shape)
    )
    return space, unit @ unit.T * ~np.eye(COUNT, dtype=bool)


def test_nearest_are_the_highest_cosines_among_those_wanted(space_and_cosines):
    space, cosines = space_and_cosines
    is_wanted = np.arange(COUNT) % 3 > 0
    found = space.nearest(np.arange(COUNT), is_wanted, 4)
    best = -np.sort(-cosines * is_wanted)[:, :4]
    np.testing.assert_allclose(found.similarity, best, atol=0.02)  # the index rounds its weights
    np.testing.assert_allclose(space.cosines(np.arange(COUNT), found.entities), best, atol=0.02)
    assert (found.entities[3] == -1).all()
    alone = space.nearest(np.array([7]), is_wanted, 4)
    assert alone.similarity[0].tolist() == found.similarity[7].tolist()


def test_each_end_is_compared_with_the_partners_of_the_other(space_and_cosines):
    space, cosines = space_and_cosines
    graph = random_graph(entities=COUNT, relations=2, facts=70)
    facts = triples(graph.directed_train)
    everyone = np.arange(COUNT)
    found = space.compare(adjacency_of(graph.directed_train), everyone, 1, np.tile(everyone, (COUNT, 1)))
    for head, tail in np.ndindex(COUNT, COUNT):
        answers = cosines[tail, [t for h, r, t in facts if (h, r) == (head, 1)]]
        competitors = cosines[head, [h for h, r, t in facts if (r, t) == (1, tail)]]
        for column, values in ((kernels.WITH_ANSWERS, answers), (kernels.WITH_OTHER_HEADS, competitors)):
            expected = [values.max(), values.mean()] if len(values) else [0, 0]
            assert found[head, tail, column : column + 2].tolist() == pytest.approx(expected, abs=1e-5)


def encoder_member(graph, vectors):
    encodings = Encodings("unused", vectors, vectors[0], vectors[:0])
    return EncoderMember(Evidence(graph, MemberSettings()), Encoded(encodings, VectorSpace(vectors)))


def test_solve_agrees_with_lapack():
    left, right = np.random.default_rng(0).normal(size=(2, 45, 45)).astype(np.float32)
    positive = left @ left.T + 3 * np.eye(45, dtype=np.float32)
    np.testing.assert_allclose(solve(positive, right), np.linalg.solve(positive, right), atol=1e-4)


def test_the_regression_finds_answers_that_are_unlike_their_heads():
    random = np.random.default_rng(0)
    heads = random.normal(size=(600, 16))
    vectors = np.concatenate([heads, heads @ np.linalg.qr(random.normal(size=(16, 16)))[0]])
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    facts = [(f"{i:04}", "r", f"{i + 600:04}") for i in range(600)]
    graph, _ = read_facts({"train": facts[:500], "test": facts[500:]}, {})
    found = encoder_member(graph, vectors).nearest(np.arange(500, 600), 0, np.ones(1200, bool), 1).entities
    assert found[:, 0].tolist() == list(range(1100, 1200))


def test_words_meet_across_case_accents_endings_and_scripts():
    text = {"a": "Café planning", "b": "CAFE plans", "c": "東京都", "d": "京都", "e": "stool, solid matter", "f": "!"}
    graph, _ = read_facts([(name, "r", "z") for name in text], {"text": text})
    assert texts_of(graph)["title"][4] == "stool"
    cosines = words_of(graph).whole.cosines(np.arange(7), np.tile(np.arange(7), (7, 1)))
    assert np.argwhere(np.triu(cosines) > 0).tolist() == [[0, 1], [2, 3]]


def test_only_attributes_that_go_with_the_facts_are_used():
    random = np.random.default_rng(0)
    born = np.sort(random.uniform(1500, 2000, 1500))
    facts = [(f"p{i}", "parent_of", f"p{i + 80 + random.integers(20)}") for i in range(1400)]

    def members(order):
        names = [f"p{i}" for i in order]
        numbers = [(name, "born", year) for name, year in zip(names, born, strict=True)]
        text = [(name, f"of the {int(year) // 100}00s") for name, year in zip(names, born, strict=True)]
        graph = read_graph(facts, {"numbers": numbers, "text": text})
        training = Training(graph, 0, RuleSettings(), [], None, None, None)
        evidence = Evidence(graph, MemberSettings())
        return graph, WordMember.fit(evidence, training) + NumberMember.fit(evidence, training)

    graph, (_, by_numbers) = members(range(1500))
    assert [members(random.permutation(1500))[1] for _ in range(5)] == [[]] * 5
    child, peer, parent = (graph.entities.id(name) for name in ("p790", "p1300", "p700"))
    assert f"p700 has born {born[700]:.6g} and p790 has born" in by_numbers.reason(parent, 0, child)
    assert by_numbers.reason(parent, 0, peer) is None
