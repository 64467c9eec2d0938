"""Decisions on whether two names are one entity."""

import shutil

import pytest

from subspan import kg
from subspan.kg.io.decisions import Conflict
from subspan.kg.review import requests, transactions
from subspan.runtime.errors import InputError

FACTS = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(8) for k in (1, 2)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "run"
    kg.train(FACTS, path, epochs=1, labels={"n1": "One", "n2": "Two"})
    return path


@pytest.fixture
def model(trained, tmp_path):
    return kg.load(shutil.copytree(trained, tmp_path / "run"))


def standing(table):
    return table.select("head", "relation", "tail", "decision").rows()


def test_a_pair_is_unordered_and_no_fact(model):
    found = model.decide(accept=[("Two", "owl:sameAs", "n1"), ("n1", "plus1", "n5")])
    assert standing(found)[0] == ("n1", "same_as", "n2", "accept")
    assert list(map(len, model.reviewed().decided)) == [1, 0]
    found = model.decide(reject=[("n2", "same_as", "n1")], undo=[("n1", "plus1", "n5")])
    assert standing(found) == [("n1", "same_as", "n2", "reject")]
    assert model.reviewed().graph is model.graph
    assert not model.decide(undo=[("n2", "sameAs", "One")]).height


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"accept": [("n1", "same_as", "One")]}, "with itself"),
        ({"accept": [("n1", "same_as", "nobody")]}, "Unknown entity 'nobody'"),
        ({"accept": [("n1", "same_as", "n2")], "reject": [("n2", "same_as", "n1")]}, "two dec"),
    ],
)
def test_bad_pairs_are_refused(model, given, message):
    with pytest.raises(InputError, match=message):
        model.decide(**given)


def test_versions_hold_for_either_order(model):
    def post(head, tail, decision, expected):
        fields = {"head": head, "relation": "same_as", "tail": tail, "decision": decision}
        return transactions.record(model, [requests.Decision(**fields, expected=expected)])[0]

    first = post("n2", "n1", "accept", None)
    assert (first["head"], first["tail"]) == ("n1", "n2")
    with pytest.raises(Conflict):
        post("n1", "n2", "reject", None)
    assert post("n2", "n1", "undo", first["version"])["previous"] == "accept"


def test_a_graphs_own_relation_stays_a_fact(tmp_path):
    kg.train([*FACTS, ("n1", "same_as", "n7")], tmp_path / "run", epochs=1)
    model = kg.load(tmp_path / "run")
    found = model.decide(accept=[("n3", "same_as", "n2")])
    assert standing(found) == [("n3", "same_as", "n2", "accept")]
    assert len(model.reviewed().decided.accepted) == 1


def test_an_update_adds_a_fact_of_a_graphs_own_relation_and_merges_nothing(tmp_path):
    kg.train([*FACTS, ("n1", "same_as", "n7")], tmp_path / "run", epochs=1)
    kg.decide(tmp_path / "run", accept=[("n3", "same_as", "n2")])
    assert kg.update(tmp_path / "run", out=tmp_path / "new", epochs=1).added["train"] == 1
    assert not kg.load(tmp_path / "new").graph.entities.aliases
