"""Every figure of `evaluate`, against naive versions."""

import contextlib
import itertools

import numpy as np
import polars as pl
import pytest
from graphs import learnable_facts, naive_ranks, named, random_graph, write_facts
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import EXAMPLES, records
from sklearn import metrics

from subspan import InputError, kg
from subspan.kg.graph.graph import SPLITS
from subspan.kg.ranking import ranks as ranker
from subspan.kg.ranking.kernels import SETTINGS
from subspan.kg.ranking.metrics import baseline_ranks
from subspan.runs import resumable


def naive_figures(facts, score, links, relations, sides):
    """Rank the test facts of some relations, by name and by the definitions."""
    known = {fact for split in SPLITS for fact in facts[split]}
    entities = sorted({name for h, _, t in known for name in (h, t)})
    above = set(links)
    for middle in {name for link in links for name in link}:
        above |= {(a, d) for a, b in above for c, d in above if b == c == middle}
    found = {}
    for (h, r, t), side in itertools.product(facts["test"], sides):
        made = {e: (e, r, t) if side == "head" else (h, r, e) for e in entities}
        truth, typed = h if side == "head" else t, {f[0 if side == "head" else 2] for f in facts["train"] if f[1] == r}
        scores = {e: score(made[e], side) for e in entities}
        for setting in SETTINGS if r in relations else ():
            competitors = [e for e in entities if e != truth and not ("filtered" in setting and made[e] in known)]
            competitors = [e for e in competitors if e in typed or "typed" not in setting]
            rank = 1 + sum((scores[e] > scores[truth]) + (scores[e] == scores[truth]) / 2 for e in competitors)
            best = max(competitors, key=scores.get, default=None)
            kind = "generalisation" if (truth, best) in above else "specialisation" if (best, truth) in above else "mis"
            for name in {side, "both" if len(sides) == 2 else side}:
                found.setdefault(setting, {}).setdefault(name, []).append((rank, kind if rank > 1 else ""))

    def summary(rows):
        ranks = np.array([rank for rank, _ in rows])
        figures = {"mrr": np.mean(1 / ranks), "mr": ranks.mean(), "queries": len(rows)}
        for error in ("generalisation", "specialisation", "misclassification"):
            figures[error] = np.mean([bool(kind) and error.startswith(kind) for _, kind in rows])
        return pytest.approx(figures | {f"hits@{k}": np.mean(ranks <= k) for k in (1, 3, 10)})

    return {setting: {side: summary(rows) for side, rows in own.items()} for setting, own in found.items()}


def interrupt_after(reports):
    calls = itertools.count()

    def on_progress(progress):
        if progress.label in ("Ranking", "Classifying") and next(calls) == reports:
            raise KeyboardInterrupt

    return on_progress


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    block=st.sampled_from([1, 2, 5, 128]),
    kernels=st.booleans(),
    side=st.sampled_from(["both", "both", "head", "tail"]),
    stops=st.lists(st.integers(0, 12), max_size=3),
)
def test_every_ranking_figure_is_the_naive_one(tmp_path_factory, seed, block, kernels, side, stops):
    random, graph = np.random.default_rng(seed), random_graph(seed, entities=10 + seed % 30, facts=90)
    facts, folder = {split: named(graph, split) for split in SPLITS}, tmp_path_factory.mktemp("run")
    kg.train(facts, folder, epochs=0, settings={"task": {"dim": 2, "kernels": kernels}})
    run = kg.load(folder)
    run.predictor.block = block
    for table in run.predictor.vectors.weights().values():  # small whole numbers make ties many, and exact
        table[:] = random.integers(-1, 2, table.shape)
    links = [tuple(pair) for pair in random.choice([*run.graph.entities, "absent"], (14, 2)).tolist()]
    entity = dict(zip(run.graph.entities, run.predictor.vectors.store.table, strict=True))
    relation = dict(
        zip(run.graph.relations, run.predictor.vectors.relations.reshape(2, -1, 2).swapaxes(0, 1), strict=False)
    )

    def score(fact, side):
        given, asked = (fact[2], fact[0]) if side == "head" else (fact[0], fact[2])
        return -abs(entity[given] + relation[fact[1]][int(side == "head")] - entity[asked]).sum()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranker, "_BLOCKS_PER_REPORT", 2)
        for reports in stops:
            with contextlib.suppress(KeyboardInterrupt):
                kg.evaluate(run, ontology=links, side=side, on_progress=interrupt_after(reports))
        report = kg.evaluate(run, ontology=links, side=side)

    def expected(relations):
        return naive_figures(facts, score, links, relations, ["head", "tail"] if side == "both" else [side])

    assert report["ranking"] == expected(graph.relations)
    assert set(report["relations"]) == {r for _, r, _ in facts["test"]}
    for name, own in report["relations"].items():
        assert own["ranking"] == expected([name])
        pairs = [(h, t) for split in SPLITS for h, r, t in facts[split] if r == name]
        many = [len(pairs) / len({pair[end] for pair in pairs}) >= 1.5 for end in (1, 0)]
        assert own["category"] == "-".join("1N"[flag] for flag in many)
    for name, own in report["categories"].items():
        assert own["ranking"] == expected([r for r, part in report["relations"].items() if part["category"] == name])


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    kg.train(EXAMPLES / "world.tsv", folder := tmp_path_factory.mktemp("world"), epochs=5)
    return folder


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_an_evaluation_continues_from_its_last_save(world, monkeypatch, failure):
    monkeypatch.setattr(ranker, "_BLOCKS_PER_REPORT", 1)
    unbroken, first, second = kg.evaluate(world), [], []
    if failure is RuntimeError:  # like a kill, this saves nothing on its way out
        monkeypatch.setattr(resumable, "_SECONDS_BETWEEN_SAVES", 0)

    def fail(progress):
        if progress.label == "Ranking":
            first.append(progress.done)
            raise failure

    with pytest.raises(failure):
        kg.evaluate(world, on_progress=fail)
    assert kg.evaluate(world, side="head")["ranking"]["raw"]["head"] == unbroken["ranking"]["raw"]["head"]
    resumed = kg.evaluate(world, on_progress=second.append)
    assert min(progress.done for progress in second if progress.label == "Ranking") > first[0]
    np.testing.assert_equal(resumed | {"rank_seconds": 0}, unbroken | {"rank_seconds": 0})
    assert not list(world.glob("evaluation*"))


def test_damaged_progress_is_ignored(world):
    with pytest.raises(KeyboardInterrupt):
        kg.evaluate(world, on_progress=interrupt_after(0))
    (saved,) = world.glob("evaluation*")
    saved.write_bytes(saved.read_bytes()[:-8])
    assert kg.evaluate(world)["ranking"]["raw"]["both"]["queries"] == 402


def test_classification_is_that_of_the_scored_facts(world, cli, tmp_path):
    graph = kg.load(world).graph
    false = kg.predict(world, queries=[(h, r, "?") for h, r, _ in named(graph, "valid")], top=2)[:, 2:5].unique()
    false = sorted(false.rows())
    valid, test = (write_facts(tmp_path / f"{i}.tsv", false[i::2]) for i in (0, 1))
    flags = "--negatives", valid, test, "--plot", tmp_path / "roc.png"
    report = cli("kg", "evaluate", world, *flags, "--json").json
    scored = kg.score(world, named(graph, "test") + false[1::2], negatives=valid)
    for own, rows in [(report, scored), (report["relations"]["speaks"], scored.filter(relation="speaks"))]:
        truth, verdict = rows["known"], rows["verdict"]
        expected = {
            name: getattr(metrics, f"{name}_score")(truth, verdict)
            for name in ("accuracy", "precision", "recall", "f1")
        }
        tenths = rows.group_by((pl.col("probability") * 10).floor().alias("tenth"))
        gaps = tenths.agg(gap=(pl.col("probability") - pl.col("known")).sum().abs())["gap"]
        expected |= {"auc": metrics.roc_auc_score(truth, rows["probability"]), "ece": gaps.sum() / rows.height}
        assert own["classification"] == pytest.approx(expected)
    assert (tmp_path / "roc.png").read_bytes().startswith(b"\x89PNG")
    assert str(valid) in cli("kg", "evaluate", world, *flags, "--by-relation").out


def test_other_test_facts_are_filtered_with_the_known_ones(world, caplog):
    best = kg.predict(world, head="Peru", relation="borders", top=3, any_type=True)
    assert kg.evaluate(world, test=best, side="tail")["ranking"]["filtered"]["tail"]["mrr"] == 1
    assert kg.evaluate(world, test=best[2:], side="tail")["ranking"]["filtered"]["tail"]["mr"] == 3
    assert kg.evaluate(world, relation="speaks")["ranking"] == kg.evaluate(world)["relations"]["speaks"]["ranking"]
    kg.evaluate(world, test=named(kg.load(world).graph, "train")[:2])
    assert "2 test fact(s) are also training facts" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"relation": "boarders"}, "Did you mean 'borders'"),
        ({"side": "tails"}, "Did you mean 'tail'"),
        ({"test": [("Peru", "borders", "Chili")]}, "Row 0 of the table: Unknown entity 'Chili'. Did you mean 'Chile'"),
        ({"negatives": "one.tsv"}, "Give two tables"),
        ({"plot": "roc.docx"}, "End it with one of: .png"),
    ],
)
def test_a_bad_call_is_explained(world, arguments, message):
    with pytest.raises(InputError, match=message):
        kg.evaluate(world, **arguments)


def test_accuracy_can_stop_a_run_and_choose_its_weights(tmp_path):
    stop = {"metric": "accuracy", "patience": 2, "every": 1}
    result = kg.train(EXAMPLES / "world.tsv", tmp_path, epochs=60, settings={"stop": stop})
    accuracy = [line["valid"]["accuracy"] for line in records(tmp_path, "epoch")]
    assert (result.reason, result.best_epoch, result.epochs) == ("patience", np.argmax(accuracy), result.best_epoch + 2)
    assert result.valid["accuracy"] == kg.load(tmp_path).calibration().accuracy > accuracy[0]


@pytest.mark.realdata
def test_dbpedia_lacks_one_class(real_data, tmp_path, caplog):
    data = real_data / "dbpedia15k"
    kg.train(data, tmp_path, epochs=1)
    files = {"ontology": data / "subclassof.txt", "equivalent": data / "equivalentClass.txt"}
    assert kg.evaluate(tmp_path, relation="rdf:type", **files)["ranking"]["raw"]["tail"]["generalisation"] > 0.1
    assert (
        "lacks 1 class(es), whose errors are misclassifications: <http://dbpedia.org/ontology/Member_of" in caplog.text
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_baseline_ranks_by_frequency(seed):
    graph = random_graph(seed, entities=12 + 9 * seed)
    _, relation, tail = graph.directed_train.ids()
    keys = graph.test.with_inverses()
    expected = naive_ranks(graph, keys, lambda _, r: np.bincount(tail[relation == r], minlength=len(graph.entities)))
    np.testing.assert_array_equal(baseline_ranks(graph, keys), expected[:, 2])


def test_entities_unseen_in_training_count_and_are_also_set_apart(tmp_path):
    facts = learnable_facts()
    kg.train({"train": facts[2:], "test": [*facts[:2], ("new", "plus1", "n0")]}, tmp_path, epochs=0)
    report = kg.evaluate(tmp_path)
    assert (report["ranking"]["filtered"]["both"]["queries"], report["seen_entities"]["queries"]) == (6, 4)
