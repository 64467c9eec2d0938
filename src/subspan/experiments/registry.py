"""`subspan train`: the task that a configuration names, be it built in or the user's own."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result
from subspan.engine.settings import RunSettings
from subspan.runs.settings import PathLike, Table, flatten, merge, read_configuration
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress
from subspan.tasks import configured

if TYPE_CHECKING:
    from subspan.kg.graph.graph import Graph

_VALID_FACTS = 1500


def train(
    config: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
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
) -> Result:
    """Train the task that a configuration describes, or resume its run.

    Named arguments win over `settings`, which win over `config`.

    Args:
        config: A TOML file, or a table of the same shape. `task.name` is `regression`, `images`,
            `kg` for the graph in `task.data`, or `package.module:function` for a function that
            returns a `Problem`.
        out: The run folder to write or to resume.
        settings: Settings by key, such as `{"optimizer.lr": 0.1}`. See docs/settings.md.
        epochs, seed, threads, device, workers, spark, budget: The keys of `train`, as for `fit`.
        force: Start over, replacing the run in `out`.
        on_progress: Called with a `Progress` as the work advances.
        on_epoch: Called with an `Epoch` before the first epoch and after each.

    Returns:
        How the run ended, with its validation and test metrics.

    Example:
        >>> import subspan
        >>> result = subspan.train({"task": {"name": "regression"}}, "runs/curve", epochs=1)
        >>> result.status, result.epochs
        ('finished', 1)
    """
    flags = {"epochs": epochs, "seed": seed, "threads": threads, "device": device, "budget": budget}
    flags |= {"workers": workers, "spark": spark}
    given = merge(
        config if isinstance(config, Mapping) else read_configuration(Path(config)),
        settings,
        {"train": flags},
    )
    if not _is_graph(given):
        return configured.train(given, out, force=force, on_progress=on_progress, on_epoch=on_epoch)
    from subspan import kg  # Numba is slow to import

    data, reading, rest = _parts(given)
    return kg.train(
        data, out, settings=rest, force=force, on_progress=on_progress, on_epoch=on_epoch, **reading
    )


class Resolved(NamedTuple):
    """A configuration that has been checked, with every default filled in."""

    settings: RunSettings
    data: Table
    """Its fingerprint."""
    metric: str
    """The validation metric that its task goes by."""
    metrics: Callable[[], Collection[str]]
    """Finds the names of all its validation metrics."""
    train: Callable[..., Result]
    """Takes the folder, and `force`, `on_progress` and `on_epoch` by name."""


class Resolver:
    """Resolves the configurations of one sweep, and reads data that they share only once."""

    def __init__(self) -> None:
        self._fingerprints: dict[str, Table] = {}
        self._names: dict[str, list[str]] = {}
        self._graphs: dict[str, Graph] = {}

    def __call__(self, given: Table) -> Resolved:
        if _is_graph(given):
            return self._for_graph(given)
        chosen = configured.resolve(given)
        key = f"{chosen.task.model_dump_json()} {chosen.train.seed}"
        if key not in self._fingerprints:
            self._fingerprints[key] = configured.task_of(chosen).fingerprint()
        return Resolved(
            chosen,
            self._fingerprints[key],
            "loss",
            lambda: self._metrics(key, chosen),
            lambda out, **more: configured.train(given, out, **more),
        )

    def _metrics(self, key: str, chosen: configured.TaskRunSettings) -> list[str]:
        if key not in self._names:
            self._names[key] = list(configured.task_of(chosen).evaluate("valid"))
        return self._names[key]

    def _for_graph(self, given: Table) -> Resolved:
        from subspan.kg.families.plan import check, planned
        from subspan.kg.io.read import read_graph
        from subspan.kg.ranking.metrics import summarize
        from subspan.kg.train import train

        # Presets would each validate on a sample of their own, and runs could not be compared.
        data, reading, rest = _parts(merge({"task.valid_facts": _VALID_FACTS}, given))
        if (key := json.dumps([data, reading], default=str)) not in self._graphs:
            self._graphs = {key: read_graph(data, reading)}
            self._fingerprints[key] = self._graphs[key].fingerprint()
        graph = self._graphs[key]
        settings = planned(graph, rest, check(rest).train.workers or 1)
        return Resolved(
            settings,
            self._fingerprints[key],
            "mrr",
            lambda: [*summarize(np.ones(1)), "accuracy"],
            lambda out, **more: train(graph, out, settings=rest, **more),
        )


def _is_graph(given: Table) -> bool:
    task = given.get("task")
    return str(task.get("name") if isinstance(task, dict) else task).lower() == "kg"


def _parts(given: Table) -> tuple[Any, Any, Table]:
    """Return a graph's data, the options for reading it, and the settings that `kg.train` takes."""
    from subspan.kg.io.options import ReadOptions

    task = dict(given["task"]) if isinstance(given["task"], dict) else {}
    if "data" not in task:
        raise InputError(
            "The configuration names no graph. "
            "Set task.data to a file, a folder, a database's URL or a benchmark's name."
        )
    reading = {key: task.pop(key) for key in ReadOptions.__annotations__ if key in task}
    if isinstance(reading.get("roles"), dict):  # `merge` has cut Table.Column at its dot
        reading["roles"] = flatten(reading["roles"])
    del task["name"]
    return task.pop("data"), reading, given | {"task": task}
