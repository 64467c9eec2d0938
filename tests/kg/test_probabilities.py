"""A fact has one probability, whatever the model, the command and the end that is asked for."""

import logging
import shutil

import polars as pl
import pytest
from fastapi.testclient import TestClient
from graphs import QUICK_BLEND, family_facts, learnable_facts, named, write_facts
from runs import EXAMPLES

from subspan import InputError, kg
from subspan.kg.review.routes import new_app
from subspan.kg.review.service import Service

pytestmark = pytest.mark.slow
FACT = ["head", "relation", "tail"]
WORLD = EXAMPLES / "world.tsv"
CHENGDU = ("Chengdu", "city_in", "China")
KINDS = {
    "transe": {"model": "transe"},
    "partitions": {"model": "complex", "partitions": 2, "epochs": 30},
    "rules": {"model": "rules", "settings": {"blend.folds": 3}},
    "blend": {"model": "blend", "settings": {"blend.folds": 2, "train.epochs": 30}},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worlds")
    return lambda kind: kg.fit(WORLD, folder / kind, **KINDS[kind]).folder.path


@pytest.fixture(params=KINDS)
def model(request, trained, tmp_path):
    return kg.load(shutil.copytree(trained(request.param), tmp_path / "run"))


@pytest.fixture
def blend(trained, tmp_path):
    return kg.load(shutil.copytree(trained("blend"), tmp_path / "run"))


def probability(model, fact, **options):
    return model.score([fact], **options)["probability"].item()


def test_a_query_that_has_its_only_answer_gets_no_second_one(model):
    assert model.predict(head="Ireland", relation="on_continent")["probability"].max() < 0.05
    cities = kg.read(WORLD).filter(relation="city_in")["head"].unique()
    assert (model.predict(head=cities, relation="city_in", top=1)["probability"] > 0.5).mean() <= 0.01
    assert probability(model, ("Bolivia", "on_continent", "South America")) > 0.1


def test_every_verb_route_and_end_gives_the_same_number(model):
    model.decide(accept=[("Hungary", "on_continent", "Europe")], reject=[CHENGDU])
    listed = model.suggest(top=12)
    facts = [*listed.select(FACT).rows(), ("Albania", "borders", "Serbia and Montenegro")]
    expected = model.score(facts)
    assert listed["probability"].to_list() == pytest.approx(expected["probability"][:12].to_list())
    assert expected["verdict"].equals(expected["probability"] > 0.5, check_names=False)
    for (head, relation, tail), number in zip(facts, expected["probability"], strict=True):
        found = [
            model.predict(head=head, relation=relation, candidates=[tail], keep_known=True)["probability"].item(),
            model.predict(tail=tail, relation=relation, candidates=[head], keep_known=True)["probability"].item(),
            model.explain(head=head, relation=relation, tail=tail)["probability"],
        ]
        assert found == pytest.approx([number] * 3)
    with Service(model, 1) as service, TestClient(new_app(service, read_only=True)) as client:
        assert client.get("/suggest?top=12").json() == listed.to_dicts()
        assert client.post("/score", json={"queries": facts}).json() == expected.to_dicts()


def test_known_facts_have_one(model):
    facts = [named(model.graph, split)[0] for split in ("train", "valid", "test")]
    assert model.score(facts).select("probability", "verdict", "known").rows() == [(1, True, True)] * 3


def test_a_rejected_fact_is_never_called_true(model, cli, tmp_path):
    known = named(model.graph, "train")[0]
    asked = write_facts(tmp_path / "asked.tsv", [CHENGDU, known])
    model.decide(reject=asked)
    for run in (model, model.update(epochs=1)):
        for options in ({}, {"base_rate": 0.9}, {"evidence": "train"}):
            scored = run.score(asked, **options).select("probability", "verdict", "known", "known_false")
            assert scored.rows() == [(0, False, False, True)] * 2
    assert cli("kg", "score", model.folder.path, asked, "--out", tmp_path / "s.nt").code == 0
    assert "Chengdu" not in (tmp_path / "s.nt").read_text()


def test_an_accepted_fact_is_evidence_at_once_and_an_undo_restores_all(model):
    competitor = ("Bolivia", "on_continent", "South America")
    accepted = ("Bolivia", "on_continent", "Africa")
    before, listed = probability(model, competitor), model.suggest(top=20)
    model.decide(accept=[accepted])
    assert probability(model, accepted) == probability(model, accepted, base_rate=0.1) == 1
    assert probability(model, competitor) < before / 3
    model.decide(undo=[accepted])
    assert probability(model, competitor) == before
    assert model.suggest(top=20).equals(listed)


def test_what_follows_from_an_accepted_fact_is_suggested(blend):
    mirror = ("Iceland", "borders", "Portugal")
    assert mirror not in blend.suggest(top=500).select(FACT).rows()
    blend.decide(accept=[mirror[::-1]])
    assert mirror in blend.suggest(top=100).select(FACT).rows()


def test_a_reason_uses_no_rejected_fact(blend):
    fact = dict(zip(FACT, CHENGDU, strict=True))
    before = blend.explain(**fact)
    path = list(map(tuple, before["paths"][0]["facts"]))
    blend.decide(reject=path[1:])
    reason = blend.predict(head="Chengdu", relation="city_in", top=1, explain=True)["reason"].item()
    assert "Chengdu in_time_zone" in reason
    assert not any(" ".join(rejected) in reason for rejected in path[1:])
    blend.decide(reject=path[:1])  # its only link to China
    assert blend.explain(**fact)["probability"] < before["probability"] / 2


def test_one_test_fact_counts_as_one(blend):
    report = blend.evaluate(test=named(blend.graph, "test")[:1])
    assert report["suggestions"][0]["precision"] <= 0.01


@pytest.mark.parametrize("options", [{"settings": QUICK_BLEND}, {"model": "complex"}], ids=["blend", "complex"])
def test_a_backtest_agrees_with_a_plain_count(options, caplog):
    facts = family_facts(80)
    later = [*facts[5::17], ("zoe", "knows", "a1"), ("a1", "likes", "b1"), ("a1", "likes", "b1")]
    model = kg.fit([fact for fact in facts if fact not in later], **options)
    report = model.evaluate(test=later, side="tail")
    listed = model.suggest(top=100)
    precision = sum(fact in later for fact in listed.select(FACT).rows()) / 100
    assert precision > 0.2
    expected = {"top": 100, "probability": listed["probability"].mean(), "precision": precision}
    assert report["suggestions"][0] == pytest.approx(expected)
    assert report["unknown_names"] == 2
    assert "2 fact(s) have a name that the model never saw" in caplog.text

    ranks = []
    for head, relation, tail in later[:-3]:
        table = model.predict(head=head, relation=relation, top=0, any_type=True)
        own = table.filter(tail=tail)["score"].item()
        others = [score for *fact, score in table.select(*FACT, "score").rows() if tuple(fact) not in later]
        ranks.append(1 + sum((score > own) + (score == own) / 2 for score in others))
    assert report["ranking"]["filtered"]["tail"]["mr"] == pytest.approx(sum(ranks) / len(ranks))
    with pytest.raises(InputError, match="Unknown entity 'zoe'"):
        model.evaluate(test=later[-3:-2])


def test_decisions_on_a_replaced_graph_do_not_enter_the_new_one(tmp_path, caplog):
    tiny = {"model": "transe", "epochs": 1}
    kg.fit(family_facts(), tmp_path, **tiny).decide(accept=[("a1", "knows", "b2")], reject=[("a1", "knows", "a2")])
    model = kg.fit(learnable_facts(), tmp_path, force=True, **tiny)
    assert "2 decision(s) have names that this graph lacks" in caplog.text
    with pytest.raises(InputError, match="Give new facts"):
        model.update()
    caplog.clear()
    updated = model.update([("n1", "plus1", "n7")])
    assert "2 decision(s) have names that this graph lacks" in caplog.text
    assert list(updated.graph.entities) == list(model.graph.entities)
    assert updated.decide().height == 2


def test_complete_says_when_nothing_is_missing_and_else_what_it_expects(caplog):
    whole = [(f"city{i}", "in_country", f"country{i % 40}") for i in range(600)]
    whole += [(f"city{i}", "on_continent", f"continent{i % 5}") for i in range(600)]
    whole += [(f"country{i}", "part_of", f"continent{i % 5}") for i in range(40)]
    with caplog.at_level(logging.INFO, "subspan"):
        kg.complete(whole, settings={"blend.folds": 1, "train.epochs": 20})
        assert caplog.messages[-1].startswith("Nothing seems to be missing")
        table = kg.complete([fact for i, fact in enumerate(whole) if i % 41], settings=QUICK_BLEND)
    expected = table.select(pl.sum("probability")).item()
    assert caplog.messages[-1].startswith(f"How far to trust this: about {expected:.0f} of these 100 facts")
    assert "cautious" not in caplog.text
