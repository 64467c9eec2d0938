"""How entities become points under a relation, and how the points' slopes flow back.

`project` sets `points[i]` for entity `ids[i]`. `unproject` sets `d_entities[i]` from `slopes[i]`, except
where `ids[i]` is negative, and sets `d_own`. `own` is the relation's row of the projection table.
"""

from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import Part, inner
from subspan.compiled.rows import Floats, Ids
from subspan.kg.kernels.metrics import TINY

_AHEAD = 2  # rows are fetched this far ahead of their use


class Identity(Part):
    """e."""

    def project(self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Floats) -> None:
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            rows.copy(entities[ids[i]], points[i], entities.shape[1])

    def unproject(
        self, entities: Floats, ids: Ids, own: Floats, slopes: Floats, d_entities: Floats, d_own: Floats, spare: Floats
    ) -> None:
        for i in range(len(ids)):
            if ids[i] >= 0:
                rows.copy(slopes[i], d_entities[i], entities.shape[1])


class Hyperplane(Part):
    """e − (e·n) n / |n|²."""

    def project(self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Floats) -> None:
        width = len(own)
        scale = f32(-1) / max(rows.dot(own, own, width), TINY * TINY)
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            entity = entities[ids[i]]
            rows.combine(f32(1), entity, scale * rows.dot(entity, own, width), own, points[i], width)

    def unproject(
        self, entities: Floats, ids: Ids, own: Floats, slopes: Floats, d_entities: Floats, d_own: Floats, spare: Floats
    ) -> None:
        width = len(own)
        scale, along_normal = f32(-1) / max(rows.dot(own, own, width), TINY * TINY), f32(0)
        rows.clear(d_own)
        for i in range(len(ids)):
            if ids[i] >= 0:
                entity, slope = entities[ids[i]], slopes[i]
                e, s = scale * rows.dot(entity, own, width), scale * rows.dot(slope, own, width)
                rows.combine(f32(1), slope, s, own, d_entities[i], width)
                rows.add_scaled(e, slope, d_own, width)
                rows.add_scaled(s, entity, d_own, width)
                along_normal += f32(2) * e * s
        rows.add_scaled(along_normal, own, d_own, width)


class Transfer(Part):
    """e + (e·e_p) r_p, with e cut or padded to the width of r_p. An entity's row is e, then e_p."""

    def project(self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Floats) -> None:
        half = entities.shape[1] // 2
        shared = min(half, len(own))
        for i in range(len(ids)):
            rows.prefetch(entities[ids[min(i + _AHEAD, len(ids) - 1)]])
            entity, point = entities[ids[i]], points[i]
            amount = rows.dot(entity, entity[half:], half)
            rows.combine(f32(1), entity, amount, own, point, shared)
            for k in range(shared, len(own)):
                point[k] = amount * own[k]

    def unproject(
        self, entities: Floats, ids: Ids, own: Floats, slopes: Floats, d_entities: Floats, d_own: Floats, spare: Floats
    ) -> None:
        half = entities.shape[1] // 2
        shared = min(half, len(own))
        rows.clear(d_own)
        for i in range(len(ids)):
            if ids[i] >= 0:
                entity, slope, d_entity = entities[ids[i]], slopes[i], d_entities[i]
                along = rows.dot(slope, own, len(own))
                rows.combine(f32(1), slope, along, entity[half:], d_entity, shared)
                for k in range(shared, half):
                    d_entity[k] = along * entity[half + k]
                rows.scale(along, entity, d_entity[half:], half)
                rows.add_scaled(rows.dot(entity, entity[half:], half), slope, d_own, len(own))


class Matrix(Part):
    """e·M. `spare` has room for the entities' rows, followed by the transpose of M."""

    def project(self, entities: Floats, ids: Ids, own: Floats, points: Floats, spare: Floats) -> None:
        width = entities.shape[1]
        for i in range(len(ids)):
            rows.copy(entities[ids[i]], spare[i], width)
        _multiply(spare[: len(ids)], own.reshape(width, -1), points, len(own) // width)

    def unproject(
        self, entities: Floats, ids: Ids, own: Floats, slopes: Floats, d_entities: Floats, d_own: Floats, spare: Floats
    ) -> None:
        width = entities.shape[1]
        matrix = own.reshape(width, -1)
        transpose = spare[len(ids) : len(ids) + matrix.shape[1]]
        for j in range(len(transpose)):
            for k in range(width):
                transpose[j, k] = matrix[k, j]
        for i in range(len(ids)):
            if ids[i] < 0:
                rows.clear(slopes[i])
        _multiply(slopes[: len(ids)], transpose, d_entities, width)
        _multiply(spare[: len(ids)].T, slopes[: len(ids)], d_own.reshape(width, -1), len(transpose))


Projection = Identity | Hyperplane | Transfer | Matrix


@inner
def _multiply(left: Floats, right: Floats, product: Floats, width: int) -> None:
    """Set the first `width` columns of `product` to left @ right, by the same arithmetic for every row."""
    if width < 16:
        for i in range(len(left)):
            rows.scale(left[i, 0], right[0], product[i], width)
            for k in range(1, len(right)):
                rows.add_scaled(left[i, k], right[k], product[i], width)
        return
    last = len(left) - 1
    for start in range(0, width, 16):
        j = min(start, width - 16)  # tiles overlap at the edges, where they write the same values twice
        for i0 in range(0, len(left), 4):
            i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
            l0, l1, l2, l3 = left[i0], left[i1], left[i2], left[i3]
            p0 = p1 = p2 = p3 = simd.fill(0, 16)
            for k in range(len(right)):
                r = simd.load(right[k], j, 16)
                p0, p1 = simd.multiply_add(r, l0[k], p0), simd.multiply_add(r, l1[k], p1)
                p2, p3 = simd.multiply_add(r, l2[k], p2), simd.multiply_add(r, l3[k], p3)
            simd.store(product[i0], j, p0)
            simd.store(product[i1], j, p1)
            simd.store(product[i2], j, p2)
            simd.store(product[i3], j, p3)
