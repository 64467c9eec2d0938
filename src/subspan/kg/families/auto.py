"""`model="auto"`: try three embedding models briefly, and give the remaining time to the best."""

import logging
import math
import time
from typing import NamedTuple

from subspan.cluster.group import Group
from subspan.engine.run import Result, run_task
from subspan.kg.families.plan import AUTO_MODELS, check, preset_defaults
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.choose import training_task
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.presets import epoch_cost
from subspan.runs.settings import Table, merge, over_defaults
from subspan.runtime.errors import Divergence, InputError
from subspan.runtime.progress import OnProgress, Progress, labelled

log = logging.getLogger(__name__)
DEFAULT_BUDGET = 60
_TRIAL_SHARE = 0.1
_LEAST_SHARE = 0.25  # for the winner, even if compiling has used up the budget
_VALID_SCORES = 10**8


class _Trial(NamedTuple):
    defaults: Table
    result: Result
    epoch_seconds: float
    ending_seconds: float  # what a last validation and the test would take


def choose(
    graph: Graph, given: Table, began: float, group: Group, on_progress: OnProgress | None
) -> Table:
    """Return the defaults for the winner's run. The budget is wall time, counted from `began`."""
    if not graph.valid:
        raise InputError(
            '`model="auto"` chooses on validation facts, and there are none. '
            "Give some, or name a model."
        )
    each = {model: merge(given, {"task.model": model}) for model in AUTO_MODELS}
    budget = check(given).train.budget or DEFAULT_BUDGET
    trials = {}
    for model in AUTO_MODELS:
        progress = labelled(on_progress, f"Trying {model}")
        try:
            trials[model] = _try(graph, each[model], _TRIAL_SHARE * budget, group, progress)
        except Divergence:
            log.warning("The trial of %s diverged.", model)
    if not trials:
        raise Divergence("Every model diverged in its trial. Lower optimizer.lr.")

    scores = {model: trial.result.valid["mrr"] for model, trial in trials.items()}
    model = max(scores, key=scores.__getitem__)
    left = 0.95 * budget - (time.perf_counter() - began) - trials[model].ending_seconds
    final = _final(graph, each[model], trials[model], max(left, _LEAST_SHARE * budget), group)
    final = group.gather(final)[0]  # sync
    preset = final["task"]["preset"]
    listed = ", ".join(f"{score:.3f} for {name}" for name, score in scores.items())
    reason = (
        f"In trials of up to {_TRIAL_SHARE * budget:.3g} s, validation MRR was {listed}. "
        f"The {final['train']['budget']:.0f} s that were left allow up to "
        f"{merge(final, given)['train']['epochs']} epochs of the preset {preset}."
    )
    log.info("Training %s, which did best in the trials.", model)
    choice = {"model": model, "preset": preset, "budget": budget, "reason": reason}
    return {**final, "choice": choice | {"trials": scores}}


def _try(
    graph: Graph, given: Table, seconds: float, group: Group, on_progress: OnProgress | None
) -> _Trial:
    """Train for the preset's epochs or for `seconds`, and validate as for every other model."""
    facts = min(max(_VALID_SCORES // (2 * len(graph.entities)), 100), 3000, len(graph.valid))
    defaults = _timed(preset_defaults(graph, given, group.size), seconds)
    brief = {"train.budget": seconds, "task.valid_facts": facts, "stop.every": 10**9}
    settings = GraphRunSettings.parse(merge(over_defaults(defaults, given), brief))
    task = training_task(graph, settings, group, is_tested=False)  # sync
    steps = 1

    def count(progress: Progress) -> None:
        nonlocal steps
        steps = progress.done
        if on_progress:
            on_progress(progress)

    result = run_task(task, settings, None, on_progress=count)
    start = time.perf_counter()
    task.evaluate("valid")  # sync
    per_fact = (time.perf_counter() - start) / facts
    ending = 1.3 * per_fact * (len(graph.test) + 2 * defaults["task"]["valid_facts"])
    epoch_seconds = result.train_seconds / steps * (task.steps_per_epoch or 1)
    return _Trial(defaults, result, epoch_seconds, ending)


def _final(graph: Graph, given: Table, trial: _Trial, seconds: float, group: Group) -> Table:
    """Take the preset `best` if there is time for as many of its epochs as the trial's wants."""
    final = tried = trial.defaults
    best = preset_defaults(graph, merge({"task.preset": "best"}, given), group.size)
    epochs = seconds / trial.epoch_seconds
    slower = epochs * epoch_cost(graph, tried) / epoch_cost(graph, best)
    if slower >= tried["train"]["epochs"]:
        final = best
        epochs = slower
        # Twice the width takes twice as long to rank.
        seconds = max(seconds - trial.ending_seconds, seconds / 2)
    # The clock ends the schedule, so these need only be enough. More than `best` has do not help.
    epochs = min(math.ceil(1.25 * epochs), max(best["train"]["epochs"], tried["train"]["epochs"]))
    stop = {"every": -(-epochs // 5), "patience": 0}
    return merge(_timed(final, seconds), {"train.epochs": epochs, "stop": stop})


def _timed(table: Table, seconds: float) -> Table:
    is_decaying = table.get("schedule", {}).get("name") == "linear"
    timing = {"train.budget": seconds, "schedule.seconds": seconds if is_decaying else None}
    return merge(table, timing)
