"""The audit finds planted errors and names their repairs. Empty cells get their values back."""

import itertools
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

from subspan import InputError, kg
from subspan.kg.audit import findings
from subspan.kg.audit.counted import judge
from subspan.kg.audit.numbers import _medians_of_others
from subspan.kg.calibration.classifier import gradients
from subspan.kg.counts.context import Context
from subspan.kg.counts.dependencies import Dependencies
from subspan.kg.graph.facts import Facts
from subspan.kg.io.changes import LIKELY_REPAIR
from subspan.kg.io.literals import are_dates
from subspan.kg.io.read import read_graph

WORLD = Path(__file__).parents[2] / "examples" / "world.tsv"
WRONG = {"p0": "town3", "p13": "town5", "p26": "town0"}
REPAIR = "head", "relation", "tail", "replacement_tail"
SHOP = """
CREATE TABLE Album (Id INTEGER PRIMARY KEY, Title TEXT);
CREATE TABLE Track (Id INTEGER PRIMARY KEY, AlbumId INTEGER REFERENCES Album, Genre TEXT, Label TEXT, Mood TEXT,
                    Seconds INTEGER, Bytes INTEGER);
"""
# The row, the column, and its wrong value. None is an empty cell.
SPOILED = [(15, "Genre", "Rock 'n' roll"), (42, "Genre", "Blyes"), (77, "AlbumId", 30), (123, "Seconds", 223_000)]
EMPTIED = [(55, "Genre", None), (204, "AlbumId", None)]


def villagers():
    """People know their neighbours, and were born where they live, apart from a few wrong entries."""
    people = {f"p{i}": f"town{i % 6}" for i in range(90)}
    facts = [(p, r, town) for p, town in people.items() for r in ("lives_in", "works_in", "votes_in")]
    facts += [(p, "born_in", WRONG.get(p, town)) for p, town in people.items()]
    facts += [(f"p{i}", "knows", f"p{(i + 6 * k) % 90}") for i in range(90) for k in (1, 2, 4, 7)]
    return [*facts, ("hermit", "lives_in", "town1"), ("p1", "admires", "p2")]


def tracks():
    """An album decides the genre, and whether there is a label. The mood is random."""
    draw = random.Random(0)
    genres = "Rock 'n' roll", "Jazz", "Folk", "Opera", "Blues"
    for number in range(400):
        album, seconds = number // 10, 100 + number % 250
        label = f"label {album % 4}" if album % 3 else None
        mood = draw.choice(["calm", "dark", "happy", "sad"])
        yield number, album, genres[album % 5], label, mood, seconds, seconds * 16_000 + draw.randrange(99_999)


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.sqlite")) as database, database:
        database.executescript(SHOP)
        database.executemany("INSERT INTO Album VALUES (?, ?)", [(n, f"Album {n}") for n in range(40)])
        database.executemany("INSERT INTO Track VALUES (?, ?, ?, ?, ?, ?, ?)", tracks())
        for row, column, value in SPOILED + EMPTIED:
            database.execute(f"UPDATE Track SET {column} = ? WHERE Id = ?", (value, row))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    kg.train(villagers(), folder := tmp_path_factory.mktemp("run"), model="complex", epochs=30)
    return folder


def test_planted_errors_are_the_only_findings_and_have_their_repairs():
    found = kg.audit(villagers())
    assert set(found.select(REPAIR).rows()) == {
        (p, "born_in", town, f"town{int(p[1:]) % 6}") for p, town in WRONG.items()
    }
    assert (found["replacement_probability"] > found["probability"]).all()
    assert "town0, and none has town3" in found.filter(head="p0")["reason"].item()


def test_top_0_lists_every_fact_once():
    found = kg.audit(villagers(), top=0)
    assert sorted(found[:, :3].rows()) == sorted(villagers())
    assert found["probability"].is_sorted()
    assert found["probability"].median() > 0.98
    assert found["replacement_head"].count() == len(WRONG)
    assert found.filter(~pl.col("checked"))["head"].to_list() == ["hermit"]


def test_a_database_is_repaired_and_filled_by_its_scripts(shop, cli, tmp_path):
    found = cli("kg", "audit", shop, "--out", tmp_path / "repairs.sql", "--json").json
    assert {tuple(row[key] for key in REPAIR) for row in found if row["probability"] < 0.5} == {
        ("Track:15", "Track.Genre", "Rock 'n' roll", "Jazz"),
        ("Track:42", "Track.Genre", "Blyes", "Blues"),
        ("Track:77", "Track.AlbumId", "Album:30", "Album:7"),
        ("Track:123", "Track.Seconds", "223000", "223"),
    }
    model = kg.fit(shop, model="transe", epochs=1)
    listed = model.suggest(top=10)
    fills = {("Track:55", "Track.Genre", "Rock 'n' roll"), ("Track:204", "Track.AlbumId", "Album:20")}
    assert set(listed[:2, :3].rows()) == fills
    assert listed[:2]["reason"].str.starts_with("The cell is empty").all()
    assert model.score(listed[:2, :3])["probability"].to_list() == pytest.approx(listed[:2]["probability"].to_list())
    assert model.suggest(relation="Track.Label", top=1)["probability"].item() < 0.2  # whole albums have none
    model.write_corrections(listed, tmp_path / "fills.sql")
    with closing(sqlite3.connect(shop)) as database:
        for script in ("repairs.sql", "fills.sql"):
            database.executescript((tmp_path / script).read_text())
        assert database.execute("SELECT * FROM Track").fetchall() == list(tracks())
    model.decide(accept=listed[:1, :3])
    assert not set(model.suggest(top=50).select("head", "relation").rows()) & {listed.row(0)[:2]}


def test_links_that_break_a_pattern_are_doubted_and_repaired_in_place(tmp_path):
    subjects = [3, *random.Random(0).choices(range(4), k=238), 2]
    links = [(n, n // 3, subjects[n // 3] * 3 + n % 3) for n in range(720)]
    with closing(sqlite3.connect(path := tmp_path / "school.sqlite")) as database:
        database.executescript("""
            CREATE TABLE Student (Id INTEGER PRIMARY KEY, Subject TEXT);
            CREATE TABLE Course (Id INTEGER PRIMARY KEY, Title TEXT);
            CREATE TABLE Takes (Id INTEGER PRIMARY KEY, S INT NOT NULL REFERENCES Student,
                                C INT NOT NULL REFERENCES Course);
            CREATE TABLE Joins (S INT REFERENCES Student, C INT REFERENCES Course);
        """)
        database.executemany("INSERT INTO Student VALUES (?, ?)", enumerate("abcd"[each] for each in subjects))
        database.executemany("INSERT INTO Course VALUES (?, ?)", [(n, f"Course {n}") for n in range(16)])
        database.executemany("INSERT INTO Takes VALUES (?, ?, ?)", links)
        database.executemany("INSERT INTO Joins VALUES (?, ?)", enumerate(12 + each for each in subjects))
        database.executescript("UPDATE Takes SET C = 2 WHERE Id = 0; UPDATE Joins SET C = 12 WHERE S = 239")
        found = kg.audit(path)
        assert set(found.filter(pl.col("probability") <= 0.5).select(REPAIR).rows()) == {
            ("Student:0", "Takes", "Course:2", "Course:9"),
            ("Student:239", "Joins", "Course:12", "Course:14"),
        }
        kg.write_corrections(path, found, tmp_path / "fixes.sql")
        database.executescript((tmp_path / "fixes.sql").read_text())
        assert database.execute("SELECT * FROM Takes").fetchall() == links


def test_a_repair_needs_the_support_of_several_rows_and_its_reason_names_it(shop):
    graph = read_graph(shop, {}).in_memory()
    verdicts = judge(graph, None, None, None)
    row = graph.named(graph.facts).rows().index(("Track:19", "Track.Genre", "Jazz"))
    # Only the next row has Folk.
    verdicts.logits[row], verdicts.meant[row], verdicts.meant_share[row] = -5, graph.entities.id("Folk"), 1
    found = findings.of_facts(graph, verdicts, np.flatnonzero(verdicts.logits < 0), None)
    likely = found.filter(pl.col("replacement_probability") >= LIKELY_REPAIR)
    assert set(likely["head"]) == {"Track:15", "Track:42", "Track:77"}
    assert all(new in reason for new, reason in likely.select("replacement_tail_label", "reason").rows())


def test_a_value_that_several_similar_rows_share_is_not_overwritten():
    rows = [{"id": n, "shelf": n // 20, "kind": f"kind {n // 20 % 5}"} for n in range(400)]
    for row in rows[2:18:4]:
        row["kind"] = "special"
    graph = read_graph(rows, {"subject": "id"}).in_memory()
    row = graph.named(graph.facts).rows().index(("6", "kind", "special"))
    verdicts = judge(graph, None, None, None)
    verdicts.logits[row], verdicts.meant[row], verdicts.meant_share[row] = -5, graph.entities.id("kind 0"), 1
    assert findings.of_facts(graph, verdicts, np.array([row]), None)["replacement_probability"].item() < LIKELY_REPAIR


@pytest.mark.parametrize("separate_ids", [False, True])
def test_a_wide_tables_numbers_are_repaired_in_their_columns_spelling(tmp_path, separate_ids):
    lines = ["id,genre,zip,seconds,bytes,floor"]
    for n, _, genre, _, _, seconds, size in itertools.islice(tracks(), 200):
        lines.append(f"t{n},{genre},{90210 if n == 9 else 100 + n},{seconds}.00,{size},{n // 10 % 5 * 2}.0")
    text = "\n".join(lines) + "\n"
    (path := tmp_path / "t.csv").write_text(text.replace(",223.00,", ",223000.00,").replace(",2.0\n", ",6.0\n", 1))
    options = {"subject": "id", "separate_ids": separate_ids}
    found = kg.audit(path, **options)
    assert found.filter(pl.col("probability") < 0.5)["relation"].to_list() == ["seconds"]
    prefixes = [f"{name}:" * separate_ids for name in ("id", "floor")]
    row, old, new = f"{prefixes[0]}t10", f"{prefixes[1]}6.0", f"{prefixes[1]}2"
    floor = {"head": row, "relation": "floor", "tail": old, "replacement_head": row, "replacement_tail": new}
    found = pl.concat([found, pl.DataFrame(floor | {"replacement_probability": 1.0})], how="diagonal_relaxed")
    kg.write_corrections(path, found, corrected=tmp_path / "copy.csv", **options)
    assert (tmp_path / "copy.csv").read_text() == text


def test_a_wrong_time_is_shown_as_a_time(tmp_path):
    times = [f"2020-03-{1 + n % 28:02} 10:{n:02}:07" for n in range(60)] + ["1920-03-04 10:11:12"]
    with closing(sqlite3.connect(path := tmp_path / "log.sqlite")) as database, database:
        database.execute("CREATE TABLE Log (Id INTEGER PRIMARY KEY, Kind TEXT, At DATETIME)")
        database.executemany("INSERT INTO Log VALUES (?, ?, ?)", [(n, "ab"[n % 2], at) for n, at in enumerate(times)])
    found = kg.audit(path, relation="Log.At").row(0, named=True)
    assert found["tail"] == "1920-03-04T10:11:12"
    assert "between 2020-03-01 and 2020-03-28" in found["reason"]
    assert not are_dates(pl.Series([1999.5, 2000.25, 1500.125, 1234.56]))


def test_a_run_keeps_all_relations_and_leaves_decided_findings_out(shop):
    model = kg.fit(shop, model="transe", epochs=1)
    model.decide(accept=[("Track:15", "Track.Genre", "Rock 'n' roll")])
    found = model.audit(relation=["Track.Genre", "Track.Seconds"], max_probability=0.5)
    assert sorted(found["head"]) == ["Track:123", "Track:42"]
    assert "Track:77" in [row["head"] for row in model.stored("doubts")]
    with pytest.raises(InputError, match="Unknown relation 'Genre'"):
        model.audit(relation="Genre")


@pytest.mark.slow
def test_wrong_facts_in_the_demo_graph_come_first():
    planted = [
        ("Lyon", "city_in", "Japan"),
        ("Toronto", "city_in", "Egypt"),
        ("Portugal", "uses_currency", "Yen"),
        ("Peru", "uses_currency", "Baht"),
        ("Peru", "on_continent", "Asia"),
        ("Italy", "on_continent", "Africa"),
        ("Kenya", "borders", "Germany"),
        ("Brazil", "borders", "India"),
        ("Osaka", "in_time_zone", "Europe/Madrid"),
        ("Norway", "speaks", "Thai"),
    ]
    assert set(planted) <= set(kg.audit(kg.read(WORLD).rows() + planted, top=30)[:, :3].rows())


@pytest.mark.realdata
def test_hospital(real_data):
    found = kg.audit(real_data / "hospital/dirty.csv", subject="index", top=509)
    clean = pl.read_csv(real_data / "hospital/clean.csv", infer_schema=False).unpivot(index="index")
    found = found.join(clean, left_on=["head", "relation"], right_on=["index", "variable"])
    assert (found["tail"] != found["value"]).sum() >= 460
    assert (found["replacement_tail"] == found["value"]).sum() >= 440


@pytest.mark.parametrize("seed", range(3))
def test_a_fact_is_left_out_of_its_own_counts(seed):
    ids = np.random.default_rng(seed).integers([12, 3, 12], size=(90, 3))
    facts = Facts.of(*ids.T, 12, 3).index()
    triples = set(zip(*(each.tolist() for each in facts.directed.ids()), strict=True))
    counts = Dependencies(Context(facts.directed), 0)
    heads, _, tails = facts.of_relations(0).ids()
    rows = counts._rows(heads, tails, np.ones(len(heads), np.bool_))
    checked = 0
    for case, token, hits, mass in zip(*rows, strict=True):
        field, value = divmod(int(counts._tokens[token]), 12)
        others = {head for head, *rest in triples if rest == [field, value]} - {heads[case]}
        answers = [tail for head, relation, tail in triples if head in others and relation == 0]
        answers = [tail for tail in answers if (field, value) != (0, tail)]
        assert mass == len(answers)
        if np.sum(tails == tails[case]) > 1:
            assert hits == answers.count(tails[case])
            checked += 1
    assert checked > 50


def test_the_medians_leave_each_number_out():
    draw = np.random.default_rng(0)
    values, groups = draw.random(60), draw.integers(15, size=60)
    others = [np.delete(values, row)[np.delete(groups, row) == groups[row]] for row in range(60)]
    expected = [np.median(each) if len(each) > 1 else np.nan for each in others]
    np.testing.assert_allclose(_medians_of_others(values, groups), expected)


def test_the_classifiers_gradients_are_those_of_autograd():
    draw = np.random.default_rng(0)
    weights = [draw.normal(size=(2, 4, 5)), draw.normal(size=(2, 6, 3))]
    inputs, labels = draw.normal(size=(2, 7, 4)), draw.integers(3, size=(2, 7))
    first, second = (torch.tensor(each, requires_grad=True) for each in weights)
    logits = (torch.tensor(inputs) @ first).relu() @ second[:, :-1] + second[:, -1:]
    (2 * torch.nn.functional.cross_entropy(logits.mT, torch.tensor(labels))).backward()
    for found, expected in zip(gradients(weights, inputs, np.eye(3)[labels]), (first, second), strict=True):
        np.testing.assert_allclose(found, expected.grad.numpy(), atol=1e-12)


@pytest.mark.slow
def test_the_preset_best_judges_each_fact_by_a_model_that_did_without_it(run, cli):
    found = cli("kg", "audit", run, "--preset", "best", "--top", 3, "--json").json
    assert {row["head"]: row["tail"] for row in found} == WRONG
    trained = [set(fold.graph.named(fold.graph.train).rows()) for fold in map(kg.load, (run / "audit").iterdir())]
    assert len(trained) == 5
    assert not set.intersection(*trained)


def test_a_second_audit_trains_nothing_and_starting_over_clears_the_folds(tmp_path):
    kg.train(villagers(), tmp_path, epochs=2)
    first, second = [], []
    found = kg.audit(tmp_path, folds=2, on_progress=first.append)
    assert found.equals(kg.audit(tmp_path, folds=2, threads=1, on_progress=second.append))
    assert [any("training" in report.label for report in reports) for reports in (first, second)] == [True, False]
    kg.train(villagers(), tmp_path, epochs=1, force=True)
    assert not list(tmp_path.glob("audit/*"))


def test_the_folds_need_no_run():
    found = kg.audit(villagers(), top=3, folds=2, settings={"task.model": "complex", "train.epochs": 20})
    assert dict(found.select("head", "tail").rows()) == WRONG


def test_a_run_folder_cannot_name_code_to_import(tmp_path):
    kg.train(villagers(), tmp_path, epochs=1)
    description = json.loads((tmp_path / "run.json").read_text())
    description["settings"]["optimizer"]["name"] = "stranger:Rule"
    (tmp_path / "run.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match="may not choose code"):
        kg.audit(tmp_path, preset="best")


def test_too_few_facts_are_refused():
    with pytest.raises(InputError, match="too few to check"):
        kg.audit(villagers()[:3])
