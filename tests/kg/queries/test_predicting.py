"""`predict` and `score`, against each other, against `evaluate` and against brute force."""

import csv
import itertools
import json
import shutil

import numpy as np
import polars as pl
import pytest
from graphs import learnable_facts, named, write_facts
from runs import EXAMPLES

from subspan import InputError, kg
from subspan.kg.graph.graph import SPLITS
from subspan.kg.queries import search


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that has been moved, and whose input is gone."""
    folder = tmp_path_factory.mktemp("answers")
    write_facts(folder / "facts.tsv", learnable_facts())
    kg.train(folder / "facts.tsv", folder / "run", epochs=4)
    (folder / "facts.tsv").unlink()
    return shutil.move(folder / "run", folder / "moved")


@pytest.mark.parametrize("side", ["head", "tail"])
def test_ranks_worked_out_from_predictions_are_those_of_evaluate(run, side):
    facts = named(kg.load(run).graph, "test")
    queries = [("?", r, t) if side == "head" else (h, r, "?") for h, r, t in facts]
    answers = kg.predict(run, queries=queries, top=0, keep_known=True, any_type=True)
    ranks = {"raw": [], "filtered": []}
    for (head, _, tail), listed in zip(facts, answers.partition_by("query"), strict=True):
        is_answer = pl.col(side) == (head if side == "head" else tail)
        score, competitors = listed.filter(is_answer)["score"].item(), listed.filter(~is_answer)
        for setting, scores in (
            ("raw", competitors["score"]),
            ("filtered", competitors.filter(~pl.col("known"))["score"]),
        ):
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
        ({"head": "n3"}, "Give two of"),
        ({"head": "n3", "relation": "plus1", "tail": "n4"}, "use `kg score`"),
        ({"relation": "plus1", "base_rate": 5}, "between 0 and 1"),
        ({"relation": "plus1", "negatives": [("n1", "plus1", "n2")]}, "are facts of the graph"),
        ({"head": "n3", "relation": "plus1", "top": -1}, "top is -1"),
    ],
)
def test_a_bad_query_is_explained(run, arguments, message):
    with pytest.raises(InputError, match=message):
        kg.predict(run, **arguments)


@pytest.mark.parametrize("keep_known", [False, True])
@pytest.mark.parametrize("any_type", [False, True])
def test_open_queries_list_what_scoring_every_triple_would(run, keep_known, any_type):
    run = kg.load(run)
    run.predictor.block, graph = 7, run.graph
    every = kg.score(run, list(itertools.product(graph.entities, graph.relations, graph.entities)))
    train = pl.DataFrame(named(graph, "train"), ["head", "relation", "tail"], orient="row")
    for side in () if any_type else ("head", "tail"):
        every = every.join(train, on=[side, "relation"], how="semi")
    every = every.filter((pl.col("head") != pl.col("tail")) | any_type)
    every = every.filter(~pl.col("known") | keep_known).drop("verdict")
    every = every.sort("probability", descending=True, maintain_order=True)
    for query in ({"relation": "plus3"}, {"head": "n2", "tail": "n5"}, {"head": "n58", "tail": "n3"}):
        for top in (0, 1, 15):
            found = kg.predict(run, **query, top=top, keep_known=keep_known, any_type=any_type)
            assert found.drop("query", "rank").equals(every.filter(**query).slice(0, top or None))


def test_a_fact_has_one_probability_however_it_is_asked_for(run):
    asked = [("n2", "plus3", "?"), ("?", "plus3", "n9"), ("n2", "?", "n9")]
    found = kg.predict(run, queries=asked, top=0, any_type=True).filter(head="n2", relation="plus3", tail="n9")
    scored = kg.score(run, [("n2", "plus3", "n9")])
    assert found["probability"].to_list() == [scored["probability"].item()] * 3
    assert (found["score"] == scored["score"]).to_list() == [True, False, True]


def test_the_base_rate_scales_the_odds_and_nothing_is_certain(run):
    even, rare = (kg.predict(run, relation="plus1", top=0, base_rate=r)["probability"] for r in (0.5, 0.1))
    np.testing.assert_allclose(even / (1 - even), 9 * rare / (1 - rare))
    facts = len(kg.load(run).graph.valid)
    assert 1 / (facts + 2) < even.min() < even.max() < (facts + 1) / (facts + 2)


def test_absurd_facts_are_improbable_whatever_the_negatives(tmp_path):
    kg.train(EXAMPLES / "world.tsv", tmp_path, epochs=10)
    absurd = [("Europe", "city_in", "Hungary"), ("Peru", "borders", "Peru"), ("Chengdu", "speaks", "Asia")]
    for negatives in (None, kg.predict(tmp_path, relation="speaks", top=400)[200:]):
        scored = kg.score(tmp_path, [*absurd, ("Hungary", "borders", "Austria")], negatives=negatives)
        assert scored["verdict"].to_list() == [False, False, False, True]


@pytest.mark.parametrize("model", ["transe", "complex"])
def test_a_rare_relation_does_not_make_everything_true(model, tmp_path):
    kg.train([*kg.read(EXAMPLES / "world.tsv").rows(), ("Peru", "admires", "Chile")], tmp_path, model=model, epochs=10)
    pairs = np.random.default_rng(0).choice(kg.load(tmp_path).graph.entities, (300, 2))
    assert kg.score(tmp_path, [(a, "admires", b) for a, b in pairs])["verdict"].mean() < 0.05


def test_good_rows_are_answered_and_bad_ones_listed(run, cli, tmp_path):
    (tmp_path / "q.tsv").write_text("n1\tplus1\t?\nN2\tplus1\t?\nn3\t?\n?\tplus1\t?\nn1\t?\tn9\nn1\tplus1\t?\tx\n")
    outcome = cli("kg", "predict", run, "--queries", tmp_path / "q.tsv", "--top", 1, "--json")
    assert (outcome.code, [answer["query"] for answer in json.loads(outcome.out)]) == (2, [0, 4])
    for problem in ("2: Unknown entity 'N2'. Did you mean 'n2'", "3: there is no tail", "4: put ?", "6: 4 cells"):
        assert f"q.tsv, line {problem}" in outcome.err
    assert "assume that the graph lacks about 28" in outcome.err
    with pytest.raises(kg.BadRows) as raised:
        kg.score(run, [("n1", "plus1", "x"), ("n1", "plus1", "n2")])
    assert (len(raised.value.problems), raised.value.answers["known"].to_list()) == (1, [True])


def test_searches_past_the_limits_are_refused(run, monkeypatch):
    monkeypatch.setattr(search, "MAX_ANSWERS", 30)
    with pytest.raises(InputError, match="Lower `top`"):
        kg.predict(run, head="n1", relation="plus1", top=0)
    monkeypatch.setattr(search, "MAX_PAIRS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 pairs"):
        kg.predict(run, relation="plus1")


def test_names_stay_text_in_csv_and_exact_elsewhere(cli, tmp_path):
    facts = [("=1+1", "@r", "-2+x"), ("+x", "@r", '"é", 007'), ("NA", "@r", "-2")]
    kg.train(facts, tmp_path / "run", epochs=1)
    score = ("kg", "score", tmp_path / "run", write_facts(tmp_path / "facts.tsv", facts), "--out")
    for kind in ("csv", "tsv", "parquet", "json"):
        assert cli(*score, tmp_path / f"out.{kind}").code == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row[:3] for row in csv.reader(file)][1:3] == [["'=1+1", "'@r", "'-2+x"], ["'+x", "'@r", '"é", 007']]
    assert [tuple(line.split("\t")[:3]) for line in (tmp_path / "out.tsv").read_text().splitlines()[1:]] == facts
    for table in (pl.read_parquet(tmp_path / "out.parquet"), pl.read_json(tmp_path / "out.json")):
        assert table[:, :3].rows() == facts
    assert kg.score(tmp_path / "run", tmp_path / "out.csv")[:, :3].rows() == facts
    for taken in (tmp_path / "facts.tsv", tmp_path / "run" / "run.json"):
        assert "is an input" in cli(*score, taken).err


def test_a_gene_does_not_treat_a_disease_though_a_drug_without_such_a_fact_may(tmp_path):
    random = np.random.default_rng(0)
    facts = []
    for i in range(300):
        genes = random.choice(10, 3, replace=False) * 20 + i % 20
        facts += [(f"drug{i}", "targets", f"gene{gene}") for gene in genes]
        facts += [(f"drug{i}", "treats", f"disease{i % 20 + 20 * random.integers(2)}")]
    facts += [(f"gene{i}", "causes", f"disease{i % 20 + 20 * k}") for i in range(200) for k in (0, 1)]
    facts += [(f"drug{i}", "treats", f"disease{i % 20 + 20 * k}") for i in range(0, 300, 4) for k in (0, 1)]
    kg.train(facts, tmp_path)
    absurd = kg.score(tmp_path, [(f"gene{i}", "treats", f"disease{i % 20}") for i in range(200)])
    assert absurd["probability"].max() < 0.3
    assert not absurd["verdict"].any()
    held_out = [fact for fact in named(kg.load(tmp_path).graph, "test") if fact[1] == "treats"]
    assert kg.score(tmp_path, held_out)["probability"].median() > 0.7
