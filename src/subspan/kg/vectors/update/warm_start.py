"""Carry weights and optimizer state over to a larger graph, and give new names a start."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from subspan.kg.answers.load import TrainedModel
from subspan.kg.graph.graph import Graph, Ids, unpack
from subspan.kg.vectors import metrics
from subspan.kg.vectors.definitions import TransE
from subspan.kg.vectors.model import Model
from subspan.runtime.errors import DamagedFile

log = logging.getLogger(__name__)
_BLOCK = 2**12  # facts


def _new_rows(name: str, old: Model, new: Model) -> Tensor:
    """Return where each row of an old table goes. Inverse relations move, as they follow all the others."""
    rows = torch.arange(len(getattr(old, name)))
    return (
        rows
        if name == "entities"
        else rows % old.relation_count + rows // old.relation_count * new.relation_count
    )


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
        log.warning(
            "%s has no whole checkpoint, so old facts will be kept less well.", earlier.folder.path
        )
        return {}
    state: dict[str, dict[str, Any]] = checkpoint["updater"]["rule"]
    for name, own in state.items():
        rows = _new_rows(name, earlier.model, new)
        for key, value in own.items():
            if isinstance(value, Tensor) and value.ndim and len(value) == len(rows):
                own[key] = value.new_zeros(len(getattr(new, name)), *value.shape[1:]).index_copy_(
                    0, rows, value
                )
    return state


@torch.no_grad()
def start_relations(model: Model, graph: Graph, earlier: Graph, added: Ids) -> None:
    """Start each new relation at the mean of what leads from its old heads to its old tails: t − h, or t·conj(h)."""
    keys = (
        added
        if model.settings.inverses == "tied"
        else np.concatenate([added, graph.inverses(added)])
    )
    head, relation, tail = unpack(keys, len(graph.entities))
    is_new = relation % len(graph.relations) >= len(earlier.relations)
    ids = torch.from_numpy(keys[is_new & (np.maximum(head, tail) < len(earlier.entities))]).to(
        model.entities.device
    )
    length = model.relations[: len(earlier.relations)].norm(dim=1).median()
    relations = ids // len(graph.entities) ** 2
    for new in relations.unique():
        own = ids[relations == new]
        heads, _, tails = unpack(own[:: len(own) // _BLOCK + 1], len(graph.entities))
        heads, tails = (model.entity_points(ids, new[None]) for ids in (heads, tails))
        mean = model.query(heads * model.inverse_signs, tails).mean(0)
        model.relations[new] = (
            mean if isinstance(model, TransE) else functional.normalize(mean, dim=0) * length
        )


@torch.no_grad()
def start_from_neighbours(model: Model, graph: Graph, earlier: Graph, added: Ids) -> None:
    """Put each entity that is new to training at the mean of the queries that it answers, such as h + r.

    That serves only where queries and entities lie in one space, so not for TransR or for unequal widths.
    """
    width = model.relations.shape[1]
    device = model.entities.device
    if model.settings.model == "transr" or model.settings.relation_dim not in (
        None,
        model.settings.dim,
    ):
        return
    is_old = np.bincount(earlier.training_types[0], minlength=len(graph.entities)) > 0
    keys = np.concatenate([added, graph.inverses(added)])
    head, _, tail = unpack(keys, len(is_old))
    keys = keys[is_old[head] & ~is_old[tail] & (graph.relations_of(keys) < len(earlier.relations))]
    new, slots, counts = (
        torch.from_numpy(keys % len(is_old))
        .to(device)
        .unique(return_inverse=True, return_counts=True)
    )
    totals = model.entities.new_zeros(len(new), width)
    # An inner product's query has a direction, but no length that would suit an entity.
    length = (
        model.entities[: len(earlier.entities)].norm(dim=1).median()
        if model.metric is metrics.dot
        else None
    )
    for block, own in zip(
        torch.from_numpy(keys).to(device).split(_BLOCK), slots.split(_BLOCK), strict=True
    ):
        heads, relations, _ = (ids[:, None] for ids in unpack(block, len(is_old)))
        queries = model.query(
            model.entity_points(heads, relations), model.relation_points(relations)
        )[:, 0]
        totals.index_add_(
            0, own, queries if length is None else functional.normalize(queries) * length
        )
    model.entities[new, :width] = totals / counts[:, None]
