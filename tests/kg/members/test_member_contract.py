"""What every member of a blend must do. A class in `MEMBERS` is tested without a change here."""

import re
from dataclasses import replace

import numpy as np
import pytest
from graphs import QUICK_BLEND, family_facts
from toy_member import Namesakes

from subspan import InputError, kg
from subspan.kg.graph.change import grow
from subspan.kg.io.ontology import with_ontology
from subspan.kg.io.read import read_facts, read_graph
from subspan.kg.members import attribute
from subspan.kg.members.embeddings.model import new_model
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Queries, Training
from subspan.kg.members.registry import MEMBERS
from subspan.kg.members.settings import MemberSettings, RuleSettings
from subspan.runs.storage import load_state, save_state
from subspan.runtime import seeds

SETTINGS = MemberSettings(proposals=8, rule_proposals=8, text_proposals=8, common_proposals=8)
HEADS = np.arange(128)  # the largest block


@pytest.fixture(scope="module")
def graph():
    facts = family_facts()
    names = sorted({name for head, _, tail in facts for name in (head, tail)})
    family = {name: int(re.search(r"\d+", name)[0]) for name in names}
    described = {
        "text": {name: f"{name[0]} of family {family[name]}" for name in names},
        "types": {name: name[0] for name in names},
        "numbers": [(name, "born", 1500 + 9 * family[name] + 30 * ("_" in name)) for name in names],
    }
    classes = [(name, f"family {family[name]}") for name in names] + [("town1", "country1"), ("c1_0", "a1")]
    return with_ontology(read_graph(facts, described), classes)


def training_on(graph, models):
    def untrained(model):
        network = new_model(GraphSettings(model=model, dim=16, init_scale=0.3), graph)
        network.initialize(seeds.generator(0, "weights"))
        return network.vectors()

    vectors = np.random.default_rng(0).normal(size=(len(graph.entities), 16))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    whitening = np.eye(16, dtype=np.float32)
    encodings = {"model": "unused", "vectors": vectors, "mean": 0 * whitening[0], "whitening": whitening}
    return Training(graph, 0, RuleSettings(), models, untrained, encodings, None)


def fitted(kind, graph):
    """Fit the member in a blend with embeddings, or else in one without."""
    evidence = Evidence(graph, SETTINGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attribute, "_SIGNIFICANT", -np.inf)
        found = kind.fit(evidence, training_on(graph, ["complex"])) or kind.fit(evidence, training_on(graph, []))
    return found[0]


@pytest.fixture(scope="module", params=[*MEMBERS, Namesakes], ids=lambda kind: kind.name)
def member(request, graph):
    return fitted(request.param, graph)


@pytest.fixture(params=["lives_in", "inverse of parent_of"])
def relation(request, graph):
    number = graph.relations.id(request.param.split()[-1])
    return graph.inverse(number) if "inverse" in request.param else number


def ask(member, heads, relation):
    """Return the candidates, of which others gave the first three and the last, and their features."""
    queries = Queries(heads.copy(), relation)
    given = np.tile([3, -1, 70], (len(heads), 1))
    candidates = np.hstack([given, member.propose(queries, given), np.full((len(heads), 1), -1)])
    return candidates, table_of(member.features(queries, candidates), candidates)


def table_of(features, candidates):
    return {name: np.where(candidates >= 0, values, 0) for name, values in features.items()}


def assert_same(one, other):
    assert one[0].tolist() == other[0].tolist()
    assert list(one[1]) == list(other[1])
    for name in one[1]:
        np.testing.assert_array_equal(one[1][name], other[1][name], name)


def test_proposals_are_new_and_distinct(member, graph, relation):
    heads = HEADS
    candidates, _ = ask(member, heads, relation)
    assert candidates.dtype == np.int64
    assert candidates.max() < len(graph.entities)
    for head, row in zip(heads, candidates, strict=True):
        assert len(set(row[row >= 0])) == (row >= 0).sum()
        own = row[3:][row[3:] >= 0]
        assert not graph.directed_train.holds(graph.facts_of(head, relation, own)).any()


def test_features_are_finite_and_some_vary(member, graph):
    candidates, features = ask(member, HEADS, graph.relations.id("parent_of"))
    assert all(values.shape == candidates.shape and np.isfinite(values).all() for values in features.values())
    assert all(name.isidentifier() for name in features)
    assert any(np.ptp(values[candidates >= 0].astype(float)) > 0 for values in features.values())
    assert np.min(features.get("chance", 0)) >= 0


def test_every_relation_has_the_same_features_and_as_many_proposals(member, graph):
    found = [ask(member, np.array([5]), relation) for relation in range(2 * len(graph.relations))]
    assert len({(candidates.shape, tuple(features)) for candidates, features in found}) == 1


def test_a_query_does_not_depend_on_its_block(member, relation):
    candidates, features = ask(member, HEADS, relation)
    among_others = candidates[41:42], {name: values[41:42] for name, values in features.items()}
    assert_same(ask(member, np.array([41]), relation), among_others)


def test_features_need_no_proposing_first(member, relation):
    heads = HEADS
    candidates, features = ask(member, heads, relation)
    alone = table_of(member.features(Queries(heads, relation), candidates), candidates)
    for name, values in features.items():
        np.testing.assert_allclose(alone[name], values, rtol=1e-4, atol=1e-5, err_msg=name)


def test_a_saved_member_answers_the_same(member, graph, relation, tmp_path):
    save_state(tmp_path / "member.safetensors", {"state": member.to_state()}, "numpy")
    state = load_state(tmp_path / "member.safetensors", "numpy")["state"]
    loaded = type(member).from_state(state, Evidence(graph, SETTINGS))
    assert loaded.name == member.name
    assert_same(ask(loaded, HEADS, relation), ask(member, HEADS, relation))


def test_held_out_facts_change_nothing(member, graph, relation):
    other = fitted(type(member), replace(graph, valid=graph.test, test=graph.valid))
    assert_same(ask(other, HEADS, relation), ask(member, HEADS, relation))


def test_it_takes_other_evidence_with_new_entities(member, graph):
    new, _ = read_facts([("zoe", "married_to", "a1"), ("a1", "married_to", "zoe")], {}, graph)
    larger = grow(graph, new, graph.train.sample(0), splitting=False).graph
    before = ask(member, HEADS, 0)
    moved = member.with_evidence(Evidence(larger, SETTINGS))
    candidates, features = ask(moved, np.array([larger.entities.id("zoe")]), larger.relations.id("married_to"))
    assert larger.entities.id("a1") not in candidates[0, 3:]
    assert list(features) == list(before[1])
    assert all(np.isfinite(values).all() for values in features.values())
    assert_same(ask(member, HEADS, 0), before)


def test_a_fold_has_the_same_member(member, graph):
    fold = graph.with_splits(graph.train.sample(300), graph.valid)
    again = member.refit(Evidence(fold, SETTINGS), training_on(fold, [member.name] * (member.name == "complex")))
    assert (type(again), again.name, len(again.graph.train)) == (type(member), member.name, 300)


def test_reasons_are_one_line_and_paths_are_known_facts(member, graph):
    for row in range(len(graph.test)):
        fact = graph.test[row : row + 1]
        reason = member.reason(*(int(ids[0]) for ids in fact.ids()))
        assert reason is None or len(reason.splitlines()) == 1
        assert all(graph.train.holds(path.facts).all() for path in member.paths(fact, 2))


@pytest.mark.slow
def test_a_new_member_takes_one_line_and_is_stored_with_the_run(tmp_path):
    # Each couple is linked by one fact, so only their names can show a hidden one.
    facts = [(f"a{i}", "married_to", f"b{i}") for i in range(300)]
    facts += [(f"{sex}{i}", "likes", f"thing{i * 7 % 11 if sex == 'a' else i % 5}") for i in range(300) for sex in "ab"]
    without = kg.fit(facts, settings=QUICK_BLEND).evaluate(relation="married_to")

    MEMBERS.append(Namesakes)
    try:
        model = kg.fit(facts, tmp_path, settings=QUICK_BLEND)
        assert "namesakes.same_number" in kg.load(tmp_path).predictor.reranker.features
        found = kg.evaluate(tmp_path, relation="married_to")
        assert found["ranking"]["filtered"]["both"]["mrr"] > 0.6 > 0.2 > without["ranking"]["filtered"]["both"]["mrr"]
        head, relation, tail = model.graph.named(model.graph.test).filter(relation="married_to").row(0)
        (reason,) = model.predict(
            head=head, relation=relation, candidates=[tail], keep_known=True, evidence="train", explain=True
        )["reason"]
        assert reason.endswith("their names have one number")
    finally:
        MEMBERS.remove(Namesakes)
    with pytest.raises(InputError, match="needs the member 'namesakes'"):
        kg.load(tmp_path)
