"""Each RDF syntax gives the same facts, with literals counted."""

import gzip
import re

import pytest

from subspan import InputError, kg

FACTS = [
    ("http://e.org/St._Louis", "http://e.org/in", "http://e.org/é%20x"),
    ("http://e.org/é%20x", "http://e.org/by", "_:b"),
]
LITERAL = ("http://e.org/St._Louis", "http://e.org/name", '"St. \\"Louis\\" .\\n"@en')
NT = """# a comment
<http://e.org/St._Louis> <http://e.org/in> <http://e.org/\\u00E9%20x> {0}.
<http://e.org/é%20x>\t<http://e.org/by>\t_:b {0}.
<http://e.org/St._Louis> <http://e.org/name> "St. \\"Louis\\" .\\n"@en {0}.
"""
TURTLE = '''@prefix : <http://e.org/> .
:St._Louis :in <http://e.org/é%20x> ; :name """St. "Louis" .
"""@en .
<http://e.org/é%20x> :by _:b .'''
XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE rdf:RDF [ <!ENTITY e "http://e.org/"> ]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://e.org/">
<rdf:Description rdf:about="&e;St._Louis"><in rdf:resource="&e;é%20x"/><name xml:lang="en">St. "Louis" .
</name></rdf:Description>
<rdf:Description rdf:about="&e;é%20x"><by rdf:nodeID="b"/></rdf:Description>
</rdf:RDF>"""
FILES = {
    "a.nt": NT.format("").encode(),
    "a.nt.gz": gzip.compress(NT.format("").replace("\n<", "\r\n<").encode("utf-8-sig")),
    "a.nq": NT.format("<http://e.org/graph> ").encode(),
    "unnamed quads": NT.format("<http://e.org/graph> ").encode("utf-16"),
    "a.TTL": TURTLE.encode(),
    "turtle.owl": TURTLE.encode(),
    "a.rdf": XML.encode("latin-1"),
}


@pytest.mark.parametrize("name", FILES)
def test_each_syntax(name, tmp_path):
    (path := tmp_path / name).write_bytes(FILES[name])
    assert kg.read(path).rows() == FACTS
    assert kg.inspect(path)["skipped"] == 1
    assert kg.read(path, keep_literals=True).rows() == sorted([*FACTS, LITERAL])


def test_unnamed_nodes_get_the_same_names_each_time_and_other_names_in_another_file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.ttl").write_text(f"<{name}> <r> [ <s> ( <c> ) ] .")
    a, again, b = (kg.read(tmp_path / f"{name}.ttl") for name in "aab")
    assert a.equals(again)
    assert not set(a["head"]) & set(b["head"])


def test_xml_entities_that_multiply_are_refused(tmp_path):
    nested = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    (tmp_path / "a.rdf").write_text(XML.replace("]>", f'<!ENTITY e0 "x">{nested}]>'), encoding="utf-8")
    with pytest.raises(InputError, match="entities past the limit"):
        kg.read(tmp_path / "a.rdf")


@pytest.mark.realdata
def test_the_w3c_suite(real_data):
    folder = real_data / "w3c-n-triples"
    facts = kg.read(folder / "manifest.ttl").rows()
    kinds = {head: tail for head, relation, tail in facts if relation.endswith("#type")}
    cases = {tail: "Positive" in kinds[head] for head, relation, tail in facts if relation.endswith("#action")}
    assert len(cases) == len(re.findall("mf:action", (folder / "manifest.ttl").read_text())) > 60
    for name, is_valid in cases.items():
        if is_valid:
            kg.inspect(folder / name, keep_literals=True)
        else:
            with pytest.raises(InputError, match=f"{name}, line"):
                kg.inspect(folder / name)


@pytest.mark.realdata
@pytest.mark.parametrize("keep_literals", [False, True])
def test_schema_org_is_one_graph_in_two_files(real_data, keep_literals):
    nt, ttl = (real_data / "schemaorg" / f"schemaorg-current-https.{suffix}" for suffix in ("nt", "ttl"))
    assert kg.read(nt, keep_literals=keep_literals).equals(kg.read(ttl, keep_literals=keep_literals))
    assert sum(kg.inspect(ttl, keep_literals=keep_literals)[key] for key in ("triples", "skipped")) == 17_949
