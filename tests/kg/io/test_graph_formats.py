"""Networks, SPARQL results, OBO, OWL and wrapped JSON give the facts that their writers meant."""

import gzip
import json
import logging
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import pytest
from pyoxigraph import QueryResultsFormat, RdfFormat, Store, parse, serialize

from subspan import InputError, kg
from subspan.kg.io.ontology import with_ontology
from subspan.kg.io.read import read_facts
from subspan.kg.queries.top_facts import is_suggestible
from subspan.stream.read import read_events
from subspan.tables import formats

FACTS = [("007", "knows", "Zoé"), ("007", "likes", "Zoé"), ("7", "knows", "007"), ("Zoé", "knows", "007")]
WRITERS = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "links.json": lambda graph, path: save(path, nx.node_link_data(graph, edges="links")),
    "edges.json": lambda graph, path: save(path, json.dumps(nx.node_link_data(graph, edges="edges"), sort_keys=True)),
}
E = "http://e.org/"
OWL = "http://www.w3.org/2002/07/owl#"
PREFIXES = f"""@prefix : <{E}> . @prefix owl: <{OWL}> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1), encoding="utf-8")
    return name


def written(graph, suffix):
    WRITERS[suffix](graph, f"g.{suffix}")
    return f"g.{suffix}"


def read(data, **options):
    graph, _ = read_facts(data, options)
    return sorted(graph.named(graph.facts).rows()), graph.attributes


def network(attribute="relation"):
    return nx.MultiDiGraph((head, tail, {attribute: relation}) for head, relation, tail in FACTS)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_network_has_parallel_edges_and_node_attributes(suffix, caplog):
    graph = network()
    graph.add_node("007", name="James", type="Spy", description="Works abroad", age=37)
    Path("packed").write_bytes(gzip.compress(Path(written(graph, suffix)).read_bytes()))
    facts, attributes = read("packed")
    assert facts == FACTS
    assert not [record for record in caplog.records if record.levelno > logging.INFO]
    rows = [table.rows() for table in attributes.tables().values()]
    assert rows == [[("007", "James")], [("007", "Spy")], [("007", "Works abroad")], [("007", "age", 37)]]


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_undirected_network_of_numbers_without_relations(suffix):
    path = written(nx.Graph([(1, 2, {"weight": 0.5}), (2, 3, {"weight": 2.0})]), suffix)
    assert read(path)[0] == [("1", "related_to", "2"), ("2", "related_to", "3")]
    assert read(path, as_relation="near")[0] == [("1", "near", "2"), ("2", "near", "3")]


@pytest.mark.parametrize("suffix", ["graphml", "gml", "links.json"])
def test_the_keys_of_a_multigraph_may_be_its_relations(suffix):
    graph = nx.MultiDiGraph((head, tail, relation, {}) for head, relation, tail in FACTS)
    assert read(written(graph, suffix))[0] == FACTS


def test_an_unclear_relation_is_the_users_choice():
    graph = network("verb")
    assert read(written(graph, "graphml"))[0] == FACTS
    nx.set_edge_attributes(graph, "press", "origin")
    with pytest.raises(InputError, match='columns="source,verb,target"'):
        read(written(graph, "graphml"))
    assert read("g.graphml", columns="source,verb,target")[0] == FACTS


BY_HAND = {
    "GraphML with a default": '<graphml><key id="k" for="edge" attr.name="type"><default>r</default></key>'
    '<graph edgedefault="undirected"><node id="a"/><node id="b"/><!-- <edge source="a" target="a"/> -->'
    '<edge source="b" target="a"/><edge source="b" target="a" directed="true"><data key="k">s</data></edge>'
    "</graph></graphml>",
    "Gephi's kinds": '<gexf xmlns="http://gexf.net/1.3"><graph><nodes><node id="a"/><node id="b"/></nodes><edges>'
    '<edge source="b" target="a" kind="r"/><edge source="b" target="a" type="undirected" label="s"/></edges>'
    "</graph></gexf>",
    "GML that is no multigraph": 'Creator "x"\ngraph\n[\nnode [ id 1 label "a" ] node [ id 2 label "b" ]\n'
    'edge [ source 2 target 1 label "r" ] edge [ source 2 target 1 label "s" ] ]',
    "D3": {"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": 1, "target": 0, "type": r} for r in "rs"]},
    "Cytoscape": {
        "elements": {
            "nodes": [{"data": {"id": name}} for name in "ab"],
            "edges": [{"data": {"source": "b", "target": "a", "interaction": r}} for r in "rs"],
        }
    },
    "vis.js": {"nodes": ["a", "b"], "edges": [{"from": "b", "to": "a", "label": r} for r in "rs"]},
    "a list of triples": {"entities": ["a", "b"], "relations": [["b", r, "a"] for r in "rs"]},
    "wrapped": {"count": 2, "result": {"tags": ["x"], "rows": [{"s": "b", "p": r, "o": "a"} for r in "rs"]}, "n": 1},
    "joined": '{"r": [["b", "r", "a"]]}\n{"r": []}{"r": [["b", "s", "a"]]}',
    "lines with lists": "\n".join(json.dumps({"x": [{"y": 1}], "s": "b", "p": r, "o": "a"}) for r in "rs"),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_other_writers(name):
    assert read(save("data", BY_HAND[name]))[0] == [("b", "r", "a"), ("b", "s", "a")]


def test_lightrag():
    graph = nx.Graph()
    origin = {"source_id": "chunk-1<SEP>chunk-2", "file_path": "my first book.txt", "created_at": 1750000000}
    graph.add_node("Ada", entity_id="Ada", entity_type="person", description="Wrote.<SEP>Counted.", **origin)
    graph.add_node("Engine", entity_id="Engine", entity_type="UNKNOWN", description="A machine.", **origin)
    graph.add_edge("Ada", "Engine", weight=1.0, description="She wrote on it.", keywords="notes,work", **origin)
    facts, attributes = read(written(graph, "graphml"))
    assert facts == [("Ada", "related_to", "Engine")]
    rows = [table.rows() for table in attributes.tables().values()]
    assert rows == [[], [("Ada", "person")], [("Ada", "Wrote. Counted."), ("Engine", "A machine.")], []]


STATEMENTS = PREFIXES + ':a :r :b ; rdfs:label "A \\"1\\""@en, "Ah"@de ; :age 7 . :b :r :c ; rdfs:label "B" .'


def results(query, suffix):
    store = Store()
    store.load(STATEMENTS, RdfFormat.TURTLE)
    store.query(query).serialize("results", QueryResultsFormat.from_extension(suffix))
    return "results"


@pytest.mark.parametrize(
    ("suffix", "variables"),
    [
        ("tsv", "?s ?p ?o"),
        ("srj", "?o ?s ?p"),
        ("srx", "(?s AS ?a) (?p AS ?b) (?o AS ?c)"),
        ("tsv", "?p (?s AS ?a) ?o"),
    ],
)
def test_sparql_results_are_their_statements(suffix, variables):
    path = results(f"SELECT {variables} {{ ?s ?p ?o }}", suffix)
    serialize(parse(STATEMENTS, RdfFormat.TURTLE), "same.nt")
    (facts, attributes), (expected, described) = read(path), read("same.nt")
    assert facts == expected
    assert attributes.labels.rows() == [(E + "a", 'A "1"'), (E + "b", "B")]
    assert attributes.numbers.equals(described.numbers)
    assert read(path, keep_literals=True)[0] == read("same.nt", keep_literals=True)[0]


def test_a_row_with_an_unbound_variable_is_left_out_with_a_warning(caplog):
    assert read(save("r.tsv", "?s\t?p\t?o\n<a:a>\t<a:r>\t<a:b>\n<a:a>\t<a:r>\t\n"))[0] == [("a:a", "a:r", "a:b")]
    assert "1 row(s)" in caplog.text


def test_sparql_results_may_be_pairs_a_hierarchy_or_labels():
    pairs = results(f"SELECT ?x ?y {{ ?x <{E}r> ?y }}", "srj")
    assert read(pairs, as_relation="r", columns="?x,y")[0] == [(E + "a", "r", E + "b"), (E + "b", "r", E + "c")]
    graph = with_ontology(read_facts([("x", "has", E + "a")], {})[0], pairs)
    assert graph.ontology == [(E + "a", E + "b"), (E + "b", E + "c")]
    labels = results("SELECT ?item ?label { ?item <http://www.w3.org/2000/01/rdf-schema#label> ?label }", "tsv")
    assert read([(E + "a", "r", E + "b")], labels=labels)[1].labels["value"].to_list() == ['A "1"', "B"]


PURL = "http://purl.obolibrary.org/obo/X_"
OBO = """[Term]
id: X:1
name: leaf\\, green
def: "Grows on a stem." [ref:1]
alt_id: X:9
is_a: X:2 {source="a"} ! organ
relationship: part_of  X:3 ! plant
relationship: has_part X:5 {cardinality="0"}
relationship: has_part X:6 {source="a", all_only="true"}
is_a: X:7 {gci_filler="X:8", gci_relation="part_of"}
[Term]
id: X:4
name: gone
is_obsolete: true

[Typedef]
id: part_of
is_a: overlaps
"""
META = {
    "definition": {"val": "Grows on a stem."},
    "basicPropertyValues": [{"pred": "o#hasAlternativeId", "val": "X:9"}],
}
OBO_GRAPH = {
    "nodes": [{"id": PURL + "1", "lbl": "leaf, green", "meta": META}, {"id": PURL + "4", "meta": {"deprecated": True}}],
    "edges": [
        {"sub": PURL + "1", "pred": "is_a", "obj": PURL + "2"},
        {"sub": PURL + "1", "pred": "part_of", "obj": PURL + "3"},
        {"sub": "part_of", "pred": "subPropertyOf", "obj": "overlaps"},
    ],
}


@pytest.mark.parametrize("content", [OBO, {"graphs": [OBO_GRAPH]}], ids=["OBO", "JSON"])
def test_obo_is_facts_or_a_hierarchy(content):
    facts, attributes = read(save("terms.txt", content))
    assert facts == [("X:1", "is_a", "X:2"), ("X:1", "part_of", "X:3")]
    assert attributes.labels.rows() == [("X:1", "leaf, green")]
    assert attributes.text.rows() == [("X:1", "Grows on a stem.")]
    for prefix in ("X:", PURL):
        graph = with_ontology(read_facts([("a", "has", prefix + "1")], {})[0], "terms.txt")
        assert graph.ontology == [(prefix + "1", prefix + "2"), (prefix + "9", prefix + "1")]


AXIOMS = """
:A rdfs:subClassOf [ a owl:Restriction ; owl:onProperty :r ; owl:someValuesFrom :B ],
    [ owl:onProperty :s ; owl:hasValue :b ], [ owl:onProperty :legs ; owl:hasValue 4 ],
    [ owl:onProperty :r ; owl:allValuesFrom :No ], [ owl:unionOf (:No :Nor) ],
    [ owl:complementOf [ owl:onProperty :r ; owl:someValuesFrom :No ] ],
    [ owl:onProperty [ owl:inverseOf :r ] ; owl:someValuesFrom :No ],
    [ owl:onProperty :age ; owl:someValuesFrom xsd:integer ],
    [ owl:onProperty :r ; owl:onClass :No ; owl:minQualifiedCardinality 0 ],
    [ owl:onProperty :r ; owl:onClass :C ; owl:qualifiedCardinality 2 ] .
:D owl:equivalentClass [ owl:intersectionOf (:A [ owl:onProperty :r ;
    owl:someValuesFrom [ owl:intersectionOf (:E [ owl:onProperty :s ; owl:someValuesFrom :No ]) ] ]) ] .
:i a [ owl:onProperty :s ; owl:hasValue :b ] .
[ :source :book ; a owl:Axiom ; owl:annotatedSource :A ; rdfs:comment "checked" ] .
[ a owl:AllDisjointClasses ; owl:members (:A :B) ] .
:r owl:propertyChainAxiom (:r :s) .
:F rdfs:subClassOf _:loop . _:loop owl:intersectionOf (_:loop) .
:ann :address _:home . _:home :town :Rome ; a owl:NamedIndividual .
"""


@pytest.mark.parametrize("order", [1, -1])
def test_class_expressions_are_facts_in_any_order(order, monkeypatch):
    monkeypatch.setattr("subspan.kg.io.rdf._BLOCK", 16)
    lines = [f"{quad} .\n" for quad in parse(PREFIXES + AXIOMS, RdfFormat.TURTLE)]
    facts, attributes = read(save("o.nt", "".join(lines[::order])))
    short = {" ".join(name.rpartition("#")[2].removeprefix(E) for name in fact) for fact in facts}
    from_owl = {"A r B", "A s b", "A r C", "D subClassOf A", "D r E", "i s b"}
    assert short == from_owl | {"ann address _:home", "_:home town Rome", "_:home type NamedIndividual"}
    assert (attributes.numbers.rows(), attributes.text.height) == ([(E + "A", E + "legs", 4)], 0)


def test_no_blank_node_or_owl_term_is_suggested():
    text = PREFIXES + ":a a owl:Class ; :r [ :r :b ] ; owl:disjointWith :b ; owl:sameAs :c ."
    graph, _ = read_facts(save("o.ttl", text), {})
    facts = graph.facts_of(*np.indices((len(graph.entities), len(graph.relations), len(graph.entities))).reshape(3, -1))
    allowed = graph.named(facts[is_suggestible(graph, facts, implied=True)])
    assert {*allowed["head"], *allowed["tail"]} == {E + name for name in "abc"}
    assert {name for name in allowed["relation"] if OWL in name} == {OWL + "sameAs"}


NESTED = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
GRAPH = '<graph><edge source="a" target="b"/></graph>'
REFUSED = {
    "OWL/XML.*robot convert": f'<?xml version="1.0"?>\n<Ontology xmlns="{OWL}"><Declaration/></Ontology>',
    "functional.*robot convert": f"Prefix(:=<{E}>)\nOntology(<{E}>\nSubClassOf(:A :B))",
    "Manchester.*robot convert": f"Prefix: : <{E}>\nOntology: <{E}>\nClass: A",
    "XML with the root <graph>": '<?xml version="1.0"?>' + GRAPH,
    "second graph": f"<graphml>{GRAPH * 2}</graphml>",
    "cannot be read as GEXF": '<gexf version="1.2"><graph>',
    "entities past the limit": f'<!DOCTYPE graphml [<!ENTITY e0 "x">{NESTED}]><graphml>&e9;</graphml>',
    "XML entities past": f'<!DOCTYPE sparql [<!ENTITY e0 "x">{NESTED}]><sparql>&e9;</sparql>',
    "limit of 1,000 levels": '<gexf version="1.2">' + "<a>" * 2000,
    "limit of depth": "graph [ " + "a [ " * 2000,
    "a Cypher script": "// Films\nCREATE (a:Person)-[:SAW]->(b:Film)\n",
    "not valid OBO .*no target": "[Term]\nid: X:1\nrelationship: part_of\n",
    "several lists.*'train' and 'test'": {"train": [["a", "r", "b"]] * 2, "test": [{"s": "a"}]},
    "column names": {"columns": ["tail", "relation", "head"], "data": [["b", "r", "a"]]},
    "no source or no target": '<graphml><graph><edge source="a"/><edge source="a" target="b"/></graph></graphml>',
    "lines above the header": "My query\n?s\t?p\t?o\n<a:a>\t<a:r>\t<a:b>\n",
    "adjacency lists": nx.adjacency_data(nx.path_graph(2)),
    "column by column": {"head": {"0": "a"}, "relation": {"0": "r"}, "tail": {"0": "b"}},
    "cut short": '{"rows": [{"s": "a", "p": "r", "o": "b"}]',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        read(save("data.txt", REFUSED[cause]))


def test_one_row_that_holds_a_list_is_still_a_row():
    row = {"head": "a", "relation": "r", "tail": "b", "evidence": [{"page": 1}]}
    assert read(save("new.json", json.dumps(row)))[0] == [("a", "r", "b")]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("size", [7, 2**20])
def test_events_may_be_the_list_in_an_object(indent, size, monkeypatch, caplog):
    text = json.dumps({"Records": [{"n": n, "tags": [{"a": "]"}]} for n in range(30)], "next": None}, indent=indent)
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    monkeypatch.setattr(formats, "arriving_chunks", lambda _: iter(pieces))
    with caplog.at_level(logging.INFO, "subspan"):
        events = read_events(save("trail.json", text), False, set(), None, None)
    assert [cell for block in events.blocks for cell in block["0"]] == [str(n) for n in range(30)]
    assert "its list 'Records'" in caplog.text


@pytest.mark.parametrize(
    "style",
    [{"separator": ","}, {"separator": ";"}, {"quote_style": "always"}, {"separator": "\t", "quote_style": "always"}],
)
def test_sparql_results_that_were_saved_again_as_csv(style, tmp_path):
    rows = {"?s": "<a:x,1>", "?p": ["<a:knows>", "<a:label>"], "?o": ["<a:y>", '"X, \\"1\\""@en']}
    pl.DataFrame(rows).write_csv(tmp_path / "a.csv", **style)
    assert kg.read(tmp_path / "a.csv").rows() == [("a:x,1", "a:knows", "a:y")]
    assert kg.inspect(tmp_path / "a.csv")["attributes"]["labels"]["entities"] == 1


def test_sparql_results_whose_literals_lost_their_quotes_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("?s,?p,?o\n<a:x>,<a:knows>,<a:y>\n<a:x>,<a:label>,Person 1@en\n")
    with pytest.raises(InputError, match=r"line 3.*saved again as CSV"):
        kg.read(tmp_path / "a.csv")
