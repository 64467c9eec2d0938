"""How entities become points under a relation, and how the points' gradients flow back.

`project` sets `points[i]` for entity `ids[i]`. `unproject` sets `d_entities[i]` from
`gradients[i]`, except where `ids[i]` is negative, and sets `d_projection`. `projection` is the
relation's row of the projection table.
"""

from typing import NamedTuple

from numpy import float32 as f32

from subspan.compiled import matrices, rows
from subspan.compiled.jit import Part
from subspan.compiled.rows import Floats, Ids, aligned_zeros
from subspan.kg.members.embeddings.kernels.metrics import TINY

_AHEAD = 2  # rows are fetched this far ahead of their use


class Spare(NamedTuple):
    """Scratch memory, which only `Matrix` uses."""

    entities: Floats  # the rows that were last projected
    flipped: Floats  # a transpose
    panel: Floats


class Identity(Part):
    """e."""

    def project(
        self, entities: Floats, ids: Ids, projection: Floats, points: Floats, spare: Spare
    ) -> None:
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            rows.copy(entities[ids[i]], points[i], entities.shape[1])

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        projection: Floats,
        gradients: Floats,
        d_entities: Floats,
        d_projection: Floats,
        spare: Spare,
    ) -> None:
        for i in range(len(ids)):
            if ids[i] >= 0:
                rows.copy(gradients[i], d_entities[i], entities.shape[1])


class Hyperplane(Part):
    """e − (e·n) n / |n|²."""

    def project(
        self, entities: Floats, ids: Ids, projection: Floats, points: Floats, spare: Spare
    ) -> None:
        width = len(projection)
        scale = f32(-1) / max(rows.dot(projection, projection, width), TINY * TINY)
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            entity = entities[ids[i]]
            rows.combine(
                f32(1),
                entity,
                scale * rows.dot(entity, projection, width),
                projection,
                points[i],
                width,
            )

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        projection: Floats,
        gradients: Floats,
        d_entities: Floats,
        d_projection: Floats,
        spare: Spare,
    ) -> None:
        width = len(projection)
        scale = f32(-1) / max(rows.dot(projection, projection, width), TINY * TINY)
        along_normal = f32(0)
        rows.clear(d_projection)
        for i in range(len(ids)):
            if ids[i] >= 0:
                entity = entities[ids[i]]
                gradient = gradients[i]
                e = scale * rows.dot(entity, projection, width)
                s = scale * rows.dot(gradient, projection, width)
                rows.combine(f32(1), gradient, s, projection, d_entities[i], width)
                rows.add_scaled(e, gradient, d_projection, width)
                rows.add_scaled(s, entity, d_projection, width)
                along_normal += f32(2) * e * s
        rows.add_scaled(along_normal, projection, d_projection, width)


class Transfer(Part):
    """e + (e·e_p) r_p, with e cut or padded to the width of r_p. An entity's row is e, then e_p."""

    def project(
        self, entities: Floats, ids: Ids, projection: Floats, points: Floats, spare: Spare
    ) -> None:
        half = entities.shape[1] // 2
        shared = min(half, len(projection))
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            entity = entities[ids[i]]
            point = points[i]
            amount = rows.dot(entity, entity[half:], half)
            rows.combine(f32(1), entity, amount, projection, point, shared)
            for k in range(shared, len(projection)):
                point[k] = amount * projection[k]

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        projection: Floats,
        gradients: Floats,
        d_entities: Floats,
        d_projection: Floats,
        spare: Spare,
    ) -> None:
        half = entities.shape[1] // 2
        shared = min(half, len(projection))
        rows.clear(d_projection)
        for i in range(len(ids)):
            if ids[i] >= 0:
                entity = entities[ids[i]]
                gradient = gradients[i]
                d_entity = d_entities[i]
                along = rows.dot(gradient, projection, len(projection))
                rows.combine(f32(1), gradient, along, entity[half:], d_entity, shared)
                for k in range(shared, half):
                    d_entity[k] = along * entity[half + k]
                rows.scale(along, entity, d_entity[half:], half)
                rows.add_scaled(
                    rows.dot(entity, entity[half:], half), gradient, d_projection, len(projection)
                )


class Matrix(Part):
    """e·M."""

    def project(
        self, entities: Floats, ids: Ids, projection: Floats, points: Floats, spare: Spare
    ) -> None:
        width = entities.shape[1]
        for i in range(len(ids)):
            rows.copy(entities[ids[i]], spare.entities[i], width)
        matrices.multiply(
            spare.entities[: len(ids)],
            projection.reshape(width, -1),
            points,
            len(projection) // width,
            spare.panel,
        )

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        projection: Floats,
        gradients: Floats,
        d_entities: Floats,
        d_projection: Floats,
        spare: Spare,
    ) -> None:
        width = entities.shape[1]
        used = gradients[: len(ids)]
        for i in range(len(ids)):
            if ids[i] < 0:
                rows.clear(gradients[i])
        flipped = spare.flipped[: len(projection)].reshape(-1, width)
        matrices.transpose(projection.reshape(width, -1), flipped)
        matrices.multiply(used, flipped, d_entities, width, spare.panel)
        flipped = spare.flipped[: width * len(ids)].reshape(width, -1)
        matrices.transpose(spare.entities[: len(ids)], flipped)
        matrices.multiply(
            flipped, used, d_projection.reshape(width, -1), len(projection) // width, spare.panel
        )


Projection = Identity | Hyperplane | Transfer | Matrix


def new_spare(projection: Projection, count: int, entity_width: int, point_width: int) -> Spare:
    """Return the room that `projection` needs for that many entities."""
    if not isinstance(projection, Matrix):
        count = entity_width = point_width = 0
    longest = max(count, entity_width, point_width)
    panel = aligned_zeros(longest, matrices.PANEL)
    return Spare(aligned_zeros(count, entity_width), aligned_zeros(longest * entity_width), panel)
