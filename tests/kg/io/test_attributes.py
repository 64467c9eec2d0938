"""Labels, types, text and numbers are read as their owners wrote them."""

import datetime
import logging

import polars as pl
import pytest
from graphs import write_facts

from subspan import kg
from subspan.kg.graph.attributes import Attributes
from subspan.kg.graph.graph import Graph
from subspan.kg.io.literals import quantities
from subspan.kg.io.read import read_facts
from subspan.runtime.errors import InputError

FACTS = [("Q1", "P1", "Q2"), ("Q2", "P1", "Q3")]
LABELS = [("Q1", "Zürich, city"), ("Q2", "Bern")]


def read(data=FACTS, **options):
    return read_facts(data, options)[0]


def saved(folder, name, text, encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.tsv", "Q1\tZürich, city\nQ2\tBern\n"),
        ("headed.csv", 'id,label\nQ1,"Zürich, city"\nQ2,Bern\nQ3,\n'),
        ("swapped.csv", "name;entity_id\nZürich, city;Q1\nBern;Q2\n"),
        ("wider.tsv", "id\tdescription\tname\nQ1\tlarge\tZürich, city\nQ2\tsmall\tBern\n"),
        ("triples.tsv", "Q1\trdfs:label\tZürich, city\nQ2\trdfs:label\tBern\n"),
        ("languages.tsv", "Q1\tit\tZurigo\nQ1\ten\tZürich, city\nQ2\tde\tBern\n"),
        ("columns.tsv", "item\tname_it\tname_en\nQ1\tZurigo\tZürich, city\nQ2\tBern\t\n"),
        ("by-id.json", '{"Q1": "Zürich, city", "Q2": "Bern"}'),
        ("nested.json", '{"Q1": {"label": "Zürich, city", "wiki": "x"}, "Q2": {"label": "Bern"}}'),
        ("aliases.tsv", "Q1\tZürich, city\tZRH\nQ2\tBern\tBRN\n"),
        ("rows.jsonl", '{"id": "Q1", "label": "Zürich, city"}\n{"id": "Q2", "label": "Bern"}\n'),
        ("literals.tsv", '<Q1>\t"Zurigo"@it\n<Q1>\t"Zürich, city"@en\n<Q2>\t"Bern"@en\n'),
        (
            "labels.ttl",
            '@prefix r: <http://www.w3.org/2000/01/rdf-schema#> .\n<Q1> r:label "Zürich, city" . <Q2> r:label "Bern" .',
        ),
    ],
)
def test_labels_are_the_same_in_every_form(tmp_path, name, text):
    assert read(labels=saved(tmp_path, name, text)).attributes.labels.rows() == LABELS


def test_a_label_after_a_blank_may_have_blanks(tmp_path):
    path = saved(tmp_path, "labels.txt", "Q1 Federal Republic of Germany\nQ2 Peru\nQ3 Chile\n")
    assert read(labels=path).entities.labels == {0: "Federal Republic of Germany", 1: "Peru", 2: "Chile"}


@pytest.mark.parametrize(
    "header", ["code,name,kind", "item,itemLabel,type", "~id,name:String,~label", "id,gene_symbol,drug_type"]
)
def test_node_tables_have_many_headers(tmp_path, header):
    attributes = read(nodes=saved(tmp_path, "table.csv", f"{header}\nQ1,Bern,City\n")).attributes
    assert (attributes.labels.rows(), attributes.types.rows()) == ([("Q1", "Bern")], [("Q1", "City")])


def test_labels_may_be_in_memory():
    frame = pl.DataFrame(LABELS, ["id", "name"], orient="row")
    for source in (LABELS, dict(LABELS), frame, frame.to_pandas()):
        assert read(labels=source).attributes.labels.rows() == LABELS


def test_rows_that_match_nothing_are_counted_and_kept(caplog):
    caplog.set_level(logging.INFO)
    report = kg.inspect(FACTS, labels=[*LABELS, ("P1", "near"), ("Q8", "Chur"), ("Q9", "Sion")])
    assert report["attributes"] == {"labels": {"entities": 2, "unmatched": 2}}
    assert "2 row(s) match no entity, such as 'Q8'" in caplog.text
    read(types=[("1", "City")])
    assert caplog.records[-1].levelname == "WARNING"
    assert "written as in the facts: 'Q1'" in caplog.text


def test_a_label_finds_its_entity_unless_it_is_ambiguous():
    entities = read(labels=[("Q1", "Paris"), ("Q2", "Paris"), ("Q3", "Q1")]).entities
    assert entities.id("Q1") == 0  # a name wins over a label
    with pytest.raises(InputError, match=r"'paris' is ambiguous.*Q1, Q2"):
        entities.id("paris")
    entities = read(labels=LABELS).entities
    assert entities.look_up(["bern", "Zu\u0308rich, city", "Basel"]).tolist() == [1, 0, -1]
    assert entities.ids(["Bern"]).tolist() == [-1]  # new facts name new entities
    with pytest.raises(InputError, match="Did you mean 'Bern'"):
        entities.id("Berne")


def test_neo4j_nodes_are_found_beside_their_relationships(tmp_path):
    saved(tmp_path, "people.csv", "personId:ID(Person),name,born:int,zip,:LABEL\n1,Ann,1960,8000,Person;Actor\n")
    saved(tmp_path, "films.csv", "filmId:ID(Film),title,tagline\n1,Up,An old man flies his house away\n")
    saved(tmp_path, "roles.csv", ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,ACTED_IN\n")
    graph = read(tmp_path)
    assert graph.labelled(graph.facts).rows() == [("Person:1", "ACTED_IN", "Film:1", "Ann", "ACTED_IN", "Up")]
    assert graph.attributes.types.rows() == [("Film:1", "Film"), ("Person:1", "Actor"), ("Person:1", "Person")]
    assert graph.attributes.text.rows() == [("Film:1", "An old man flies his house away")]
    assert graph.attributes.numbers.rows() == [("Person:1", "born", 1960)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "nodes.tsv",
            "id\tcategory\tname\tdescription\txref\tprovided_by\n"
            "C:1\tbiolink:Drug|biolink:NamedThing\taspirin\tA painkiller\tX:1|X:2\tinfores:a\n",
        ),
        (
            "kg_nodes.jsonl",
            '{"id": "C:1", "category": ["biolink:Drug", "biolink:NamedThing"], "name": "aspirin", '
            '"description": "A painkiller", "xref": ["X:1", "X:2"]}\n',
        ),
    ],
)
def test_kgx_nodes_are_read_as_they_are(tmp_path, name, text):
    edges = saved(tmp_path, "edges.tsv", "subject\tpredicate\tobject\nC:1\ttreats\tM:1\n")
    nodes = saved(tmp_path, name, text)
    for graph in (read(tmp_path), read(edges, nodes=nodes), read(tmp_path, nodes=nodes)):
        assert graph.named(graph.facts).rows() == [("C:1", "treats", "M:1")]
        assert {kind: table.rows() for kind, table in graph.attributes.tables().items()} == {
            "labels": [("C:1", "aspirin")],
            "types": [("C:1", "biolink:Drug"), ("C:1", "biolink:NamedThing")],
            "text": [("C:1", "A painkiller")],
            "numbers": [],
        }


def test_rdf_describes_its_own_subjects(tmp_path):
    path = saved(
        tmp_path,
        "graph.ttl",
        """@prefix : <http://e/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
        :a a :City ; :near :b ; :name "Cologne city" ; rdfs:label "Köln"@de, "Cologne"@en ; :people 1084831 ;
           rdfs:comment "On the \\"Rhine\\""@en, "Am Rhein"@de ; :since "1970-01-01"^^xsd:date ; :big true .
        :b rdfs:label "Bonn"@de . :near rdfs:label "is near" . :City rdfs:label "city" .""",
    )
    graph = read(path)
    assert graph.labelled(graph.facts).row(0)[3:] == ("Cologne", "is near", "Bonn")
    assert graph.attributes.text.rows() == [("http://e/a", 'Cologne city; On the "Rhine"')]
    assert graph.attributes.numbers["value"].to_list() == [1084831, 1970]
    assert graph.declared.members([graph.declared.names.id("city")]).tolist() == [graph.entities.id("Cologne")]
    assert not read(path, keep_literals=True).attributes


def test_dates_are_years_in_the_order_of_time():
    cells = ["1999-12-31", "2000-01-01T12:00:00Z", '"+2000-03-01T00:00:00Z"^^<x:dateTime>', "-0500-00-00", "2000-13-01"]
    years = pl.select(quantities(pl.lit(pl.Series(cells)))).to_series().to_list()
    days = [
        (datetime.date(*date) - datetime.date(1970, 1, 1)).days for date in [(1999, 12, 31), (2000, 1, 1), (2000, 3, 1)]
    ]
    assert years[:3] == pytest.approx(
        [1970 + (day + half) / 365.2425 for day, half in zip(days, [0, 0.5, 0], strict=True)], abs=1e-9
    )
    assert years[3:] == [pytest.approx(-500, abs=0.01), None]


@pytest.mark.parametrize(
    "text",
    [
        "Q1\tarea\t1234.5\nQ2\tarea\t-2\nQ3\tarea\tN/A\n",
        'value,id,attribute\n"1,234.5",Q1,area\n-2,Q2,area\n',
        "id,name,area\nQ1,Zürich,1234.5\nQ2,Bern,-2\n",
        "Ort;Merkmal;Wert\nQ1;area;1.234,5\nQ2;area;−2\n",
    ],
)
def test_numbers_are_the_same_in_every_form(tmp_path, text):
    rows = read(numbers=saved(tmp_path, "numbers.txt", text)).attributes.numbers.rows()
    assert rows == [("Q1", "area", 1234.5), ("Q2", "area", -2)]


@pytest.mark.parametrize("cell", ["1,234", "03/04/2020", "many"])
def test_a_number_in_doubt_is_refused_by_its_line(tmp_path, cell):
    path = saved(tmp_path, "numbers.tsv", f"Q1\tarea\t5\nQ2\tarea\t{cell}\n")
    with pytest.raises(InputError, match=f"line 2: '{cell}' is not clearly a number"):
        read(numbers=path)
    assert read(numbers=path, skip_bad_rows=True).attributes.numbers.rows() == [("Q1", "area", 5)]


def test_side_files_of_the_wrong_shape_are_refused(tmp_path):
    with pytest.raises(InputError, match="`numbers` needs an id, an attribute and a value"):
        read(numbers=saved(tmp_path, "pairs.tsv", "Q1\t5\nQ2\t6\n"))
    with pytest.raises(InputError, match="none is named for types"):
        read(types=saved(tmp_path, "wide.csv", "id,name,population\nQ1,Bern,5\n"))
    with pytest.raises(InputError, match="absent"):
        read(labels=tmp_path / "absent")


def test_side_files_in_the_folder_are_no_facts(tmp_path):
    write_facts(tmp_path / "facts.tsv", FACTS)
    graph = read(tmp_path, labels=write_facts(tmp_path / "labels.tsv", LABELS))
    assert graph.named(graph.facts).rows() == FACTS


def test_attributes_survive_storage_and_later_rows_replace_earlier_ones():
    graph = read(
        labels=LABELS, types=[("Q1", "A;B")], text=[("Q1", 'a "b"\nc')], numbers=[("Q1", "x", 0.1), ("Q1", "y", 2)]
    )
    stored = Graph.from_state(graph.to_state()).attributes
    assert all(stored.tables()[kind].equals(table) for kind, table in graph.attributes.tables().items())
    later = stored.updated(read(types=[("Q1", "C")], numbers=[("Q1", "y", 3)]).attributes)
    assert later.types.rows() == [("Q1", "C")]
    assert later.numbers.rows() == [("Q1", "x", 0.1), ("Q1", "y", 3)]
    assert later.labels.rows() == LABELS
    assert graph.with_attributes(Attributes()).fingerprint() == read().fingerprint() != graph.fingerprint()


def test_a_type_that_everything_has_lets_nothing_in():
    kinds = {"drug": range(6), "gene": range(6), "disease": range(6)}
    names = [f"{kind}{i}" for kind, numbers in kinds.items() for i in numbers]
    facts = [("drug0", "treats", "disease0"), *((name, "in", "db") for name in names)]
    graph = read(facts, types=[(name, f"Thing;{name[:-1]}") for name in names])
    heads = graph.allowed_tails(graph.inverse(graph.relations.id("treats")))
    assert graph.entities.of(heads).to_list() == names[:6]


def test_one_mistyped_answer_does_not_let_its_type_in():
    facts = [(f"c{i}", "borders", f"c{i + 1}") for i in range(99)] + [(f"t{i}", "in", "c0") for i in range(100)]
    types = [(f"c{i}", "Country" if i != 5 else "Town") for i in range(100)] + [(f"t{i}", "Town") for i in range(100)]
    graph = read(facts, types=types)
    assert len(graph.allowed_tails(graph.relations.id("borders"))) == 100


def test_a_held_out_type_is_hidden_from_models():
    typing = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
    graph = read({"train": [("a", typing, "Drug"), ("a", "treats", "x")], "test": [("b", typing, "Drug")]})
    heads = graph.inverse(graph.relations.id("treats"))
    assert graph.entities.id("b") in graph.allowed_tails(heads)
    assert graph.entities.id("b") not in graph.affinity(heads).ids


@pytest.mark.parametrize(
    "cells",
    [
        ("21.03.2020", "04.03.2020"),
        ("21/03/2020", "04/03/2020"),
        ("3/21/2020", "3/4/2020"),
        ("21 Mar 2020", "March 4, 2020"),
    ],
)
def test_dates_may_be_spelt_in_other_ways(cells):
    def years(cells):
        return read(numbers=[("Q1", f"date{i}", cell) for i, cell in enumerate(cells)]).attributes.numbers["value"]

    assert years(cells).equals(years(["2020-03-21", "2020-03-04"]))
