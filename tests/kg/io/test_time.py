"""With `time`, the latest facts are held out, as a naive version would choose them."""

import datetime
import logging
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from graphs import named

from subspan import InputError, kg
from subspan.kg.blend.stages import fold_of
from subspan.kg.graph.change import grow
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.io.numbering import Spill
from subspan.kg.io.read import read_facts, read_graph

COLUMNS = ["head", "relation", "tail", "when"]
TIME = {"time": "when"}


def day(number):
    return datetime.date(1970, 1, 1) + datetime.timedelta(number)


def growing(count=1200, first_day=18_000, seed=0):
    """Return the day of each fact of a graph that gains a fact a day, and a name every ten."""
    draw = random.Random(seed).randrange
    days = {}
    while len(days) < count:
        names = 30 + len(days) // 10
        days.setdefault((f"n{draw(names)}", f"r{draw(3)}", f"n{draw(names)}"), first_day + len(days))
    return days


DAYS = growing()


def table(days=DAYS):
    return pl.DataFrame([(*fact, day(number)) for fact, number in days.items()], COLUMNS, orient="row")


def days_of(graph, facts=None):
    facts = graph.facts if facts is None else facts
    return dict(zip(graph.named(facts).rows(), graph.dates.of(facts) / 86400, strict=True))


def naive_latest(days, count, old=()):
    """Move the cut back until `count` later facts have only earlier names. Return those, and the others' number."""
    facts = sorted(days, key=days.get)
    for cut in reversed(range(len(facts))):
        names = {name for fact in [*old, *facts[:cut]] for name in fact}
        held = [fact for fact in facts[cut:] if names.issuperset(fact)]
        if len(held) == count:
            return held, len(facts) - cut - count
    raise AssertionError


def write(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def test_the_latest_facts_with_old_names_are_held_out(caplog):
    caplog.set_level(logging.INFO, "subspan")
    graph = read_graph(table().sample(fraction=1, shuffle=True, seed=0), TIME)
    held, kept = naive_latest(DAYS, 240)
    assert set(named(graph, "valid")) == set(held[:120])
    assert set(named(graph, "test")) == set(held[120:])
    assert set(named(graph, "train")) == DAYS.keys() - set(held)
    assert graph.time_cut == DAYS[held[0]] * 86400
    assert f"{kept} of the latest facts stay in training" in caplog.text


def test_ties_do_not_depend_on_the_rows_order_or_divide_a_new_name():
    days = {fact: number // 300 for fact, number in DAYS.items()}
    graph = read_graph(table(days), TIME)
    assert graph.fingerprint() == read_graph(table(days).reverse(), TIME).fingerprint()
    held = days_of(graph, graph.valid + graph.test)
    older = {name for fact in days if days[fact] < min(held.values()) for name in fact}
    assert len(held) == 240
    assert all(older.issuperset(fact) for fact in held)


def as_workbook(folder):
    with xlsxwriter.Workbook(folder / "f.xlsx") as book:
        table().write_excel(book)
    return folder / "f.xlsx", TIME


def saved(folder, name, how):
    getattr(table(), how)(folder / name)
    return folder / name, TIME


FORMS = {
    "csv": lambda folder: saved(folder, "f.csv", "write_csv"),
    "parquet": lambda folder: saved(folder, "f.parquet", "write_parquet"),
    "json": lambda folder: saved(folder, "f.json", "write_json"),
    "workbook": as_workbook,
    "zoned": lambda _: (table().cast({"when": pl.Datetime("ns", "Asia/Tokyo")}), TIME),
    "pandas": lambda _: (pd.DataFrame(table().rows(), columns=COLUMNS).astype({"when": "datetime64[ns]"}), TIME),
    "rows": lambda _: (table().rows(), {"time": 4}),
    "first column": lambda folder: (write(folder / "f.tsv", table()[:, [3, 0, 1, 2]].rows()), {"time": "1"}),
    "unusual header": lambda folder: (write(folder / "f.tsv", [("a", "b", "c", "When"), *table().rows()]), TIME),
    "month first": lambda _: (table().with_columns(pl.col("when").dt.strftime("%m/%d/%Y")), TIME),
    "day first": lambda _: (table().with_columns(pl.col("when").dt.strftime("%d/%m/%y")), TIME),
    "two files": lambda folder: ([write(folder / f"{i}.tsv", table()[i::2].rows()) for i in (0, 1)], {"time": 4}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_dates(form, tmp_path, caplog):
    assert days_of(read_graph(*FORMS[form](tmp_path))) == DAYS
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


def test_pairs_and_wide_tables_have_dates():
    wide = pl.DataFrame({"who": ["a", "b"], "likes": ["x", "y"], "when": [day(1), day(2)]})
    expected = {("a", "likes", "x"): 1, ("b", "likes", "y"): 2}
    assert days_of(read_facts(wide, {"subject": "who", **TIME})[0]) == expected
    assert days_of(read_facts(wide, {"as_relation": "likes", **TIME})[0]) == expected


def test_undated_rows_are_oldest_and_a_repeat_has_its_earliest_date(tmp_path, caplog):
    rows = [("a", "r", "b", day(9)), ("a", "r", "b", day(3)), ("b", "r", "c", "N/A"), ("c", "r", "d")]
    files = [write(tmp_path / "a.tsv", [COLUMNS, *rows]), write(tmp_path / "b.tsv", [("d", "r", "a")])]
    graph, _ = read_facts(files, {"false": [("a", "r", "c")], **TIME})
    assert list(days_of(graph).values()) == [3, -np.inf, -np.inf, -np.inf]
    assert "b.tsv: it lacks the column `time`" in caplog.text
    assert kg.inspect(files, **TIME)["dates"] == {"first": "1970-01-04", "last": "1970-01-04", "undated": 3}


def test_an_unreadable_date_is_a_bad_row(tmp_path):
    path = write(tmp_path / "f.tsv", [COLUMNS, ("a", "r", "b", "2020-01-01"), ("b", "r", "c", "2020-02-30")])
    with pytest.raises(InputError, match="line 3: '2020-02-30' is not a date"):
        kg.read(path, **TIME)
    assert kg.read(path, skip_bad_rows=True, **TIME).rows() == [("a", "r", "b")]


def test_an_ambiguous_day_is_refused_only_if_it_changes_the_order():
    def order(*cells):
        graph, _ = read_facts([(f"n{i}", "r", "x", cell) for i, cell in enumerate(cells)], {"time": 4})
        return np.argsort(graph.dates.of(graph.facts)).tolist()

    with pytest.raises(InputError, match=r"'01/02/2020'.*changes the order"):
        order("01/02/2020", "02/01/2020")
    assert order("01/02/2021", "02/01/2020") == [1, 0]
    assert order("01/02/2020", "02/01/2020", "12/31/2020") == [0, 1, 2]
    assert order("01/02/2020", "02/01/2020", "31/12/2020") == [1, 0, 2]
    assert order("01.02.2020", "02.01.2020") == [1, 0]


def test_time_is_refused_where_it_cannot_work(tmp_path):
    (tmp_path / "f.nt").write_text("<x:a> <x:r> <x:b> .\n")
    kg.split(table(), tmp_path / "ids", format="openke", **TIME)
    for data, options, message in [
        (tmp_path / "f.nt", TIME, "is RDF"),
        (tmp_path / "ids", TIME, "OpenKE folder"),
        (table(), {"time": "whenn"}, "no column 'whenn'"),
        (table(), {"columns": "head,relation,when", **TIME}, "one role"),
        (table().with_columns(when=None), TIME, "is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            kg.read(data, **options)


def test_given_splits_and_a_single_date_warn_and_leave_the_graph_undated(caplog):
    assert not read_graph({"train": table()[:900], "test": table()[900:]}, TIME).dates
    assert "already split" in caplog.text
    graph = read_graph(table(dict.fromkeys(DAYS, 1)), TIME)
    assert graph.fingerprint() == read_graph(list(DAYS)).fingerprint()
    assert "at random instead" in caplog.text


def test_dates_are_stored_fingerprinted_and_never_spilled():
    graph = read_graph(table(), TIME, Spill(10))
    assert days_of(Graph.from_state(graph.to_state())) == DAYS
    later = read_graph(table({fact: number + 1 for fact, number in DAYS.items()}), TIME)
    assert dict(graph.fingerprint().items() - later.fingerprint().items()).keys() == {"dates"}


def test_an_update_splits_by_time_and_takes_undated_facts_for_the_newest():
    old = read_graph(table(), TIME)
    days = {fact: number for fact, number in growing(900, 20_000, seed=1).items() if fact not in DAYS}
    change = grow(old, read_facts(table(days), TIME, old)[0], old.train.sample(0))
    size = len(days) // 10
    held, _ = naive_latest(days, 2 * size, named(old, "train"))
    assert set(change.graph.named(change.test).rows()) == set(held[size:])
    assert days_of(change.graph) == DAYS | days

    known = next(iter(DAYS))
    undated, _ = read_facts([known, ("n1", "r0", "new")], {}, old)
    grown = days_of(grow(old, undated, old.train.sample(0)).graph)
    assert grown.pop(("n1", "r0", "new")) > max(DAYS.values())
    assert grown == DAYS


def test_split_cuts_batches_in_order_of_time(tmp_path):
    kg.split(table(), tmp_path / "out", batches=2, **TIME)
    facts = list(DAYS)
    trained = []
    for number, batch in enumerate([facts[:600], facts[600:]]):
        train, valid, test = (kg.read(tmp_path / f"out/{number}/{split}.tsv").rows() for split in SPLITS)
        held, _ = naive_latest({fact: DAYS[fact] for fact in batch}, 120, trained)
        assert (set(train), set(valid), set(test)) == (set(batch) - set(held), set(held[:60]), set(held[60:]))
        trained += train


def test_folds_are_earlier_windows_that_train_on_the_past():
    graph = read_graph(table(), TIME)
    end = min(days_of(graph, graph.valid).values())
    for number in (1, 2, 3):
        fold = fold_of(graph, number, seed=0)
        past, window = (days_of(graph, facts).values() for facts in (fold.train, fold.valid))
        assert max(past) < min(window) < max(window) < end
        assert fold.is_seen(fold.valid).all()
        end = min(window)


@pytest.mark.slow
def test_a_dated_model_keeps_its_dates_through_an_update():
    model = kg.fit(table(), model="rules", **TIME)
    gone, *_ = DAYS
    added = {("n1", "r0", "new"): 30_000}
    updated = model.update(table(added), retract=[gone], **TIME)
    assert days_of(updated.graph) == {fact: DAYS[fact] for fact in DAYS if fact != gone} | added
