"""Facts that are known to be false are kept, never suggested, and serve as negatives."""

import pytest
from graphs import QUICK_BLEND, family_facts

from subspan import kg

ALL = sorted(set(family_facts()))
# The rest of the graph implies these, so a model would suggest them first.
FALSE = [fact for fact in ALL if fact[1] == "married_to" and fact[0].startswith("a")][:12]
TRUE = [fact for fact in ALL if fact not in FALSE]


def labelled(true, false):
    return [*((*fact, 1) for fact in true), *((*fact, -1) for fact in false)]


def listed(table):
    return set(table["head", "relation", "tail"].rows())


def false_of(run):
    graph = kg.load(run).graph
    return sorted(graph.named(graph.false).rows())


@pytest.mark.parametrize("options", [{"model": "complex", "epochs": 30}, {"model": "rules", "settings": QUICK_BLEND}])
def test_they_are_never_suggested(options, tmp_path):
    def answers(run):
        queries = [query for h, r, t in FALSE for query in ((h, r, "?"), ("?", r, t), (h, "?", t))]
        return [
            listed(table) & set(FALSE)
            for table in (
                kg.suggest(run, relation="married_to", top=0),
                kg.suggest(run, head=FALSE[0][0], top=0),
                kg.predict(run, queries=queries, top=0, keep_known=True, any_type=True),
                kg.predict(run, relation="married_to", top=0, any_type=True),
            )
        ]

    kg.train(TRUE, tmp_path / "plain", **options)
    kg.train(labelled(TRUE, FALSE), tmp_path / "told", **options)
    assert sum(map(bool, answers(tmp_path / "plain"))) >= 2
    assert not any(answers(tmp_path / "told"))
    assert kg.score(tmp_path / "told", [FALSE[0], TRUE[0]])["known_false"].to_list() == [True, False]
    head, relation, tail = FALSE[0]
    (conflict, *_) = kg.explain(tmp_path / "told", head=head, relation=relation, tail=tail)["conflicts"]
    assert conflict["why"] == "it is known to be false"


def test_they_calibrate_and_are_tested_each_in_its_split(tmp_path):
    lives = [fact for fact in ALL if fact[1] == "lives_in"]
    wrong = [(h, r, f"town{(int(t[4:]) + 1) % 9}") for h, r, t in lives]
    train = [fact for fact in ALL if fact not in lives[:50]]
    splits = {"train": train, "valid": labelled(lives[:20], wrong[:20]), "test": labelled(lives[20:50], wrong[20:45])}
    kg.train(splits, tmp_path, epochs=5)
    report = kg.evaluate(tmp_path)
    assumed = report["probabilities"]
    assert (assumed["tested"], assumed["known_false"]) == ({"true": 30, "false": 25}, 25)
    assert assumed["negatives"] == "20 fact(s) known to be false"
    assert kg.evaluate(tmp_path, negatives=(wrong[:20], wrong[20:45]))["classification"] == report["classification"]
    assert kg.evaluate(tmp_path, test=splits["test"])["classification"] == report["classification"]


def test_a_few_do_not_tilt_the_probabilities(tmp_path):
    kg.train(labelled(TRUE, FALSE[:4]), tmp_path, epochs=2)
    assumed = kg.evaluate(tmp_path)["probabilities"]
    assert (assumed["base_rate"], assumed["known_false"]) == (0.5, 2)
    assert assumed["tested"]["true"] == assumed["tested"]["false"]


def test_they_carry_through_updates_and_the_later_word_counts(tmp_path):
    kg.train(labelled(TRUE, FALSE), tmp_path / "a", epochs=1)
    result = kg.update(tmp_path / "a", labelled([FALSE[0], ("new", "knows", "a0")], TRUE[:1]), out=tmp_path / "b")
    assert (result.retracted, result.added["train"]) == (1, 2)
    assert false_of(tmp_path / "b") == sorted([*FALSE[1:], TRUE[0]])
    kg.update(tmp_path / "b", false=TRUE[1:2], out=tmp_path / "c")
    assert false_of(tmp_path / "c") == sorted([*FALSE[1:], *TRUE[:2]])


def test_a_split_keeps_them(tmp_path):
    kg.split(labelled(TRUE, FALSE), tmp_path)
    report = kg.inspect(tmp_path)
    assert (report["triples"], report["known_false"]) == (len(TRUE), len(FALSE))
