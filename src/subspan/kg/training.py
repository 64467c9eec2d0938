"""`subspan kg train`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from subspan import hardware
from subspan.engine.run import Result, run_task
from subspan.engine.trainer import OnEpoch
from subspan.kg.graph.reading import read_graph
from subspan.kg.graph.triples import Triples
from subspan.kg.presets import recipe
from subspan.kg.settings import GraphRunSettings
from subspan.kg.task import GraphTask
from subspan.progress import OnProgress
from subspan.settings import PathLike, merge, read_toml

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
    budget: float | str | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train a model of a graph into the folder `out`, or resume the run that is there.

    `data` is a file, a DataFrame or rows of (head, relation, tail), which are split for you; a folder or
    mapping of train, valid and test; or an OpenKE folder. Named arguments win over `settings`, such as
    `{"task.dim": 64}`, which wins over the TOML file `config`, which wins over the preset.
    """
    given = merge(
        read_toml(Path(config)) if config else None,
        settings,
        {"task": {"model": model, "preset": preset}},
        {"train": {"epochs": epochs, "seed": seed, "threads": threads, "device": device, "budget": budget}},
    )
    chosen = GraphRunSettings.parse(given)  # a mistake shows before a large graph is read
    place = hardware.find_device(chosen.train.device)
    with hardware.using_threads(chosen.train.threads):
        graph = read_graph(data)
        resolved = GraphRunSettings.parse(merge(recipe(chosen.task.preset, chosen.task.model, graph), given))
        task = GraphTask(graph, resolved, place, on_progress)
        return run_task(task, resolved, out, force=force, on_progress=on_progress, on_epoch=on_epoch)
