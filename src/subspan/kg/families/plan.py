"""Resolve a run's settings from what the user gives and what a preset chooses.

What the user gives wins. The run folder records the preset's choices as its `defaults`, so a run
resumes as it began, even under a release whose presets have changed. Those `defaults` also hold
the `choice` of `model="auto"`. For an update they hold `update`, its own defaults, and `origin`,
the settings that would train its graph from the start.
"""

from subspan.cluster.group import Group
from subspan.cluster.launch import Placement
from subspan.kg.families.registry import family_of, model_in
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.partitions.memory import choose_partitions, estimate
from subspan.kg.members.embeddings.presets import in_partitions
from subspan.optim.catalogue import require_trusted
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge, over_defaults

AUTO_MODELS = ("transe", "complex", "rotate")  # a translation, a product and a rotation


def is_auto(given: Table) -> bool:
    """Say whether trials are to choose the model."""
    return model_in(given) == "auto"


def parse(table: Table) -> GraphRunSettings:
    """Check settings as the family of their model does."""
    return family_of(table).parse(table)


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
    return family_of(given).defaults(chosen.task, graph, optimizer, workers)


def resolve(given: Table, defaults: Table) -> GraphRunSettings:
    """Return the user's settings over a run's recorded `defaults`."""
    preset = {key: value for key, value in defaults.items() if key != "choice"}
    if is_auto(given):
        chosen = {"task.model": preset["task"]["model"], "train.budget": preset["train"]["budget"]}
        given = merge(given, chosen)
    return parse(over_defaults(preset, given))


def planned(graph: Graph, given: Table, workers: int) -> GraphRunSettings:
    """Return the settings that a new run would have. For `auto`, they only identify the run."""
    if not is_auto(given):
        return resolve(given, preset_defaults(graph, given, workers))
    settings = check(given)
    return settings.model_copy(update={"task": settings.task.model_copy(update={"model": "auto"})})


def sized_to_fit(graph: Graph, given: Table, group: Group) -> Table:
    """Return the preset's defaults, with partitions if they are asked for or needed.

    This is a collective call.
    """
    defaults = preset_defaults(graph, given, group.size)
    settings = resolve(given, defaults)
    count = settings.task.partitions
    if "partitions" not in settings.task.model_fields_set:
        count = choose_partitions(graph, settings, group)  # sync
    if count == 1:
        return defaults
    partitioned = in_partitions(graph, count, settings.task.widths[1])
    return merge(defaults, partitioned, {"task.test_facts": settings.task.test_facts or None})


def needed_bytes(graph: Graph, given: Table) -> int:
    """Return about the memory that each of several workers will take."""
    model = {"task.model": AUTO_MODELS[0]} if is_auto(given) else None
    settings = planned(graph, merge(given, model), 2)
    return settings.task.memory or sum(estimate(graph, settings, 2).values())


def origin_of(folder: RunFolder, given: Table) -> Table:
    """Return the settings that trained a run from the start, for later work under `given`."""
    description = folder.description()
    origin = merge(description["defaults"].get("origin") or description["settings"])
    for key in Placement.model_fields:
        origin["train"].pop(key, None)
    origin["task"].pop("memory", None)
    if (
        "choice" in description["defaults"]
    ):  # it was fitted to a budget, which later work does not have
        origin["train"]["budget"] = origin["schedule"]["seconds"] = None
    require_trusted(origin["optimizer"], given)
    return origin
