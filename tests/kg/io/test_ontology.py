"""Every form of an ontology gives the same hierarchy."""

import gzip
import itertools

import polars as pl
import pytest

from subspan import InputError, kg
from subspan.kg.io.ontology import read_ontology
from subspan.kg.io.read import read_facts

NAMES = ["thing", "animal", "dog", "plant"]
ABOVE = {("thing", "animal"), ("thing", "dog"), ("animal", "dog"), ("thing", "plant")}
TURTLE = "@prefix s: <http://www.w3.org/2000/01/rdf-schema#> .\n<dog> s:subClassOf [ s:subClassOf <animal> ] .\n"
XML = """<?xml version="1.0" encoding="UTF-16"?>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:s="http://www.w3.org/2000/01/rdf-schema#">{}
</rdf:RDF>"""
LINK = '<rdf:Description rdf:about="{}"><s:subClassOf rdf:resource="{}"/></rdf:Description>'
PAIRS = [("animal", "thing"), ("dog", "pet"), ("pet", "animal"), ("plant", "thing")]
IDS = "animal\t0\ndog\t1\nplant\t2\nthing\t3\n"
FORMS = {
    "pairs.txt": "".join(f"{a} {b}\n" for a, b in PAIRS).encode(),
    "counted.txt": ("4\n" + "".join(f"<{a}>\t<{b}>\r\n" for a, b in PAIRS)).encode(),
    "header.csv": ("Our classes;\nParent;Child\n;thing\n" + "".join(f"{b};{a}\n" for a, b in PAIRS)).encode("utf-16"),
    "facts.tsv": ("dog\teats\tplant\n" + "".join(f"{a}\trdfs:subClassOf\t{b}\n" for a, b in PAIRS)).encode(),
    "tree.txt": b"thing\n\tanimal\n\t\tpet animal\n\n\t\t\tdog\n\tplant\n",
    "spaces.txt": b"thing\n  animal\n    dog\n  plant\n",
    "classes.ttl.gz": gzip.compress(
        (TURTLE + "<animal> s:subClassOf <thing> . <plant> s:subClassOf <thing> .").encode()
    ),
    "classes.owl": XML.format("".join(LINK.format(*pair) for pair in PAIRS)).encode("utf-16"),
    "ontology_constrain.txt": b"2\n3 0\n3 3 0 1 2\n1 2 0 3\n1 0\n",
    "renamed.txt": b"3\t0\n3\t3\t0\t1\t2\n1\t1\t0\n1\t0\n",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    kg.train([(a, "r", b) for a, b in itertools.pairwise(NAMES)], folder := tmp_path_factory.mktemp("run"), epochs=0)
    return kg.load(folder)


def ancestry(run, *sources):
    ontology, pairs = read_ontology(run.graph, *sources), list(itertools.permutations(NAMES, 2))
    uppers, lowers = (run.graph.entities.ids(names) for names in zip(*pairs, strict=True))
    return set(itertools.compress(pairs, ontology.is_above(uppers, lowers)))


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_closed_hierarchy(run, name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name])
    (tmp_path / "entity2id.txt").write_text(IDS)
    assert ancestry(run, tmp_path / name, None) == ABOVE


def test_equivalent_classes_share_their_ancestors_and_descendants(run, tmp_path):
    expected = ABOVE | {("plant", "animal"), ("animal", "plant"), ("plant", "dog")}
    assert ancestry(run, PAIRS, [("plant", "animal")]) == expected
    (tmp_path / "sub.txt").write_bytes(FORMS["pairs.txt"])
    (tmp_path / "equivalentClass.txt").write_text("plant\tanimal\n")
    (tmp_path / "same.ttl").write_text("<plant> <http://www.w3.org/2002/07/owl#equivalentClass> <animal> .")
    (tmp_path / "same.tsv").write_text("plant\towl:equivalentClass\tanimal\ndog\tsubClassOf\tthing\n")
    for name in ("equivalentClass.txt", "same.ttl", "same.tsv"):
        assert ancestry(run, [tmp_path / "sub.txt", tmp_path / name], None) == expected
        assert ancestry(run, tmp_path / "sub.txt", tmp_path / name) == expected


def test_a_data_frames_columns_are_found_by_name(run):
    table = pl.DataFrame(PAIRS, ["child_label", "parent_label"], orient="row")
    assert ancestry(run, table.select("parent_label", "child_label"), None) == ABOVE


def test_an_openke_folder_brings_its_own(tmp_path):
    texts = {"entity2id": "thing\t0\nanimal\t2\ndog\t5\nplant\t7\n", "relation2id": "r\t0\n", "train2id": "0 2 0\n"}
    for name, text in (texts | {"ontology_constrain": "0 0\n0 2 2 7\n5 1 2\n5 0\n"}).items():
        (tmp_path / f"{name}.txt").write_text(text)
    kg.train(tmp_path, tmp_path / "run", epochs=0)
    assert ancestry(kg.load(tmp_path / "run"), None, None) == ABOVE
    assert ancestry(kg.load(tmp_path / "run"), None, [("plant", "animal")]) > ABOVE
    assert ancestry(kg.load(tmp_path / "run"), tmp_path / "ontology_constrain.txt", None) == ABOVE


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("o.txt", "", "has no classes"),
        ("o.txt", "a\tb\nc\td\te\n", "line 2: more cells than"),
        ("o.ttl", "<a> <b> <c> .\n<a> <b> .", "line 2: not valid Turtle"),
        ("ontology_constrain.txt", "0 1 9\n0 0\n", "line 1: no name in entity2id.txt has the id 9"),
    ],
)
def test_a_bad_ontology_is_explained(run, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    (tmp_path / "entity2id.txt").write_text(IDS)
    with pytest.raises(InputError, match=message):
        read_ontology(run.graph, tmp_path / name, None)


def test_names_that_do_not_match_get_a_warning(run, caplog):
    kg.evaluate(run, test=[("dog", "r", "animal")], ontology=[("Dog", "Animal")])
    assert "No class of the ontology is an entity" in caplog.text
    kg.evaluate(run, test=[("dog", "r", "animal")], ontology=PAIRS[:3])
    assert "lacks 1 class(es), whose errors are misclassifications: plant" in caplog.text


def test_a_bare_class_name_stands_for_its_iri_in_the_namespace_of_the_others(tmp_path):
    iris = ["<http://w3.org/owl#Thing>", "<http://e.org/onto/Animal>", "<http://e.org/onto/Dog>", "http://a.org/Dog"]
    graph, _ = read_facts([(a, "r", b) for a, b in itertools.pairwise(iris)], {})
    (tmp_path / "class_hierarchy.txt").write_text("owl#Thing\n\tAnimal\n\t\tDog\n")
    thing, animal, dog, _ = graph.entities.ids(iris)
    assert read_ontology(graph, tmp_path / "class_hierarchy.txt", None).ancestors(dog) == {thing, animal}
