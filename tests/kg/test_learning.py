"""A reviewer's decisions correct the probabilities of the other suggestions."""

import shutil

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from subspan import kg
from subspan.kg.calibration import reviewer
from subspan.kg.calibration.reviewer import Correction
from subspan.kg.evaluation.progress import review_progress
from subspan.kg.review.groups import groups_of

FACT = ["head", "relation", "tail"]
PEOPLE = 300


def graph():
    """People whose town gives away their language and their team. A third lack each."""
    random = np.random.default_rng(0)
    facts = []
    for person in range(PEOPLE):
        town = person % 10
        facts.append((f"p{person}", "lives_in", f"town{town}"))
        for relation, noise in (("speaks", 0.05), ("supports", 0.3)):
            if random.random() > 1 / 3:
                tail = random.integers(10) if random.random() < noise else town
                facts.append((f"p{person}", relation, f"{relation}{tail}"))
    return facts


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = kg.fit(graph(), tmp_path_factory.mktemp("learning"), model="rules", settings={"blend.folds": 3})
    model.suggest()
    return model.folder.path


@pytest.fixture
def model(trained, tmp_path):
    return kg.load(shutil.copytree(trained, tmp_path / "run"))


def listed(model, relation, top):
    return model.suggest(relation=relation, top=top).select(FACT).rows()


def probabilities(model, facts):
    return model.score(facts)["probability"].to_numpy()


def test_the_fit_reaches_the_most_probable_shifts(monkeypatch):
    monkeypatch.setattr(reviewer, "_SWEEPS", 400)
    random = np.random.default_rng(0)
    deviations = np.array(list(reviewer._DEVIATIONS.values()))
    families = random.integers(3, size=(len(deviations), 150))
    logits, weights = random.normal(size=150), random.choice([1, 0.2], 150)
    is_accepted = random.random(150) < expit(logits + families[1] - 1)
    counts = np.array([np.bincount(row, weights) for row in families])

    def corrected(values):
        return (
            logits + values[0] * logits.clip(-6, 3) + np.take_along_axis(values[1:].reshape(-1, 3), families, 1).sum(0)
        )

    def loss(values):
        accepting = 0.03 + 0.94 * expit(corrected(values))
        prior = (values[1:].reshape(-1, 3) ** 2 * (1 + 4 / counts) / deviations[:, None] ** 2).sum()
        prior += values[0] ** 2 * (1 + 20 / weights.sum()) / 0.3**2
        return prior / 2 - weights @ np.log(np.where(is_accepted, accepting, 1 - accepting))

    expected = corrected(minimize(loss, np.zeros(1 + counts.size)).x)
    found = Correction.fit(families, logits, is_accepted, weights).applied_to(families, logits)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_rejected_family_sinks_and_an_accepted_one_rises(model):
    speaks, supports = listed(model, "speaks", 60), listed(model, "supports", 60)
    assert [row[1] for row in model.suggest(top=20).rows()].count("speaks") > 15
    before = probabilities(model, [speaks[-1], supports[-1]])
    model.decide(reject=speaks[:25], accept=supports[:25])
    after = probabilities(model, [speaks[-1], supports[-1]])
    assert after[0] < before[0] / 2
    assert after[1] > before[1] + 0.2
    table = model.suggest(top=20)
    assert set(table["relation"]) == {"supports"}
    assert table["probability"].to_list() == pytest.approx(probabilities(model, table.select(FACT).rows()))
    review = model.quality["review"]
    assert review["recent"] == {"decided": 50, "accepted": 25}
    assert {(row["what"], row["accepted"], row["decided"]) for row in review["learned"]} == {
        ("speaks", 0, 25),
        ("supports", 25, 25),
    }


def test_the_facts_that_are_left_are_the_sum_of_the_list(model):
    left = review_progress(model)["expected_left"]
    assert left == pytest.approx(model.suggest(top=3000)["probability"].sum(), rel=0.02)
    model.decide(reject=listed(model, "speaks", 25))
    assert review_progress(model)["expected_left"] < left * 0.8


def test_pages_fit_together_after_decisions(model):
    model.decide(accept=model.suggest(top=35))
    whole = model.suggest(top=200)
    pages = [model.suggest(top=20, offset=offset) for offset in range(0, 200, 20)]
    assert sorted(fact for page in pages for fact in page.select(FACT).rows()) == sorted(whole.select(FACT).rows())
    assert whole["probability"].is_sorted(descending=True)


def test_one_mistaken_key_moves_little(model):
    first, *others = model.suggest(top=30).select(FACT).rows()
    before = probabilities(model, others)
    model.decide(reject=[first])
    assert np.abs(probabilities(model, others) - before).max() < 0.15
    assert model.quality["review"] is None


def test_only_the_standing_decisions_count(model, trained, tmp_path):
    facts = listed(model, "speaks", 20)
    model.decide(reject=facts[:12])
    expected = model.suggest(top=30)
    assert kg.load(model.folder.path).suggest(top=30).equals(expected)
    other = kg.load(shutil.copytree(trained, tmp_path / "other"))
    other.decide(accept=facts[6:])
    other.suggest()
    other.decide(undo=facts[12:], reject=facts[6:12])
    other.decide(reject=facts[:6])
    assert other.suggest(top=30).equals(expected)


def test_a_group_counts_as_one_decision(model):
    *decided, last = listed(model, "speaks", 41)
    before = probabilities(model, [last])
    model.decide(reject=decided, group=True)
    as_group = probabilities(model, [last])
    model.decide(reject=decided)
    assert before - 0.2 < as_group < before
    assert probabilities(model, [last]) < as_group - 0.3


def test_decisions_on_known_facts_teach_nothing(model):
    known = [fact for fact in graph() if fact[1] == "speaks"][:30]
    expected = model.suggest(top=20)
    model.decide(accept=known)
    assert model.suggest(top=20).equals(expected)


def test_groups_share_a_rule(model):
    groups = groups_of(model, ["speaks"], None)
    assert len(groups[0]["facts"]) > 50
    for row in groups[0]["facts"][::10]:
        assert model.explain(**{part: row[part] for part in FACT})["paths"][0]["rule"] == groups[0]["rule"]


@pytest.mark.slow
def test_what_was_learned_carries_over_an_update_and_needs_no_torch(model, spawn, tmp_path):
    speaks, supports = listed(model, "speaks", 60), listed(model, "supports", 60)
    model.decide(reject=speaks[:25], accept=supports[:25])
    updated = model.update().update([("p1", "speaks", "speaks2")], out=tmp_path / "later")
    assert updated.quality["review"]["recent"] == {"decided": 50, "accepted": 25}
    learned = probabilities(updated, [speaks[-1], supports[-1]])
    process = spawn("kg", "suggest", tmp_path / "later", "--top", 5, PYTHONPROFILEIMPORTTIME="1")
    out, err = process.communicate()
    assert out.count(" supports ") >= 5
    assert {line.rpartition("|")[2].strip() for line in err.splitlines()} & {"numpy", "torch"} == {"numpy"}
    updated.decide(undo=speaks[:25] + supports[:25])
    plain = probabilities(updated, [speaks[-1], supports[-1]])
    assert learned[0] < plain[0] / 2
    assert learned[1] > plain[1]
