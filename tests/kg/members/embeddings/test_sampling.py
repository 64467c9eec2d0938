"""Which facts and negatives an epoch shows."""

from collections import Counter

import numpy as np
import pytest
import torch
from graphs import graph_of, random_graph, triples

from subspan.engine.settings import TrainSettings
from subspan.kg.members.embeddings.sampling import Sampler
from subspan.kg.members.embeddings.settings import GraphSettings


def sampler(graph, by_relation=False, train=None, **task):
    task = GraphSettings(model="transh" if by_relation else "transe", chunk=8, **task)
    return Sampler(graph, task, TrainSettings(**train or {"batch_size": 20}), torch.device("cpu"))


def chunks(batches):
    for batch in batches:
        for facts, size, negatives in zip(batch.facts, batch.sizes, batch.negatives, strict=True):
            yield facts[:size], negatives


@pytest.mark.parametrize("by_relation", [False, True])
@pytest.mark.parametrize("group", [1, 3])
def test_an_epoch_asks_for_both_ends_of_each_fact_once(by_relation, group):
    graph = random_graph()
    source = sampler(graph, by_relation, group=group)
    orders = []
    for epoch in range(2):
        batches = list(source.batches(epoch, 0))
        assert len(batches) == source.steps_per_epoch
        assert all(len(facts[:, 1].unique()) == 1 for facts, _ in chunks(batches)) == by_relation
        orders.append([tuple(fact) for facts, _ in chunks(batches) for fact in facts.tolist()])
        assert sorted(orders[-1]) == sorted(triples(graph.directed_train))
    assert orders[0] != orders[1]


def test_an_epoch_can_start_at_any_batch():
    source = sampler(random_graph(), negatives=2**16)  # so many that each block of steps is short
    whole = list(source.batches(3, 0))
    for start in (1, 5, len(whole)):
        torch.testing.assert_close(list(source.batches(3, start)), whole[start:])


def test_batches_by_count():
    assert len(list(sampler(random_graph(), train={"batches": 7}).batches(0, 0))) == 7


@pytest.mark.parametrize(("sides", "tail_share"), [("even", 0.5), ("bernoulli", 0.2)])
def test_the_side_that_is_corrupted(sides, tail_share):
    # Four tails for each head and one head for each tail: hpt / (hpt + tph) = 1 / 5.
    graph = graph_of(4000, 1, [(tail // 4, 0, tail) for tail in range(4000)])
    asked = Counter(r for facts, _ in chunks(sampler(graph, sides=sides).batches(0, 0)) for r in facts[:, 1].tolist())
    assert asked.total() == 4000
    assert asked[0] / 4000 == pytest.approx(tail_share, abs=0.025)


def test_typed_negatives_are_the_entities_seen_in_that_place():
    graph = random_graph(entities=200)
    _, relation, tail = graph.directed_train.ids()
    drawn = {r: set() for r in range(6)}
    for facts, negatives in chunks(sampler(graph, typed_negatives=1, negatives=200).batches(0, 0)):
        drawn[int(facts[0, 1])].update(negatives.tolist())
    assert drawn == {r: set(tail[relation == r].tolist()) for r in np.unique(relation)}
