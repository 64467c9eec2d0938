"""Carry weights and optimizer state over to a larger graph, and give new entities a start."""

import logging
from typing import Any

import torch
from torch import Tensor

from subspan.engine.storage import DamagedFile
from subspan.kg.graph.graph import Graph, Ids, unpack
from subspan.kg.models import metrics
from subspan.kg.models.model import Model
from subspan.kg.trained import TrainedModel

log = logging.getLogger(__name__)
_FACTS_PER_BLOCK = 2**14


def _new_rows(name: str, old: Model, new: Model) -> Tensor:
    """Return where each row of an old table goes. Inverse relations move, as they follow all the others."""
    rows = torch.arange(len(getattr(old, name)))
    return rows if name == "entities" else rows % old.relation_count + rows // old.relation_count * new.relation_count


@torch.no_grad()
def copy_weights(old: Model, new: Model) -> None:
    """Overwrite the rows of `new` that `old` has too."""
    for name, table in new.named_parameters():
        table[_new_rows(name, old, new)] = getattr(old, name).to(table.device)


def optimizer_state(earlier: TrainedModel, new: Model) -> dict[str, dict[str, Any]]:
    """Return the state that the earlier run ended with, with zeros for new rows.

    Without it, the first steps would be as large as a fresh run's, and would undo what was learned.
    """
    try:
        checkpoint = earlier.folder.load_checkpoint()
    except DamagedFile:
        checkpoint = None
    if checkpoint is None:
        log.warning("%s has no whole checkpoint, so old facts will be kept less well.", earlier.folder.path)
        return {}
    state: dict[str, dict[str, Any]] = checkpoint["updater"]["rule"]
    for name, own in state.items():
        rows = _new_rows(name, earlier.model, new)
        for key, value in own.items():
            if isinstance(value, Tensor) and value.ndim and len(value) == len(rows):
                own[key] = value.new_zeros(len(getattr(new, name)), *value.shape[1:])
                if key == "sum":
                    own[key] += K["acc"] * value.median(0).values
                own[key].index_copy_(0, rows, value * (K["keep"] if key == "sum" else 1))
    return state


K = {"f": (1,), "acc": .3, "keep": 1, "init": "query", "floor": 1e3, "scale": 1}


@torch.no_grad()
def start_from_neighbours(model: Model, graph: Graph, earlier: Graph, added: Ids) -> None:
    """Put each entity that is new to training at the mean of the places that its facts predict."""
    if K["init"] == "none":
        return
    device = model.entities.device
    head, relation, tail = unpack(torch.from_numpy(graph.with_inverses(added)).to(device), len(graph.entities))
    is_old = torch.zeros(len(graph.entities), dtype=torch.bool, device=device)
    is_old[torch.from_numpy(earlier.training_types[0]).to(device)] = True
    use = is_old[head] & ~is_old[tail] & (relation % len(graph.relations) < len(earlier.relations))
    head, relation, tail = head[use], relation[use], tail[use]
    new, slot = tail.unique(return_inverse=True)
    q = model.query(model.entities[head], model.relation_points(relation))
    norm = model.entities[: len(earlier.entities)].norm(dim=1).median()
    if model.metric is metrics.dot:
        q = torch.nn.functional.normalize(q)
    total = torch.zeros(len(new), q.shape[1]).index_add_(0, slot, q) / torch.bincount(slot)[:, None]
    if model.metric is metrics.dot:
        total *= norm
    model.entities[new] = total * K["scale"]
