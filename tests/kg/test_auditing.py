"""The audit finds planted errors, with models that never saw them."""

import json

import pytest
from graphs import named

from subspan import InputError, kg
from subspan.kg.graph.graph import SPLITS

WRONG = {"p0": "town3", "p13": "town5", "p26": "town0"}


def villagers():
    """People know their neighbours, and were born where they live, apart from a few wrong entries."""
    people = {f"p{i}": f"town{i % 6}" for i in range(90)}
    facts = [(p, r, town) for p, town in people.items() for r in ("lives_in", "works_in", "votes_in")]
    facts += [(p, "born_in", WRONG.get(p, town)) for p, town in people.items()]
    facts += [(f"p{i}", "knows", f"p{(i + 6 * k) % 90}") for i in range(90) for k in (1, 2, 4, 7)]
    return [*facts, ("hermit", "lives_in", "town1"), ("p1", "admires", "p2")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    kg.train(villagers(), folder := tmp_path_factory.mktemp("run"), model="complex", epochs=30)
    return folder


@pytest.mark.slow
def test_planted_errors_come_first_with_their_corrections(run, cli):
    found = cli("kg", "audit", run, "--top", 3, "--base-rate", 0.9, "--json").json
    found = [row for row in found if (row["relation"], row["tail"]) == ("born_in", WRONG.get(row["head"]))]
    assert len(found) == len(WRONG)
    for row in found:
        assert (row["replacement_head"], row["replacement_tail"]) == (row["head"], f"town{int(row['head'][1:]) % 6}")
        assert row["replacement_probability"] > 0.5 > row["probability"]
        assert f"most like {row['head']}" in row["reason"]
        assert row["reason"].endswith(f"have {row['replacement_tail']}")


def test_no_replacement_is_offered_for_a_fact_that_is_probably_true(run):
    found = kg.audit(run, top=0)
    assert found["replacement_head"].count() <= len(WRONG)
    assert found["probability"].median() > 0.98
    assert found["reason"].str.len_chars().min() > 20


def test_each_fact_is_listed_once_and_scored_by_a_model_that_did_without_it(run):
    found = kg.audit(run, top=0)
    assert sorted(found[:, :3].rows()) == sorted(villagers())
    assert found["probability"].is_sorted()
    assert sorted(found.filter(~found["checked"])["relation"]) == ["admires", "lives_in"]
    assert found["checked"][:100].all()
    innocent = set()
    for fold in map(kg.load, (run / "audit").iterdir()):
        scored = kg.score(fold, found)
        same = set(scored.filter(scored["score"] == found["score"])[:, :3].rows())
        innocent |= same - set(named(fold.graph, "train"))
    assert innocent == {fact for split in SPLITS for fact in named(kg.load(run).graph, split)}


def test_a_second_audit_trains_nothing_and_starting_over_clears_the_folds(tmp_path):
    kg.train(villagers(), tmp_path, epochs=2)
    first, second = [], []
    found = kg.audit(tmp_path, folds=2, on_progress=first.append)
    assert found.equals(kg.audit(tmp_path, folds=2, threads=1, on_progress=second.append))
    assert [any("training" in report.label for report in reports) for reports in (first, second)] == [True, False]
    kg.train(villagers(), tmp_path, epochs=1, force=True)
    assert not list(tmp_path.glob("audit/*"))


def test_a_run_folder_cannot_name_code_to_import(tmp_path):
    kg.train(villagers(), tmp_path, epochs=1)
    description = json.loads((tmp_path / "run.json").read_text())
    description["settings"]["optimizer"]["name"] = "stranger:Rule"
    (tmp_path / "run.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match="may not choose code"):
        kg.audit(tmp_path)
    assert kg.audit(tmp_path, top=1, folds=2, settings={"optimizer.name": "adam"}).height == 1


def test_too_few_facts_are_refused(tmp_path):
    kg.train(villagers()[:3], tmp_path, epochs=1)
    with pytest.raises(InputError, match="too few for 5 folds"):
        kg.audit(tmp_path)
