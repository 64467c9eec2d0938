"""Graphs in the shapes that other tools export. None is misread without a word."""

import bz2
import gzip
import io
import json
import logging
import lzma
import random
import re
import shlex
import zipfile
from pathlib import Path

import networkx as nx
import polars as pl
import pytest
import xlsxwriter

from subspan import InputError, kg
from subspan.kg.io.read import read_facts
from subspan.tables import packed, text

KINDS = {"lives_in": "town", "works_at": "firm", "shops_at": "shop"}
FACTS = sorted((f"p{i}", relation, f"{kind}{i % 20}") for relation, kind in KINDS.items() for i in range(200))
FALSE = sorted((f"p{i}", "lives_in", f"town{(i + 1) % 20}") for i in range(30))
PAIRS = [(head, tail) for head, _, tail in FACTS]
WIDE = [("person", *KINDS), *((f"p{i}", *(f"{kind}{i % 20}" for kind in KINDS.values())) for i in range(200))]
E = "http://e.org/"


def table(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def zipped(files):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in files.items():
            file.writestr(name, content)
    return archive.getvalue()


def workbook(**sheets):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def triples(facts):
    return "".join(f"<{E}{h}> <{E}{r}> <{E}{t}> .\n" for h, r, t in facts)


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return next(iter(files))


def read(data, **options):
    """Return the true facts and the false ones."""
    graph, _ = read_facts(data, options)
    return [
        sorted(tuple(name.removeprefix(E) for name in row) for row in graph.named(facts).rows())
        for facts in (graph.facts, graph.false)
    ]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "subspan")


def warnings(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)


BY_RELATION = {r: [("source", "target"), *((h, t) for h, own, t in FACTS if own == r)] for r in KINDS}
LINKED = {"@context": {"@vocab": E}, "@graph": [{"@id": E + h, r: {"@id": E + t}} for h, r, t in FACTS]}
SHAPES = {
    "metaedge": ({"f.sif": table([("source", "metaedge", "target"), *FACTS])}, {}),
    "an unusual relation": ({"f.csv": table([("to", "from", "how"), *((t, h, r) for h, r, t in FACTS)], ",")}, {}),
    "KGTK": ({"f.tsv": table([("id", "node1", "label", "node2"), *((9, *f) for f in FACTS)])}, {}),
    "rival columns": (
        {
            "f.tsv": table(
                [("source", "relation", "subject", "predicate", "object"), *(("db", "RO:1", *f) for f in FACTS)]
            )
        },
        {},
    ),
    "a preamble": ({"f.tsv": "".join(f'!\n!note {i}, "on this\n' for i in range(300)) + table(FACTS)}, {}),
    "another preamble": ({"f.csv": "%a\n#b: c\n// d\n" * 9 + table(FACTS, ",")}, {}),
    "a commented header": ({"f.tsv": "# a\n# tail\thead\trelation\n" + table((t, h, r) for h, r, t in FACTS)}, {}),
    "bzip2": ({"f.nt.bz2": bz2.compress(triples(FACTS).encode())}, {}),
    "xz": ({"f.tsv.xz": lzma.compress(table(FACTS).encode())}, {}),
    "zip": ({"f.zip": zipped({"f.tsv": table(FACTS), "__MACOSX/._f.tsv": b"\0"})}, {}),
    "zip of splits": ({"f.zip": zipped({"a/train.tsv": table(FACTS[9:]), "a/test.tsv": table(FACTS[:9])})}, {}),
    "JSON-LD": ({"f.json": json.dumps(LINKED)}, {}),
    "workbook": ({"f.xlsx": workbook(facts=[["My facts"], [], ("Head", "Relation", "Tail"), *FACTS], empty=[])}, {}),
    "a sheet for each relation": ({"f.xlsx": workbook(**BY_RELATION)}, {}),
    "one sheet": ({"f.xlsx": workbook(notes=[["hello"]], facts=FACTS)}, {"sheet": "facts"}),
    "wide": ({"f.csv": table(WIDE, ",")}, {"subject": "Person"}),
    "wide, with gaps": (
        {"f.xlsx": workbook(a=[(*WIDE[0], "age"), *((*row, 7) for row in WIDE[1:]), ("nobody",)])},
        {"subject": 1, "roles": {"age": "ignore"}},
    ),
}


@pytest.mark.parametrize(("files", "options"), SHAPES.values(), ids=SHAPES)
def test_each_shape_gives_the_same_facts(files, options, caplog):
    assert read(save(files), **options) == [FACTS, []]
    assert not warnings(caplog)


@pytest.mark.parametrize("data", [["parts"], ["parts/*.csv"], [f"parts/{r}.csv" for r in KINDS]])
def test_several_files_are_one_graph_and_pairs_take_their_files_name(data, cli):
    save({f"parts/{r}.csv": table(rows, ",") for r, rows in BY_RELATION.items()})
    save({"parts/README.md": "a b c", "parts/_SUCCESS": "", "parts/logo.png": b"\0", "parts/false.csv": "a,b\n"})
    outcome = cli("kg", "inspect", *data, "--triples")
    assert outcome.out == table(FACTS)
    assert ("logo.png" in outcome.err) == (data == ["parts"])


def test_shards_keep_their_split_and_are_no_relations():
    save({"a/train-00000-of-00002.tsv": table(FACTS[:300]), "a/train-00001-of-00002.tsv": table(FACTS[300:590])})
    save({"a/test.tsv": table(FACTS[590:]), "b/part-00000.csv": table(PAIRS, ","), "b/part-00001.csv": "a,b\n"})
    for data in ("a", "a/*"):
        assert kg.inspect(data)["splits"] == {"train": 590, "valid": 0, "test": 10}
    with pytest.raises(InputError, match="`as_relation="):
        kg.read("b")


@pytest.mark.parametrize(
    "header", [[], [("user", "item")], [("from", "to")], [("user", "item", "rating")], [("# FromNodeId", "ToNodeId")]]
)
def test_pairs(header):
    rest = (4.5,) * (len(header[0]) - 2) if header else ()
    save({"f.csv": table([*header, *(pair + rest for pair in PAIRS)], ",")})
    assert read("f.csv", as_relation="r")[0] == sorted((h, "r", t) for h, t in PAIRS)
    if not rest:
        with pytest.raises(InputError, match="`as_relation="):
            kg.read("f.csv")


def test_pairs_with_spaces_are_not_cut_at_those():
    save({"f.csv": "New York,USA\nLos Angeles,USA\nLyon,France\n"})
    with pytest.raises(InputError, match="two columns"):
        kg.read("f.csv")


def test_lists_in_a_wide_table(caplog):
    save({"f.csv": "id,knows\na,b;c\nb,c\n"})
    assert len(kg.read("f.csv", subject="id")) == 2
    assert '`roles={"knows": "list"}`' in warnings(caplog)
    assert read("f.csv", subject="id", roles={"knows": "list"})[0] == [(h, "knows", t) for h, t in ("ab", "ac", "bc")]


NUMBERED = [(i % 10, i % 7, ("ACTED_IN", "DIRECTED")[i % 2]) for i in range(40)]


def test_person_1_is_not_film_1():
    save({"f.csv": table([(":START_ID(Person)", ":END_ID(Film)", ":TYPE"), *NUMBERED], ",")})
    report = kg.inspect("f.csv")
    assert (report["triples"], report["relations"], report["entities"]) == (40, 2, 17)
    assert ("Person:1", "DIRECTED", "Film:1") in kg.read("f.csv").rows()


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([("x_id", "y_id", "relation", "x_type", "y_type"), *((*row, "person", "film") for row in NUMBERED)], {}),
        ([("person", "film"), *(row[:2] for row in NUMBERED)], {"as_relation": "in"}),
    ],
)
def test_ids_that_may_be_shared_are_pointed_out(rows, options, caplog):
    save({"f.csv": table(rows, ",")})
    assert kg.inspect("f.csv", **options)["entities"] == 10
    assert "`separate_ids=True`" in warnings(caplog)
    assert kg.inspect("f.csv", separate_ids=True, **options)["entities"] == 17


DICE = random.Random(0)


@pytest.mark.parametrize(
    ("rows", "cure"),
    [
        ([(h, t, r) for h, r, t in FACTS], '`columns="1,3,2"`'),
        ([(r, h, t) for h, r, t in FACTS], '`columns="2,1,3"`'),
        ([(i % 90, i * 7 % 100, i % 3) for i in range(300)], '`columns="1,3,2"`'),
        ([(*pair, round(DICE.random(), 3)) for pair in PAIRS], 'column 3 .* a weight.*`columns="1,2"` and `as_rel'),
        ([(*pair, DICE.randrange(5)) for pair in PAIRS], "column 3 looks like a weight"),
        ([(h, DICE.random(), t) for h, t in PAIRS], 'column 2 looks like a weight.*`columns="1,3"`'),
        ([(*pair, "2026-01-02") for pair in PAIRS], "or a date"),
        ([("source", "target", "label"), *((*pair, DICE.randrange(2)) for pair in PAIRS)], "labels of true and false"),
        ([("h", "r", "t", "status"), *((*f, "ok") for f in FACTS), (*FALSE[0], "refuted")], '"status": "ROLE"'),
    ],
    ids=range(9),
)
def test_a_doubtful_column_is_named_with_its_cure(rows, cure, caplog):
    kg.read(save({"f.tsv": table(rows)}))
    assert re.search(cure, warnings(caplog))


def test_an_unused_column_is_named_once(cli):
    rows = table([("head", "relation", "tail", "date"), *((*fact, 2026) for fact in FACTS)])
    save({"a/train.tsv": rows, "a/test.tsv": rows})
    outcome = cli("kg", "inspect", "a", "--json")
    assert outcome.err.count("'date'") == 1
    assert [column["role"] for column in outcome.json["columns"][:4]] == ["head", "relation", "tail", "ignore"]


def marked(name, yes, no, header=("subject", "predicate", "object")):
    return [*([(*header, name)] if name else []), *((*f, yes) for f in FACTS), *((*f, no) for f in FALSE)]


def records(rows):
    return [{key: cell for key, cell in zip(rows[0], row, strict=True) if cell is not None} for row in rows[1:]]


def about(facts, *parts, extra):
    return "".join(
        f"[] <{parts[0]}> <{E}{h}>; <{parts[1]}> <{E}{r}>; <{parts[2]}> <{E}{t}>; {extra} .\n" for h, r, t in facts
    )


OWL = "http://www.w3.org/2002/07/owl#"
OWL_PARTS = [OWL + word for word in ("sourceIndividual", "assertionProperty", "targetIndividual")]
LATE = records(marked("negated", None, True))
QUALIFIED = records(marked("qualifiers", ["mild"], ["late", "NOT"]))
DENIALS = {
    "label": ({"f.tsv": table(marked("label", 1, -1))}, {}),
    "label first": ({"f.csv": table((row[::-1] for row in marked("Label", "1.0", "0.0")), ",")}, {}),
    "no header": ({"f.txt": table(marked(None, 1, -1))}, {}),
    "chosen columns": ({"f.txt": table(row[::-1] for row in marked(None, "true", "false"))}, {"columns": "4,3,2"}),
    "unusual header": ({"f.txt": table(marked("negated", "no", "yes", ("who", "how", "whom")))}, {}),
    "negated": ({"f.tsv": table(marked("negated", "", "True"))}, {}),
    "Neo4j": ({"f.csv": table(marked("negated:boolean", "false", "true", (":START_ID", ":TYPE", ":END_ID")), ",")}, {}),
    "qualifier": ({"f.tsv": table(marked("qualifier", "mild", "NOT"))}, {}),
    "a role": ({"f.tsv": table(marked("wahr", "x", "0"))}, {"roles": {"wahr": "truth"}}),
    "Gene Ontology": ({"f.tsv": table([*FACTS, *((h, f"NOT|{r}", t) for h, r, t in FALSE)])}, {}),
    "a late key": ({"f.jsonl": "\n".join(map(json.dumps, LATE))}, {}),
    "a late key in a list": ({"f.json": json.dumps(LATE)}, {}),
    "parquet": ({"f.parquet": parquet(pl.DataFrame(LATE, infer_schema_length=None))}, {}),
    "workbook": ({"f.xlsx": workbook(a=marked("is_true", True, False))}, {}),
    "a file of its own": ({"f.tsv": table(FACTS), "no.tsv": table(FALSE)}, {"false": "no.tsv"}),
    "a list of qualifiers": ({"f.json": json.dumps(QUALIFIED)}, {}),
    "a typed list": ({"f.parquet": parquet(pl.DataFrame(QUALIFIED))}, {}),
    "fact checking": ({"f.tsv": table(marked("label", "SUPPORTS", "REFUTES"))}, {}),
    "a sheet of its own": ({"f.xlsx": workbook(facts=FACTS, Negatives=FALSE)}, {}),
    "a folder of zeros": ({"f.tsv": table(FACTS), "no/a.tsv": table((*f, 0) for f in FALSE)}, {"false": "no"}),
    "OWL": ({"f.ttl": triples(FACTS) + about(FALSE, *OWL_PARTS, extra=f"a <{OWL}NegativePropertyAssertion>")}, {}),
}


@pytest.mark.parametrize(("files", "options"), DENIALS.values(), ids=DENIALS)
def test_a_denied_fact_is_kept_apart_however_late_it_comes(files, options, monkeypatch, caplog):
    monkeypatch.setattr(text, "_CHUNK", 4096)
    assert read(save(files), **options) == [FACTS, FALSE]
    assert "30 fact(s) are known to be false" in caplog.text


def test_denials_in_memory_and_in_annotations():
    assert read(LATE) == [FACTS, FALSE]
    save({"f.ttl": f"@prefix : <{E}> . :a :r :b {{| :negated true |}} . :a :r :c {{| :negated false |}} ."})
    true, false = read("f.ttl")
    assert (false, ("a", "r", "c") in true, ("a", "r", "b") in true) == ([("a", "r", "b")], True, False)


def test_a_label_that_is_neither_is_a_bad_row_and_a_column_of_words_is_no_label():
    save(
        {"f.tsv": table([*marked("label", 1, 0), ("a", "r", "b", "maybe")]), "g.tsv": table(marked("label", "a", "b"))}
    )
    with pytest.raises(InputError, match=r"line 632: 'label' is 'maybe'.*`roles=.\"label\": \"ignore\".`"):
        kg.read("f.tsv")
    assert len(kg.read("f.tsv", roles={"label": "ignore"})) == 631
    assert len(kg.read("g.tsv")) == 630


def test_a_denial_wins_over_a_statement(caplog):
    assert read([("a", "r", "b", 1), ("a", "r", "c", 1), ("a", "r", "b", -1)]) == [[("a", "r", "c")], [("a", "r", "b")]]
    assert "both stated and denied" in warnings(caplog)


def test_odd_iris_and_broken_lines_cost_no_other_line():
    odd = f'<{E}a?b[]=1> <{E}p> <{E}`c> .\n<{E}a> <{E}q> "x"@zh-classical .\n<{E}a> <{E}q> "open\n'
    save({"f.nt": odd + triples(FACTS) + f'<{E}a> <{E}q> "x" .\n'})
    with pytest.raises(InputError, match=r"line 1.*`skip_bad_rows=True`"):
        kg.read("f.nt")
    assert read("f.nt", skip_bad_rows=True)[0] == [("a?b[]=1", "p", "`c"), *FACTS]
    assert kg.inspect("f.nt", skip_bad_rows=True)["left_out"] == {"literals": 2, "bad_rows": 1, "titles": 0}


def test_a_json_list_may_be_longer_than_any_line(monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 5000)
    monkeypatch.setattr(text, "_CHUNK", 1000)
    whole = json.dumps([dict(zip("hrt", fact, strict=True)) for fact in FACTS])
    assert read(save({"f.json": whole}))[0] == FACTS
    for damaged, message in ((whole[:-1], "cut short"), (whole.replace('"p0"', "p0"), "row 1 of the list")):
        with pytest.raises(InputError, match=message):
            kg.read(save({"f.json": damaged}))


def test_two_spellings_that_look_alike_are_one_name():
    rows = [("Zoe\u0308", "r", "a "), ("Zo\xeb", "r", "a"), ("Rene\u0301", "r", " b")]
    assert read(rows)[0] == [("Rene\u0301", "r", " b"), ("Zo\xeb", "r", "a")]


def test_a_workbooks_numbers_are_names_as_shown():
    assert read(save({"f.xlsx": workbook(a=[(7, "r", "007"), (1.5, "r", "NA")])}))[0] == [
        ("1.5", "r", "NA"),
        ("7", "r", "007"),
    ]


def test_a_note_names_the_archive_and_not_its_copy():
    with pytest.raises(InputError, match=r"^f\.zip/a\.tsv, line 2"):
        kg.read(save({"f.zip": zipped({"a.tsv": "a\tr\tb\nc\tr\n"})}))
    assert read_facts(save({"f.zip": zipped({"a.tsv": "a\tr\tb\n"})}), {})[1].columns[0]["source"] == "f.zip/a.tsv"


HEADER = ("subject", "predicate", "object")
BINDINGS = [{key: {"type": "uri", "value": E + name} for key, name in zip("spo", f, strict=True)} for f in FACTS]
NETWORK = nx.MultiDiGraph((h, t, {"label": r}) for h, r, t in FACTS)
EXPORTS = {
    "Neo4j": {"edges.csv": table([(":START_ID", ":END_ID", ":TYPE"), *((h, t, r) for h, r, t in FACTS)], ",")},
    "Neo4j, by a query": {
        "export.csv": table([("head", "relation", "tail"), *([f'"{n}"' for n in f] for f in FACTS)], ",")
    },
    "Neo4j, by APOC": {
        "all.csv": "_id,_labels,_start,_end,_type\np0,:Person,,,\n"
        + table((("", "", h, t, r) for h, r, t in FACTS), ",")
    },
    "KGX": {"edges.tsv": table([("id", *HEADER, "negated"), *(("e", *row) for row in marked(None, "", True))])},
    "RDF dumps": {"dump.nt.bz2": bz2.compress((triples(FACTS) + f'<{E}firm0> <{E}q> "x"@zh-classical .\n').encode())},
    "A SPARQL endpoint": {"results.json": json.dumps({"head": {"vars": [*"spo"]}, "results": {"bindings": BINDINGS}})},
    "networkx, Gephi": {"graph.gexf": "".join(nx.generate_gexf(NETWORK))},
    "LightRAG": {"graph_chunk_entity_relation.graphml": "".join(nx.generate_graphml(nx.Graph(list(NETWORK.edges()))))},
    "OBO Foundry": {"go.obo": "".join(f"[Term]\nid: {h}\nrelationship: {r} {t}\n\n" for h, r, t in FACTS)},
    "PyKEEN": {"splits/training.tsv": table(FACTS[9:]), "splits/testing.tsv": table(FACTS[:9])},
    "OpenKE": {
        "benchmark/entity2id.txt": table((f"e{i}", i) for i in range(601)),
        "benchmark/relation2id.txt": "r\t0\n",
        "benchmark/train2id.txt": table([(600,), *((i, i + 1, 0) for i in range(600))], " "),
    },
    "A spreadsheet of facts": {"facts.xlsx": workbook(Notes=[["by me"]], Facts=[HEADER, *FACTS])},
    "A spreadsheet of things": {"people.xlsx": workbook(People=WIDE)},
    "A list of pairs": {"orders.csv": table([("user", "item"), *PAIRS], ",")},
}


QUICK = [f"--set={key}" for key in ("blend.folds=0", "blend.steps=10", "train.epochs=1", "task.dim=8")]


@pytest.mark.parametrize("is_trained", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_line_of_the_docs_table_of_exports(is_trained, cli):
    page = (Path(__file__).parents[3] / "docs/how-to/read-data.md").read_text(encoding="utf-8")
    commands = dict(re.findall(r"(?m)^\| (.*?) \|.*\| `subspan (kg complete .*)` \|$", page))
    assert commands.keys() == EXPORTS.keys()
    for tool, command in commands.items():
        save(EXPORTS[tool])
        outcome = cli(*shlex.split(command.replace("complete", "inspect").partition(" --out")[0]), "--json")
        assert (outcome.json["triples"], "Warning" in outcome.err) == (600, False)
        if is_trained:
            assert len(cli(*shlex.split(command), *QUICK, "--top", 1, "--json").json) == 1


def beside(header, *cells):
    return table([header, *((*fact, *cells) for fact in FACTS)], ",")


APOC = [{"type": "relationship", "label": r, "start": {"id": h}, "end": {"id": t}} for h, r, t in FACTS]
GEPHI = [("Source", "Target", "Type", "Id", "Label"), *((h, t, "Directed", 0, r) for h, r, t in FACTS)]
CURIES = [("subject_type", "subject_curie", "predicate", "object_curie", "object_type")]
CURIES += [("x", *fact, "y") for fact in FACTS]
LOOKALIKES = {
    "Gephi": {"f.csv": table(GEPHI, ",")},
    "APOC": {"f.json": "\n".join(map(json.dumps, APOC))},
    "types beside ids": {"f.tsv": table(CURIES)},
    "a sheet to read first": {"f.xlsx": workbook(README=[["hello"]], facts=FACTS)},
    "files named like paperwork": {"d/citation.tsv": table(FACTS[:9]), "d/licenses.tsv": table(FACTS[9:])},
    "earlier answers": {
        "d/facts.tsv": table(FACTS),
        "d/missing.csv": "head,relation,tail,probability,reason\na,b,c,0.5,because\n",
    },
    "negatives in camel case": {"d/facts.tsv": table(FACTS), "d/testNeg.tsv": table(FALSE), "d/README": "Hi"},
}


@pytest.mark.parametrize("files", LOOKALIKES.values(), ids=LOOKALIKES)
def test_names_that_mislead(files):
    assert read(save(files).split("/")[0]) == [FACTS, []]


def test_a_relation_may_be_named_like_negatives_or_a_split_have_a_longer_name(caplog):
    save({"d/negative_regulation.tsv": table(PAIRS), "d/other.tsv": table(FACTS)})
    assert kg.inspect(["d/negative_regulation.tsv", "d/other.tsv"])["triples"] == 1200
    assert "`false`" in warnings(caplog)
    save({"e/train_pos.tsv": table(FACTS[9:]), "e/testTriples.tsv": table(FACTS[:9])})
    assert kg.inspect("e")["splits"] == {"train": 591, "valid": 0, "test": 9}


@pytest.mark.parametrize(
    ("first", "options"),
    [(("start", "lives_in", "end"), {}), (("Adele", "label", "town1", "wiki"), {"columns": "1,2,3"})],
)
def test_a_first_fact_with_a_headers_words_is_kept(first, options):
    rows = [first, *((*fact, *first[3:]) for fact in FACTS)]
    assert read(save({"f.tsv": table(rows)}), **options)[0] == sorted([first[:3], *FACTS])


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (beside(("person", "relation", "company", "start", "end"), 2020, 2021), "`columns`"),
        (beside(("entity", "relation", "object", "source"), "wiki"), "`columns`"),
        (table([("userId", "movieId", "rating"), *((i % 9, i, i % 5) for i in range(99))], ","), "`header=True`"),
    ],
    ids=range(3),
)
def test_columns_that_could_be_read_two_ways_are_refused(content, cure):
    with pytest.raises(InputError, match=cure):
        kg.read(save({"f.csv": content}))


@pytest.mark.parametrize("name", ["y", "gold_label", "exists"])
def test_an_unused_column_of_0_and_1_is_pointed_out(name, caplog):
    kg.read(save({"f.tsv": table(marked(name, 1, 0))}))
    assert f'`roles={{"{name}": "ROLE"}}`' in warnings(caplog)


@pytest.mark.parametrize("facts", [table(FACTS), triples(FACTS)], ids=["table", "RDF"])
def test_each_file_is_unpacked_once(facts, monkeypatch):
    files = {"facts.gz": facts, "false.gz": table(FALSE), "labels.json.gz": '{"p1": "Ann"}', "types.gz": "p1\tPerson\n"}
    save({name: gzip.compress(content.encode()) for name, content in files.items()})
    opened = []
    unpack = packed.unpacked
    monkeypatch.setattr(packed, "unpacked", lambda file, path: opened.append(path.name) or unpack(file, path))
    read_facts("facts.gz", {"false": "false.gz", "labels": "labels.json.gz", "types": "types.gz"})
    assert sorted(opened) == sorted(files)
