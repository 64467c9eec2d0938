"""Two entities side by side."""

import shutil

import pytest

from subspan import kg
from subspan.kg.review import compare as module
from subspan.kg.review.compare import compare

pytestmark = pytest.mark.slow


@pytest.fixture
def model(papers, tmp_path):
    return kg.load(shutil.copytree(papers, tmp_path / "run"))


def kinds(model, left, right):
    """Return each kind's rows as a relation, the left names and the right names."""
    found = compare(model, left, right)

    def names(side):
        return " ".join(value["name"] for value in side["values"])

    return {
        kind: [(row["relation"], names(row["left"]), names(row["right"])) for row in found[kind]]
        for kind in ("shared", "conflicting", "unshared")
        if found[kind]
    }


def test_only_a_relation_with_one_value_conflicts(model):
    assert kinds(model, "p10", "p21") == {
        "conflicting": [("year", "y0", "y1")],
        "unshared": [("author", "w10 w11", "w21 w22")],
    }
    assert list(kinds(model, "y0", "y1")) == ["unshared"]
    assert compare(model, "y0", "y1")["unshared"][0]["inverse"]


def test_a_link_is_listed_once_from_either_side(model):
    for pair in (("p0", "twin0"), ("twin0", "p0")):
        assert [(row["head"], row["tail"]) for row in compare(model, *pair)["links"]] == [("twin0", "p0")]
        assert "cites" not in str(kinds(model, *pair))


def test_decisions_count_and_names_that_were_accepted_as_one_are_shared(model):
    model.decide(accept=[("y0", "same_as", "y4"), ("y4", "same_as", "y1")], reject=[("p0", "author", "w0")])
    assert kinds(model, "p0", "twin0") == {
        "shared": [("author", "w1", "w1"), ("year", "y0", "y1")],
        "unshared": [("author", "", "w9")],
    }
    model.decide(reject=[("y0", "same_as", "y1")])
    assert kinds(model, "p0", "twin0")["conflicting"] == [("year", "y0", "y1")]


def test_a_comparison_is_bounded_and_keeps_the_rarest_values(model, monkeypatch):
    monkeypatch.setattr(module, "MAX_ROWS", 1)
    monkeypatch.setattr(module, "MAX_VALUES", 1)
    found = compare(model, "p0", "y0")
    assert (len(found["unshared"]), found["omitted"]) == (1, 2)
    assert found["unshared"][0]["left"] == {"count": 2, "values": [{"name": "w0", "label": "w0"}]}
