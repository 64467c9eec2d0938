"""A saved list of decisions restores a run, and applies to a graph."""

import gzip
import shutil

import polars as pl
import pyoxigraph
import pytest
from graphs import write_facts

from subspan import InputError, kg
from subspan.kg.io.read import read_facts

FACTS = [("@alice", "follows", "@bob"), ("@bob", "follows", "cy"), ("cy", "follows", "di"), ("Di", "follows", "ed")]
NUMBERS = [("cy", "age", "300"), ("di", "born", "1990-05-06"), ("ed", "age", "20")]
ACCEPTED = [("cy", "follows", "@alice"), ("Di", "same_as", "di"), ("cy", "age", "30.5"), ("di", "born", "1991-02-03")]
REJECTED = [FACTS[0], ("cy", "same_as", "ed"), ("ed", "age", "20")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decided")
    write_facts(folder / "facts.tsv", FACTS)
    kg.train(FACTS, folder / "fresh", model="transe", epochs=1, numbers=NUMBERS, settings={"task.dim": 8})
    shutil.copytree(folder / "fresh", folder / "run")
    kg.decide(folder / "run", accept=ACCEPTED, reviewer="=Ann")
    kg.decide(folder / "run", reject=REJECTED)
    return folder


@pytest.fixture(params=["csv", "json", "parquet", "nt"])
def decisions(request, folder, cli, tmp_path):
    path = tmp_path / f"decisions.{request.param}"
    assert cli("kg", "decide", folder / "run", "--out", path).code == 0
    return path


def test_all_are_restored_from_one_file(folder, decisions, cli, tmp_path):
    fresh = shutil.copytree(folder / "fresh", tmp_path / "fresh")
    assert "--restore" in cli("kg", "decide", fresh, "--accept", decisions).err
    assert cli("kg", "decide", fresh, "--restore", decisions).code == 0
    lost = ["time", "reviewer"] if decisions.suffix == ".nt" else ["time"]
    assert set(kg.decide(fresh).drop(lost).rows()) == set(kg.decide(folder / "run").drop(lost).rows())


def test_they_apply_to_the_facts_beside_them(folder, decisions):
    graph, report = read_facts([folder / "facts.tsv", decisions], {"numbers": NUMBERS})
    assert list(graph.relations) == ["follows"]
    assert len(graph.facts) == report.rows == 4
    assert ACCEPTED[0] in graph.named(graph.facts).rows()
    assert graph.named(graph.false).rows() == [FACTS[0]]
    assert len(graph.entities.aliases) == 1
    assert graph.attributes.numbers.filter(attribute="age").rows() == [("cy", "age", 30.5)]


def test_the_command_that_inspects_applies_them_too(folder, decisions, cli):
    assert cli("kg", "inspect", folder / "facts.tsv", decisions, "--json").json["known_false"] == 1


def test_as_false_facts_only_the_rejected_count(folder, decisions):
    assert set(kg.read(folder / "facts.tsv", false=decisions).rows()) == set(FACTS[1:])


def test_a_list_without_rejections_denies_nothing(folder, tmp_path):
    accepted = kg.decide(folder / "run").filter(decision="accept").with_columns(head=pl.lit("@bob"), tail=pl.lit("cy"))
    assert set(kg.read(FACTS, false=accepted).rows()) == set(FACTS)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(accepted.write_csv().encode()))
    assert set(kg.read(FACTS, false=tmp_path / "a.csv.gz").rows()) == set(FACTS)


def test_other_files_restore_nothing(folder):
    listed = kg.decide(folder / "run")
    for source, words in [
        (folder / "facts.tsv", "no list of decisions"),
        (listed.with_columns(decision=pl.lit("maybe")), "Row 0 of the table: the decision is unclear"),
        (listed.head(1).with_columns(head=pl.lit("x"), relation=pl.lit("y")), "this graph's names"),
    ]:
        with pytest.raises(InputError, match=words):
            kg.decide(folder / "fresh", restore=source)
    assert kg.decide(folder / "fresh").is_empty()


def test_a_number_is_a_literal_in_rdf(folder, cli, tmp_path):
    cli("kg", "decide", folder / "run", "--out", tmp_path / "a.nt")
    found = {
        (quad.predicate.value, quad.object.value, quad.object.datatype.value.split("#")[1])
        for quad in pyoxigraph.parse(path=tmp_path / "a.nt")
        if isinstance(quad.object, pyoxigraph.Literal)
    }
    assert found == {
        ("urn:subspan:age", "30.5", "decimal"),
        ("urn:subspan:born", "1991-02-03", "date"),
        ("http://www.w3.org/2002/07/owl#targetValue", "20", "integer"),
    }
