"""`subspan kg train`."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from subspan.cluster.group import Group
from subspan.cluster.launch import launch
from subspan.engine.epoch import OnEpoch
from subspan.engine.run import Result, run_task
from subspan.kg.auto import DEFAULT_BUDGET, FAMILIES, AutoResult, choose
from subspan.kg.evaluation.metrics import warn_unless_above
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.read import read_graph
from subspan.kg.graph.triples import ReadOptions, Triples
from subspan.kg.vectors import presets
from subspan.kg.vectors.memory import device_with_room
from subspan.kg.vectors.settings import GraphRunSettings
from subspan.kg.vectors.task import GraphTask
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table, merge, over_defaults, read_toml
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


def train(
    data: Triples,
    out: PathLike,
    *,
    model: str | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    spark: Any = None,
    budget: float | str | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    **reading: Unpack[ReadOptions],
) -> Result:
    """Train a model of a graph into the folder `out`, or resume the run that is there.

    `data` is a file, a DataFrame (Spark's too) or rows of (head, relation, tail), which are split for you; a folder or
    mapping of train, valid and test; an OpenKE folder; or the name of a benchmark.
    `model="auto"` tries several, and fits all its work into `budget`. Named arguments win over `settings`, such as
    `{"task.dim": 64}`, which wins over the TOML file `config`, which wins over the preset.
    """
    given = merge(
        read_toml(Path(config)) if config else None,
        settings,
        {"task": {"model": model, "preset": preset}},
        {
            "train": {
                "epochs": epochs,
                "seed": seed,
                "threads": threads,
                "device": device,
                "budget": budget,
            }
        },
        {"train": {"workers": workers, "spark": spark}},
    )
    began = time.perf_counter()
    chosen = parse(given)  # a mistake shows before a large graph is read
    given = merge(
        given, {"train.spark": chosen.train.spark}
    )  # a session cannot travel, but its master's name can
    chosen.train.check_device()
    graph = read_graph(data, reading)
    reading_seconds = time.perf_counter() - began

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        defaults = (
            None if force else group.lead(lambda: _earlier_recipe(RunFolder(Path(out)), given))
        )
        if _is_auto(given) and not defaults:
            group.lead(RunFolder(Path(out)).require_ours)
            defaults = choose(
                graph, given, time.perf_counter() - reading_seconds, group, on_progress
            )
            log.info("Training %s, which did best in the trials.", defaults["choice"]["model"])
        resolved, defaults = resolve(graph, given, group.size, defaults)
        place = device_with_room(graph, resolved, group)
        task = GraphTask(graph, resolved, place, group, on_progress)
        task.extras = {"choice": defaults["choice"]} if "choice" in defaults else {}
        kind = AutoResult if task.extras else Result
        return run_task(
            task,
            resolved,
            out,
            kind=kind,
            defaults=defaults,
            force=force,
            on_progress=on_progress,
            on_epoch=on_epoch,
        )

    result = launch(work, chosen.train, on_progress)
    warn_unless_above(result.test, result.baseline)
    return result


def parse(given: Table) -> GraphRunSettings:
    """Check the user's settings, which for `auto` must suit every model that it tries."""
    models = FAMILIES if _is_auto(given) else [None]
    return [GraphRunSettings.parse(merge(given, {"task.model": model})) for model in models][0]  # noqa: RUF015


def resolve(
    graph: Graph, given: Table, workers: int, defaults: Table | None = None
) -> tuple[GraphRunSettings, Table]:
    """Return a run's settings, and the defaults among them: those that it was started with, or else the preset's."""
    if _is_auto(given):
        if not defaults:  # nothing is chosen yet, so this only tells such a run from others
            settings = parse(given)
            return settings.model_copy(
                update={"task": settings.task.model_copy(update={"model": "auto"})}
            ), {}
        given = merge(
            given,
            {"task.model": defaults["task"]["model"], "train.budget": defaults["train"]["budget"]},
        )
    defaults = defaults or presets.recipe_for(graph, given, workers)
    own = {key: section for key, section in defaults.items() if key != "choice"}
    return GraphRunSettings.parse(over_defaults(own, given)), defaults


def _is_auto(given: Table) -> bool:
    return isinstance(given.get("task"), dict) and str(given["task"].get("model")).lower() == "auto"


def _earlier_recipe(folder: RunFolder, given: Table) -> Table | None:
    """Return what the preset or the trials chose when this run was started, if it has been."""
    if not folder.exists():
        return None
    defaults = folder.description()["defaults"]
    chosen = parse(given)
    if _is_auto(given):
        if defaults.get("choice", {}).get("budget") != (chosen.train.budget or DEFAULT_BUDGET):
            raise InputError(
                f"{folder.path} holds a run that --model auto did not plan for this budget. "
                "Choose another --out, or --force to start over."
            )
        return dict(defaults)
    if "choice" in defaults:
        raise InputError(
            f"{folder.path} was started with --model auto. Say that again, or choose another --out."
        )
    named = defaults.get("task", {})
    is_same = (named.get("model"), named.get("preset")) == (chosen.task.model, chosen.task.preset)
    return defaults if is_same else None
