"""`--model auto`."""

import pytest
from graphs import learnable_facts

from subspan import InputError, kg
from subspan.kg.families.plan import origin_of
from subspan.optim.schedule import Schedule, ScheduleSettings
from subspan.runs.folder import RunFolder


def test_it_finds_that_translations_cannot_be_symmetric_and_resumes_its_choice(cli, tmp_path):
    pairs = [(f"a{i}", relation, f"b{(i * step) % 150}") for i in range(150) for relation, step in (("r", 1), ("s", 7))]
    facts, settings = pairs + [(t, r, h) for h, r, t in pairs], {"task": {"dim": 32, "inverses": "tied"}}
    arguments = {"model": "auto", "budget": 1000, "epochs": 40, "settings": settings}

    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kg.train(facts, tmp_path / "a", on_epoch=interrupt, **arguments)
    labels = set()
    result = kg.train(facts, tmp_path / "a", on_progress=lambda progress: labels.add(progress.label), **arguments)
    trials = result.choice["trials"]
    assert not [label for label in labels if "Trying" in label]
    assert trials[result.choice["model"]] == max(trials.values()) > trials["transe"]
    assert kg.load(tmp_path / "a").settings.model == result.choice["model"]
    assert kg.train(facts, tmp_path / "a", **arguments).choice == result.choice
    assert origin_of(RunFolder(tmp_path / "a"), {})["train"]["budget"] is None
    with pytest.raises(InputError, match="did not plan for this budget"):
        kg.train(facts, tmp_path / "a", **arguments | {"budget": 5})


def test_it_needs_validation_facts_and_settings_that_suit_every_model(tmp_path):
    with pytest.raises(InputError, match="chooses on validation"):
        kg.train({"train": learnable_facts(), "test": [("n1", "plus1", "n3")]}, tmp_path, model="auto")
    with pytest.raises(InputError, match=r"task\.norm has no effect on complex"):
        kg.train(learnable_facts(), tmp_path, model="auto", settings={"task.norm": 2})


def test_a_schedule_follows_whichever_is_further_of_steps_and_time():
    schedule = Schedule(ScheduleSettings(name="linear", seconds=10), steps=100)
    assert [schedule.factor(25, 1), schedule.factor(25, 5), schedule.factor(25, 11)] == [0.75, 0.5, 0]
