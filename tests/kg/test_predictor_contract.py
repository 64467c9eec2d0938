"""What every kind of predictor owes its user: vectors, rules and their blend."""

import json
import shutil
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from graphs import QUICK_BLEND, family_facts, named

import subspan
from subspan import kg
from subspan.kg.ranking.ranks import filtered_ranks
from subspan.runtime import machine

pytestmark = pytest.mark.slow
FACT = ["head", "relation", "tail"]


def is_blend(run):
    return run.settings.model != "complex"


@pytest.fixture(scope="module", params=["complex", "rules", "blend"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def trained(model, tmp_path_factory):
    out = tmp_path_factory.mktemp(model)
    settings = {"train.epochs": 10, "task.dim": 16} if model == "complex" else QUICK_BLEND
    result = kg.train(family_facts(), out, model=model, settings=settings)
    return kg.load(out), result


@pytest.fixture
def run(trained):
    return trained[0]


def test_it_beats_counting_and_evaluate_agrees_with_training(trained):
    run, result = trained
    assert result.test["mrr"] > result.baseline["mrr"] + 0.15
    report = kg.evaluate(run)
    assert report["ranking"]["filtered"]["both"] == result.test
    assert report["classification"]["auc"] > 0.7
    assert run.weights_sha256 == result.weights_sha256


def test_ranks_recomputed_from_predict_give_the_reported_mrr(trained):
    run, result = trained
    test, known = named(run.graph, "test"), set(named(run.graph, "facts"))
    queries = [query for h, r, t in test for query in [(h, r, "?"), ("?", r, t)]]
    table = kg.predict(run, queries=queries, top=0, keep_known=True, any_type=True, evidence="train")
    ranks = []
    for (number,), rows in table.group_by("query"):
        scores = dict(zip(rows.select(FACT).rows(), rows["score"], strict=True))
        assert len(scores) == len(run.graph.entities)
        own = scores[test[number // 2]]
        ranks.append(1 + sum((s > own) + (s == own) / 2 for fact, s in scores.items() if fact not in known))
        assert rows["score"].is_sorted(descending=True)
        assert rows["probability"].is_between(0, 1).all()
    assert np.mean(1 / np.array(ranks)) == pytest.approx(result.test["mrr"], abs=1e-12)


def test_nothing_depends_on_blocks_or_threads(run):
    found = []
    facts = run.graph.facts.with_inverses()
    for block, threads in ((128, 1), (3, 3)):
        predictor = run.undecided("train").with_known(run.graph)
        predictor.block = block
        with machine.using_threads(threads):
            found.append([filtered_ranks(predictor, facts).tolist(), predictor.assess(run.graph.test).logits.tolist()])
    assert found[0] == found[1]
    # Other limits, so that the second search is not the first one's, kept.
    assert kg.suggest(run, threads=1, max_queries=10**6).equals(kg.suggest(run, threads=3, max_queries=0))


def test_suggestions_are_new_sorted_and_agree_with_score_and_explain(run):
    table = kg.suggest(run, top=40)
    facts = table.select(FACT).rows()
    assert table.columns == [*FACT, "probability", "reason", "implied"]
    assert len(set(facts)) == 40
    assert not set(facts) & set(named(run.graph, "facts"))
    assert all(head != tail for head, _, tail in facts)
    assert table["probability"].is_sorted(descending=True)
    assert kg.score(run, facts)["probability"].to_list() == pytest.approx(table["probability"].to_list())
    assert kg.explain(run, **table.select(FACT).row(7, named=True))["probability"] == table["probability"][7]
    assert kg.suggest(run, top=5).equals(table[:5])
    bar = table["probability"][20]
    assert kg.suggest(run, top=0, min_probability=bar).equals(table.filter(pl.col("probability") >= bar))
    head, relation, _ = facts[0]
    assert kg.suggest(run, top=3, head=head)["head"].to_list() == [head] * 3
    assert set(kg.suggest(run, relation=[relation, "knows"])["relation"]) <= {relation, "knows"}


def test_a_bounded_search_says_what_share_it_took(run, caplog):
    with caplog.at_level("INFO", "subspan"):
        assert kg.suggest(run, max_queries=5, top=3).height == 3
    assert "Searched the 5 most promising of" in caplog.text


@pytest.mark.parametrize("evidence", ["all", "train"])
def test_every_fact_in_an_explanation_is_in_the_graph(run, evidence):
    known = set(named(run.graph, "facts" if evidence == "all" else "train"))
    counted = set(kg.rules(run, top=0).drop("relation").rows()) if is_blend(run) else set()
    kinds = defaultdict(int)
    for fact in [*named(run.graph, "test"), ("a1", "lives_in", "country0"), ("c1_0", "parent_of", "a1")]:
        found = kg.explain(run, **dict(zip(FACT, fact, strict=True)), evidence=evidence)
        json.dumps(found)
        cited = [each["fact"] for each in found["similar"] + found["conflicts"]]
        for path in found["paths"]:
            cited += path["facts"]
            assert evidence == "train" or (path["rule"], path["confidence"], path["support"]) in counted
            assert fact[0] in path["facts"][0]
            assert fact[2] in path["facts"][-1]
        assert set(map(tuple, cited)) <= known - {fact}
        for kind in ("paths", "similar", "conflicts"):
            kinds[kind] += len(found[kind])
    assert {kind for kind, count in kinds.items() if count} == {"similar", "conflicts", *["paths"] * is_blend(run)}


def test_a_reason_names_facts_of_the_graph(run):
    known = {" ".join(fact) for fact in named(run.graph, "facts")}
    table = kg.predict(run, queries=[("a3", "knows", "?"), ("?", "lives_in", "town1")], explain=True)
    for reason in [*table["reason"], *kg.suggest(run, top=30)["reason"]]:
        if "no similar entity" not in reason:
            assert set(reason.rpartition(": ")[2].partition(" (")[0].split("; ")) <= known


def test_no_self_link_is_listed_where_the_relation_has_none(run):
    for asked in ({"head": "a1"}, {"tail": "a1"}, {}):
        table = kg.predict(run, relation="married_to", top=0, **asked)
        assert table.height > 10
        assert (table["head"] != table["tail"]).all()
    assert kg.predict(run, head="a1", tail="a1").is_empty()
    assert "a1" in kg.predict(run, head="a1", relation="married_to", top=0, any_type=True)["tail"]


def test_a_fact_about_another_kind_of_entity_is_improbable(run):
    absurd = [(f"town{i}", "lives_in", f"town{i + 1}") for i in range(8)] + [("a1", "in_country", "country1")]
    scored = kg.score(run, absurd)
    assert scored["probability"].max() < 0.3
    assert not scored["verdict"].any()


def test_negatives_and_a_base_rate_change_the_probabilities_and_keep_their_order(run):
    facts = named(run.graph, "test")
    low, high = (kg.score(run, facts, base_rate=rate, evidence="train")["probability"] for rate in (0.01, 0.9))
    assert (low < high).all()
    assert low.rank("min").equals(high.rank("min"))
    negatives = [(f"a{i}", "married_to", f"b{i + 1}") for i in range(30)]
    assert kg.score(run, negatives, negatives=negatives)["probability"].mean() < 0.3


@pytest.mark.parametrize("kind", ["parquet", "tsv", "npz", "json"])
def test_export_writes_what_the_model_has(run, model, kind, tmp_path):
    files = kg.export(run, tmp_path / f"out.{kind}")["files"]
    assert ("ent_embeddings" in files, "rules" in files) == (model != "rules", model != "complex")
    assert {path.name for path in tmp_path.iterdir()} == set(files.values())
    if kind == "parquet" and is_blend(run):
        assert pl.read_parquet(tmp_path / files["rules"]).equals(kg.rules(run, top=0))
    assert kg.nearest(run, "town1", top=3).height == 3


def test_an_update_takes_in_new_names_and_retractions(run, tmp_path):
    new = [("zoe", "married_to", "max"), ("zoe", "lives_in", "town2"), ("max", "likes", "zoe")]
    gone = named(run.graph, "train")[0]
    result = kg.update(run, new, retract=[gone], out=tmp_path / "next")
    assert (result.added["entities"], result.added["relations"], result.retracted) == (2, 1, 1)
    assert result.after["old"]["mrr"] > 0.8 * result.before["old"]["mrr"]
    assert not kg.score(tmp_path / "next", [gone])["known"][0]
    if is_blend(run):
        assert kg.predict(tmp_path / "next", head="zoe", relation="citizen_of")["tail"][0] == "country2"
    again = kg.update(run, new, retract=[gone], out=tmp_path / "next")
    assert (again.status, again.weights_sha256) == ("already_finished", result.weights_sha256)
    assert kg.update(tmp_path / "next", [("max", "knows", "b1")], out=tmp_path / "later").added["train"] == 1


def test_the_audit_finds_planted_errors(model, tmp_path):
    facts = family_facts()
    planted = [(f"a{i}", "parent_of", f"c{i + 20}_0") for i in range(4)]
    settings = {"train.epochs": 40, "task.dim": 32} | ({} if model == "complex" else {"blend.folds": 0})
    kg.train(facts + planted, tmp_path, model=model, settings=settings)
    doubtful = kg.audit(tmp_path, top=0, folds=3).select(FACT).rows()
    assert np.median([doubtful.index(fact) for fact in planted]) < len(facts) / 5


def test_it_has_a_report_and_answers_without_torch_from_a_moved_folder(run, spawn, tmp_path):
    moved = shutil.copytree(run.folder.path, tmp_path / "moved", ignore=shutil.ignore_patterns("stages"))
    assert "valid.mrr" in subspan.curves(moved)["metric"]
    subspan.report(moved, tmp_path / "report.html")
    process = spawn("kg", "suggest", moved, "--top", 5, "--json", PYTHONPROFILEIMPORTTIME="1")
    out, err = process.communicate()
    assert json.loads(out) == kg.suggest(run, top=5).to_dicts()
    assert {line.rpartition("|")[2].strip() for line in err.splitlines()} & {"numpy", "torch"} == {"numpy"}


def test_the_pages_about_one_entity_make_up_its_list(run):
    about = {"head": "town1", "tail": "town1"}
    pages = [run.suggest(top=60, offset=offset, **about).rows() for offset in (0, 60, 120)]
    assert [row for page in pages for row in page] == run.suggest(top=180, **about).rows()
