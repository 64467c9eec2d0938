"""What other tools export is read as it was meant, or refused with the real cause."""

import json
import logging

import polars as pl
import pytest

from subspan import InputError, kg
from subspan.kg.io.changes import Change
from subspan.kg.io.corrected import write_copy
from subspan.kg.io.numbering import Spill
from subspan.kg.io.read import read_facts
from subspan.kg.io.rows import facts_in
from subspan.tables import text

FACTS = sorted((f"cat{i}", ("eats", "fears")[i % 2], f"thing{i % 3}") for i in range(14))
HEADER = "head,relation,tail\n"


def lines(form="{},{},{}\n", rows=FACTS):
    return "".join(form.format(*row) for row in rows)


def numbered(form, start=0):
    return lines(form, [(i, *fact) for i, fact in enumerate(FACTS, start)])


@pytest.fixture
def saved(tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def save(content, name="facts.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def read(data, **options):
    return sorted(kg.read(data, **options).rows())


def graph_of(data, **options):
    return read_facts(data, options)[0]


def labels_of(graph):
    return {graph.entities[number]: label for number, label in graph.entities.labels.items()}


MARKDOWN = "| subject | predicate | object |\n|---|---|---|\n" + lines("| {} | {} | {} |\n")
FORMS = {
    "pandas": "0,1,2\n" + lines(),
    "pandas, joined": ("0,1,2\n" + lines()) * 2,
    "pandas with its index": ",0,1,2\n" + numbered("{},{},{},{}\n"),
    "pandas, saved twice": "Unnamed: 0,0,1,2\n" + numbered("{},{},{},{}\n"),
    "write.csv": '"","X1","X2","X3"\n' + numbered('"{}","{}","{}","{}"\n', 1),
    "write.table": '"V1" "V2" "V3"\n' + numbered('"{}" "{}" "{}" "{}"\n', 1),
    "polars": "column_1,column_2,column_3\n" + lines(),
    "fenced": f"```csv\n{HEADER}{lines()}```\n",
    "tuples": lines("({}, {}, {})\n"),
    "tuples without commas": lines("({} {} {})\n"),
    "reprs": lines("({!r}, {!r}, {!r})\n"),
    "a python list": "```python\ntriples = [\n" + lines("    ({!r}, {!r}, {!r}),\n") + "]\n```\n",
    "pprint": "[" + lines("({!r}, {!r}, {!r}),\n")[:-2] + "]\n",
    "square brackets": lines("[{}, {}, {}]\n"),
    "reprs of lists": lines("[{!r}, {!r}, {!r}]\n"),
    "angle brackets": lines("<{}, {}, {}>\n"),
    "numbered tuples": "Triples:\n" + numbered("{}. ({}; {}; {})\n"),
    "markdown": MARKDOWN,
    "markdown in a reply": f"# Cats\nHere, a | b, it is:\n\n```\n{MARKDOWN}```\n\nMore, if, wanted.\n{MARKDOWN}",
    "markdown, aligned": "Who | Does | What\n:-- | :-: | --:\n" + lines("**{}** | `{}` | {}\n"),
    "cypher-shell": "a.name, type(r), b.name\n" + lines('"{}", "{}", "{}"\n'),
    "sqlcmd": HEADER + "----,--------,----\n" + lines(),
    "psql": " head | relation | tail\n------+----------+-----\n" + lines(" {} | {} | {}\n"),
    "tabulate": "----  -----  ------\n" + lines("{}  {}  {}\n") + "----  -----  ------\n",
    "neo4j browser": HEADER + lines('"""{}""","""{}""","""{}"""\n'),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_an_export_gives_clean_facts(content, saved):
    assert read(saved(content)) == FACTS


@pytest.mark.parametrize(
    "facts",
    [
        [("0", "1", "2"), ("3", "1", "2")],
        [("v1", "v2", "v3"), ("v3", "v2", "v4")],
        [("(a)", "r", "(b)"), ("(c)", "r", "(b)")],
        [("(a, b)", "r", "(c, d)"), ("(e, f)", "r", "(c, d)")],
        [("--", "undoes", "++"), ("-", "undoes", "+")],
        [("a", "said", '"yes"'), ("b", "said", '"no"')],
        [("a", "version", "1.0"), ("b", "version", "2.0")],
        [("a", "negatively_regulates", "b"), ("a", "regulates", "c"), ("a", "NOT_IN", "c")],
    ],
)
def test_names_that_only_look_exported_are_kept(facts, tmp_path):
    for separator in ",\t":
        table = pl.DataFrame(facts, orient="row")
        quoting = "never" if separator == "\t" else "necessary"
        table.write_csv(tmp_path / "f", separator=separator, include_header=False, quote_style=quoting)
        assert read(tmp_path / "f") == sorted(facts)


def test_marked_up_names_may_hold_the_separator(saved):
    assert read(saved("('a, b', 'r', \"c's (d)\")\n")) == [("a, b", "r", "c's (d)")]
    assert read(saved('|s|p|o|\n|--|--|--|\n|"a, b|r|c\\|d|\n')) == [('"a, b', "r", "c|d")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MARKDOWN + "\n| a | b | c |\n|---|---|---|\n", "line 18: a second Markdown table"),
        (repr(FACTS), "line 1: several tuples"),
        ("é,r,b\n".encode("cp1252") + "a,r,b\né,r,c\n".encode(), "line 3: UTF-8.*mixes encodings"),
        ("é,r,b\n".encode("cp1252") + "北京,r,c\n".encode(), "line 2: .*UTF-8"),
        ("FilmId,Title,StudioId\n" + numbered("{},On {},7\n"), '`subject="FilmId"`'),
        (lines() + "a,r,b,since,1990\n", 'line 15: 5 cells.*`columns="1,2,3"`'),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_refusal_names_the_cause(content, message, saved):
    with pytest.raises(InputError, match=message):
        read(saved(content))


@pytest.mark.parametrize("form", ["fact({}, {}, {}).\n", "'{}','{}','{}'\n"])
def test_other_punctuation_is_pointed_out(form, saved, caplog):
    read(saved(lines(form)))
    assert "brackets or quotes are read as part of names" in caplog.text


@pytest.mark.parametrize("row", ["a\thttp://www.w3.org/2000/01/rdf-schema#label\tAnn\n", 'a\tmotto\t"Go"@en\n'])
def test_literals_in_a_plain_table_are_pointed_out(row, saved, caplog):
    path = saved(lines("{}\t{}\t{}\n") + row)
    read(path, keep_literals=True)
    assert "read as entities" not in caplog.text
    read(path)
    assert "read as entities" in caplog.text


def test_a_frame_of_things_suggests_subject(caplog):
    read(pl.DataFrame({"id": range(20), "title": [f"On {i}" for i in range(20)], "studio": range(20)}))
    assert "`subject=" in caplog.text


def test_columns_allow_some_rows_more_cells(saved):
    path = saved(lines("{}\t{}\t{}\tsince\t1990\n", FACTS[:3]) + lines("{}\t{}\t{}\n", FACTS[3:]))
    assert read(path, columns="1,2,3") == FACTS
    with pytest.raises(InputError, match="Put quotes"):
        read(saved(HEADER + lines() + "Paris, Texas,r,b\n"), columns="1,2,3")


@pytest.mark.parametrize("word", ["nan", "None", "NULL", r"\N", "N/A", "NaN", "<NA>"])
def test_placeholders_are_left_out_with_a_note(word, saved, caplog):
    path = saved(HEADER + lines() + f"dog,eats,{word}\ndog,fears,{word}\n{word},eats,fish\n")
    assert read(path) == FACTS
    assert "3 row(s)" in caplog.text
    assert len(read(path, null_values="")) == len(FACTS) + 3


def test_placeholders_in_frames_and_wide_tables(saved):
    assert read(pl.DataFrame([*FACTS, ("a", "r", None), ("b", "r", "NULL")], orient="row")) == FACTS
    path = saved("id,town,born\n1,nan,1990.0\n2,Rome,nan\n3,Rome,1990\n")
    graph = graph_of(path, subject="id", separate_ids=True)
    assert list(graph.entities) == ["born:1990", "id:1", "id:2", "id:3", "town:Rome"]
    wide = graph.schema.tables[0]
    changes = [
        Change("id:1", "town", None, "town:Rome", None, ""),
        Change("id:1", "born", "born:1990", "born:1991", None, ""),
    ]
    assert write_copy(wide, changes, path.with_name("copy.csv")) == 2
    assert "1,Rome,1991" in path.with_name("copy.csv").read_text()


def test_namibia_and_the_town_none_are_names(saved, caplog):
    facts = [("a", "in", "NA"), ("b", "in", "NA"), ("c", "in", "ZA")]
    assert read(saved(lines(rows=facts))) == facts
    assert "null_values" not in caplog.text
    assert read(facts, null_values="NA") == facts[2:]
    facts = [("None", "lies_in", "Piedmont"), ("a", "lives_in", "None"), ("b", "lives_in", "None")]
    assert read(facts) == facts
    assert '`null_values="None"`' in caplog.text


def test_float_ids_are_whole_numbers_everywhere(saved):
    facts = [("7", "cites", "8.0"), ("8", "cites", "7.0"), ("007", "cites", "9.0")]
    facts += [("7", "version", version) for version in ("1.1", "1.10", "8.0")]
    graph = graph_of(saved(HEADER + lines(rows=facts)), labels=saved("id,name\n7.0,Seven\n9,Nine\n", "labels.csv"))
    assert list(graph.entities) == ["007", "1.1", "1.10", "7", "8", "8.0", "9"]
    assert labels_of(graph) == {"7": "Seven", "9": "Nine"}
    asked, _ = facts_in(graph, [("7.0", "version", "8.0")])
    assert graph.named(asked).rows() == [("7", "version", "8.0")]


def test_a_negated_relation_denies_wherever_its_rows_are(saved, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", 64)
    path = saved(HEADER + "dog,NOT_fears,cat1\n" + lines() + "dog,NEG_eats,cat1\ndog,eats,N/A\n")
    for spill in (None, Spill(after=3)):
        graph, _ = read_facts(path, {}, spill=spill)
        assert sorted(graph.named(graph.facts).rows()) == FACTS
        assert graph.named(graph.false).rows() == [("dog", "eats", "cat1"), ("dog", "fears", "cat1")]
    dated = graph_of(saved("h,r,t,date\na,NEG_r,b,2020\na,r,c,2021\n"), time="date")
    assert (len(dated.facts), len(dated.false)) == (1, 1)


def test_label_columns_are_labels(saved):
    rows = lines("Q{0},Cat {0},Q9,Farm,A place\n", [(i,) for i in range(3)])
    graph = graph_of(saved("item,itemLabel,owner,ownerLabel,ownerDescription\n" + rows), subject="item")
    assert list(graph.relations) == ["owner"]
    assert labels_of(graph) == {"Q0": "Cat 0", "Q1": "Cat 1", "Q2": "Cat 2", "Q9": "Farm"}
    assert graph.attributes.text.rows() == [("Q9", "A place")]


APOC_CSV = (
    "_id,_labels,name,type,_start,_end,_type,since\n0,:Cat:Pet,Tom,,,,,\n1,:Mouse,Jerry,,,,,\n,,,,0,1,HUNTS,1940\n"
)
APOC_JSON = [
    {"type": "node", "id": "0", "labels": ["Cat", "Pet"], "properties": {"name": "Tom"}},
    {"type": "node", "id": "1", "labels": ["Mouse"], "properties": {"name": "Jerry"}},
    {"type": "relationship", "id": "0", "label": "HUNTS", "start": {"id": "0", "labels": ["Cat"]}, "end": {"id": "1"}},
]


@pytest.mark.parametrize("content", [APOC_CSV, "\n".join(map(json.dumps, APOC_JSON))], ids=["csv", "json"])
def test_nodes_and_edges_in_one_file(content, saved):
    graph = graph_of(saved(content))
    assert graph.named(graph.facts).rows() == [("0", "HUNTS", "1")]
    assert labels_of(graph) == {"0": "Tom", "1": "Jerry"}
    assert graph.attributes.types.rows() == [("0", "Cat"), ("0", "Pet"), ("1", "Mouse")]


def test_a_flag_with_one_value_is_refused_twice(cli, saved):
    path = saved(lines())
    for command in (["kg", "inspect", path, "--subject", "a", "--subject=b"], ["stream", path, "--top", 1, "--top", 2]):
        assert "takes one value, but is given 2 times" in cli(*command).err
    assert cli("kg", "inspect", path, "--null-values", "a", "--null-values", "b", "--triples").out.count("\n") == 14


def test_graphrag_output(tmp_path):
    shared = {"id": ["a-1", "a-2", "a-3"], "human_readable_id": range(3), "text_unit_ids": [["t"]] * 3}
    titles = ["ADA LOVELACE", "ADA_LOVELACE", "LONDON"]
    nodes = {"title": titles, "type": ["PERSON", "PERSON", "GEO"], "description": ["Wrote", "Wrote", "City"]}
    edges = {"source": titles, "target": ["LONDON", "LONDON", "UK"], "description": ["Born", "Died", "In"]}
    pl.DataFrame(shared | nodes | {"frequency": 1, "degree": 2}).write_parquet(tmp_path / "entities.parquet")
    pl.DataFrame(shared | edges | {"weight": 1.0, "combined_degree": 3}).write_parquet(
        tmp_path / "relationships.parquet"
    )
    for name in ("text_units", "communities"):
        pl.DataFrame(shared).write_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "stats.json").write_text("{}")
    for data in (tmp_path, tmp_path / "*.parquet", [tmp_path / "entities.parquet", tmp_path / "relationships.parquet"]):
        graph = graph_of(data)
        assert (len(graph.facts), list(graph.relations)) == (3, ["related_to"])
        assert graph.attributes.types["id"].to_list() == graph.attributes.text["id"].to_list() == titles
        assert graph.attributes.numbers.is_empty()
    assert read(tmp_path / "relationships.parquet")[0] == ("ADA LOVELACE", "related_to", "LONDON")
    assert kg.duplicates(tmp_path)["head", "tail"].rows() == [("ADA LOVELACE", "ADA_LOVELACE")]
