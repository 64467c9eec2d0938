"""How entities become points under a relation, and how the points' slopes flow back.

`project` sets `points[i]` for entity `ids[i]`. `unproject` sets `d_entities[i]` from `slopes[i]`, except
where `ids[i]` is negative, and sets `d_own`. `own` is the relation's row of the projection table.
"""

from typing import NamedTuple

from numpy import float32 as f32

from subspan.compiled import matrices, rows
from subspan.compiled.jit import Part
from subspan.compiled.rows import Floats, Ids, aligned_zeros
from subspan.kg.vectors.kernels.metrics import TINY

_AHEAD = 2  # rows are fetched this far ahead of their use


class Spare(NamedTuple):
    """Scratch memory, which only `Matrix` uses."""

    entities: Floats  # the rows that were last projected
    flipped: Floats  # a transpose
    panel: Floats


class Identity(Part):
    """e."""

    def project(
        self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Spare
    ) -> None:
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            rows.copy(entities[ids[i]], points[i], entities.shape[1])

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        own: Floats,
        slopes: Floats,
        d_entities: Floats,
        d_own: Floats,
        spare: Spare,
    ) -> None:
        for i in range(len(ids)):
            if ids[i] >= 0:
                rows.copy(slopes[i], d_entities[i], entities.shape[1])


class Hyperplane(Part):
    """e − (e·n) n / |n|²."""

    def project(
        self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Spare
    ) -> None:
        width = len(own)
        scale = f32(-1) / max(rows.dot(own, own, width), TINY * TINY)
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            entity = entities[ids[i]]
            rows.combine(
                f32(1), entity, scale * rows.dot(entity, own, width), own, points[i], width
            )

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        own: Floats,
        slopes: Floats,
        d_entities: Floats,
        d_own: Floats,
        spare: Spare,
    ) -> None:
        width = len(own)
        scale = f32(-1) / max(rows.dot(own, own, width), TINY * TINY)
        along_normal = f32(0)
        rows.clear(d_own)
        for i in range(len(ids)):
            if ids[i] >= 0:
                entity = entities[ids[i]]
                slope = slopes[i]
                e = scale * rows.dot(entity, own, width)
                s = scale * rows.dot(slope, own, width)
                rows.combine(f32(1), slope, s, own, d_entities[i], width)
                rows.add_scaled(e, slope, d_own, width)
                rows.add_scaled(s, entity, d_own, width)
                along_normal += f32(2) * e * s
        rows.add_scaled(along_normal, own, d_own, width)


class Transfer(Part):
    """e + (e·e_p) r_p, with e cut or padded to the width of r_p. An entity's row is e, then e_p."""

    def project(
        self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Spare
    ) -> None:
        half = entities.shape[1] // 2
        shared = min(half, len(own))
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            entity = entities[ids[i]]
            point = points[i]
            amount = rows.dot(entity, entity[half:], half)
            rows.combine(f32(1), entity, amount, own, point, shared)
            for k in range(shared, len(own)):
                point[k] = amount * own[k]

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        own: Floats,
        slopes: Floats,
        d_entities: Floats,
        d_own: Floats,
        spare: Spare,
    ) -> None:
        half = entities.shape[1] // 2
        shared = min(half, len(own))
        rows.clear(d_own)
        for i in range(len(ids)):
            if ids[i] >= 0:
                entity = entities[ids[i]]
                slope = slopes[i]
                d_entity = d_entities[i]
                along = rows.dot(slope, own, len(own))
                rows.combine(f32(1), slope, along, entity[half:], d_entity, shared)
                for k in range(shared, half):
                    d_entity[k] = along * entity[half + k]
                rows.scale(along, entity, d_entity[half:], half)
                rows.add_scaled(rows.dot(entity, entity[half:], half), slope, d_own, len(own))


class Matrix(Part):
    """e·M."""

    def project(
        self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Spare
    ) -> None:
        width = entities.shape[1]
        for i in range(len(ids)):
            rows.copy(entities[ids[i]], spare.entities[i], width)
        matrices.multiply(
            spare.entities[: len(ids)],
            own.reshape(width, -1),
            points,
            len(own) // width,
            spare.panel,
        )

    def unproject(
        self,
        entities: Floats,
        ids: Ids,
        own: Floats,
        slopes: Floats,
        d_entities: Floats,
        d_own: Floats,
        spare: Spare,
    ) -> None:
        width = entities.shape[1]
        used = slopes[: len(ids)]
        for i in range(len(ids)):
            if ids[i] < 0:
                rows.clear(slopes[i])
        flipped = spare.flipped[: len(own)].reshape(-1, width)
        matrices.transpose(own.reshape(width, -1), flipped)
        matrices.multiply(used, flipped, d_entities, width, spare.panel)
        flipped = spare.flipped[: width * len(ids)].reshape(width, -1)
        matrices.transpose(spare.entities[: len(ids)], flipped)
        matrices.multiply(flipped, used, d_own.reshape(width, -1), len(own) // width, spare.panel)


Projection = Identity | Hyperplane | Transfer | Matrix


def new_spare(projection: Projection, count: int, entity_width: int, point_width: int) -> Spare:
    """Return the room that `projection` needs for that many entities."""
    if not isinstance(projection, Matrix):
        count = entity_width = point_width = 0
    longest = max(count, entity_width, point_width)
    panel = aligned_zeros(longest, matrices.PANEL)
    return Spare(aligned_zeros(count, entity_width), aligned_zeros(longest * entity_width), panel)
