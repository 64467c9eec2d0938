"""A class hierarchy as a filter of suggestions and as evidence, against naive versions."""

import gzip
import math
from dataclasses import replace

import numpy as np
import pytest
from graphs import QUICK_BLEND, graph_of, triples

from subspan import kg
from subspan.kg.graph.hierarchy import hierarchy_of, is_redundant
from subspan.kg.graph.names import Names
from subspan.kg.io.ontology import with_ontology
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.hierarchy import HierarchyMember
from subspan.kg.members.member import Queries
from subspan.kg.members.settings import MemberSettings

QUICK = {"model": "rules", "settings": {"blend.folds": 0, "blend.steps": 30}}


def with_relations(graph, *names):
    return replace(graph, relations=Names("relation", names))


def closure(links):
    found = set(links)
    while more := {(a, d) for a, b in found for c, d in links if b == c} - found:
        found |= more
    return found


@pytest.fixture(scope="module")
def tangled():
    """A hierarchy with cycles, half from facts and half from an ontology with classes in no fact."""
    random = np.random.default_rng(1)
    rows = [(h, 0, t) for h, t in random.integers(30, size=(70, 2)).tolist()]
    rows += [(h, 1, t) for h, t in random.integers(30, size=(14, 2)).tolist() if h != t]
    given = [(f"e{a}", f"e{b}") for a, b in random.integers(36, size=(20, 2)) if a != b]
    given += [("e0", "e40"), ("e40", "e1"), ("e1", "e0")]
    graph = with_ontology(with_relations(graph_of(30, 2, rows), "has", "is_a"), given)
    links = {(int(a[1:]), int(b[1:])) for a, b in given} | {(h, t) for h, r, t in rows if r == 1}
    return graph, set(rows), links


def test_ancestors_of_known_answers_are_redundant(tangled):
    graph, known, links = tangled
    above = closure(links)
    asked = graph.facts_of(*np.indices((30, 2, 30)).reshape(3, -1))
    expected = [any((h, r, a) in known and (a, t) in above for a in range(30)) for h, r, t in triples(asked)]
    assert 50 < sum(expected) < 900
    assert is_redundant(graph, asked).tolist() == expected
    assert is_redundant(graph, asked.inverses()).tolist() == expected


def test_features_and_proposals_are_the_naive_ones(tangled):
    graph, known, links = tangled
    member = HierarchyMember(Evidence(graph, MemberSettings()))
    ids = np.arange(30)
    features = member.features(Queries(ids, 0), np.tile(ids, (30, 1)))
    backward = member.features(Queries(ids, 2), np.tile(ids, (30, 1)))
    proposals = member.propose(Queries(ids, 0), np.full((30, 1), -1))
    above = closure(links)
    lineage = {c: {b for a, b in above if a == c} | {c} for c in ids if any(c in link for link in links)}
    answers = [{t for h, r, t in known if (h, r) == (head, 0)} for head in ids]
    profiles = [{c for answer in some for c in lineage.get(answer, ())} for some in answers if some]

    def parents(child):
        return {b for a, b in links if a == child}

    for head, own in enumerate(answers):
        profile = {c for answer in own for c in lineage.get(answer, ())}
        for tail in set(range(30)) - own:
            shared = lineage.get(tail, set()) & profile
            rarities = [math.log((len(profiles) + 1) / (sum(c in p for p in profiles) + 1)) for c in shared]
            expected = {
                "is_ancestor": tail in profile,
                "is_descendant": any((tail, answer) in above for answer in own),
                "is_sibling": any(parents(tail) & parents(answer) for answer in own),
                "rarest_shared": max(rarities, default=0),
            }
            for name, value in expected.items():
                assert features[f"tail_{name}"][head, tail] == pytest.approx(value, abs=1e-5), name
                assert backward[f"head_{name}"][tail, head] == pytest.approx(value, abs=1e-5), name
            if expected["is_sibling"] and proposals[head, -1] < 0:
                assert tail in proposals[head]


@pytest.mark.parametrize(
    ("name", "is_hierarchy"),
    [
        *[(name, True) for name in ("is_a", "IS-A", "isa", "/r/IsA", "subclass of", "rdfs:subClassOf")],
        ("<http://www.w3.org/2000/01/rdf-schema#subClassOf>", True),
        ("<http://www.wikidata.org/prop/direct/P279>", True),
        *[(name, False) for name in ("visa", "has_visa", "is_a_friend_of", "not_is_a", "superClassOf")],
    ],
)
def test_which_relations_are_a_hierarchy(name, is_hierarchy):
    graph = with_relations(graph_of(2, 1, [(0, 0, 1)]), name)
    assert bool(hierarchy_of(graph).classes) == is_hierarchy


def test_the_member_knows_no_held_out_link():
    graph = with_relations(graph_of(4, 2, [(0, 0, 1), (1, 1, 2)], [(2, 1, 3)]), "has", "is_a")
    assert is_redundant(graph, graph.facts_of(0, 0, np.array([2, 3]))).all()
    member = HierarchyMember(Evidence(graph, MemberSettings()))
    features = member.features(Queries(np.array([0]), 0), np.array([[2, 3]]))
    assert features["tail_is_ancestor"].tolist() == [[True, False]]


def test_a_deep_hierarchy_is_followed_to_its_top():
    size = 20_000
    rows = [(i, 1, i + 1) for i in range(size - 1)] + [(size, 0, 1)]
    graph = with_relations(graph_of(size + 1, 2, rows), "has", "is_a")
    assert is_redundant(graph, graph.facts_of(size, 0, np.array([0, size - 1]))).tolist() == [False, True]
    member = HierarchyMember(Evidence(graph, MemberSettings()))
    assert set(member.propose(Queries(np.array([size]), 0), np.array([[-1]]))[0]) == {-1, 0, 2}


def test_an_obo_file_gives_the_links_of_its_terms(tmp_path):
    text = (
        "format-version: 1.2\n\n[Term]\nid: e0\nalt_id: old\nis_a: X:1 ! In no fact\n\n"
        '[Term]\r\nid: X:1\r\nis_a: e1 {source="a"} ! Top\r\n\n[Typedef]\nid: e1\nis_a: e0\n'
    )
    (tmp_path / "a.obo.gz").write_bytes(gzip.compress(text.encode()))
    graph = with_ontology(graph_of(2, 1, [(0, 0, 1)]), tmp_path / "a.obo.gz")
    assert set(graph.ontology) == {("e0", "X:1"), ("X:1", "e1"), ("old", "e0")}


def test_a_run_keeps_its_ontology_through_updates(cli, tmp_path):
    # Most patients have a group beside its sign, so a model would suggest the group for the rest.
    facts = [(f"p{i}", "has", f"sign{i % 12}") for i in range(240)]
    facts += [(f"p{i}", "has", f"group{i % 4}") for i in range(24, 240)]
    links = [link for i in range(12) for link in ((f"sign{i}", f"kind{i}"), (f"kind{i}", f"group{i % 4}"))]
    (tmp_path / "classes.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in [*links, ("sign12", "kind0")]))
    redundant = {(f"p{i}", f"group{i % 4}") for i in range(24)} | {("p240", "group0")}

    def suggested(model):
        return set(model.suggest(top=300)["head", "tail"].rows())

    def has_member(model):
        return "hierarchy.tail_is_ancestor" in model.predictor.reranker.features

    plain = kg.fit(facts, tmp_path / "plain", **QUICK)
    assert len(suggested(plain) & redundant) == 24
    assert not has_member(plain)
    assert "ontology" not in plain.graph.fingerprint()
    assert cli(
        "kg", "update", tmp_path / "plain", "--ontology", tmp_path / "classes.tsv", "--out", tmp_path / "a", "--json"
    ).json
    trained = kg.fit(facts, ontology=tmp_path / "classes.tsv", **QUICK)
    updated = trained.update([("p240", "has", "sign12")])
    for model in (kg.load(tmp_path / "a"), trained, updated):
        assert has_member(model)
        assert suggested(model)
        assert not suggested(model) & redundant
    moved = updated.update(ontology=[("sign0", "kind1")])
    assert suggested(moved) & redundant == {("p0", "group0"), ("p12", "group0")}
    assert not set(kg.complete(facts, ontology=links, settings=QUICK_BLEND)["head", "tail"].rows()) & redundant
