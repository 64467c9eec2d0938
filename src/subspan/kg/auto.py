"""`--model auto`: a short trial of each family of models, and the rest of the time for the winner."""

import logging
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from subspan.cluster.group import Group
from subspan.engine.run import Result, run_task
from subspan.engine.task import Metrics, Split
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors import presets
from subspan.kg.vectors.memory import device_with_room
from subspan.kg.vectors.settings import GraphRunSettings
from subspan.kg.vectors.task import GraphTask
from subspan.runs.settings import Table, merge, over_defaults
from subspan.runtime.errors import Divergence, InputError
from subspan.runtime.progress import OnProgress, Progress, labelled

log = logging.getLogger(__name__)
DEFAULT_BUDGET = 60
FAMILIES = ("transe", "complex", "rotate")  # a translation, a product and a rotation
_TRIAL_SHARE = 0.1
_LEAST_SHARE = 0.25  # for the winner, even if compiling has used up the budget
_VALID_SCORES = 10**8


@dataclass(frozen=True)
class AutoResult(Result):
    """How a run with `model="auto"` ended. The other fields are those of the winner's run."""

    choice: Table
    """The `model`, `preset` and `budget`, the `reason`, and the validation MRR in each of the `trials`."""


class _Untested(GraphTask):
    """A trial's task, which spends no time on the test facts."""

    def evaluate(self, split: Split) -> Metrics:
        return {} if split == "test" else super().evaluate(split)

    def baseline(self) -> Metrics:
        return {}


class _Trial(NamedTuple):
    defaults: Table
    result: Result
    epoch_seconds: float
    ending_seconds: float  # what a last validation and the test would take


def choose(
    graph: Graph, given: Table, began: float, group: Group, on_progress: OnProgress | None
) -> Table:
    """Return the defaults for the winner's run, with the `choice`. The budget is wall time, and counts from `began`."""
    if not len(graph.valid):
        raise InputError(
            "--model auto chooses on validation facts, and there are none. Give some, or name a model."
        )
    each = {model: merge(given, {"task.model": model}) for model in FAMILIES}
    budget = GraphRunSettings.parse(each["transe"]).train.budget or DEFAULT_BUDGET
    trials = {}
    for model, own in each.items():
        try:
            trials[model] = _try(
                graph, own, _TRIAL_SHARE * budget, group, labelled(on_progress, f"Trying {model}")
            )
        except Divergence:
            log.warning("The trial of %s diverged.", model)
    if not trials:
        raise Divergence("Every model diverged in its trial. Lower optimizer.lr.")

    scores = {model: trial.result.valid["mrr"] for model, trial in trials.items()}
    model = max(scores, key=scores.__getitem__)
    left = 0.95 * budget - (time.perf_counter() - began) - trials[model].ending_seconds
    final: Table = group.gather(
        _final(graph, each[model], trials[model], max(left, _LEAST_SHARE * budget), group)
    )[0]
    preset = final["task"]["preset"]
    epochs = merge(final, given)["train"]["epochs"]
    seconds = final["train"]["budget"]
    reason = (
        f"In trials of up to {_TRIAL_SHARE * budget:.3g} s, validation MRR was "
        + ", ".join(f"{score:.3f} for {name}" for name, score in scores.items())
        + f". The {seconds:.0f} s that were left allow up to {epochs} epochs of the preset {preset}."
    )
    return final | {
        "choice": {
            "model": model,
            "preset": preset,
            "budget": budget,
            "reason": reason,
            "trials": scores,
        }
    }


def _try(
    graph: Graph, given: Table, seconds: float, group: Group, on_progress: OnProgress | None
) -> _Trial:
    """Train for the preset's epochs or for `seconds`, and validate on a sample that is the same for every model."""
    facts = min(max(_VALID_SCORES // (2 * len(graph.entities)), 100), 3000, len(graph.valid))
    steps = 1
    defaults = _timed(presets.recipe_for(graph, given, group.size), seconds)
    brief = {"train.budget": seconds, "task.valid_facts": facts, "stop.every": 10**9}
    settings = GraphRunSettings.parse(merge(over_defaults(defaults, given), brief))
    device = device_with_room(graph, settings, group)
    task = _Untested(graph, settings, device, group)

    def count(progress: Progress) -> None:
        nonlocal steps
        steps = progress.done
        if on_progress:
            on_progress(progress)

    result = run_task(task, settings, None, on_progress=count)
    mark = time.perf_counter()
    task.evaluate("valid")
    ending = (
        1.3
        * (time.perf_counter() - mark)
        / facts
        * (len(graph.test) + 2 * defaults["task"]["valid_facts"])
    )
    return _Trial(
        defaults, result, result.train_seconds / steps * (task.steps_per_epoch or 1), ending
    )


def _final(graph: Graph, given: Table, trial: _Trial, seconds: float, group: Group) -> Table:
    """Take the preset `best` if there is time for as many of its epochs as the trial's preset wants."""
    tried = trial.defaults
    best = presets.recipe_for(graph, merge({"task.preset": "best"}, given), group.size)
    final = tried
    epochs = seconds / trial.epoch_seconds
    if (slower := epochs * presets.work(graph, tried) / presets.work(graph, best)) >= tried[
        "train"
    ]["epochs"]:
        final = best
        epochs = slower
        seconds = max(
            seconds - trial.ending_seconds, seconds / 2
        )  # twice the width takes twice as long to rank
    # The clock ends the schedule, so these need only be enough. Past the epochs of `best`, models get no better.
    epochs = min(math.ceil(1.25 * epochs), max(best["train"]["epochs"], tried["train"]["epochs"]))
    return merge(
        _timed(final, seconds),
        {"train.epochs": epochs, "stop": {"every": -(-epochs // 5), "patience": 0}},
    )


def _timed(table: Table, seconds: float) -> Table:
    is_decaying = table.get("schedule", {}).get("name") == "linear"
    return merge(
        table, {"train.budget": seconds, "schedule.seconds": seconds if is_decaying else None}
    )
