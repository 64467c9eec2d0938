"""`kg.train`: presets, precedence and limits."""

import json

import pytest
from graphs import learnable_facts, random_graph
from runs import EXAMPLES, snapshot

from subspan import InputError, RunError, kg
from subspan.kg.members.embeddings import presets
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.settings import PRESETS
from subspan.kg.members.embeddings.specs import SPECS
from subspan.optim.catalogue import NAMED
from subspan.runs.settings import merge


def settings_of(run):
    return json.loads((run / "run.json").read_text())["settings"]


@pytest.mark.slow
@pytest.mark.parametrize("model", sorted(SPECS.keys() - {"toy"}))
def test_the_default_recipe_learns_a_small_real_graph(model, tmp_path):
    result = kg.train(EXAMPLES / "world.tsv", tmp_path, model=model, epochs=20)
    assert result.test["mrr"] > 1.5 * result.baseline["mrr"]


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", NAMED)
@pytest.mark.parametrize("model", ["transe", "complex"])
def test_every_optimizer_learns_at_the_rate_it_is_given(model, optimizer, tmp_path):
    settings = {"optimizer.name": optimizer, "gradient.clip_norm": 100}
    result = kg.train(EXAMPLES / "world.tsv", tmp_path, model=model, settings=settings, epochs=10)
    assert result.test["mrr"] > result.baseline["mrr"]


def test_more_epochs_after_the_rate_has_reached_zero_get_a_warning(tmp_path, caplog):
    kg.train(learnable_facts(), tmp_path, epochs=0)
    assert kg.train(learnable_facts(), tmp_path, epochs=8).best_epoch > 1
    assert "rate of zero" not in caplog.text
    kg.train(learnable_facts(), tmp_path, epochs=9)
    assert "rate of zero" in caplog.text


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("model", SPECS)
def test_every_recipe_is_valid_for_a_graph_of_any_size(model, preset):
    for entities, facts in [(2, 1), (23, 220), (10**5, 10**5)]:
        recipe = presets.defaults(preset, model, random_graph(0, entities, 3, facts + 1))
        assert GraphRunSettings.parse(recipe).task.model == model


def test_the_openke_preset_is_the_classic_recipe(tmp_path):
    result = kg.train(learnable_facts(), tmp_path, preset="openke", epochs=40)
    classic = {"loss": "margin", "normalize": True, "norm": 1, "inverses": "tied", "chunk": 1, "filter_negatives": True}
    assert classic.items() <= settings_of(tmp_path)["task"].items()
    assert result.test["mr"] < 10


def test_flags_win_over_the_file_which_wins_over_the_preset(tmp_path):
    (tmp_path / "config.toml").write_text("[task]\ndim = 5\nnegatives = 3\n[train]\nepochs = 9\nseed = 4")
    run = tmp_path / "run"
    kg.train(learnable_facts(), run, config=tmp_path / "config.toml", settings={"task.negatives": 2}, epochs=1)
    task, train = settings_of(run)["task"], settings_of(run)["train"]
    assert (task["dim"], task["negatives"], train["epochs"], train["seed"]) == (5, 2, 1, 4)


def test_a_run_keeps_its_recipe_when_the_presets_change(tmp_path, monkeypatch):
    kg.train(learnable_facts(), tmp_path, epochs=1)
    monkeypatch.setattr(presets, "defaults", lambda *what, usual=presets.defaults: merge(usual(*what), {"task.dim": 3}))
    assert kg.train(learnable_facts(), tmp_path, epochs=2).epochs == 2
    kg.train(learnable_facts(), tmp_path, epochs=1, force=True)
    assert settings_of(tmp_path)["task"]["dim"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": learnable_facts()[1:]}, "data.train was"),
        ({"settings": {"train.lr": 1}}, "Did you mean 'optimizer.lr'"),
        ({"seed": 1}, "train.seed was 0 and is now 1"),
        ({"model": "transh"}, "run: task.model was 'transe' and is now 'transh'. Choose"),
        ({"model": "transf", "force": True}, "Did you mean"),
        ({"settings": {"task.dims": 3}, "force": True}, "Unknown setting 'task.dims'. Did you mean 'dim'"),
        ({"settings": {"task.relation_dim": 3}, "force": True}, "no effect on transe"),
        (
            {"model": "transr", "settings": {"task.dim": 2**14, "task.chunk": 1}, "force": True},
            r"needs about [\d,.]+ GB",
        ),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_run_untouched(change, message, tmp_path):
    kg.train(learnable_facts(), tmp_path, epochs=1)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=message):
        kg.train(**{"data": learnable_facts(), "out": tmp_path} | change)
    assert snapshot(tmp_path) == before


def test_a_huge_rate_is_a_clear_stop_and_the_last_good_weights_still_answer(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        kg.train(learnable_facts(), tmp_path, settings={"optimizer.lr": 1e30})
    assert kg.predict(tmp_path, head="n1", relation="plus1").height == 10


def test_a_model_that_does_not_beat_counting_says_so(tmp_path, caplog):
    kg.train(EXAMPLES / "world.tsv", tmp_path, epochs=0)
    assert "does not beat ranking by frequency" in caplog.text


def test_a_graph_too_small_to_hold_anything_out_still_trains(tmp_path):
    result = kg.train([("a", "r", "b"), ("b", "r", "c")], tmp_path)
    assert (result.reason, result.test) == ("epochs", {})
    assert kg.predict(tmp_path, head="a", relation="r", keep_known=True)["tail"][0] == "b"


@pytest.mark.realdata
def test_the_defaults_reach_their_published_accuracy(real_data, tmp_path):
    result = kg.train(real_data / "fb15k-237", tmp_path)
    assert result.test["mrr"] >= 0.315
    assert result.test["hits@10"] >= 0.495
    assert result.test["queries"] == 2 * 20_466


def test_openkes_zero_leaves_batches_and_the_relations_width_to_be_chosen(tmp_path):
    options = {"model": "transr", "preset": "openke", "epochs": 0}
    zeros = {"train.batches": 0, "task.relation_dim": 0}
    kg.train(learnable_facts(), tmp_path, **options)
    assert kg.train(learnable_facts(), tmp_path, settings=zeros, **options).status == "already_finished"
