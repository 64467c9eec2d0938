"""The Plan: a run's settings, resolved once, with where they came from.

What the user gives wins over a preset's defaults. The run folder records those defaults, so a run
resumes as it began, even under a release whose presets have changed.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from subspan.cluster.group import Group
from subspan.cluster.launch import Placement
from subspan.kg.blend import presets as blend_presets
from subspan.kg.blend.run_settings import BlendRunSettings
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import presets as vector_presets
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.memory import choose_partitions, estimate
from subspan.kg.members.embeddings.settings import BLENDS
from subspan.optim.catalogue import require_trusted
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table, merge, over_defaults, read_toml

AUTO_MODELS = ("transe", "complex", "rotate")  # a translation, a product and a rotation
Settings = TypeVar("Settings", bound=GraphRunSettings)


class Sources(NamedTuple):
    """Where the settings came from that the user did not give."""

    preset: Table
    """What the preset filled in."""
    choice: Table | None = None
    """What the trials of `--model auto` found."""
    origin: Table | None = None
    """For an update, the earlier run's settings, which would train its graph from the start."""

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """Return those of the run in a folder."""
        record = dict(folder.description()["defaults"])
        if "update" in record:
            return cls(record["update"], origin=record["origin"])
        choice = record.pop("choice", None)
        return cls(record, choice)

    def record(self) -> Table:
        """Return them as a run folder stores them."""
        if self.origin:
            return {"update": self.preset, "origin": self.origin}
        return self.preset | {"choice": self.choice} if self.choice else self.preset


class Plan(NamedTuple, Generic[Settings]):
    """Everything that decides a run, besides its graph."""

    settings: Settings
    sources: Sources


def user_settings(
    config: PathLike | None, settings: Mapping[str, Any] | None, task: Table, **train: Any
) -> Table:
    """Return all that the user gave. Arguments win over `settings`, and those over a file."""
    given = merge(
        read_toml(Path(config)) if config else None, settings, {"task": task, "train": train}
    )
    if isinstance(given["train"], dict):  # a Spark session cannot travel, but its master's name can
        master = Placement.parse({"spark": given["train"].get("spark")}, "train").spark
        given = merge(given, {"train.spark": master})
    return given


def _model_in(table: Table) -> str:
    return str(table["task"].get("model")).lower() if isinstance(table.get("task"), dict) else ""


def is_auto(given: Table) -> bool:
    """Say whether the user leaves the model to trials."""
    return _model_in(given) == "auto"


def is_blend(given: Table) -> bool:
    """Say whether the user names a model that has a weigher."""
    return _model_in(given) in BLENDS


def parse(table: Table) -> GraphRunSettings:
    """Return settings of the kind that the table's model has."""
    kind = BlendRunSettings if is_blend(table) else GraphRunSettings
    return kind.parse(table)


def check(given: Table) -> GraphRunSettings:
    """Return the user's settings alone. For `auto` they must suit every model that it tries."""
    models = AUTO_MODELS if is_auto(given) else [None]
    first, *_ = (parse(merge(given, {"task.model": model})) for model in models)
    return first


def preset_defaults(graph: Graph, given: Table, workers: int) -> Table:
    """Return the defaults for the preset, model, norm and optimizer that the user names."""
    chosen = parse(given)
    is_named = "name" in chosen.optimizer.model_fields_set
    optimizer = str(chosen.optimizer.name).lower() if is_named else None
    task = chosen.task
    if is_blend(given):
        return blend_presets.defaults(task.preset, task.model, graph, optimizer, workers)
    return vector_presets.defaults(task.preset, task.model, graph, optimizer, workers, task.norm)


def plan_training(
    graph: Graph, given: Table, workers: int, sources: Sources | None = None
) -> Plan[GraphRunSettings]:
    """Return the plan of a run from the start, by its earlier `sources` or else by the preset."""
    if is_auto(given):
        if not sources:  # nothing is chosen yet, so this only tells such a run from others
            settings = check(given)
            task = settings.task.model_copy(update={"model": "auto"})
            return Plan(settings.model_copy(update={"task": task}), Sources({}))
        chosen = {"task.model": sources.preset["task"]["model"]}
        given = merge(given, chosen, {"train.budget": sources.preset["train"]["budget"]})
    sources = sources or Sources(preset_defaults(graph, given, workers))
    return Plan(parse(over_defaults(sources.preset, given)), sources)


def sized_to_fit(graph: Graph, given: Table, group: Group) -> Sources:
    """Return the preset's defaults, with partitions if they are asked for or needed.

    This is a collective call.
    """
    settings, sources = plan_training(graph, given, group.size)
    count = settings.task.partitions
    if "partitions" not in settings.task.model_fields_set:
        count = choose_partitions(graph, settings, group)  # sync
    if count == 1:
        return sources
    changes = vector_presets.in_partitions(graph, count, settings.task.widths[1])
    return Sources(merge(sources.preset, changes))


def needed_bytes(graph: Graph, given: Table) -> int:
    """Return about the memory that each of several workers will take."""
    model = {"task.model": AUTO_MODELS[0]} if is_auto(given) else None
    settings = plan_training(graph, merge(given, model), 2).settings
    return settings.task.memory or sum(estimate(graph, settings, 2).values())


def origin_of(folder: RunFolder, given: Table) -> Table:
    """Return the settings that trained a run from the start, for later work under `given`."""
    sources = Sources.of(folder)
    origin = merge(sources.origin or folder.description()["settings"])
    for key in Placement.model_fields:
        origin["train"].pop(key, None)
    origin["task"].pop("memory", None)
    if sources.choice:  # it was fitted to a budget, which later work does not have
        origin["train"]["budget"] = origin["schedule"]["seconds"] = None
    require_trusted(origin["optimizer"], given)
    return origin
