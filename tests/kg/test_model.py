"""`kg.fit`, and the model that it returns."""

import gc
import itertools
import pickle

import polars as pl
import pytest
from fastapi.testclient import TestClient
from graphs import QUICK_BLEND, family_facts, learnable_facts, write_facts

from subspan import InputError, kg
from subspan.kg.review.routes import new_app
from subspan.kg.review.service import Service

FACT = ["head", "relation", "tail"]
GONE = [(f"a{i}", "married_to", f"b{i}") for i in range(3)]
FACTS = [fact for fact in family_facts() if fact not in GONE]
TINY = {"model": "transe", "epochs": 2, "settings": {"task.dim": 8}}


@pytest.fixture(scope="module")
def model():
    return kg.fit(FACTS, settings=QUICK_BLEND)


def test_fit_trains_a_blend_whose_methods_are_the_verbs(model):
    assert (model.settings.model, model.result["status"]) == ("blend", "finished")
    for verb in ("suggest", "predict", "score", "explain", "rules", "nearest", "audit", "evaluate", "decide", "export"):
        assert getattr(model, verb).__func__ is getattr(kg, verb)
    assert set(GONE) <= set(model.suggest(top=10).select(FACT).rows())


def test_settings_may_name_the_model():
    assert kg.fit(learnable_facts(), epochs=1, settings={"task": {"model": "transe"}}).settings.model == "transe"


def test_complete_is_fit_and_suggest_and_prints_the_quality(model, cli, tmp_path):
    flags = [f"--set={key}={value}" for key, value in QUICK_BLEND.items()]
    outcome = cli("kg", "complete", write_facts(tmp_path / "facts.tsv", FACTS), "--top", 5, "--json", *flags)
    assert outcome.json == model.suggest(top=5).to_dicts()
    first = model.quality["suggestions"][0]
    assert 20 < first["found"] <= model.quality["hidden"] == len(model.graph.test)
    printed = " ".join(outcome.err.split())
    assert f"trial with {model.quality['hidden']} of your facts hidden" in printed
    assert f"found {first['found']} of them in its top 100" in printed
    steps = [
        "reading",
        "training embeddings",
        "mining rules",
        "training the reranker",
        "testing",
        "finding missing facts",
    ]
    lines = [line for line in outcome.err.splitlines() if line.count(":") == 1 and " of 6: " in line]
    assert lines == [f"{number} of 6: {step}" for number, step in enumerate(steps, 1)]
    assert "nan" not in outcome.err


def test_the_routes_answer_as_the_methods_do(model):
    fact = dict(zip(FACT, GONE[0], strict=True))
    with Service(model, 1) as service, TestClient(new_app(service, read_only=True)) as client:
        query = {"head": ["a1", "a2"], "relation": "married_to", "top": 2}
        assert client.get("/predict", params=query).json() == model.predict(**query).to_dicts()
        assert client.get("/suggest?top=3").json() == model.suggest(top=3).to_dicts()
        assert client.get("/explain", params=fact).json() == model.explain(**fact)
        assert client.post("/score", json={"queries": GONE}).json() == model.score(GONE).to_dicts()
        assert client.get("/quality").json() == model.quality
        assert client.post("/decisions", json=fact | {"decision": "accept"}).status_code == 403
        for option in ("queries", "negatives", "labels", "assume", "run", "threads", "device"):
            assert client.get("/predict", params=query | {option: "facts.tsv"}).status_code == 422


@pytest.mark.parametrize("container", [list, tuple, pl.Series])
def test_predict_asks_every_combination(model, container):
    heads, relations = ["a1", "b2"], ["lives_in", "knows"]
    table = model.predict(head=container(heads), relation=container(relations), top=3)
    each = [model.predict(head=head, relation=name, top=3) for head, name in itertools.product(heads, relations)]
    assert table.drop("query").equals(pl.concat(each).drop("query"))
    assert table["query"].to_list() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_every_verb_takes_lists(model):
    relations = ["married_to", "knows"]
    alone = pl.concat(model.predict(relation=name, top=2) for name in relations)
    assert model.predict(relation=relations, top=2).drop("query").equals(alone.drop("query"))
    assert set(model.predict(tail=["b0", "b1"], relation="married_to", top=1)["head"]) == {"a0", "a1"}
    assert set(model.suggest(head=["a0", "a1"], top=2).select(FACT).rows()) == set(GONE[:2])
    explained = model.explain(head=["a0", "a1"], relation="married_to", tail="b0")
    assert explained == [model.explain(head=head, relation="married_to", tail="b0") for head in ("a0", "a1")]
    assert set(model.evaluate(relation=["lives_in", "parent_of"])["relations"]) == {"lives_in", "parent_of"}


def test_a_list_that_is_empty_or_has_an_unknown_name_is_refused(model):
    with pytest.raises(InputError, match="`head` is an empty list"):
        model.suggest(head=[])
    with pytest.raises(InputError, match="Unknown entity 'A2'"):
        model.predict(head=["a1", "A2"], relation="knows")


def test_an_unsaved_model_leaves_nothing_behind_and_survives_pickling():
    model = kg.fit(learnable_facts(), **TINY)
    model.decide(reject=[("n1", "plus1", "n9")])
    folder, expected, pickled = model.folder.path, model.predict(head="n1", relation="plus2"), pickle.dumps(model)
    del model
    gc.collect()
    assert not folder.exists()
    copy = pickle.loads(pickled)
    assert copy.predict(head="n1", relation="plus2").equals(expected)
    assert copy.decide().height == 1


def test_a_saved_model_keeps_earlier_and_later_decisions(tmp_path):
    model = kg.fit(learnable_facts(), **TINY)
    model.decide(reject=[("n1", "plus1", "n9")])
    model.save(tmp_path / "runs" / "mine")
    model.decide(accept=[("n2", "plus1", "n9")])
    expected = model.predict(head="n1", relation="plus1")
    loaded = kg.load(tmp_path / "runs" / "mine")
    assert loaded.predict(head="n1", relation="plus1").equals(expected)
    assert loaded.decide()["decision"].to_list() == ["reject", "accept"]
    assert kg.train(learnable_facts(), tmp_path / "runs" / "mine", **TINY).status == "already_finished"

    kg.fit(learnable_facts(), **TINY).save(tmp_path / "runs" / "mine")  # as when a notebook is run again
    assert loaded.decide().height == 2


def test_save_replaces_only_a_run_and_only_by_force(tmp_path):
    first, second = (kg.fit(learnable_facts(), seed=seed, **TINY) for seed in (0, 1))
    first.save(tmp_path / "run")
    (tmp_path / "run" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds a different run"):
        second.save(tmp_path / "run")
    with pytest.raises(InputError, match="is not a run folder"):
        second.save(tmp_path, force=True)
    with pytest.raises(InputError, match="inside the run's own folder"):
        first.save(tmp_path / "run" / "inner")
    assert kg.load(tmp_path / "run").weights_sha256 == first.weights_sha256
    second.save(tmp_path / "run", force=True)
    assert kg.load(tmp_path / "run").weights_sha256 == second.weights_sha256 != first.weights_sha256
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"settings": QUICK_BLEND}, TINY | {"partitions": 2}], ids=["blend", "partitions"])
def test_update_returns_a_new_model_that_outlives_the_old_one(options, tmp_path):
    model = kg.fit(FACTS, **options)
    model.decide(accept=GONE[:1])
    updated = model.update([("zoe", "married_to", "max")])
    assert "zoe" not in model.graph.entities
    del model
    gc.collect()
    assert updated.result["added"]["entities"] == 2
    updated.save(tmp_path / "saved")
    gc.collect()
    assert kg.score(tmp_path / "saved", [GONE[0], ("zoe", "married_to", "max")])["known"].all()
    assert updated.update([("max", "knows", "b1")]).result["added"]["train"] == 1
