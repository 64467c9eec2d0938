"""`subspan kg train`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from subspan import hardware
from subspan.cluster.group import Group
from subspan.cluster.launching import launch
from subspan.engine.folder import RunFolder
from subspan.engine.run import Result, run_task
from subspan.engine.trainer import OnEpoch
from subspan.kg.evaluation.figures import warn_unless_above
from subspan.kg.graph.reading import read_graph
from subspan.kg.graph.triples import ReadOptions, Triples
from subspan.kg.memory import require_memory
from subspan.kg.presets import recipe
from subspan.kg.settings import GraphRunSettings, GraphSettings
from subspan.kg.task import GraphTask
from subspan.progress import OnProgress
from subspan.settings import PathLike, Table, merge, over_defaults, read_toml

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
    Named arguments win over `settings`, such as
    `{"task.dim": 64}`, which wins over the TOML file `config`, which wins over the preset.
    """
    given = merge(
        read_toml(Path(config)) if config else None,
        settings,
        {"task": {"model": model, "preset": preset}},
        {"train": {"epochs": epochs, "seed": seed, "threads": threads, "device": device, "budget": budget}},
        {"train": {"workers": workers, "spark": spark}},
    )
    chosen = GraphRunSettings.parse(given)  # a mistake shows before a large graph is read
    given = merge(given, {"train.spark": chosen.train.spark})  # a session cannot travel, but its master's name can
    chosen.train.check_device()
    optimizer = str(chosen.optimizer.name).lower() if "name" in chosen.optimizer.model_fields_set else None
    graph = read_graph(data, reading)

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        earlier = None if force else group.lead(lambda: _earlier_recipe(RunFolder(Path(out)), chosen.task))
        defaults = earlier or recipe(chosen.task.preset, chosen.task.model, graph, optimizer, group.size)
        resolved, place = (
            GraphRunSettings.parse(over_defaults(defaults, given)),
            hardware.find_device(chosen.train.device),
        )
        group.agree(lambda: require_memory(graph, resolved, place, group.neighbours))
        task = GraphTask(graph, resolved, place, group, on_progress)
        return run_task(task, resolved, out, defaults=defaults, force=force, on_progress=on_progress, on_epoch=on_epoch)

    result = launch(work, chosen.train, on_progress)
    warn_unless_above(result.test, result.baseline)
    return result


def _earlier_recipe(folder: RunFolder, task: GraphSettings) -> Table | None:
    """Return what the preset chose when this run was started, if it has been."""
    defaults: Table = folder.description()["defaults"] if folder.exists() else {}
    named = defaults.get("task", {})
    return defaults if (named.get("model"), named.get("preset")) == (task.model, task.preset) else None
