"""Decisions on doubtful numbers."""

import logging
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect
from servers import served

from subspan import InputError, kg
from subspan.kg.io.decided import is_decided
from subspan.kg.review.lists import FINDINGS

WRONG = "t1", "ms", "343719000"
RIGHT = "t1", "ms", "343719"
DATE = "t2", "born", "1990-10-03"
FACT = "t3", "genre", "g1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    rows = [WRONG, DATE, ("t2", "ms", "0.25"), ("t3", "born", "1985-01-20")]
    (folder / "numbers.tsv").write_text("id\tattribute\tvalue\n" + "".join("\t".join(row) + "\n" for row in rows))
    facts = [(f"t{i}", "genre", f"g{i % 2}") for i in range(12)] + [("t4", "genre", "343719")]
    labels = {"t1": "Intro", "ms": "duration", "343719": "An entity"}
    model = kg.fit(facts, folder / "run", model="transe", epochs=1, labels=labels, numbers=folder / "numbers.tsv")
    findings = [dict(zip(("head", "relation", "tail"), row, strict=True)) for row in (WRONG, DATE, FACT)]
    findings[0] |= {"replacement_head": "t1", "replacement_tail": "343719", "replacement_probability": 0.9}
    model.store(FINDINGS, [row | {"probability": 0.1, "reason": "unlike the others"} for row in findings])
    return folder / "run"


@pytest.fixture
def model(trained, tmp_path):
    return kg.load(shutil.copytree(trained, tmp_path / "run"))


def numbers_of(model):
    return {(name, attribute): value for name, attribute, value in model.graph.attributes.numbers.rows()}


def test_a_number_is_decided_in_any_spelling(model):
    listed = model.decide(
        accept=[("Intro", "duration", "343719.0"), FACT], reject=[WRONG, ("t2", "born", "3 Oct 1990")]
    )
    assert set(listed[:, :3].rows()) == {RIGHT, WRONG, DATE, FACT}
    assert listed.filter(tail="343719")[0, 3:6].row(0) == ("Intro", "duration", "343719")
    asked = pl.DataFrame([WRONG, ("t2", "ms", "0.25"), FACT, ("t0", "genre", "g0")], listed.columns[:3], orient="row")
    assert is_decided(model.decisions.standing(), model.graph, asked).tolist() == [True, False, True, False]
    assert sum(map(len, model.reviewed().decided)) == 1
    assert model.decide(undo=[("t1", "ms", "3.43719e5"), WRONG, DATE])[:, :3].rows() == [FACT]


@pytest.mark.parametrize(
    ("row", "message"),
    [(("t1", "ms", "long"), "holds numbers"), (("t1", "ms", "inf"), "holds numbers"), (("t99", "ms", "1"), "Unknown")],
)
def test_a_bad_number_is_refused(model, row, message):
    with pytest.raises(InputError, match=message):
        model.decide(accept=[FACT, row])
    assert model.decide().is_empty()


def test_an_update_sets_accepted_numbers_and_removes_rejected_ones(model, caplog):
    expected = numbers_of(model) | {("t1", "ms"): 343719, ("t5", "ms"): 7.5}
    del expected["t2", "born"]
    model.decide(accept=[("t5", "ms", "7")])
    model.decide(accept=[RIGHT, ("t5", "ms", "7.5")], reject=[DATE, ("t2", "ms", "99")])
    with caplog.at_level(logging.WARNING):
        updated = model.update(epochs=1)
    assert "lacks" not in caplog.text
    assert numbers_of(updated) == expected
    assert list(updated.graph.relations) == ["genre"]
    with pytest.raises(InputError, match="first make decisions"):
        updated.update()


@pytest.mark.slow
def test_the_page_replaces_a_number(model, browser):
    with served(model.folder.path) as client:
        assert [row["tail"] for row in client.get("/doubts?relation=duration").json()] == [WRONG[2]]
        assert client.get("/doubts?relation=nope").status_code == 400
        page = browser.new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(f"{client.base_url}/#/doubts?relation=ms")
        row = page.locator(".review > li")
        expect(row).to_have_count(1)
        assert row.locator("a").all_inner_texts() == ["t1", "t1"]
        page.keyboard.press("w")
        page.keyboard.press("c")
        expect(row.locator(".mark")).to_have_text("Replaced")
        assert [each["relation"] for each in client.get("/doubts").json()] == ["born", "genre"]
        assert [each["taken_in"] for each in client.get("/decisions").json()] == [False, False]
        page.keyboard.press("4")
        expect(page.locator(".decided .claim")).to_contain_text("Intro duration 343719000 with Intro duration 343719")
        page.keyboard.press("x")
        expect(row.locator(".mark")).to_have_text("Undone")
        page.close()
    assert model.decide().is_empty()
    assert faults == []
