"""`inspect` and `split`."""

import pytest
from graphs import learnable_facts, named, triples, write_facts
from runs import EXAMPLES

from subspan import InputError, kg
from subspan.kg.graph.graph import SPLITS
from subspan.kg.io.read import read_graph

WORLD = EXAMPLES / "world.tsv"


def test_inspect_counts_everything(cli, tmp_path):
    (tmp_path / "train.csv").write_text("My facts\nhead,relation,tail\na,r,b\na,r,c\na,r,b\nb,s,c\nc,s\n")
    write_facts(tmp_path / "valid.tsv", [("a", "r", "d")])
    write_facts(tmp_path / "test.tsv", [("a", "r", "b"), ("a", "r", "d"), ("c", "r", "b")])
    report = cli("kg", "inspect", tmp_path, "--skip-bad-rows", "--json").json
    assert report.pop("memory_bytes") > 10**8
    assert [column["role"] for column in report.pop("columns")] == ["head", "relation", "tail"] * 3
    assert report == {
        "entities": 4,
        "relations": 2,
        "triples": 5,
        "known_false": 0,
        "attributes": {},
        "duplicates": 3,
        "skipped": 1,
        "left_out": {"literals": 0, "bad_rows": 1, "titles": 1},
        "splits": {"train": 3, "valid": 1, "test": 3},
        "leakage": {
            "valid": {"in_train": 0, "in_valid": 0, "reversed_in_train": 0, "unseen": 1},
            "test": {"in_train": 1, "in_valid": 1, "reversed_in_train": 1, "unseen": 1},
        },
        "categories": {"1-1": 1, "1-N": 1},
        "by_relation": {"r": {"triples": 4, "category": "1-N"}, "s": {"triples": 1, "category": "1-1"}},
    }
    assert "5 facts of 4 entities" in cli("kg", "inspect", tmp_path, "--skip-bad-rows").out


@pytest.mark.parametrize(("name", "text"), [("a.tsv", ""), ("a.csv", "s,p,o\n"), ("a.nt", "# none"), ("a.json", "[]")])
def test_inspect_accepts_a_file_with_no_facts(cli, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert cli("kg", "inspect", tmp_path / name, "--json").json["triples"] == 0
    assert cli("kg", "inspect", tmp_path / name).code == 0
    assert cli("kg", "inspect", tmp_path / name, "--triples").out == ""


def splits_in(folder):
    return [set(kg.read(folder / f"{split}.tsv").rows()) for split in SPLITS]


def names_in(facts):
    return {name for fact in facts for name in fact}


def test_a_split_is_seeded_and_by_default_that_of_training(cli, tmp_path):
    assert cli("kg", "split", WORLD, "--out", tmp_path / "a", "--json").json[0]["test"] == 201
    assert read_graph(tmp_path / "a").fingerprint() == read_graph(WORLD).fingerprint()
    for name in "bc":
        kg.split(tmp_path / "a", tmp_path / name, seed=1)
    assert splits_in(tmp_path / "b") == splits_in(tmp_path / "c") != splits_in(tmp_path / "a")


@pytest.mark.parametrize("target", [None, ["speaks", "borders"]])
@pytest.mark.parametrize("batches", [1, 4])
def test_every_fact_is_written_once_and_every_name_is_trained_before_it_is_tested(tmp_path, batches, target):
    kg.split(WORLD, tmp_path, batches=batches, target=target, valid=0.05, test=0.1)
    trained, written = set(), []
    for train, valid, test in (splits_in(tmp_path / str(i)) for i in range(batches)):
        trained |= names_in(train)
        written += [*train, *valid, *test]
        assert names_in(valid | test) <= trained
        assert not target or {relation for _, relation, _ in valid | test} == set(target)
        eligible = sum(not target or relation in target for _, relation, _ in train | valid | test)
        assert (len(valid), len(test)) == (round(0.05 * eligible), round(0.1 * eligible))
    assert sorted(written) == kg.read(WORLD).rows()


def test_openke_batches_hold_what_the_tsv_ones_do(tmp_path):
    links = [("Peru", "land"), ("land", "South America"), ("Chile", "land")]
    kg.split(WORLD, tmp_path / "tsv", batches=3)
    kg.split(WORLD, tmp_path / "0", batches=3, format="openke", ontology=links)
    kg.train(tmp_path / "0/0", tmp_path / "run0", epochs=0)
    for i in (1, 2):
        kg.update(tmp_path / f"run{i - 1}", tmp_path / f"0/{i}", out=tmp_path / f"run{i}", epochs=0)
    graph, expected = kg.load(tmp_path / "run2").graph, [splits_in(tmp_path / f"tsv/{i}") for i in range(3)]
    assert [set(named(graph, split)) for split in SPLITS] == [
        set.union(*parts) for parts in zip(*expected, strict=True)
    ]
    assert graph.entity_ids.tolist() == list(range(len(graph.entities)))
    assert graph.given_types.pairs.tolist() == graph.training_types.pairs.tolist()
    found = {(graph.entities[lower], graph.entities[upper]) for lower, _, upper in triples(graph.given_ontology)}
    assert found == {("Peru", "South America"), ("Chile", "South America")}
    with pytest.raises(InputError, match="batches must come in their order"):
        kg.update(tmp_path / "run0", tmp_path / "0/2", out=tmp_path / "skipped")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "code"}, "each of its tails occurs in no other fact"),
        ({"target": "cod"}, "Did you mean 'code'"),
        ({"test": 20}, "shares of the facts"),
        ({"batches": 0}, "from 1 to"),
        ({"format": "csv"}, "Unknown format"),
        ({"colums": "1,2,3"}, "Did you mean 'columns'"),
    ],
)
def test_a_bad_split_is_explained_and_writes_nothing(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        kg.split(learnable_facts() + [(f"n{i}", "code", f"c{i}") for i in range(50)], tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())


def test_a_split_replaces_nothing(tmp_path):
    write_facts(tmp_path / "train.tsv", learnable_facts())
    with pytest.raises(InputError, match="not an empty folder"):
        kg.split(tmp_path, tmp_path)
