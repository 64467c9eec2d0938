"""`update`: new facts are learned, old ones kept and retracted ones lost, and the earlier run stays whole."""

import itertools
import shutil
import signal

import numpy as np
import pytest
import torch
from graphs import VARIANTS, learnable_facts, named, triples, write_facts
from runs import EXAMPLES

from subspan import InputError, RunError, kg
from subspan.engine.settings import TrainSettings
from subspan.kg.families.plan import origin_of
from subspan.kg.graph.change import grow
from subspan.kg.graph.graph import SPLITS
from subspan.kg.io.read import read_facts
from subspan.kg.members.embeddings.sampling import Sampler
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.update.replay import replay
from subspan.runs.folder import RunFolder

every_model = pytest.mark.parametrize("model", VARIANTS.values(), ids=VARIANTS)
OLD = learnable_facts()
NEW = sorted(set(learnable_facts(70)) - set(OLD)) + [(f"n{i}", "minus4", f"n{i - 4}") for i in range(4, 70)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    kg.train(OLD, folder := tmp_path_factory.mktemp("old"), epochs=30)
    return folder


@every_model
@pytest.mark.parametrize("inverses", ["own", "tied"])
def test_old_scores_and_optimizer_state_carry_over_exactly(model, inverses, tmp_path):
    kg.train(OLD, tmp_path / "a", epochs=2, settings={"task": {**model, "dim": 16, "inverses": inverses}})
    result = kg.update(tmp_path / "a", NEW, out=tmp_path / "b", epochs=0)
    old, new = kg.load(tmp_path / "a"), kg.load(tmp_path / "b")
    assert new.graph.entities[:60] == list(old.graph.entities)
    assert list(new.graph.relations) == [*old.graph.relations, "minus4"]
    assert result.added == {"entities": 10, "relations": 1, "train": len(NEW), "valid": 0, "test": 0}
    assert result.moved["max"] == 0
    queries = [(h, r, "?") for h, r, _ in OLD[::20]] + [("?", r, t) for _, r, t in OLD[::20]]
    before, after = (kg.predict(own, queries=queries, top=0, any_type=True) for own in (old, new))
    both = before.join(after, on=["query", "head", "relation", "tail"])
    assert both.height == before.height
    assert (both["score"] == both["score_right"]).all()
    states = [RunFolder(tmp_path / name).load_checkpoint()["updater"]["rule"] for name in "ab"]
    rows = {"entities": range(60), "relations": [0, 1, 2, 3, 4, 6, 7, 8, 9, 10] if inverses == "own" else range(5)}
    for name, state in states[0].items():
        assert torch.equal(states[1][name]["sum"][list(rows.get(name, rows["relations"]))], state["sum"])


@pytest.mark.slow
@every_model
def test_an_update_learns_and_unlearns_and_resumes_exactly(model, tmp_path):
    first = kg.train(OLD, tmp_path / "a", epochs=30, settings={"task": {**model, "dim": 32}})
    untouched, gone = contents(tmp_path / "a"), named(kg.load(tmp_path / "a").graph, "train")[::25]
    arguments = {"retract": gone, "epochs": 20, "settings": {"train.checkpoint_every": 1}}
    unbroken = kg.update(tmp_path / "a", NEW, out=tmp_path / "b", **arguments)
    kg.update(tmp_path / "a", NEW, out=tmp_path / "kept", epochs=20)
    # The other facts imply these, so they may still rank first.
    assert kg.score(tmp_path / "b", gone)["score"].mean() < kg.score(tmp_path / "kept", gone)["score"].mean()
    assert kg.evaluate(tmp_path / "b", test=NEW)["ranking"]["filtered"]["both"]["mr"] < 8 + first.test["mr"]

    def interrupt(progress):
        if progress.label == "Training" and next(calls) in (0, 4, 30):
            signal.raise_signal(signal.SIGINT)

    calls = itertools.count()
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            kg.update(tmp_path / "a", NEW, out=tmp_path / "c", on_progress=interrupt, **arguments)
    resumed = kg.update(tmp_path / "a", NEW, out=tmp_path / "c", threads=1, **arguments)
    assert (resumed.weights_sha256, resumed.after) == (unbroken.weights_sha256, unbroken.after)
    assert contents(tmp_path / "a") == untouched


def test_the_same_batch_twice_changes_nothing(run, cli, tmp_path):
    new, gone = write_facts(tmp_path / "new.tsv", NEW), write_facts(tmp_path / "gone.tsv", OLD[:1])
    first = cli("kg", "update", run, new, "--retract", gone, "--out", tmp_path / "b", "--json").json
    again = cli("kg", "update", run, new, "--retract", gone, "--out", tmp_path / "b", "--json").json
    assert again == first | {"status": "already_finished"}
    twice = cli("kg", "update", tmp_path / "b", new, "--retract", gone, "--out", tmp_path / "c", "--epochs", 3)
    assert "Added: 0 entities, 0 relations, 0 train, 0 valid, 0 test. Retracted: 0." in twice.out
    b, c = (kg.load(tmp_path / name) for name in "bc")
    assert (b.weights_sha256, b.graph.fingerprint()) == (c.weights_sha256, c.graph.fingerprint())
    assert "holds a different run" in cli("kg", "update", run, new, "--out", tmp_path / "b").err


@pytest.mark.parametrize("share", [0, 1])
def test_retracted_facts_are_neither_known_nor_filtered(run, tmp_path, share):
    gone = [fact for split in SPLITS for fact in named(kg.load(run).graph, split)[::25]]
    result = kg.update(run, gone[:1], retract=gone, out=tmp_path, settings={"update.replay": share})
    graph = kg.load(tmp_path).graph
    assert {fact for split in SPLITS for fact in named(graph, split)} == set(OLD) - set(gone)
    assert not kg.score(tmp_path, gone)["known"].any()
    assert gone[0] in kg.predict(tmp_path, head=gone[0][0], relation=gone[0][1], top=0, any_type=True)[:, 2:5].rows()
    assert (result.retracted, result.after["old"]["queries"]) == (len(gone), result.before["old"]["queries"])
    assert result.after["retracted"]["mr"] > result.before["retracted"]["mr"]


def test_replay_reaches_all_but_the_retracted_and_negatives_follow_the_answers(run):
    old = kg.load(run).graph
    change = grow(old, read_facts([(f"n{i}", "near", f"x{i % 3}") for i in range(9)], {})[0], old.train[:1].index())
    task = GraphSettings(negatives=500)
    sampler = Sampler(change.graph, task, TrainSettings(), torch.device("cpu"), replay(change, 40, seed=0))
    batches = [batch for epoch in range(300) for batch in sampler.batches(epoch, 0)]
    facts = torch.cat([chunk[:n] for batch in batches for chunk, n in zip(batch.facts, batch.sizes, strict=True)])
    assert set(map(tuple, facts.tolist())) == set(triples(change.graph.directed_train))
    rates = np.bincount(facts[:, 2]) / np.bincount(change.graph.directed_train.tail)
    drawn = np.bincount(torch.cat([batch.negatives for batch in batches]).ravel())
    np.testing.assert_allclose(drawn / drawn.sum(), rates / rates.sum(), rtol=0.08)


def test_a_new_entity_starts_at_the_mean_of_head_plus_relation(run, tmp_path):
    kg.update(run, [("n1", "plus1", "x"), ("x", "plus2", "n9"), ("x", "plus3", "y")], out=tmp_path, epochs=0)
    kg.export(tmp_path, tmp_path / "v.npz")
    saved = np.load(tmp_path / "v.npz")
    entity = dict(zip(saved["entities"], saved["ent_embeddings"], strict=True))
    expected = (entity["n1"] + saved["rel_embeddings"][0] + entity["n9"] + saved["inverse_rel_embeddings"][1]) / 2
    np.testing.assert_allclose(entity["x"], expected, atol=1e-6)


@pytest.mark.slow
def test_the_report_agrees_with_evaluate_and_replay_keeps_old_facts(tmp_path):
    kg.split(EXAMPLES / "world.tsv", tmp_path / "d", batches=2, valid=0.1, test=0.1)
    kg.train(tmp_path / "d/0", tmp_path / "a", model="complex", epochs=20)
    result = kg.update(tmp_path / "a", tmp_path / "d/1", out=tmp_path / "b")
    for part, number in (("old", 0), ("new", 1)):
        report = kg.evaluate(tmp_path / "b", test=tmp_path / f"d/{number}/test.tsv")
        assert result.after[part] == pytest.approx(report["ranking"]["filtered"]["both"])
    assert result.test == kg.evaluate(tmp_path / "b")["ranking"]["filtered"]["both"]
    assert result.after["new"]["mrr"] > result.before["new"]["mrr"]
    without = kg.update(tmp_path / "a", tmp_path / "d/1", out=tmp_path / "c", settings={"update.replay": 0})
    assert result.test["mrr"] > without.test["mrr"]
    old, new = (torch.from_numpy(kg.load(tmp_path / name).predictor.vectors.store.table) for name in "ab")
    assert result.moved["mean"] == pytest.approx((new[: len(old)] - old).norm(dim=1).mean() / old.norm(dim=1).mean())
    assert origin_of(RunFolder(tmp_path / "b"), {})["train"] == origin_of(RunFolder(tmp_path / "a"), {})["train"]


def test_one_large_file_is_split_with_its_new_names_left_in_training(run, tmp_path):
    added = kg.update(run, learnable_facts(160), out=tmp_path, epochs=0).added
    assert added == {"entities": 100, "relations": 0, "train": 400, "valid": 50, "test": 50}
    graph = kg.load(tmp_path).graph
    assert graph.is_seen(graph.facts).all()


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "torch.optim.RAdam"])
def test_other_optimizers_and_a_run_without_checkpoints(optimizer, tmp_path, caplog):
    kg.train(OLD, tmp_path / "a", preset="openke", epochs=1, settings={"optimizer.name": optimizer})
    kept = kg.update(tmp_path / "a", NEW, out=tmp_path / "b", epochs=2)
    for path in (tmp_path / "a").glob("checkpoint*"):
        path.unlink()
    lost = kg.update(tmp_path / "a", NEW, out=tmp_path / "c", epochs=2)
    assert (kept.weights_sha256 == lost.weights_sha256) == (optimizer == "sgd")
    assert "no whole checkpoint" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, InputError, "Give new facts"),
        ({"new": NEW, "settings": {"task.dim": 8}}, InputError, "cannot change task.dim"),
        ({"retract": [("N1", "plus1", "n2")]}, InputError, "Did you mean 'n1'"),
        ({"retract": OLD}, InputError, "No training fact would be left"),
        ({"new": NEW, "settings": {"optimizer": {"name": "sgd", "lr": 1e12}}}, RunError, "diverged"),
    ],
)
def test_a_failed_update_leaves_the_earlier_run_whole(run, tmp_path, arguments, error, message):
    untouched = contents(shutil.copytree(run, tmp_path / "a"))
    with pytest.raises(error, match=message):
        kg.update(tmp_path / "a", out=tmp_path / "b", **arguments)
    with pytest.raises(InputError, match="stays as it is"):
        kg.update(tmp_path / "a", NEW, out=tmp_path / "a/../a", force=True)
    assert contents(tmp_path / "a") == untouched


def test_the_report_ranks_a_sample_in_which_new_facts_are_not_lost(tmp_path):
    facts = learnable_facts(200)
    kg.train({"train": facts[::2], "test": facts[1::2]}, tmp_path / "a", epochs=1)
    new = {"train": [("x", "plus1", "n1")], "test": [("x", "plus2", "n2")]}
    some, every = (
        kg.update(tmp_path / "a", new, out=tmp_path / str(count), settings={"update.test_facts": count})
        for count in (40, 0)
    )
    assert (some.test["queries"], some.baseline["queries"], some.before["old"]["queries"]) == (80, 80, 80)
    assert (some.before["new"], some.after["new"]) == (every.before["new"], every.after["new"])
    assert every.test == kg.evaluate(tmp_path / "40")["ranking"]["filtered"]["both"]
