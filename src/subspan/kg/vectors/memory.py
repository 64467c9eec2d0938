"""Estimate a run's memory, so that one which cannot fit is refused before it starts."""

import math

import torch

from subspan.cluster.devices import find_device
from subspan.cluster.group import Group
from subspan.cluster.launch import is_cpu
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors.task import GraphRunSettings
from subspan.runtime import machine
from subspan.runtime.errors import InputError

# Copies of the tables that each rule keeps as its state. Any other is taken to keep two, like Adam.
_STATE = {"sgd": 0, "row_adagrad": 0, "adagrad": 1, "momentum": 1, "nesterov": 1, "rmsprop": 1}
_BYTES_PER_FACT = 100  # in both directions, and an epoch's order
_BYTES_PER_NAME = 100
_KEPT_BY_AUTOGRAD = 3  # copies of a step's largest tensor
_LIBRARIES = 2**29
_GB = 1e9


def estimate(graph: Graph, settings: GraphRunSettings, workers: int = 1) -> dict[str, int]:
    """Return the bytes that a run takes at its peak on one worker, by what takes them."""
    task = settings.task
    outer = settings.outer
    entities = len(graph.entities)
    tables = 4 * sum(map(math.prod, task.shapes(entities, len(graph.relations)).values()))
    # One more copy is held while a checkpoint is read back.
    copies = 2 + _STATE.get(str(settings.optimizer.name), 2) + (not settings.optimizer.lazy)
    if outer.is_needed(workers):  # the snapshot and a round's vectors, if every row moves
        directions = workers + outer.history + len(outer.anchors) + bool(outer.momentum)
        copies += 2 + {"nesterov": 2, "subspace": 3 + 3 * directions}.get(outer.rule, 0)

    entity, relation, projection = task.widths
    batch = settings.train.size_of_batch(len(graph.train) * task.ends)
    chunk = min(task.chunk, batch)
    chunks = -(-batch // chunk)
    negatives = entities if task.negatives == "all" else task.negatives
    threads = machine.thread_count()
    layouts = 1 + task.relation_negatives
    points = negatives + 2 * chunk * layouts
    slots = chunks * (points * entity + chunk * relation + projection * layouts)
    scratch = min(threads, chunks) * (2 * points * relation + chunk * negatives)
    if not (task.kernels and is_cpu(settings.train.device)):
        # Autograd keeps every score, and for a distance the difference in each coordinate.
        scratch = _KEPT_BY_AUTOGRAD * batch * negatives * (1 if task.spec.is_bilinear else relation)
    facts = len(graph.train) + len(graph.valid) + len(graph.test)
    return {
        "tables and optimizer state": copies * tables,
        "facts and names": _BYTES_PER_FACT * facts + _BYTES_PER_NAME * entities,
        "a step": 4 * (slots + scratch),
        "ranking": 4 * threads * min(128 * entities, 2**26),
        "libraries": _LIBRARIES,
    }


def device_with_room(graph: Graph, settings: GraphRunSettings, group: Group) -> torch.device:
    """Return the run's device, or refuse on every worker if any of them lacks the memory."""
    device = find_device(settings.train.device)
    group.agree(lambda: _require_room(graph, settings, device, group.neighbours))  # sync
    return device


def _require_room(
    graph: Graph, settings: GraphRunSettings, device: torch.device, workers: int
) -> None:
    parts = estimate(graph, settings, workers)
    needed = sum(parts.values())
    free = machine.memory_bytes() // workers
    where = f"this machine, for each of {workers} workers," if workers > 1 else "this machine"
    if device.type == "cuda" and needed <= free:
        free = torch.cuda.mem_get_info(device)[0] // -(-workers // torch.cuda.device_count())
        where = str(device)
    if needed > free:
        sizes = ", ".join(f"{size / _GB:,.1f} for {name}" for name, size in parts.items())
        cure = "Lower task.dim"
        if parts["a step"] == max(parts.values()):
            cure = "Lower task.negatives or train.batch_size, or raise task.chunk"
        raise InputError(
            f"This run needs about {needed / _GB:,.1f} GB of memory ({sizes}), "
            f"and {where} has {free / _GB:,.1f} GB free. {cure}."
        )
