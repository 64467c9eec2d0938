"""Files as people save them give the facts of the clean one, and bad ones are refused by line."""

import gzip
import io
import json
import random
import sys
import threading

import numpy as np
import polars as pl
import pytest
from graphs import learnable_facts, named
from named_pipes import make_pipe
from runs import EXAMPLES

from subspan import InputError, kg
from subspan.kg.graph.graph import SPLITS
from subspan.kg.io.read import read_graph
from subspan.tables import packed, text

FACTS = [
    ("NA", "is", "nan"),
    ("null", "is", "007"),
    ("7", "is", "007"),
    ("São Paulo", "part of", "Brasil"),
    ("Zürich", "part of", "NA"),
]


def facts_of(graph, *splits):
    return {fact for split in splits or SPLITS for fact in named(graph, split)}


def lines(separator="\t", end="\n", rows=FACTS):
    return "".join(separator.join(row) + end for row in rows)


def parquet(table):
    table.write_parquet(file := io.BytesIO())
    return file.getvalue()


SAVED = {
    "tsv": lines().encode(),
    "no last line end": lines().rstrip().encode(),
    "crlf and bom": lines(end="\r\n").encode("utf-8-sig"),
    "old mac": lines(end="\r").encode(),
    "utf-16": lines().encode("utf-16"),
    "windows-1252": lines(";").encode("cp1252"),
    "gzip": gzip.compress(lines().encode()),
    "header": ("Subject,Predicate,Object\n" + lines(",")).encode(),
    "title and blank rows": ("My facts;;\n;;\nHEAD;RELATION;TAIL\n" + lines(";", "\n\n")).encode(),
    "other order, extra column": (
        "id,tail,head,relation\n" + lines(",", rows=[("1", t, h, r) for h, r, t in FACTS])
    ).encode(),
    "quoted": "".join(f'"{h}","{r}","{t}"\n' for h, r, t in FACTS).encode(),
    "from R": (
        '"head"\t"relation"\t"tail"\t"n"\n' + "".join(f'"{h}"\t"{r}"\t"{t}"\t1\n' for h, r, t in FACTS)
    ).encode(),
    "more comments than facts": ("# a; b; c\n" * 9 + lines()).encode(),
    "from R, with row numbers": (
        '"head"\t"relation"\t"tail"\n'
        + lines(rows=[[f'"{cell}"' for cell in (i, *fact)] for i, fact in enumerate(FACTS, 1)])
    ).encode(),
    "comments that hold commas": ("# people, firms, towns\n" + lines(",") + "# by me, today\n").encode(),
    "stray spaces": lines(" \t ", " \t\n").encode(),
    "repeated rows": (lines() * 2).encode(),
    "title without a header": ("Exported facts,,\n# by hand\n\n" + lines(",")).encode(),
    "joined files": (("h|r|t\n" + lines("|")) * 2).encode(),
    "json lines": "".join(json.dumps({"o": t, "s": h, "p": r, "n": [1]}) + "\r\n\n" for h, r, t in FACTS).encode(
        "utf-16"
    ),
    "json lines of lists": gzip.compress("\n".join(map(json.dumps, FACTS)).encode()),
    "one json list": json.dumps(
        [dict(zip(("Head", "Relation", "Tail"), f, strict=True)) for f in FACTS], indent=2
    ).encode(),
    "parquet": parquet(pl.DataFrame(FACTS, ["source", "type", "target"], orient="row").with_row_index()),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_same_facts(content, tmp_path):
    (tmp_path / "facts.csv").write_bytes(content)
    assert facts_of(read_graph(tmp_path / "facts.csv")) == set(FACTS)


@pytest.mark.parametrize(
    "table", [FACTS, np.array(FACTS), pl.DataFrame(FACTS, ["s", "p", "o"], orient="row").select("o", "s", "p")]
)
def test_tables_in_memory(table):
    assert facts_of(read_graph(table)) == set(FACTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "holds no training facts"),
        (b"head\trelation\ttail\n", "holds no training facts"),
        (b"a\tr\tb\n\nc\tr\nd\tr\te\n", "line 3: there is no tail"),
        (b"a,r,b\nc,,d\n", "line 2: there is no relation"),
        (b"a,r,b\na,r,c\nParis, Texas,r,d\n", "line 3: 4 cells"),
        (b'a,r,b\n"c,r,d\n', "line 2: .*Close the quote"),
        ("é\tr\tb\n".encode() + b"\xe9\tr\tc\n", "line 2: not UTF-8"),
        (b"PK\x03\x04\x00\x00\x00\x08" * 9, "is not a text file"),
        (gzip.compress(lines().encode())[:-9], "cut short"),
        (b"1,a,r,b\n2,c,r,d\n", "4 columns and no known header.*`columns`"),
        (b"who,how,whom,when\na,r,b,1\n", "`columns`"),
        (b"a~r~b\nc~r~d\n", "line 1: rows have 1 cell.*`separator`"),
        (b"who,how,whom\n" + b"a,r,b\nb,r,c\n" * 3, "line 1: who, how, whom shares no name.*`header=True`"),
        (b'{"h": 1, "r": 2, "t": 3}\n{"h": 1, "r": [2], "t": 3}\n', "line 2: there is no relation.*skip.bad.rows"),
        (b'{"h": 1, "r": 2, "t": 3\n', "line 1: not valid JSON"),
        (parquet(pl.DataFrame(FACTS, orient="row"))[:-20], "as Parquet"),
        (b"<a:a> <a:r> <a:b> .\n<a:a> <a:r> b .\n", "line 2: not valid N-Quads"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_line(content, message, tmp_path):
    if content is not None:
        (tmp_path / "facts.tsv").write_bytes(content)
    with pytest.raises(InputError, match=f"facts.tsv.*{message}"):
        read_graph(tmp_path / "facts.tsv")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("Wer;Wie;Wen\n" + lines(";"), ["--header"]),
        (
            "Title\nn,Whom,Who,How\n" + lines(",", rows=[("1", t, h, r) for h, r, t in FACTS]),
            ["--columns", "who,how,whom"],
        ),
        (lines(rows=[("1", t, h, r) for h, r, t in FACTS]), ["--columns", "3,4,2"]),
        (lines("~"), ["--separator", "~"]),
        (lines() + "a\tr\n\tr\tb\na\tr\tb\tc\n", ["--skip-bad-rows"]),
    ],
)
def test_a_flag_settles_it_in_a_file_or_a_pipe(content, flags, cli, tmp_path, monkeypatch):
    (tmp_path / "facts").write_text(content, encoding="utf-8")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content.encode()))))
    make_pipe(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content.encode()], daemon=True).start()
    for source in (tmp_path / "facts", "-", tmp_path / "pipe"):
        assert cli("kg", "inspect", source, "--triples", *flags).out == lines(rows=sorted(FACTS))


def test_a_header_may_be_a_fact(tmp_path):
    (tmp_path / "facts.csv").write_text("s,p,o\n")
    assert kg.read(tmp_path / "facts.csv", header=False).rows() == [("s", "p", "o")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("who,how,whim", "no column 'whim'. Did you mean 'whom'"),
        ("0,1,2", "counts from 1 to 3"),
        ("1,1,2", "three different"),
    ],
)
def test_wrong_columns_are_explained(columns, message, tmp_path):
    (tmp_path / "facts.csv").write_text("who,how,whom\na,r,b\n")
    with pytest.raises(InputError, match=message):
        kg.read(tmp_path / "facts.csv", columns=columns)


def test_numbers_are_names_as_written(tmp_path):
    (tmp_path / "f.jsonl").write_text(
        '{"h": 12345678901234567890123, "r": 1.50, "t": 7}\n{"h": "007", "r": true, "t": 1e3}'
    )
    assert kg.read(tmp_path / "f.jsonl").rows() == [("007", "true", "1e3"), ("12345678901234567890123", "1.50", "7")]
    table = pl.DataFrame({"h": [7.0, float("nan")], "r": [1, 2], "t": [0.5, 1.0]})
    assert kg.read(table, skip_bad_rows=True).rows() == [("7", "1", "0.5")]


@pytest.mark.slow
def test_the_limits_refuse_quickly(tmp_path, monkeypatch):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"a\tr\tb\n" * 2**20) * 5000)  # 30 GB
    with pytest.raises(InputError, match="over 200 times its size"):
        kg.inspect(tmp_path / "bomb.gz")
    (tmp_path / "line").write_text("a\tr\t" + "b" * (text.MAX_LINE + 1) + "\n")
    with pytest.raises(InputError, match="line 1: longer than the limit"):
        kg.inspect(tmp_path / "line")
    monkeypatch.setattr(packed, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="past the limit"):
        kg.inspect(tmp_path / "line")


def test_a_folder_keeps_its_splits_and_leaks_are_counted(tmp_path, caplog):
    for name, rows in {"Train.TXT": FACTS[:3], "dev.tsv": FACTS[3:4], "test.txt": FACTS[1:]}.items():
        (tmp_path / name).write_text(lines(rows=rows))
    (tmp_path / "test_negatives.txt").write_text("x\ty\tz\n")
    graph = read_graph(tmp_path)
    assert [facts_of(graph, split) for split in SPLITS] == [set(FACTS[:3]), set(FACTS[3:4]), set(FACTS[1:])]
    assert "2 test fact(s) are also training facts" in caplog.text


def test_one_file_is_split_without_losing_a_name_from_training():
    graph = read_graph(EXAMPLES / "world.tsv")
    train, valid, test = (facts_of(graph, split) for split in SPLITS)
    assert len(train) + len(valid) + len(test) == len(train | valid | test)
    assert len(valid) == len(test) >= 200
    assert {name for fact in train for name in fact} == {*graph.entities, *graph.relations}


def test_the_split_does_not_depend_on_the_order_of_rows():
    facts = learnable_facts()
    assert read_graph(facts).fingerprint() == read_graph(random.Random(0).sample(facts, len(facts))).fingerprint()


OPENKE = {
    "entity2id.txt": "3\nNew York\t0\nb\t5\n007\t2\n",
    "relation2id.txt": "r\t0\ns\t1\n",
    "train2id.txt": "2\n0 5 1\n5\t2  0\r\n",
    "valid2id.txt": "1\n2 0 0\n",
    "test2id.txt": "7\n0 2 1\n",
    "type_constrain.txt": "2\n0 1 5\n0 2 0 2\n1 1 0\n1 1 5\n",
}


def openke(folder, **changes):
    for name, content in (OPENKE | {f"{name}.txt": own for name, own in changes.items()}).items():
        (folder / name).write_text(content)
    return folder


def test_openke_folders_may_have_gaps_and_missing_or_wrong_counts(tmp_path, caplog):
    graph = read_graph(openke(tmp_path))
    assert facts_of(graph, "train") == {("New York", "s", "b"), ("b", "r", "007")}
    assert facts_of(graph, "test") == {("New York", "s", "007")}
    assert "test2id.txt opens with the count 7" in caplog.text
    by_relation = [set(graph.entities.of(graph.types.tails(relation))) for relation in range(4)]
    assert by_relation == [{"New York", "007"}, {"b"}, {"b"}, {"New York"}]  # tails, then heads


def test_one_file_of_an_openke_folder_is_not_read_as_names(tmp_path):
    with pytest.raises(InputError, match="Give the folder"):
        read_graph(openke(tmp_path) / "train2id.txt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train2id": "2\n0 5 1\n0 9 1\n"}, "train2id.txt, line 3: no name in entity2id.txt has the id 9"),
        ({"test2id": "0 -1 1\n"}, "test2id.txt, line 1: no name in entity2id.txt has the id -1"),
        ({"valid2id": "1\n0 1 5\n"}, "valid2id.txt, line 2: no name in"),
        ({"train2id": "2\n0 5 1\n0 2\n"}, "line 3: expected three ids"),
        ({"train2id": "0 5 x\n"}, "line 1: expected only whole numbers"),
        ({"entity2id": "a\t0\nb\t0\n"}, "line 2: an earlier line has this id"),
        ({"type_constrain": "0 1 9\n"}, "type_constrain.txt, line 1: no name"),
    ],
)
def test_a_bad_openke_file_is_named_with_its_line(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_graph(openke(tmp_path, **change))


def test_a_fact_that_begins_like_a_comment_is_kept_and_pointed_out(tmp_path, caplog):
    (tmp_path / "facts.tsv").write_text(lines() + "# 1 Hits\tis\t007\n")
    assert ("# 1 Hits", "is", "007") in kg.read(tmp_path / "facts.tsv").rows()
    assert "line 6 begins like a comment" in caplog.text
