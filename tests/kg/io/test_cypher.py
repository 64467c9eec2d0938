"""A Cypher script finds the nodes of a Neo4j export, and keeps every name as text."""

import json
import re

import polars as pl
import pytest

from subspan import InputError, kg
from subspan.kg.io.read import read_facts
from subspan.kg.io.save import save_answers

APOC_JSON = {"type": "relationship", "id": "9", "label": "KNOWS", "start": {"id": "0"}, "end": {"id": "1"}}
ADMIN_EDGES = ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,SAW\n"
# The files, and what the script must say to find a fact's nodes.
EXPORTS = {
    "APOC CSV": (
        ["_id,_labels,name,_start,_end,_type\n0,:Cat,Tom,,,\n1,:Mouse,Jerry,,,\n,,,0,1,HUNTS\n"],
        ["id(n) IN row.head", 'head: [0], tail: [1], head_labels: ["Cat"]'],
    ),
    "APOC JSON": ([json.dumps(APOC_JSON)], ["id(n) IN row.head", "head: [0], tail: [1]"]),
    "neo4j-admin": (
        [ADMIN_EDGES, "personId:ID(Person),:LABEL\n1,Actor\n", "filmId:ID(Film),title\n1,Up\n"],
        ['n["personId"] IN row.head', 'n["filmId"] IN row.tail', 'head: ["1", 1]', '["Actor", "Person"]'],
    ),
    "neo4j-admin without nodes": ([ADMIN_EDGES], ['n["id"] IN row.head', 'tail_labels: ["Film"]']),
    "Browser": (
        ['p.name,type(r),m.title\n"""Ann""","""SAW""","""Up"""\n'],
        ['n["title"] IN row.tail', 'head: ["Ann"]'],
    ),
}


def script_of(table, tmp_path, graph=None):
    save_answers(table, tmp_path / "a.cypher", graph)
    return (tmp_path / "a.cypher").read_text("utf-8")


@pytest.mark.parametrize(("texts", "wanted"), EXPORTS.values(), ids=EXPORTS)
def test_nodes_are_found_as_the_export_names_them(texts, wanted, tmp_path):
    paths = [tmp_path / f"{number}.txt" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    graph, _ = read_facts(paths, {})
    graph = type(graph).from_state(graph.to_state())
    script = script_of(graph.named(graph.facts), tmp_path, graph)
    assert [words for words in wanted if words not in script] == []


@pytest.mark.parametrize("name", ['a"b', "a'b\\", "a`b", r"a\u0060b", r"\u005Cu0022", "a\n// b;", "{0} $x /*"])
def test_no_name_leaves_its_quotes(name, tmp_path):
    def script(text):
        row = {"head": text, "relation": text.replace("\\u", ""), "tail": text, "reason": text}
        return script_of(pl.DataFrame(row), tmp_path)

    # Neo4j first replaces each Unicode escape whose backslash is not escaped itself.
    seen = re.sub(r"\\\\|\\u(\w{4})", lambda found: chr(int(found[1], 16)) if found[1] else found[0], script(name))
    quoted = re.compile(r'"(?:[^"\\]|\\.)*"|`(?:[^`]|``)*`')
    assert quoted.sub("_", seen) == quoted.sub("_", script("x"))
    texts = {json.loads(text) if text[0] == '"' else text[1:-1].replace("``", "`") for text in quoted.findall(seen)}
    assert texts == {name, name.replace("\\u", ""), "id", "name"}


def test_a_relation_that_could_leave_its_backticks_is_refused(tmp_path):
    with pytest.raises(InputError, match="Rename it"):
        script_of(pl.DataFrame({"head": "a", "relation": r"a\u0060b", "tail": "b"}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_doubtful_and_rejected_facts_are_marked_and_never_created(tmp_path):
    facts = pl.DataFrame({"head": "a", "relation": ["yes", "no"], "tail": "b"})
    decided = script_of(facts.with_columns(decision=pl.Series(["accept", "reject"]), time=0), tmp_path)
    assert re.findall(r"(\w+) \(h\)-\[r:`(\w+)", decided) == [("MERGE", "yes"), ("MATCH", "no")]
    assert "MERGE" not in script_of(facts.with_columns(replacement_probability=0.5), tmp_path)


def test_the_commands_write_it_and_replace_their_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "all.csv").write_text(EXPORTS["APOC CSV"][0][0])
    kg.train("all.csv", "run", model="transe", epochs=1, settings={"task.dim": 8})
    kg.decide("run", accept=[("1", "HUNTS", "0")])
    for flags, words in [([], "id(n) IN [1, 0]"), (["--node-key", "uid"], 'n["uid"] IN ["1", 1, "0", 0]')]:
        assert cli("kg", "decide", "run", "--out", "a.cypher", *flags).code == 0
        assert words in (tmp_path / "a.cypher").read_text()
    assert "is a Cypher script" in cli("kg", "inspect", "a.cypher").err
    assert "is for a Cypher script" in cli("kg", "decide", "run", "--node-key", "uid").err
