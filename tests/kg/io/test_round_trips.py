"""Any name, saved in any format, is the same name to every reader."""

import csv
import random
import unicodedata

import polars as pl
import pytest

from subspan import kg
from subspan.kg.io.decided import graph_of
from subspan.kg.io.options import ReadReport
from subspan.kg.io.read import read_facts
from subspan.kg.io.same import read_pairs
from subspan.kg.io.save import save_answers
from subspan.kg.run import open_run

PARTS = ["head", "relation", "tail"]
FORMATS = ["csv", "tsv", "parquet", "json", "jsonl", "nt", "ttl"]
KNOWN_TRAPS = [
    *["@alice", "'@alice", "=1+1", "'=1+1", "''=1+1", "-5", "'-5", "+x", " =x", "-", "'"],
    *["nan", "None", "null", "N/A", "NULL", r"\N", "7", "7.0", "007", "1e5", "true", "head", "same_as"],
    *["treats", "NEG_treats", "NOT|treats", '"a"', '"a,b"', '"a""b"', '"x"@en', 'a" ,b', "# note", "#", "```"],
    *["a:b", "<a:b>", "Alien: Resurrection", "a:b c", "a:b%20c", "urn:subspan:z", "z", "_:b", "_:rejected1"],
    *["a\n[Term]\nb", "a|b\n--|--\n", "(a)", "{", "[1]", " padded ", "\ufeffmark", "e\u0301", "<<( a:b a:b a:b )>>"],
]
PIECES = [*"\"'=@+-#,;|\t\n \\`<>:()[]{}%._/a7é😀\xa0\x1a\u2028", '""', "nan", ".0", "NEG_", "http://e.org/", r"\u0060"]


def seeded_names(count=300):
    draw = random.Random(0).choices
    names = [*KNOWN_TRAPS, *("".join(draw(PIECES, k=1 + i % 5)) for i in range(count))]
    # Any graph merges names that differ only in surrounding blanks or in accents' codes.
    distinct = {unicodedata.normalize("NFC", name.strip()): name for name in reversed(names)}
    return [name for key, name in reversed(distinct.items()) if key]


NAMES = seeded_names()


def facts_for(kind):
    names = [name for name in NAMES if kind != "tsv" or not {"\t", "\n"} & {*name}]
    relations = [name for name in names if name != "same_as"]
    return [(name, relations[i % len(relations)], names[i - 1]) for i, name in enumerate(names)]


def table_of(facts):
    return pl.DataFrame(facts, dict.fromkeys(PARTS, pl.String), orient="row")


def saved(facts, path, decision=None):
    more = (
        {"decision": decision, "time": "2020", "reviewer": None}
        if decision
        else {"probability": 0.5, "reason": "a (b)"}
    )
    save_answers(table_of(facts).with_columns(**{name: pl.lit(value) for name, value in more.items()}), path)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    facts = table_of([*facts_for("csv"), *facts_for("tsv")])
    folder = tmp_path_factory.mktemp("names") / "run"
    kg.train(graph_of(facts, facts.clear()), folder, model="transe", epochs=1, settings={"task.dim": 8})
    return open_run(folder)


@pytest.mark.parametrize("kind", FORMATS)
def test_as_facts_false_facts_and_pairs(kind, tmp_path):
    facts = facts_for(kind)
    path = saved(facts, tmp_path / f"a.{kind}")
    assert set(kg.read(path).rows()) == set(facts)
    graph, _ = read_facts([("one", "has", "other")], {"false": path})
    assert set(graph.named(graph.false).rows()) == set(facts)
    pairs = saved([(head, "same_as", tail) for head, _, tail in facts], tmp_path / f"c.{kind}")
    assert set(read_pairs({"same": pairs}, ReadReport()).rows()) == {(head, tail) for head, _, tail in facts}


@pytest.mark.parametrize("kind", FORMATS)
def test_as_queries_claims_and_decisions(kind, run, tmp_path):
    facts = facts_for(kind)
    path = saved(facts, tmp_path / f"a.{kind}")
    assert set(kg.score(run, path).select(PARTS).rows()) == set(facts)
    queries = [(head, facts[0][1], "?") for head, _, _ in facts]
    answers = kg.predict(run, queries=saved(queries, tmp_path / f"q.{kind}"), top=1, keep_known=True)
    assert set(answers["head"]) == {head for head, _, _ in facts}
    assert set(kg.decide(run, accept=path).select(PARTS).rows()) == set(facts)
    rejected = saved(facts, tmp_path / f"d.{kind}", "reject")
    assert set(kg.decide(run, restore=rejected).select(*PARTS, "decision").rows()) == {(*f, "reject") for f in facts}
    assert kg.decide(run, undo=path).is_empty()


@pytest.mark.parametrize("kind", FORMATS)
def test_in_the_first_row_too(kind, tmp_path):
    """The opening of a file decides how it is read."""
    for fact in random.Random(kind).sample(facts_for(kind), 12):
        assert kg.read(saved([fact], tmp_path / f"a.{kind}")).rows() == [fact]


@pytest.mark.parametrize("name", ["a\r\nb", "a\0b"])
def test_only_delimited_text_loses_a_control_character_and_says_so(name, tmp_path, caplog):
    facts = [(name, "knows", "b")]
    for kind in ("parquet", "json", "jsonl", "nt"):
        assert kg.read(saved(facts, tmp_path / f"a.{kind}")).rows() == facts
    saved(facts, tmp_path / "a.csv")
    assert "cannot read it back" in caplog.text


def test_a_spreadsheet_gets_text_and_only_then_a_byte_order_mark(tmp_path):
    plain = saved([("@alice", "=1+1", "'=1+1")], tmp_path / "a.csv")
    with plain.open(encoding="utf-8") as file:
        assert [[row[part] for part in PARTS] for row in csv.DictReader(file)] == [["'@alice", "'=1+1", "''=1+1"]]
    assert saved([("a", "b", "Zoé")], tmp_path / "b.csv").read_bytes().startswith(b"\xef\xbb\xbfhead,")


def test_a_guard_is_a_part_of_the_name_in_other_files_unless_only_the_bare_name_is_known(tmp_path):
    (tmp_path / "facts.csv").write_text("head,relation,tail\n@alice,follows,@bob\n'=1+1,is,x\n=1+1,is,x\n")
    (tmp_path / "no.csv").write_text("head,relation,tail\n'@alice,follows,'@bob\n'=1+1,is,x\n")
    assert kg.read(tmp_path / "facts.csv", false=tmp_path / "no.csv").rows() == [("=1+1", "is", "x")]


@pytest.mark.parametrize("separator", ",;")
def test_a_list_that_was_annotated_in_a_spreadsheet_is_still_exact(separator, tmp_path):
    facts = [("@alice", "knows", "N/A"), ("a, b", "knows", '"c"')]
    table = pl.read_csv(saved(facts, tmp_path / "a.csv")).with_columns(note=pl.lit("seen"))
    table.write_csv(tmp_path / "a.csv", separator=separator, quote_style="always", line_terminator="\r\n")
    assert kg.read(tmp_path / "a.csv").rows() == facts
    assert kg.read(tmp_path / "a.csv", null_values="N/A").rows() == facts[1:]
