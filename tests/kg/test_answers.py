"""`evaluate` and `predict`, against each other and against naive versions."""

import shutil

import numpy as np
import polars as pl
import pytest
from graphs import learnable_facts, naive_ranks, random_graph

from subspan import InputError, kg
from subspan.kg.evaluation.figures import baseline_ranks
from subspan.kg.graph.graph import SPLITS, unpack


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that has been moved, and whose input is gone."""
    folder = tmp_path_factory.mktemp("answers")
    (folder / "facts.tsv").write_text("".join("\t".join(fact) + "\n" for fact in learnable_facts()))
    kg.train(folder / "facts.tsv", folder / "run", epochs=4)
    (folder / "facts.tsv").unlink()
    return shutil.move(folder / "run", folder / "moved")


def named(graph, split):
    parts = zip(*unpack(getattr(graph, split), len(graph.entities)), strict=True)
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in parts]


@pytest.mark.parametrize("side", ["head", "tail"])
def test_ranks_worked_out_from_predictions_are_those_of_evaluate(run, side):
    facts = named(kg.load(run).graph, "test")
    queries = [("?", r, t) if side == "head" else (h, r, "?") for h, r, t in facts]
    answers = kg.predict(run, queries=queries, top=0, keep_known=True, any_type=True)
    ranks = {"raw": [], "filtered": []}
    for (head, _, tail), listed in zip(facts, answers.partition_by("query"), strict=True):
        is_answer = pl.col(side) == (head if side == "head" else tail)
        score, rivals = listed.filter(is_answer)["score"].item(), listed.filter(~is_answer)
        for setting, scores in (("raw", rivals["score"]), ("filtered", rivals.filter(~pl.col("known"))["score"])):
            ranks[setting].append(1 + (scores > score).sum() + (scores == score).sum() / 2)
    report = kg.evaluate(run)["ranking"]
    for setting, found in ranks.items():
        hits = {f"hits@{k}": np.mean(np.array(found) <= k) for k in (1, 3, 10)}
        expected = {"mrr": np.mean(1 / np.array(found)), "mr": np.mean(found), **hits, "queries": len(facts)}
        assert report[setting][side] == pytest.approx(expected, rel=1e-12)


def test_known_facts_and_unseen_types_are_left_out_by_default(run):
    graph = kg.load(run).graph
    known = {t for split in SPLITS for h, r, t in named(graph, split) if (h, r) == ("n3", "plus8")}
    typed = {t for _, r, t in named(graph, "train") if r == "plus8"}

    def tails(**options):
        return kg.predict(run, head="n3", relation="plus8", **{"top": 0} | options)["tail"].to_list()

    assert known == {"n11"}
    assert set(tails()) == typed - known
    assert set(tails(any_type=True)) == set(graph.entities) - known
    assert tails(top=3) == tails()[:3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"head": "N3", "relation": "plus1"}, "Unknown entity 'N3'. Did you mean 'n3'"),
        ({"tail": "n3", "relation": "plsu1"}, "Unknown relation 'plsu1'. Did you mean 'plus1'"),
        ({"queries": [("n1", "plus1", "?"), ("n1", "plus1", "n2")]}, "Row 1 of the table: put \\?"),
        ({"head": "n3"}, "Give a relation"),
        ({"head": "n3", "relation": "plus1", "top": -1}, "top is -1"),
    ],
)
def test_a_bad_query_is_explained(run, arguments, message):
    with pytest.raises(InputError, match=message):
        kg.predict(run, **arguments)


@pytest.mark.parametrize("seed", range(5))
def test_the_baseline_ranks_by_frequency(seed):
    graph = random_graph(seed, entities=12 + 9 * seed)
    _, relation, tail = unpack(graph.directed_train, len(graph.entities))
    keys = graph.with_inverses(graph.test)
    expected = naive_ranks(graph, keys, lambda _, r: np.bincount(tail[relation == r], minlength=len(graph.entities)))
    np.testing.assert_array_equal(baseline_ranks(graph, keys), expected[:, 2])


def test_entities_unseen_in_training_count_and_are_also_set_apart(tmp_path):
    facts = learnable_facts()
    kg.train({"train": facts[2:], "test": [*facts[:2], ("new", "plus1", "n0")]}, tmp_path, epochs=0)
    report = kg.evaluate(tmp_path)
    assert (report["ranking"]["filtered"]["both"]["queries"], report["seen_entities"]["queries"]) == (6, 4)
