"""The problem that a configuration names, built in or the user's own."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, SerializeAsAny

from subspan.cluster.group import Group
from subspan.cluster.launch import launch
from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result, run_task
from subspan.engine.settings import RunSettings, TrainSettings
from subspan.runs.settings import PathLike, Section, Table, over_defaults
from subspan.runtime import seeds
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.imports import import_object
from subspan.runtime.progress import OnProgress
from subspan.tasks import images, regression
from subspan.tasks.problem import Problem, ProblemTask

_BUILT_IN: dict[str, tuple[type[Section], Callable[[Any], Problem], Table]] = {
    "regression": (regression.RegressionSettings, regression.problem, regression.DEFAULTS),
    "images": (images.ImageSettings, images.problem, images.DEFAULTS),
}


class _UserSettings(Section):
    """The `task` section of a user's task. Keys other than `name` are its function's arguments."""

    model_config = ConfigDict(extra="allow")
    name: str


class TaskRunSettings(RunSettings):
    """The whole configuration of a run of such a task."""

    task: SerializeAsAny[Section]


def resolve(given: Table) -> TaskRunSettings:
    """Check a configuration, and fill in its task's defaults."""
    section = {"name": given["task"]} if isinstance(given.get("task"), str) else given.get("task")
    name = section.get("name") if isinstance(section, dict) else None
    if not (section and isinstance(name, str)):
        raise InputError(
            "The configuration names no task. "
            "Set task.name to regression, images, kg or package.module:function."
        )
    if name.lower() in _BUILT_IN:
        name = name.lower()
        kind, _, defaults = _BUILT_IN[name]
    elif ":" in name or "." in name:
        kind = _UserSettings
        defaults = {}
    else:
        raise InputError(
            f"Unknown task {name!r}. "
            f"{suggest(name, [*_BUILT_IN, 'kg'])} Or give package.module:function."
        )
    task = kind.parse(section | {"name": name}, "task")
    return TaskRunSettings.parse(over_defaults(defaults, given) | {"task": task})


def train(
    given: Table,
    out: PathLike,
    *,
    force: bool,
    on_progress: OnProgress | None,
    on_epoch: OnEpoch | None,
) -> Result:
    """Train the task of a configuration."""
    chosen = resolve(given)

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        task = ProblemTask(_problem(chosen), chosen.train, group)
        task.model.train()
        return run_task(task, chosen, out, force=force, on_progress=on_progress, on_epoch=on_epoch)

    return launch(work, chosen.train, on_progress, out)


def task_of(chosen: TaskRunSettings) -> ProblemTask:
    """Return the task, to be looked at and not trained."""
    return ProblemTask(_problem(chosen), TrainSettings(), Group())


def _problem(chosen: TaskRunSettings) -> Problem:
    with seeds.forked(), seeds.seeded(chosen.train.seed):
        if isinstance(chosen.task, _UserSettings):
            return _user_problem(chosen.task)
        _, build, _ = _BUILT_IN[chosen.task.model_dump()["name"]]
        return build(chosen.task)


def _user_problem(settings: _UserSettings) -> Problem:
    function = import_object(settings.name)
    options = settings.model_extra or {}
    if not callable(function):
        raise InputError(
            f"{settings.name} is not a function. Name one that returns a subspan.Problem."
        )
    signature = inspect.signature(function)
    try:
        signature.bind(**options)
    except TypeError as error:
        unknown = [key for key in options if key not in signature.parameters]
        hint = suggest(unknown[0], signature.parameters) if unknown and signature.parameters else ""
        raise InputError(
            f"The [task] table does not fit {settings.name}: {error}. {hint}".strip()
        ) from None
    problem = function(**options)
    if not isinstance(problem, Problem):
        raise InputError(
            f"{settings.name} returned a {type(problem).__name__}. "
            "Return subspan.Problem(model, loss, data)."
        )
    return problem
