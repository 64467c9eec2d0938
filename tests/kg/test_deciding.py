"""Decisions: they last, they keep facts out of lists, and updates take them in."""

import datetime

import polars as pl
import pytest
from graphs import learnable_facts, named, write_facts

from subspan import InputError, kg

GOOD = ("n7", "plus2", "n9")
BAD = ("n3", "plus1", "n40")


def facts():
    return [*(fact for fact in learnable_facts() if fact != GOOD), BAD]


@pytest.fixture
def run(tmp_path):
    kg.train(facts(), tmp_path / "run", epochs=2)
    return tmp_path / "run"


def test_the_latest_decision_counts_and_a_bad_file_records_nothing(run, cli, tmp_path):
    kg.decide(run, accept=[GOOD, BAD])
    listed = cli("kg", "decide", run, "--reject", write_facts(tmp_path / "no.tsv", [BAD]), "--json").json
    assert [(row["tail"], row["decision"]) for row in listed] == [("n9", "accept"), ("n40", "reject")]
    for arguments, words in [
        ({"undo": [BAD], "accept": [("n1", "plus1", "nobody")]}, "Unknown entity"),
        ({"accept": [BAD], "reject": [BAD]}, "two decisions"),
        ({"accept": kg.decide(run)}, "marks 1 of its rows as false"),
    ]:
        with pytest.raises(InputError, match=words):
            kg.decide(run, **arguments)
    assert kg.decide(run, undo=[GOOD])[:, :4].rows() == [(*BAD, "reject")]


def test_a_decided_fact_is_not_listed_again_even_by_a_model_that_is_open(run):
    trained = kg.load(run)
    first, second, third = kg.suggest(trained, top=3)[:, :3].rows()
    kg.decide(run, accept=[first], reject=[second])
    assert kg.suggest(trained, top=1)[:, :3].rows() == [third]
    for fact in (first, second):
        assert fact not in kg.suggest(trained, head=fact[0], top=0)[:, :3].rows()
        assert fact not in kg.predict(trained, relation=fact[1], tail=fact[2], top=0)[:, 2:5].rows()
        assert fact not in kg.predict(trained, head=fact[0], tail=fact[2], top=0)[:, 2:5].rows()
    assert first in kg.predict(trained, head=first[0], relation=first[1], top=0, keep_known=True)[:, 2:5].rows()


def test_starting_over_loses_no_decision(run):
    before = kg.decide(run, accept=[GOOD], reject=[BAD])
    kg.train([("a", "first", "b"), *facts()[::-1]], run, epochs=1, force=True)
    assert kg.decide(run).equals(before)
    assert GOOD not in kg.predict(run, head="n7", relation="plus2", top=0)[:, 2:5].rows()


def test_an_update_takes_decisions_in_once_and_passes_them_on(run, tmp_path):
    with pytest.raises(InputError, match="kg decide"):
        kg.update(run, out=tmp_path / "a")
    made = kg.decide(run, accept=[GOOD], reject=[BAD, ("n1", "plus1", "n9")])
    result = kg.update(run, out=tmp_path / "a", epochs=1)
    graph = kg.load(tmp_path / "a").graph
    assert (result.added["train"], result.retracted) == (1, 1)
    assert GOOD in named(graph, "train")
    assert sorted(named(graph, "false")) == [("n1", "plus1", "n9"), BAD]
    assert kg.decide(tmp_path / "a").equals(made)

    # Tomorrow's export repeats the mistake, and the accepted fact has ceased to hold.
    result = kg.update(tmp_path / "a", [BAD], retract=[GOOD], out=tmp_path / "b", epochs=1)
    assert (result.added["train"], result.retracted) == (0, 1)
    kg.update(tmp_path / "b", [("n1", "plus1", "n70")], out=tmp_path / "c", epochs=1)
    graph = kg.load(tmp_path / "c").graph
    assert not {GOOD, BAD} & set(named(graph, "facts"))
    assert BAD in named(graph, "false")

    kg.decide(tmp_path / "a", accept=[BAD])
    kg.update(run, out=tmp_path / "a", epochs=1, force=True)
    assert kg.decide(tmp_path / "a").row(-1)[:4] == (*BAD, "accept")


def test_reviewers_and_groups_pass_through_an_update_and_a_save(run, cli, tmp_path):
    kg.decide(run, accept=[GOOD], reviewer=" reviewer\nA ")
    both = write_facts(tmp_path / "no.tsv", [BAD, ("n1", "plus1", "n9")])
    listed = cli("kg", "decide", run, "--reject", both, "--group", "--reviewer", "007", "--json").json
    assert [row["reviewer"] for row in listed] == ["reviewer A", "007", "007"]
    kg.decide(run, reject=[("n1", "plus1", "n8")], group=True)
    standing = kg.load(run).decisions.standing()
    single, first, second, later = standing["group"]
    assert single is None
    assert first == second != later
    assert standing["reviewer"][-1] is None
    kg.load(run).update(epochs=1).save(tmp_path / "saved")
    assert kg.load(tmp_path / "saved").decisions.standing().equals(standing)
    with pytest.raises(InputError, match="`reviewer`"):
        kg.decide(run, undo=[GOOD], reviewer="\x1b[2J")


def test_a_damaged_log_is_named(run):
    (run / "decisions.sqlite").write_text("not a database, " * 20)
    with pytest.raises(InputError, match=r"decisions\.sqlite is damaged"):
        kg.suggest(run)


def test_score_keeps_the_other_columns_of_its_input(run, cli, tmp_path):
    (tmp_path / "in.csv").write_text(
        'ticket,subject,predicate,object,score\n007,n1,plus1,n2,high\n8,n1,plus1,x,low\n9,n1,plus1,n5,"a,b"\n'
    )
    for _ in range(2):  # its own output is replaced without a flag
        assert (
            "1 row(s) got no answer" in cli("kg", "score", run, tmp_path / "in.csv", "--out", tmp_path / "out.csv").err
        )
    written = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert written.select("tail", "ticket", "input_score").rows() == [("n2", "007", "high"), ("n5", "9", "a,b")]
    frame = pl.DataFrame(
        [(*GOOD, 1.5, datetime.date(2020, 1, 2))], ["head", "relation", "tail", "weight", "seen"], orient="row"
    )
    assert kg.score(run, frame)[:, 7:].equals(frame[:, 3:])
    frame.write_parquet(tmp_path / "in.parquet")
    assert cli("kg", "score", run, tmp_path / "in.parquet", "--json").json[0]["seen"] == "2020-01-02"


def test_a_notebook_shows_results_whole_and_as_text(tmp_path):
    folder = tmp_path / "a&b"  # Windows allows no < in a name
    long = "<b>" + "a very long name " * 5
    result = kg.train([(long if h == "n1" else h, r, t) for h, r, t in facts()], folder, epochs=2)
    assert f"<td>{result.test['mrr']:.4g}</td>" in result._repr_html_()
    assert "a&amp;b" in kg.load(folder)._repr_html_()
    shown = kg.suggest(folder, head=long)._repr_html_()
    assert f"&lt;b&gt;{long[3:].strip()}" in shown


def test_updating_or_training_again_in_place_keeps_the_latest_word(run, tmp_path):
    kg.decide(run, accept=[GOOD])
    kg.update(run, out=tmp_path / "b", epochs=1)
    kg.train(facts(), tmp_path / "b", epochs=1, force=True)
    assert kg.update(tmp_path / "b", out=tmp_path / "c", epochs=1).added["train"] == 1
    kg.decide(run, reject=[GOOD])
    kg.update(run, out=tmp_path / "c", epochs=1, force=True)
    assert kg.decide(tmp_path / "c")["decision"].to_list() == ["reject"]
    kg.train([("a", "r", "b"), ("b", "r", "c")], run, epochs=1, force=True)
    assert kg.decide(run, undo=[GOOD]).is_empty()


def test_an_open_model_notices_that_the_log_was_replaced(run):
    trained = kg.load(run)
    kg.decide(trained, accept=[GOOD])
    (run / "decisions.sqlite").unlink()
    assert kg.decide(trained, reject=facts()[:3])["decision"].to_list() == ["reject"] * 3
