"""From ids to the points that a metric compares: the part that training and ranking share."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows
from subspan.compiled.jit import inner
from subspan.compiled.rows import Floats, Ids, aligned_zeros
from subspan.kg.members.embeddings.kernels.metrics import PADDING, TINY, Block, Metric
from subspan.kg.members.embeddings.kernels.projections import Projection, Spare, new_spare
from subspan.kg.members.embeddings.kernels.quantizers import Quantizer
from subspan.kg.members.embeddings.kernels.queries import Query


class Parts(NamedTuple):
    """A model as the kernels see it. The tables are the torch model's own memory."""

    projection: Projection
    query: Query
    metric: Metric
    quantizer: Quantizer
    entities: Floats
    relations: Floats
    projections: Floats  # a row of no width for each relation where the model projects nothing
    inverse_signs: Floats  # make a relation's row its inverse's, where the table has none for it
    normalize: bool


class Scene(NamedTuple):
    """One thread's scratch memory for some queries and the entities around them."""

    entities: Block
    relations: Block
    queries: Block
    spare: Spare


def new_block(size: int, width: int) -> Block:
    """Return room for `size` points, with the padding that whole tiles need."""
    size = size + 4
    width = -(-width // PADDING) * PADDING
    return Block(
        aligned_zeros(size, width),
        np.zeros(size, f32),
        np.zeros(size, f32),
        aligned_zeros(size, width),
    )


def new_scene(model: Parts, entities: int, queries: int) -> Scene:
    """Return room for that many entities and queries of `model`."""
    width = model.relations.shape[1]
    spare = new_spare(model.projection, entities, model.entities.shape[1], width)
    blocks = (new_block(size, width) for size in (entities, queries, queries))
    return Scene(next(blocks), next(blocks), next(blocks), spare)


@inner
def _normalize(block: Block, i: int) -> None:
    point = block.points[i]
    block.norms[i] = max(f32(math.sqrt(rows.dot(point, point, len(point)))), TINY)
    rows.scale(f32(1) / block.norms[i], point, point, len(point))


@inner
def unnormalize(block: Block, i: int) -> None:
    """Turn the gradient at a normalised point into the gradient at the point before."""
    point = block.points[i]
    gradient = block.gradients[i]
    shrink = f32(1) / block.norms[i]
    rows.combine(
        shrink,
        gradient,
        -shrink * rows.dot(point, gradient, len(point)),
        point,
        gradient,
        len(point),
    )


@inner
def place_entities(model: Parts, ids: Ids, relation: int, scene: Scene) -> None:
    """Fill `scene.entities` with the points of `ids`, as seen under `relation`."""
    projection = model.projections[relation % len(model.relations)]
    block = scene.entities
    model.projection.project(model.entities, ids, projection, block.points, scene.spare)
    for i in range(len(ids)):
        if model.normalize:
            _normalize(block, i)
        block.offsets[i] = model.metric.offset(block.points[i])


@inner
def place_relation(model: Parts, relation: int, block: Block, i: int) -> None:
    """Set point `i` of `block` to a relation, which may be an inverse."""
    point = block.points[i]
    stored = len(model.relations)
    rows.copy(model.relations[relation % stored], point, model.relations.shape[1])
    if relation >= stored:
        for k in range(len(model.inverse_signs)):
            point[k] *= model.inverse_signs[k]
    if model.normalize:
        _normalize(block, i)


@inner
def unplace_relation(model: Parts, relation: int, block: Block, i: int, gradient: Floats) -> None:
    """Set `gradient`, for the relation's row, from the gradient at point `i` of `block`."""
    if model.normalize:
        unnormalize(block, i)
    rows.copy(block.gradients[i], gradient, len(gradient))
    if relation >= len(model.relations):
        for k in range(len(gradient)):
            gradient[k] *= model.inverse_signs[k]


@inner
def place_query(model: Parts, scene: Scene, head: int, relation: int, i: int) -> None:
    """Set query `i` of the scene from two of its points."""
    query = scene.queries.points[i]
    model.query.join(scene.entities.points[head], scene.relations.points[relation], query)
    scene.queries.offsets[i] = model.metric.offset(query)


@inner
def place_queries(model: Parts, heads: Ids, relations: Ids, scene: Scene) -> None:
    """Set a query of the scene for each head. A model that projects takes one relation."""
    place_entities(model, heads, relations[0], scene)
    for i in range(len(heads)):
        place_relation(model, relations[i], scene.relations, i)
        place_query(model, scene, i, i, i)
