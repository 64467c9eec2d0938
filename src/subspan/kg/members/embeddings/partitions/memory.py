"""Estimate a run's memory. A run that does not fit is partitioned, or else rejected."""

import logging
import math

import torch

from subspan.cluster.devices import find_device
from subspan.cluster.group import Group
from subspan.cluster.launch import is_cpu
from subspan.kg.graph.facts import is_wide
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.evaluation import GraphRunSettings
from subspan.kg.members.embeddings.partitions.schedule import Layout
from subspan.kg.members.embeddings.settings import MOST_PARTITIONS
from subspan.optim.rule import steps_by_row
from subspan.runtime import machine
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
# Copies of the tables in each optimizer's state. Unknown optimizers count as two, like Adam.
_STATE = {"sgd": 0, "row_adagrad": 0, "adagrad": 1, "momentum": 1, "nesterov": 1, "rmsprop": 1}
_BYTES_PER_FACT = 100  # the fact, its inverse, and an epoch's shuffled order
_BYTES_PER_FILTERED_FACT = 16  # a second index, by tail, of the fact and its inverse
_BYTES_PER_NAME = 100
_BYTES_PER_ENTITY_ON_DISK = 40  # a few arrays with one number per entity
_BYTES_PER_BUCKET_FACT = 150
_BYTES_PER_THREAD_ON_DISK = 150 * 10**6  # for tiles, and for the facts that are sorted at a time
_KEPT_BY_AUTOGRAD = 3  # copies of a step's largest tensor
_LIBRARIES = 2**29
_MARGIN = 0.95  # free memory fluctuates
_GB = 1e9


def estimate(graph: Graph, settings: GraphRunSettings, workers: int = 1) -> dict[str, int]:
    """Return one worker's peak memory in bytes, broken down by use."""
    task = settings.task
    outer = settings.outer
    entities = len(graph.entities)
    rows = Layout.of(entities, task.partitions).resident if task.is_partitioned else entities
    shapes = task.shapes(rows, len(graph.relations))
    tables = 4 * sum(map(math.prod, shapes.values()))
    state = _STATE.get(str(settings.optimizer.name), 2)
    # One more copy is held while a checkpoint is read back.
    copies = 2 + state + (not settings.optimizer.lazy)
    if outer.is_needed(workers):  # the snapshot and a round's vectors, if every row moves
        directions = workers + outer.history + len(outer.anchors) + bool(outer.momentum)
        copies += 2 + {"nesterov": 2, "subspace": 3 + 3 * directions}.get(outer.rule, 0)

    entity, relation, projection = task.widths
    batch = settings.train.size_of_batch(len(graph.train) * task.ends)
    chunk = min(task.chunk, batch)
    chunks = -(-batch // chunk)
    negatives = rows if task.negatives == "all" else task.negatives
    threads = machine.thread_count()
    layouts = 1 + task.relation_negatives
    points = negatives + 2 * chunk * layouts
    slots = chunks * (points * entity + chunk * relation + projection * layouts)
    scratch = min(threads, chunks) * (2 * points * relation + chunk * negatives)
    if not (task.kernels and is_cpu(settings.train.device)):
        # Autograd keeps every score, and for a distance the difference in each coordinate.
        scratch = _KEPT_BY_AUTOGRAD * batch * negatives * (1 if task.spec.is_bilinear else relation)
    facts = len(graph.train) + len(graph.valid) + len(graph.test)
    parts = {
        "tables and optimizer state": copies * tables,
        "facts and names": _BYTES_PER_FACT * facts + _BYTES_PER_NAME * entities,
        "a step": 4 * (slots + scratch),
        "ranking": 4 * threads * min(128 * entities, 2**26),
        "libraries": _LIBRARIES,
    }
    if task.filter_negatives:
        parts["facts and names"] += _BYTES_PER_FILTERED_FACT * len(graph.train)
    if task.is_partitioned:
        # Partitioned entities need no extra copies for merging or for loading a checkpoint.
        parts["tables and optimizer state"] -= (copies - 1 - state) * 4 * rows * entity
        held = 4 * len(graph.train) // task.partitions**2
        parts["facts and names"] = _BYTES_PER_BUCKET_FACT * held
        parts["facts and names"] += _BYTES_PER_ENTITY_ON_DISK * entities
        parts["ranking"] = threads * _BYTES_PER_THREAD_ON_DISK
    return parts


def choose_partitions(graph: Graph, settings: GraphRunSettings, group: Group) -> int:
    """Return the fewest partitions that fit each worker's memory. This is a collective call.

    If no number fits, return 1, which `checked_device` then rejects.
    """
    free = min(group.gather(_free(settings, group.neighbours)))  # sync

    def needed(count: int) -> float:
        rows = 2 * Layout.of(len(graph.entities), count).size if count > 1 else len(graph.entities)
        if is_wide(rows, len(graph.relations)):
            return math.inf
        task = settings.task.model_copy(update={"partitions": count})
        changed = settings.model_copy(update={"task": task})
        return sum(estimate(graph, changed, group.neighbours).values())

    if needed(1) <= free or _blocking_setting(settings):
        return 1
    step = 2 * group.size  # so that the workers have equal shares
    counts = range(max(step, 4), MOST_PARTITIONS + 1, step)
    count = next((count for count in counts if needed(count) <= _MARGIN * free), 1)
    if count > 1:
        message = (
            "This run does not fit in %.1f GB of memory, so it is kept on disk, in %s partitions."
        )
        log.info(message, free / _GB, count)
    return count


def _blocking_setting(settings: GraphRunSettings) -> str:
    """Name a setting that rules out partitions because it needs all entities, or return ""."""
    conflicts = {
        "another device than the CPU": not is_cpu(settings.train.device),
        "an optimizer that is not lazy, or has no name here": not steps_by_row(settings.optimizer),
        "gradient.accumulate": settings.gradient.accumulate > 1,
        "outer.rule=subspace": settings.outer.rule == "subspace",
        "outer.whole_epochs": settings.outer.whole_epochs,
    }
    return next((name for name, is_there in conflicts.items() if is_there), "")


def require_partitionable(settings: GraphRunSettings, workers: int) -> None:
    """Raise an error if the settings or the number of workers rule out partitions."""
    if setting := _blocking_setting(settings):
        raise InputError(f"Partitions do not work with {setting}. Leave out one or the other.")
    require_partitions_for(settings.task.partitions, workers)


def require_partitions_for(partitions: int, workers: int) -> None:
    """Raise an error if there are too many workers for this number of partitions."""
    if partitions < 2 * workers:
        raise InputError(
            f"Each worker needs two partitions of its own, and there are {partitions}. "
            f"Take at most {partitions // 2} worker(s), "
            f"or start a run with `partitions={2 * workers}`."
        )


def _free(settings: GraphRunSettings, workers: int) -> int:
    return min(machine.memory_bytes() // workers, settings.task.memory or 2**63)


def checked_device(
    graph: Graph, settings: GraphRunSettings, group: Group, advice: str = ""
) -> torch.device:
    """Return the run's device. If any worker lacks the memory, raise an error on all of them."""
    rows = len(graph.entities)
    if settings.task.is_partitioned:
        require_partitionable(settings, group.size)
        rows = 2 * Layout.of(rows, settings.task.partitions).size
    if is_wide(rows, len(graph.relations)):
        raise InputError(
            f"{rows:,} entities and {len(graph.relations):,} relations are too many to train at "
            f"once: entities² × relations must stay under 2⁶². {advice or 'Raise `partitions`'}."
        )
    device = find_device(settings.train.device)
    group.agree(lambda: _require_room(graph, settings, device, group.neighbours, advice))  # sync
    return device


def _require_room(
    graph: Graph, settings: GraphRunSettings, device: torch.device, workers: int, advice: str
) -> None:
    parts = estimate(graph, settings, workers)
    needed = sum(parts.values())
    free = _free(settings, workers)
    where = f"this machine, for each of {workers} workers," if workers > 1 else "this machine"
    if device.type == "cuda" and needed <= free:
        free = torch.cuda.mem_get_info(device)[0] // -(-workers // torch.cuda.device_count())
        where = str(device)
    if needed <= free:
        return
    sizes = ", ".join(f"{size / _GB:,.1f} for {name}" for name, size in parts.items())
    limit = f"{where} has {free / _GB:,.1f} GB free"
    if free == settings.task.memory:
        limit = f"`memory` allows {free / _GB:.3g} GB"
    raise InputError(
        f"This run needs about {needed / _GB:,.1f} GB of memory ({sizes}), and {limit}. "
        f"{advice or _advice(settings, parts, free)}."
    )


def _advice(settings: GraphRunSettings, parts: dict[str, int], free: int) -> str:
    if parts["a step"] == max(parts.values()):
        return "Lower task.negatives or train.batch_size, or raise task.chunk"
    if free == settings.task.memory and parts["libraries"] > free:
        return "Raise `memory`"
    if free == settings.task.memory and parts["libraries"] + parts["ranking"] > free:
        return "Raise `memory`, or lower `threads`"
    if setting := _blocking_setting(settings):
        return f"Lower task.dim, or do without {setting}, which rules out partitions"
    if settings.task.is_partitioned or "partitions" in settings.task.model_fields_set:
        return "Lower task.dim, or raise `partitions`"
    if free == settings.task.memory:
        return "Raise `memory`, or lower task.dim"
    return "Lower task.dim"
