"""`kg complete` on local workers, and resuming it."""

import shutil

import pytest
from graphs import QUICK_BLEND, family_facts

from subspan import InputError, kg

# How the labels of each stage's progress begin, in the order of the stages.
STAGES = [
    "Member complex",
    "Mining rules",
    "Computing features",
    "Fold 1, complex",
    "Fold 1, mining rules",
    "Fold 1, computing features",
    "Reranker",
    "Test",
    "Trial",
    "Searching",
    "Explaining",
]


def complete(run, **options):
    return kg.complete(family_facts(), run=run, settings=QUICK_BLEND, **options)


def stages_until(last, run, **options):
    """Run the command, and interrupt it in the stage `last`. Return the stages that it worked on."""
    seen = set()

    def interrupt(progress):
        seen.update(filter(progress.label.startswith, STAGES))
        if last in seen:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        complete(run, on_progress=interrupt, **options)
    return seen


def test_each_stage_resumes_and_none_that_was_finished_is_repeated(tmp_path):
    for place, stage in enumerate(STAGES):
        assert not stages_until(stage, tmp_path / "broken") & {*STAGES[: max(place - 1, 0)]}, stage
    assert complete(tmp_path / "broken").equals(complete(tmp_path / "whole"))


def test_two_workers_resume_and_find_what_one_finds_with_their_model(tmp_path):
    stages_until("Fold 1, mining rules", tmp_path, workers=2)
    labels = []
    table = complete(tmp_path, workers=2, on_progress=lambda progress: labels.append(progress.label))
    assert "Searching" in labels and not {"Mining rules", "Computing features"} & {*labels}
    shutil.rmtree(tmp_path / "lists")  # or the workers' search would only be read back
    assert table.height and table.equals(complete(tmp_path))


def test_several_machines_need_a_folder(monkeypatch):
    with pytest.raises(InputError, match="Give `run` a folder"):
        complete(None, spark="yarn")
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="a temporary folder will not do"):
        complete(None)
