"""`subspan train`: the task that a configuration names, built in or the user's own."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import ConfigDict, SerializeAsAny

from subspan import seeds
from subspan.cluster.group import Group
from subspan.cluster.launching import launch
from subspan.engine.run import Result, run_task
from subspan.engine.settings import RunSettings
from subspan.engine.trainer import OnEpoch
from subspan.errors import InputError, suggest
from subspan.importing import import_object
from subspan.progress import OnProgress
from subspan.settings import PathLike, Section, Table, merge, over_defaults, read_toml
from subspan.tasks import images, regression
from subspan.tasks.problem import Problem, ProblemTask

_BUILT_IN: dict[str, tuple[type[Section], Callable[[Any], Problem], Table]] = {
    "regression": (regression.RegressionSettings, regression.problem, regression.DEFAULTS),
    "images": (images.ImageSettings, images.problem, images.DEFAULTS),
}


class _OwnSettings(Section):
    """The `task` section of the user's own task. Keys other than `name` are arguments of its function."""

    model_config = ConfigDict(extra="allow")
    name: str


class _Settings(RunSettings):
    task: SerializeAsAny[Section]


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
    """Train the task that a TOML file or a table describes into the folder `out`, or resume the run there.

    `task.name` is `regression`, `images`, or `package.module:function` for a function that returns a
    `Problem`. Named arguments win over `settings`, such as `{"optimizer.lr": 0.1}`, which wins over `config`.
    """
    flags = {"epochs": epochs, "seed": seed, "threads": threads, "device": device, "budget": budget}
    flags |= {"workers": workers, "spark": spark}
    given = merge(config if isinstance(config, Mapping) else _read(Path(config)), settings, {"train": flags})
    section = {"name": given["task"]} if isinstance(given.get("task"), str) else given.get("task")
    if not (isinstance(section, dict) and isinstance(name := section.get("name"), str)):
        raise InputError(
            "The configuration names no task. Set task.name to regression, images or package.module:function."
        )
    if name.lower() in _BUILT_IN:
        kind, build, defaults = _BUILT_IN[name.lower()]
        section["name"] = name.lower()
    elif ":" in name or "." in name:
        kind, build, defaults = _OwnSettings, _own_problem, {}
    else:
        raise InputError(f"Unknown task {name!r}. {suggest(name, _BUILT_IN)} Or give package.module:function.")
    chosen = _Settings.parse(over_defaults(defaults, given) | {"task": kind.parse(section, "task")})

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        with torch.random.fork_rng(devices=[]):
            with seeds.seeded(chosen.train.seed):
                problem = build(chosen.task)
            task = ProblemTask(problem, chosen.train, group)
            task.model.train()
            return run_task(task, chosen, out, force=force, on_progress=on_progress, on_epoch=on_epoch)

    return launch(work, chosen.train, on_progress)


def _read(path: Path) -> Table:
    """Read a configuration, whose data and modules may be named relative to it."""
    table = read_toml(path)
    if str(path.parent.resolve()) not in sys.path:
        sys.path.append(str(path.parent.resolve()))
    task = table.get("task")
    if isinstance(task, dict) and isinstance(data := task.get("data"), str) and (path.parent / data).exists():
        task["data"] = str(path.parent / data)
    return table


def _own_problem(settings: _OwnSettings) -> Problem:
    function, options = import_object(settings.name), settings.model_extra or {}
    if not callable(function):
        raise InputError(f"{settings.name} is not a function. Name one that returns a subspan.Problem.")
    signature = inspect.signature(function)
    try:
        signature.bind(**options)
    except TypeError as error:
        unknown = [key for key in options if key not in signature.parameters]
        hint = suggest(unknown[0], signature.parameters) if unknown and signature.parameters else ""
        raise InputError(f"The [task] table does not fit {settings.name}: {error}. {hint}".strip()) from None
    if not isinstance(problem := function(**options), Problem):
        raise InputError(
            f"{settings.name} returned a {type(problem).__name__}. Return subspan.Problem(model, loss, data)."
        )
    return problem
