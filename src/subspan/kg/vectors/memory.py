"""Estimate a run's memory, so that one which cannot fit is refused before it starts."""

import torch

from subspan.cluster import devices
from subspan.cluster.group import Group
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors.definitions import BY_NAME
from subspan.kg.vectors.settings import BILINEAR, GraphRunSettings
from subspan.runtime import machine
from subspan.runtime.errors import InputError

# Copies of the tables that each rule keeps as its state. Any other is taken to keep two, like Adam.
_STATE = {"sgd": 0, "row_adagrad": 0, "adagrad": 1, "momentum": 1, "nesterov": 1, "rmsprop": 1}
_BYTES_PER_FACT = 100  # keys in both directions, and an epoch's order
_BYTES_PER_NAME = 100
_KEPT_BY_AUTOGRAD = 3  # copies of a step's largest tensor
_LIBRARIES = 2**29
_GB = 1e9


def estimate(graph: Graph, settings: GraphRunSettings, workers: int = 1) -> dict[str, int]:
    """Return the bytes that a run takes at its peak on one worker, by what takes them."""
    task = settings.task
    entities = len(graph.entities)
    entity, relation, projection = BY_NAME[task.model].widths(task)
    relations = len(graph.relations) * (1 if task.inverses == "tied" else 2)
    tables = 4 * (entities * entity + relations * (relation + projection))
    # One more copy is held while a checkpoint is read back.
    copies = 2 + _STATE.get(str(settings.optimizer.name), 2) + (not settings.optimizer.lazy)
    if (outer := settings.outer).is_needed(
        workers
    ):  # the snapshot and a round's vectors, if every row moves
        directions = workers + outer.history + len(outer.anchors) + bool(outer.momentum)
        copies += 2 + {"nesterov": 2, "subspace": 3 + 3 * directions}.get(outer.rule, 0)

    batch = settings.train.size_of_batch(len(graph.train) * (2 if task.sides == "both" else 1))
    chunk = min(task.chunk, batch)
    negatives = entities if task.negatives == "all" else task.negatives
    chunks = -(-batch // chunk)
    threads = torch.get_num_threads()
    points = negatives + 2 * chunk * (1 + task.relation_negatives)
    slots = chunks * (
        points * entity + chunk * relation + projection * (1 + task.relation_negatives)
    )
    scratch = min(threads, chunks) * (2 * points * relation + chunk * negatives)
    if not task.kernels or (settings.train.device or "cpu").lower() != "cpu":
        # Autograd keeps every score, and for a distance the difference in each coordinate.
        scratch = (
            _KEPT_BY_AUTOGRAD * batch * negatives * (1 if task.model in BILINEAR else relation)
        )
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
    device = devices.find_device(settings.train.device)
    group.agree(lambda: require_memory(graph, settings, device, group.neighbours))
    return device


def require_memory(
    graph: Graph, settings: GraphRunSettings, device: torch.device, workers: int = 1
) -> None:
    """Refuse a run whose estimate is over the free memory of its GPU, or of a machine with that many workers."""
    parts = estimate(graph, settings, workers)
    free = machine.memory_bytes() // workers
    where = "this machine"
    where += f", for each of {workers} workers," * (workers > 1)
    if device.type == "cuda" and sum(parts.values()) <= free:
        free = torch.cuda.mem_get_info(device)[0] // -(-workers // torch.cuda.device_count())
        where = str(device)
    if sum(parts.values()) > free:
        shares = ", ".join(f"{size / _GB:,.1f} for {name}" for name, size in parts.items())
        is_step = max(parts, key=parts.__getitem__) == "a step"
        cure = (
            "Lower task.negatives or train.batch_size, or raise task.chunk"
            if is_step
            else "Lower task.dim"
        )
        raise InputError(
            f"This run needs about {sum(parts.values()) / _GB:,.1f} GB of memory ({shares}), "
            f"and {where} has {free / _GB:,.1f} GB free. {cure}."
        )
