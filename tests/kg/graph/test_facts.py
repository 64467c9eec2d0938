"""The fact index and the types, against sets of tuples."""

import numpy as np
import pytest
from graphs import graph_of, triples
from hypothesis import given
from hypothesis import strategies as st

ENTITIES, RELATIONS = 5, 2
rows = st.lists(st.tuples(st.integers(0, ENTITIES - 1), st.integers(0, RELATIONS - 1), st.integers(0, ENTITIES - 1)))
EVERY = [(h, r, t) for r in range(2 * RELATIONS) for h in range(ENTITIES) for t in range(ENTITIES)]


def both_ways(facts):
    return {*facts, *((t, r + RELATIONS, h) for h, r, t in facts)}


@given(rows)
def test_an_index_answers_as_a_set_would(facts):
    index = graph_of(ENTITIES, RELATIONS, facts).directed_train
    expected = [fact for fact in EVERY if fact in both_ways(facts)]
    assert triples(index) == expected
    every = index.like(*np.array(EVERY).T)
    assert index.holds(every).tolist() == [fact in expected for fact in EVERY]
    heads, relations = np.array([3, 0, 3]), np.array([2, 1, 0])
    found = list(zip(*index.answers(heads, relations), strict=True))
    assert found == [(q, t) for q in range(3) for h, r, t in expected if (h, r) == (heads[q], relations[q])]
    assert list(zip(*index.neighbours(1), strict=True)) == [(r, t) for h, r, t in expected if h == 1]
    assert triples(index.of_relations(1, 2)) == [fact for fact in expected if fact[1] in (1, 2)]


@given(rows)
def test_types_allow_the_ends_that_training_shows(facts):
    graph = graph_of(ENTITIES, RELATIONS, facts)
    seen = {(r, t) for _, r, t in both_ways(facts)}
    allowed = [(r, t) in seen and ((r + RELATIONS) % (2 * RELATIONS), h) in seen for h, r, t in EVERY]
    assert graph.types.allow(graph.facts_of(*np.array(EVERY).T)).tolist() == allowed


@pytest.mark.parametrize("places", [[1, 0], [0, 0]])
def test_an_index_out_of_order_is_not_sound(places):
    index = graph_of(ENTITIES, RELATIONS, [(0, 0, 1), (4, 1, 4)]).train
    assert index.is_sound()
    assert not index.select(places).is_sound()
