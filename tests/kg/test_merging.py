"""Merging names with `same` and with decisions, and separating them again."""

import logging
import random

import polars as pl
import pytest

from subspan import kg
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.merge import regrouped
from subspan.kg.graph.same import grouped, pair_of
from subspan.kg.io.read import read_facts, read_graph
from subspan.kg.io.save import save_answers
from subspan.kg.review import transactions
from subspan.runs import scratch
from subspan.runtime.errors import InputError

LINE = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(20) for k in (1, 2)]
TWIN = [("m5", "plus1", "n6"), ("m5", "plus2", "n15"), ("m5", "knows", "n5")]
CLEAN = {*LINE, ("n5", "plus2", "n15")}
PAIR = [("m5", "same_as", "n5")]


def rows(graph, facts=None):
    return set(graph.named(graph.facts if facts is None else facts).rows())


def random_case(seed):
    draw = random.Random(seed)
    names = [f"e{i}" for i in range(12)]
    facts = sorted({(draw.choice(names), draw.choice("rst"), draw.choice(names)) for _ in range(70)})
    draw.shuffle(facts)
    names = sorted({name for fact in facts for name in fact[::2]})
    pairs = [pair_of(*draw.sample(names, 2)) for _ in range(4)]
    splits = {"train": facts[:40], "valid": facts[40:48], "test": facts[48:56]}
    options = {
        "false": facts[56:],
        "labels": {name: name.upper() for name in names[::2]},
        "types": [(name, draw.choice("AB")) for name in names],
        "text": {name: f"about {name}" for name in names[::3]},
    }
    return splits, options, pairs


def naive_names(facts, pairs):
    group = {name: {name} for pair in pairs for name in pair}
    for one, other in pairs:
        both = group[one] | group[other]
        group |= dict.fromkeys(both, both)
    ends = [name for fact in facts for name in fact[::2]]
    return {name: min(group[name], key=lambda n: (-ends.count(n), -len(n), n)) for name in group}


@pytest.mark.parametrize("seed", range(12))
def test_a_merge_is_a_rename_and_can_be_reversed(seed):
    splits, options, pairs = random_case(seed)
    true = [fact for facts in splits.values() for fact in facts]
    kept = naive_names(true, pairs)

    def renamed(facts):
        new = ((kept.get(h, h), r, kept.get(t, t), h == t) for h, r, t in facts)
        return {(h, r, t) for h, r, t, was_loop in new if h != t or was_loop}

    graph, _ = read_facts(splits, options | {"same": pairs})
    graph = Graph.from_state(graph.to_state())
    seen = renamed(options["false"])
    assert rows(graph, graph.false) == seen
    for split in SPLITS:
        assert rows(graph, getattr(graph, split)) == renamed(splits[split]) - seen
        seen |= renamed(splits[split])
    assert {name: graph.entities[graph.entities.id(name)] for name in kept} == kept

    plain, _ = read_facts(splits, options)
    restored = regrouped(graph, grouped([]), graph)
    assert rows(restored) == set(true)
    assert rows(restored, restored.false) == set(options["false"])
    for kind, table in plain.attributes.tables().items():
        assert getattr(restored.attributes, kind).equals(table)
    assert not {"aliases", "original_pairs"} & restored.to_state().keys()


def test_a_merged_graph_is_split_like_a_clean_one():
    merged = read_graph(LINE + TWIN, {"same": PAIR}).fingerprint()
    clean = read_graph(sorted(CLEAN)).fingerprint()
    assert clean.items() <= merged.items()
    assert read_graph(sorted(CLEAN), {"same": []}).fingerprint() == clean


def test_attributes_are_united():
    side = {"labels": {"m5": "Five", "n1": "One"}, "types": [("m5", "A"), ("n5", "B")]}
    graph, _ = read_facts(LINE + TWIN, {"same": [("Five", "n5"), ("n1", "x")], **side})
    assert graph.entities.label(graph.entities.id("m5")) == "Five"
    assert graph.entities.matched(graph.attributes.types)["value"].to_list() == ["A", "B"]
    graph, _ = read_facts(LINE + TWIN, {"same": PAIR, "labels": {"m5": "Five", "n5": "V"}})
    assert graph.entities.label(graph.entities.id("Five")) == "V"


def test_dates_and_graphs_on_disk(tmp_path):
    dated = pl.DataFrame(LINE + TWIN, ["head", "relation", "tail"], orient="row")
    dated = dated.with_columns(at=pl.format("{}-01-01", 2050 - pl.int_range(pl.len())))
    assert kg.inspect(dated, time="at", same=PAIR)["dates"]["first"] == "2009-01-01"
    with scratch.inside(tmp_path):
        graph = regrouped(read_graph(LINE + TWIN).on_disk(), grouped([("m5", "n5")]))
        assert graph.train.is_on_disk
        assert rows(graph) == CLEAN
        assert graph.entities.id("m5") == graph.entities.id("n5")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet", "nt", "ttl"])
def test_our_own_lists_are_read(tmp_path, suffix):
    columns = ["head", "relation", "tail"]
    listed = pl.DataFrame(PAIR, columns, orient="row").with_columns(probability=0.4, reason=pl.lit("x"))
    decided = pl.DataFrame([*PAIR, ("n1", "same_as", "n2"), LINE[9]], columns, orient="row")
    decided = decided.with_columns(
        decision=pl.Series(["accept", "reject", "accept"]), time=pl.lit("t"), reviewer=pl.lit("A")
    )
    path = tmp_path / f"pairs.{suffix}"
    for table, expected in (listed, CLEAN), (decided, CLEAN), (listed[:0], {*LINE, *TWIN}):
        save_answers(table, path)
        assert set(kg.read(LINE + TWIN, same=path).rows()) == expected


@pytest.mark.parametrize("text", ["m5,n5\n", "name1\tname2\nm5\tn5\n", "idDBLP,idACM\nm5,n5\n", "n5 owl:sameAs m5\n"])
def test_a_file_of_pairs_in_the_data_folder(cli, tmp_path, text):
    (tmp_path / "facts.tsv").write_text("".join("\t".join(row) + "\n" for row in LINE + TWIN))
    (tmp_path / "pairs.txt").write_text(text)
    assert set(kg.read(tmp_path, same=tmp_path / "pairs.txt").rows()) == CLEAN
    report = kg.inspect(tmp_path, same=tmp_path / "pairs.txt")
    assert (report["merged"], report["entities"], report["duplicates"]) == (1, 22, 0)


@pytest.mark.parametrize(
    ("same", "message"), [([("x", "y")], "No name in `same`"), (LINE, "relation is 'plus1'"), ([("m5", "")], "two")]
)
def test_bad_pairs_are_refused(same, message):
    with pytest.raises(InputError, match=message):
        kg.read(LINE + TWIN, same=same)


@pytest.fixture
def updated(tmp_path):
    """Update a model into a new folder."""

    def update(model, *new, **options):
        out = tmp_path / f"after-{model.folder.path.name}"
        kg.update(model, *new, out=out, epochs=1, **options)
        return kg.load(out)

    return update


def trained(tmp_path, data=LINE + TWIN, **options):
    kg.train(data, tmp_path / "run", epochs=1, **options)
    return kg.load(tmp_path / "run")


def is_taken_in(model):
    return [row["taken_in"] for row in transactions.listed(model, model.decisions.standing())]


def test_decisions_merge_and_separate(tmp_path, updated, caplog):
    model = trained(tmp_path, labels={"m5": "Five"})
    model.decide(accept=[*PAIR, ("m5", "plus1", "n9")], reject=[("m5", "plus1", "n11")])
    assert not any(is_taken_in(model))
    model = updated(model)
    assert rows(model.graph) == CLEAN | {("n5", "plus1", "n9")}
    assert rows(model.graph, model.graph.false) == {("n5", "plus1", "n11")}
    assert all(is_taken_in(model))
    assert model.graph.sizes()["entities"] == 22
    assert kg.score(model, [("m5", "plus2", "n7")])["known"].all()
    with pytest.raises(InputError, match="Give new facts"):
        updated(model)

    new = [("m5", "plus2", "n0"), ("n5", "knows", "m5")]
    retract = [("n5", "plus1", "n9"), ("n5", "plus2", "n15")]
    model = updated(model, new, retract=retract, text={"m5": "a twin"})
    assert rows(model.graph) == {*LINE, ("n5", "plus2", "n0")}

    model.decide(reject=PAIR)
    model = updated(model)
    assert rows(model.graph) == {*LINE, *TWIN, *new, ("m5", "plus1", "n9")}
    assert rows(model.graph, model.graph.false) == {("m5", "plus1", "n11")}
    assert model.graph.attributes.ids.to_list() == ["m5"]
    assert "this graph lacks" not in caplog.text


@pytest.mark.parametrize(("option", "name"), [("false", "n5"), ("retract", "n5"), ("retract", "m5")])
def test_a_separation_brings_back_what_only_the_other_name_lost(tmp_path, updated, option, name):
    lost = [(name, "plus1", "n6"), (name, "plus2", "n15")]
    model = updated(trained(tmp_path, same={"m5": "n5"}), **{option: lost})
    model = updated(model, [("n0", "plus1", "n9")], same=[("n18", "n19")])
    assert not rows(model.graph) & {("n5", *fact[1:]) for fact in lost}
    model.decide(reject=[*PAIR, ("n18", "same_as", "n19")])
    assert rows(updated(model).graph) == {*LINE, *TWIN, ("n0", "plus1", "n9")} - set(lost)


def test_the_longer_name_wins_a_tie():
    assert kg.read([("Ada", "r", "x"), ("Ada King", "r", "x")], same={"Ada": "Ada King"})["head"].item() == "Ada King"


def test_a_rejection_separates_names_that_other_pairs_join(tmp_path, updated, caplog):
    extra = [("k5", "plus1", "n3")]
    model = trained(tmp_path, LINE + TWIN + extra, same=[("m5", "n5"), ("k5", "m5")])
    assert len(model.graph.entities) == 22
    model.decide(reject=[("n5", "same_as", "k5")])
    with caplog.at_level(logging.INFO):
        model = updated(model)
    assert rows(model.graph) == CLEAN | set(extra)
    assert len(model.graph.entities) == 23
    assert "k5 same_as m5" in caplog.text


def test_the_latest_decision_on_a_merged_fact_counts(tmp_path, updated):
    model = trained(tmp_path)
    model.decide(reject=[("m5", "plus1", "n9")])
    model = updated(model, same=PAIR)
    model.decide(accept=[("m5", "plus1", "n9")])
    assert list(map(len, model.reviewed().decided)) == [1, 0]
    assert not model.decide(undo=[("n5", "plus1", "n9")]).height


def test_openke_batches_may_use_the_id_of_an_alias(tmp_path, updated):
    facts = LINE + TWIN
    kg.split(facts, tmp_path / "data", batches=2, format="openke")
    first = kg.read(tmp_path / "data/0")
    pair = first["head"].unique().sort()[:2].to_list()
    model = updated(trained(tmp_path, tmp_path / "data/0", same=[pair]), tmp_path / "data/1")
    model.decide(reject=[(pair[0], "same_as", pair[1])])
    assert rows(updated(model).graph) == set(facts)


@pytest.mark.parametrize("kind", ["rules", "blend"])
def test_a_merged_name_is_never_suggested(tmp_path, updated, kind):
    model = trained(tmp_path, model=kind, labels={"m5": "n five", "n5": "n five"})
    model.decide(accept=PAIR)
    model = updated(model)
    found = model.suggest(top=500, max_queries=0)
    assert "m5" not in {*found["head"], *found["tail"]}
    assert "m5" not in model.predict(head="m5", relation="plus1", top=0)["tail"]
