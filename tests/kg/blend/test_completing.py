"""Whole runs of a blend, and `kg complete`."""

import json
import logging

import numpy as np
import pytest
from graphs import QUICK_BLEND, family_facts, named, write_facts
from runs import EXAMPLES

import subspan
from subspan import InputError, kg
from subspan.kg.blend.run_settings import BlendRunSettings

pytestmark = pytest.mark.slow
FACT = ["head", "relation", "tail"]


def train(data, out, model="blend", **more):
    return kg.train(data, out, model=model, settings=QUICK_BLEND | more.pop("settings", {}), **more)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    return out, train(family_facts(), out, threads=1)


def test_a_run_that_is_interrupted_in_every_stage_ends_with_the_same_bits(whole, tmp_path):
    labels = []

    def interrupt(progress):
        is_midway = "training" not in progress.label or progress.done > progress.total / 2
        if progress.label not in labels and is_midway:
            labels.append(progress.label)
            raise KeyboardInterrupt

    result = None
    while not result:
        try:
            settings = {"train.checkpoint_every": 0.01}
            result = train(family_facts(), tmp_path, threads=3, on_progress=interrupt, settings=settings)
        except KeyboardInterrupt:
            with pytest.raises(InputError, match="no weights yet"):
                kg.load(tmp_path)
    assert {"Member complex, training", "Mining rules", "Fold 1, computing features", "Reranker, training"} < {*labels}
    assert (result.weights_sha256, result.test, result.valid) == (
        whole[1].weights_sha256,
        whole[1].test,
        whole[1].valid,
    )
    assert kg.suggest(tmp_path).equals(kg.suggest(whole[0]))
    assert train(family_facts(), tmp_path).status == "already_finished"
    with pytest.raises(InputError, match=r"rules\.longest was"):
        train(family_facts(), tmp_path, settings={"rules.longest": 2})
    assert train(family_facts(), tmp_path, seed=1, force=True).weights_sha256 != result.weights_sha256


def test_the_test_facts_change_no_weight_and_no_rule(whole, tmp_path):
    graph = kg.load(whole[0]).graph
    splits = {split: named(graph, split) for split in ("train", "valid", "test")}
    nonsense = [(f"a{i}", "in_country", f"b{i + 1}") for i in range(7)]
    real = train(splits, tmp_path / "real")
    other = train(splits | {"test": nonsense}, tmp_path / "other")
    assert real.weights_sha256 == other.weights_sha256
    # The confidences that are shown count all facts.
    assert set(kg.rules(tmp_path / "real", top=0)["rule"]) == set(kg.rules(tmp_path / "other", top=0)["rule"])
    assert other.test["mrr"] < 0.2 < real.test["mrr"]


def test_parts_are_the_members_alone(whole, tmp_path):
    run, result = whole
    assert list(result.parts) == ["complex", "rules"]
    member = kg.evaluate(run / "stages" / "complex", test=named(kg.load(run).graph, "test"))
    assert member["ranking"]["filtered"]["both"] == result.parts["complex"]
    more = train(family_facts(), tmp_path, settings={"blend.members": ["transe"], "blend.folds": 0})
    assert list(more.parts) == ["complex", "transe", "rules"]


def test_answers_draw_on_every_known_fact_unless_told_otherwise(whole):
    run = kg.load(whole[0])
    test = named(run.graph, "test")
    assert kg.score(run, test)["probability"].min() > 0.9999
    assert kg.score(run, test, evidence="train")["probability"].min() < 0.5
    with pytest.raises(InputError, match="Unknown evidence 'valid'"):
        kg.score(run, test, evidence="valid")


def test_evaluate_counts_the_test_facts_among_the_suggestions(whole):
    run = kg.load(whole[0])
    (first, _) = kg.evaluate(run)["suggestions"]
    graph = run.graph
    run.predictor = run.predictor.for_trial().with_known(graph.with_splits(graph.train, graph.valid))
    run._undecided.clear()
    table = kg.suggest(run, evidence="train", max_queries=0)
    precision = np.mean([fact in named(graph, "test") for fact in table.select(FACT).rows()])
    assert first == pytest.approx({"top": 100, "probability": table["probability"].mean(), "precision": precision})


def test_two_workers_learn_a_blend_together(whole, tmp_path):
    result = train(family_facts(), tmp_path, workers=2)
    assert result.test["mrr"] > whole[1].test["mrr"] - 0.05
    assert kg.evaluate(tmp_path, workers=2)["ranking"]["filtered"]["both"] == result.test


def test_a_sweep_compares_a_blend_with_other_models(tmp_path):
    data = write_facts(tmp_path / "facts.tsv", family_facts())
    grid = tmp_path / "grid.toml"
    grid.write_text(
        f'[task]\nname = "kg"\ndata = "{data.name}"\n[train]\nepochs = 5\n'
        '[grid]\n"task.model" = ["complex", "rules", "blend"]\n'
    )
    assert [run.status for run in subspan.sweep(grid, tmp_path / "sweep").runs] == ["finished"] * 3
    assert subspan.results(tmp_path / "sweep")["valid.mrr"].min() > 0
    assert {run.status for run in subspan.sweep(grid, tmp_path / "sweep").runs} == {"already_finished"}


def test_complete_finds_the_facts_that_were_taken_out(cli, tmp_path):
    facts = family_facts(120)
    gone = {fact for fact in facts[9::23] if fact[1] != "knows"}
    data = write_facts(tmp_path / "facts.tsv", [fact for fact in facts if fact not in gone])
    call = "kg", "complete", data, "--run", tmp_path / "run", "--top", 50, "--set", "train.epochs=20"
    outcome = cli(*call, "--json")
    assert [list(row) for row in outcome.json] == [[*FACT, "probability", "reason", "implied"]] * 50
    assert sum(tuple(row[role] for role in FACT) in gone for row in outcome.json) >= 45
    assert "How far to trust this" in outcome.err
    printed = cli(*call).out
    assert printed.index(outcome.json[-1]["reason"]) < printed.rindex("How far to trust this")
    assert cli(*call, "--out", data).code == 2
    rules = cli("kg", "rules", tmp_path / "run", "--relation", "married_to", "--top", 5, "--json").json
    assert "married_to(X, Y) <= married_to(Y, X)" in [row["rule"] for row in rules]
    first = outcome.json[0]
    explained = cli("kg", "explain", tmp_path / "run", *(f"--{role}={first[role]}" for role in FACT))
    assert first["reason"].partition(" (")[0] in explained.out


def test_the_demo_states_nothing_absurd(tmp_path):
    table = kg.complete(EXAMPLES / "world.tsv", top=50)
    graph = kg.read(EXAMPLES / "world.tsv")
    facts = graph.select(FACT)
    for head, relation, tail in table.filter(table["probability"] > 0.5).select(FACT).rows():
        others = facts.filter(relation=relation)
        assert head != tail
        if relation in ("on_continent", "city_in", "uses_currency", "has_capital"):
            assert head not in others["head"]


RING = [(f"n{i}", "next", f"n{(i + k) % 150}") for i in range(150) for k in (1, 2)]
# Each graph, and whether it has room for a new fact.
ODD = {
    "two facts": ([("a", "r", "b"), ("b", "r", "c")], True),
    "one self-link": ([("a", "r", "a")], False),
    "a star": ([("hub", "has", f"n{i}") for i in range(300)], True),
    "one relation": (RING, True),
    "everything linked": ([(f"n{i}", "r", f"n{j}") for i in range(8) for j in range(8)], False),
    "no validation facts": ({"train": family_facts()}, True),
}


@pytest.mark.parametrize("model", ["blend", "rules"])
@pytest.mark.parametrize("name", ODD)
def test_an_odd_graph_gets_an_answer_or_a_plain_word(name, model, tmp_path, caplog):
    data, has_room = ODD[name]
    with caplog.at_level(logging.INFO, "subspan"):
        result = train(data, tmp_path, model, settings={"blend.folds": 2})
    is_fixed = name in ("two facts", "one self-link", "a star", "everything linked")
    assert ("A fixed formula is used" in caplog.text, result.epochs == 0) == (is_fixed, is_fixed)
    table = kg.suggest(tmp_path)
    json.dumps(table.to_dicts(), allow_nan=False)
    assert (table.height > 0) == has_room
    assert table.join(kg.read(data), on=FACT).is_empty()
    assert table["probability"].is_between(0, 0.5 if is_fixed else 1, closed="none").all()
    # Even where nothing is suggested, a query gets a finite answer.
    head, relation, tail = kg.read(data).row(0)
    answers = kg.predict(tmp_path, head=head, relation=relation, top=0, keep_known=True, any_type=True)
    assert answers.filter(tail=tail)["probability"].item() > 0.99


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task.preset": "openke"}, "no preset 'openke'"),
        ({"blend.members": ["blend"]}, "cannot have 'blend'"),
        ({"rules.longest": 9}, "rules.longest"),
        ({"task.norm": 2}, "no effect on blend"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        kg.complete(tmp_path / "missing.tsv", settings=settings)


def test_complete_does_not_call_its_folder_out(cli, tmp_path):
    data = write_facts(tmp_path / "facts.tsv", family_facts())
    message = cli("kg", "complete", data, "--run", tmp_path).err
    assert "Choose a new or empty folder" in message
    assert "--out" not in message


def test_no_entity_is_called_similar_that_has_nothing_in_common(tmp_path):
    train({"train": family_facts()}, tmp_path, "rules")
    assert kg.explain(tmp_path, head="country1", relation="married_to", tail="a1")["similar"] == []
    (town,) = (tail for *query, tail in family_facts() if query == ["a1", "lives_in"])
    assert kg.explain(tmp_path, head="a1", relation="lives_in", tail=town)["similar"][0]["entity"] == "b1"


def test_a_stage_resumes_under_its_stored_settings_when_a_preset_has_changed(whole, tmp_path, monkeypatch):
    def interrupt(progress):
        if progress.label == "Mining rules":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(family_facts(), tmp_path, on_progress=interrupt)
    of_member = BlendRunSettings.of_member

    def changed(self, model, graph, workers):
        settings = of_member(self, model, graph, workers)
        return settings.model_copy(update={"task": settings.task.model_copy(update={"valid_facts": 7})})

    monkeypatch.setattr(BlendRunSettings, "of_member", changed)
    assert train(family_facts(), tmp_path).weights_sha256 == whole[1].weights_sha256
