"""Facts that only mirror a known one."""

import numpy as np
import polars as pl
import pytest
from graphs import graph_of, triples

from subspan import kg
from subspan.kg.graph.implied import is_implied

FACT = ["head", "relation", "tail"]
SYMMETRIC, FORWARD, BACKWARD, ONE_WAY, SUBSET, TINY, LOOPS = range(7)


def test_only_symmetric_and_inverse_relations_imply_facts():
    random = np.random.default_rng(0)

    def pairs(count):
        return [(h, t) for h, t in random.integers(60, size=(count, 2)).tolist() if h != t]

    linked, inverted, one_way = pairs(200), pairs(200), pairs(200)
    rows = [(h, SYMMETRIC, t) for pair in linked for h, t in (pair, pair[::-1])]
    rows += [row for h, t in inverted for row in ((h, FORWARD, t), (t, BACKWARD, h))]
    rows = [row for row in rows if random.random() > 0.25]
    rows += [(h, ONE_WAY, t) for h, t in one_way] + [(t, SUBSET, h) for h, t in one_way[:40]]
    rows += [(0, TINY, 1), (1, TINY, 0), (2, TINY, 3), (3, TINY, 2), (4, TINY, 5)]
    rows += [(i, LOOPS, i) for i in range(60)] + [(0, LOOPS, 1)]
    graph = graph_of(60, 7, rows[::2], rows[1::4], rows[3::4])
    asked = graph.facts_of(*np.indices((60, 7, 60)).reshape(3, -1))
    mirrors = {SYMMETRIC: SYMMETRIC, FORWARD: BACKWARD, BACKWARD: FORWARD}
    known = set(rows)
    expected = [(t, mirrors.get(r), h) in known for h, r, t in triples(asked)]
    assert is_implied(graph, asked).tolist() == expected
    assert is_implied(graph, asked.inverses()).tolist() == expected


@pytest.fixture(scope="module", params=["rules", "distmult"])
def model(request):
    facts = [(f"n{i}", "knows", f"n{i * k % 101}") for i in range(1, 101) for k in (2, 3, 6)]
    facts += [(tail, "knows", head) for head, _, tail in facts[30:]]
    return kg.fit(
        facts, model=request.param, settings={"blend.folds": 0, "blend.steps": 30} if request.param == "rules" else {}
    )


@pytest.mark.parametrize("about", [{}, {"tail": [f"n{i}" for i in range(1, 9)]}])
def test_implied_facts_are_marked_or_left_out_before_the_cut(model, about):
    table = model.suggest(top=80, **about)
    known = set(model.graph.named(model.graph.facts).rows())
    assert table["implied"].to_list() == [(t, r, h) in known for h, r, t in table[FACT].rows()]
    assert table["implied"][:5].any()
    others = model.suggest(top=5, implied=False, **about)
    assert others["implied"].to_list() == [False] * 5
    assert about or others[FACT].rows() == table.filter(~pl.col("implied"))[FACT].rows()[:5]


def test_a_saved_list_can_be_replaced_and_decided(model, cli, tmp_path):
    run, saved = tmp_path / "run", tmp_path / "list.csv"
    kg.load(model.folder.path).save(run)
    assert not any(row["implied"] for row in cli("kg", "suggest", run, "--no-implied", "--json").json)
    for _ in range(2):
        assert cli("kg", "suggest", run, "--top", 60, "--out", saved).code == 0
    table = pl.read_csv(saved)
    assert table["implied"].n_unique() == 2
    outcome = cli("kg", "decide", run, "--accept", saved, "--json")
    assert {(row["head"], row["tail"]) for row in outcome.json} == set(table["head", "tail"].rows())
    assert "Warning" not in outcome.err
