"""Partitioned runs, against a naive count of their facts and against the same vectors in memory."""

import errno
import itertools
import json
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
from graphs import QUICK_BLEND, VARIANTS, family_facts, learnable_facts, make_task, random_graph, triples
from runs import EXAMPLES

from subspan import InputError, kg
from subspan.kg.graph import facts as packing
from subspan.kg.members.embeddings import tiled
from subspan.kg.members.embeddings.partitions import memory, update
from subspan.kg.members.embeddings.partitions.buckets import Buckets
from subspan.kg.members.embeddings.partitions.schedule import EpochPlan, Layout
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.store import Shards
from subspan.kg.ranking.kernels import RankCounts
from subspan.kg.ranking.ranks import rank_remaining
from subspan.runs import arrays

WORLD = EXAMPLES / "world.tsv"
FAMILIES = family_facts()
QUICK = {"partitions": 4, "epochs": 3}


@pytest.mark.parametrize(("partitions", "workers"), [(2, 1), (3, 1), (7, 1), (4, 2), (7, 2), (13, 3)])
def test_an_epoch_has_each_fact_once_and_no_two_workers_share_a_partition(partitions, workers):
    graph = random_graph(entities=300, facts=4000)
    layout = Layout.of(300, partitions)
    buckets = Buckets(graph, layout)
    plan = EpochPlan(layout, buckets.counts, workers, np.random.default_rng(0))
    seen = Counter()
    for phase in range(plan.phases):
        routes = [plan.visits(phase, worker) for worker in range(workers)]
        held = [{partition for visit in route for partition in visit.partitions} for route in routes]
        assert sum(map(len, held)) == len(set().union(*held))
        for pair, slots in itertools.chain(*routes):
            assert len(set(slots)) == 2 and max(slots) < min(3, partitions)
            entities = np.concatenate([layout.entities_of(shard) for shard in plan.shards_of(pair)])
            among, facts = buckets.among(plan.shards_of(pair), plan.cells(pair))
            seen.update((entities[h], r, entities[t]) for h, r, t in triples(facts))
            known = {(entities[h], r, entities[t]) for h, r, t in triples(among.train)}
            assert known == {fact for fact in triples(graph.train) if {fact[0], fact[2]} <= set(entities)}
    assert seen == Counter(triples(graph.train))


def test_partitions_are_dealt_afresh_and_most_are_fetched_for_two_buckets():
    layout = Layout.of(10**6, 16)
    counts = np.ones((layout.shards, layout.shards), np.int64)
    one, other = (EpochPlan(layout, counts, 1, np.random.default_rng(seed)) for seed in (0, 1))
    assert not {frozenset(shards) for shards in one.shards} & {frozenset(shards) for shards in other.shards}
    slots, fetched = {}, 0
    for visit in one.visits(0, 0):
        fetched += sum(slots.get(slot) != partition for partition, slot in zip(*visit, strict=True))
        slots.update(zip(visit.slots, visit.partitions, strict=True))
    assert fetched < 0.65 * 120


@pytest.mark.parametrize("variant", ["transe", "transr", "complex"])
def test_tiles_give_the_scores_and_ranks_of_memory(variant, tmp_path, monkeypatch):
    monkeypatch.setattr(tiled, "_MOST_ROWS", 5)
    graph = random_graph()
    whole = make_task(graph, VARIANTS[variant]).predictor
    table = whole.vectors.store.table
    table[10:14] = table[3]  # ties, in different tiles
    files = [tmp_path / f"{shard}.npy" for shard in range(4)]
    for shard, file in enumerate(files):
        arrays.write(file, table.take(np.arange(shard, 24, 4), 0, mode="clip"))
    on_disk = tiled.TiledPredictor(whole.vectors._replace(store=Shards.of(23, files)), graph.on_disk())
    facts = graph.test.with_inverses()
    found = []
    for predictor in (whole, on_disk):
        rank_remaining(predictor, facts, rank_counts := RankCounts.blank(len(facts), with_competitors=True))
        scores = predictor.scores(np.arange(9), np.full(9, 4), np.arange(22, 2, -1)).copy()
        claims = predictor.assess_claims(graph.test, predictor.fit_calibration(graph.valid, None, None))
        missing = predictor.with_logits(predictor.fit_logits(None)).assess(graph.test)
        found.append([*rank_counts, scores, claims.logits, missing.logits])
    np.testing.assert_equal(*found)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["transe", "transh", "transr", "transd", "distmult", "complex", "rotate"])
def test_every_model_learns_in_partitions(model, tmp_path):
    options = {"model": model, "epochs": 20, "settings": {"task.dim": 32, "stop.every": 20}}
    whole = kg.train(WORLD, tmp_path / "whole", **options)
    parted = kg.train(WORLD, tmp_path / "parted", partitions=3, **options)
    assert parted.test["mrr"] > 0.85 * whole.test["mrr"] > whole.baseline["mrr"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("parted")
    kg.train(FAMILIES, out, partitions=4, epochs=30, settings={"stop.every": 30})
    return out


def in_memory(run):
    trained = kg.load(run)
    vectors = trained.predictor.vectors
    whole = vectors.whole()
    whole = whole._replace(store=type(whole.store)(whole.store.count, np.array(whole.store.table)))
    trained.graph = trained.graph.in_memory()
    trained.predictor = VectorPredictor(whole, trained.graph)
    return trained


def test_every_answer_is_that_of_the_same_vectors_in_memory(run, tmp_path):
    def answers(trained):
        tables = [
            kg.predict(trained, head="a3", relation="lives_in", explain=True),
            kg.predict(trained, relation="married_to"),
            kg.predict(trained, head="new", relation="citizen_of", assume=[("new", "married_to", "b3")]),
            kg.suggest(trained, top=5),
            kg.score(trained, FAMILIES[:5]),
            kg.nearest(trained, "town1"),
        ]
        for kind in ("parquet", "tsv", "json"):
            kg.export(trained, tmp_path / f"v.{kind}")
        files = [
            pl.read_parquet(tmp_path / "v.parquet").rows(),
            *((tmp_path / f"v.{k}").read_text() for k in ("tsv", "json")),
        ]
        return [table.rows() for table in tables], kg.evaluate(trained) | {"rank_seconds": 0}, files

    np.testing.assert_equal(answers(kg.load(run)), answers(in_memory(run)))
    assert json.loads((run / "run.json").read_text())["format"] == 2
    with pytest.raises(InputError, match="Did you mean 'town1'"):
        kg.predict(run, head="twn1", relation="home_of")


def test_a_loaded_run_answers_from_any_working_folder(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    trained = kg.load(run.name)
    monkeypatch.chdir(run)
    assert kg.nearest(trained, "town1").equals(kg.nearest(run, "town1"))


def stop_at(step, or_later=False):
    def on_progress(progress):
        if progress.label == "Training" and (progress.done >= step if or_later else progress.done == step):
            raise KeyboardInterrupt

    return on_progress


@pytest.mark.parametrize(
    "more",
    [{}, {"optimizer.name": "adam", "gradient.clip_norm": 0.1}, {"task.kernels": False, "task.model": "transh"}],
    ids=["kernels", "adam", "autograd"],
)
def test_a_run_that_is_stopped_anywhere_ends_with_the_same_bits(more, tmp_path):
    options = {"partitions": 4, "epochs": 2, "settings": {"train.batch_size": 128, "task.dim": 8, **more}}
    unbroken = kg.train(FAMILIES, tmp_path / "unbroken", threads=1, **options)
    options["settings"]["train.checkpoint_every"] = 0
    for step in (2, 5, 6, 13):
        with pytest.raises(KeyboardInterrupt):
            kg.train(FAMILIES, tmp_path / "run", on_progress=stop_at(step), **options)
    assert kg.predict(tmp_path / "run", head="a1", relation="knows").height  # an unfinished run answers
    assert kg.train(FAMILIES, tmp_path / "run", **options).weights_sha256 == unbroken.weights_sha256
    assert kg.load(tmp_path / "run").weights_sha256 == unbroken.weights_sha256
    assert kg.train(FAMILIES, tmp_path / "run", **options).status == "already_finished"


def test_a_checkpoint_writes_only_what_changed_and_old_files_go(tmp_path):
    listings = []

    def look(progress):
        if progress.label == "Training":
            listings.append({path.name for path in (tmp_path / "arrays").iterdir()})

    layout = Layout.of(len(kg.read(FAMILIES)["head"].unique()), 8)
    kg.train(FAMILIES, tmp_path, partitions=8, epochs=1, settings={"train.checkpoint_every": 0}, on_progress=look)
    written = [len(later - earlier) for earlier, later in itertools.pairwise(listings)]
    assert 0 < max(written) <= 2 * 2 * layout.per_partition  # two partitions, and their state
    assert len(listings[-1]) < len(set().union(*listings)) / 2
    kg.train(FAMILIES, tmp_path, epochs=1, force=True)
    assert not list(tmp_path.glob("arrays/*")) and json.loads((tmp_path / "run.json").read_text())["format"] == 1


def test_a_full_disk_leaves_the_last_checkpoint_good(tmp_path, monkeypatch):
    options = {**QUICK, "settings": {"train.checkpoint_every": 0, "train.batch_size": 256}}
    unbroken = kg.train(FAMILIES, tmp_path / "unbroken", **options)
    write, calls = arrays.write, itertools.count()

    def half_written(path, array):
        write(path, array)
        if next(calls) > 80:
            path.write_bytes(path.read_bytes()[:200])
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(arrays, "write", half_written)
        kg.train(FAMILIES, tmp_path / "run", **options)
    assert max(path.name for path in (tmp_path / "run").glob("checkpoint-*")) > "checkpoint-000000001"
    assert kg.train(FAMILIES, tmp_path / "run", **options).weights_sha256 == unbroken.weights_sha256


def test_a_damaged_file_is_named_and_none_may_be_an_output(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    shard = kg.load(copy).predictor.vectors.store.files[3]
    with pytest.raises(InputError, match="is an input"):
        kg.export(copy, shard, format="npz", force=True)
    shard.write_bytes(shard.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match=f"{shard.name} is damaged"):
        kg.load(copy)


def test_a_run_that_does_not_fit_is_partitioned_and_resumes_so(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(memory, "_BYTES_PER_THREAD_ON_DISK", 0)
    monkeypatch.setattr(memory, "_LIBRARIES", 0)
    line = learnable_facts(3000)
    options = {"epochs": 0, "settings": {"task.dim": 1024, "train.batch_size": 64, "task.valid_facts": 9}}
    kg.train(line, tmp_path / "small", memory="14MB", threads=1, **options)
    count = kg.load(tmp_path / "small").settings.partitions
    assert count > 4
    assert kg.train(line, tmp_path / "small", memory="1GB", **options).status == "already_finished"
    command = "kg", "train", WORLD, "--out", tmp_path / "world", "--epochs", 0, "--set", "task.dim=4096"
    assert "Raise --memory" in cli(*command, "--memory", "1MB").err
    assert "with a unit" in cli(*command, "--memory", "2").err
    assert "at most 2 worker" in cli(*command, "--partitions", 4, "--workers", 3).err
    assert "task.memory" in cli(*command, "--memory", "plenty").err
    assert cli(*command, "--memory", "1GB").code == 0 and not list(tmp_path.glob("world/arrays/*"))


def test_wide_keys_take_partitions(tmp_path, monkeypatch, caplog):
    narrow = kg.train(FAMILIES, tmp_path / "narrow", **QUICK)
    graph = kg.load(tmp_path / "narrow").graph
    monkeypatch.setattr(packing, "_NARROW", len(graph.relations) * len(graph.entities) ** 2)
    with caplog.at_level("INFO"):
        wide = kg.train(FAMILIES, tmp_path / "wide", epochs=3)
    assert "in 4 partitions" in caplog.text
    assert (wide.weights_sha256, wide.test) == (narrow.weights_sha256, narrow.test)
    assert kg.predict(tmp_path / "wide", head="a1", relation="knows").height
    monkeypatch.setattr(update, "_FEWEST_ROWS", 1)
    later = kg.update(tmp_path / "wide", [("x", "knows", "a1")], out=tmp_path / "later", settings={"update.replay": 0})
    assert later.added["entities"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer.lazy": False}, "not lazy"),
        ({"gradient.accumulate": 2}, "gradient.accumulate"),
        ({"outer.rule": "subspace"}, "subspace"),
        ({"task.model": "auto"}, "Name a model"),
    ],
)
def test_what_needs_every_entity_at_once_is_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        kg.train(FAMILIES, tmp_path / "run", settings=settings, **QUICK)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("rows", [2**16, 1], ids=["all entities", "a few"])
def test_an_update_learns_the_new_and_keeps_the_old(rows, run, tmp_path, monkeypatch):
    monkeypatch.setattr(update, "_FEWEST_ROWS", rows)
    new = [("kid", "lives_in", "town2"), ("a1", "parent_of", "kid"), ("kid", "likes", "b2")]
    options = {"retract": FAMILIES[-1:], "epochs": 30}
    result = kg.update(run, new, out=tmp_path / "one", **options)
    assert result.added["entities"] == result.added["relations"] == result.retracted == 1
    assert result.after["old"]["mrr"] > 0.9 * result.before["old"]["mrr"]
    assert result.test["mrr"] == kg.evaluate(tmp_path / "one")["ranking"]["filtered"]["both"]["mrr"]
    assert kg.predict(tmp_path / "one", head="kid", relation="lives_in", keep_known=True)["tail"][0] == "town2"
    with pytest.raises(KeyboardInterrupt):
        kg.update(
            run, new, out=tmp_path / "two", on_progress=stop_at(3), settings={"train.checkpoint_every": 0}, **options
        )
    assert kg.update(run, new, out=tmp_path / "two", **options).weights_sha256 == result.weights_sha256
    assert kg.update(tmp_path / "one", [("pet", "likes", "kid")], out=tmp_path / "three").added["entities"] == 1


@pytest.mark.slow
def test_an_update_on_two_workers_resumes_exactly(run, tmp_path):
    options = {"workers": 2, "epochs": 3, "settings": {"update.replay": 300, "train.checkpoint_every": 0}}
    new = [("kid", "lives_in", "town2")]
    unbroken = kg.update(run, new, out=tmp_path / "one", **options)
    with pytest.raises(KeyboardInterrupt):
        kg.update(run, new, out=tmp_path / "two", on_progress=stop_at(9, or_later=True), **options)
    assert kg.update(run, new, out=tmp_path / "two", **options).weights_sha256 == unbroken.weights_sha256


@pytest.mark.slow
def test_a_blend_trains_answers_and_updates_from_disk(tmp_path):
    result = kg.train(FAMILIES, tmp_path / "run", model="blend", partitions=3, settings=QUICK_BLEND)
    assert result.test["mrr"] > 0.8
    trained = kg.load(tmp_path / "run")
    ensemble = trained.answering("all").ensemble
    assert all(map(arrays.is_mapped, (ensemble.evidence.adjacency.tails, ensemble.lead.vectors.store.table)))
    assert kg.evaluate(trained)["ranking"]["filtered"]["both"]["mrr"] == result.test["mrr"]
    kg.update(trained, [("kid", "lives_in", "town2")], out=tmp_path / "later")
    shutil.rmtree(tmp_path / "run")
    best = kg.predict(tmp_path / "later", head="kid", relation="citizen_of", explain=True).row(0, named=True)
    assert best["tail"] == "country2" and "town2" in best["reason"]
