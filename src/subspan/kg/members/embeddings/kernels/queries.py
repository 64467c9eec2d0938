"""How a head and a relation make a query, and how the query's gradient `d` flows back to both.

All rows here are padded points. `split` adds to `d_head` and `d_relation`.
"""

import numpy as np

from subspan.compiled import simd
from subspan.compiled.jit import Part, inline
from subspan.compiled.rows import Floats
from subspan.compiled.simd import Vector
from subspan.kg.members.embeddings.kernels.metrics import TINY

_CONJUGATE = np.array([1, -1] * 16, np.float32)


@inline
def _add(target: Floats, k: int, vector: Vector) -> None:
    simd.store(target, k, simd.load(target, k, 32) + vector)


@inline
def _times(a: Vector, b: Vector) -> Vector:
    """Multiply complex numbers."""
    real = simd.evens(b)
    imaginary = simd.evens(simd.swap_pairs(b))
    return a * real - simd.swap_pairs(a) * imaginary * simd.load(_CONJUGATE, 0, 32)


@inline
def _conjugate(a: Vector) -> Vector:
    return a * simd.load(_CONJUGATE, 0, 32)


@inline
def _pair_sums(a: Vector) -> Vector:
    return a + simd.swap_pairs(a)


class Translation(Part):
    """h + r."""

    def join(self, head: Floats, relation: Floats, query: Floats) -> None:
        for k in range(0, len(query), 32):
            simd.store(query, k, simd.load(head, k, 32) + simd.load(relation, k, 32))

    def split(
        self, head: Floats, relation: Floats, d: Floats, d_head: Floats, d_relation: Floats
    ) -> None:
        for k in range(0, len(d), 32):
            _add(d_head, k, simd.load(d, k, 32))
            _add(d_relation, k, simd.load(d, k, 32))


class Product(Part):
    """h ∘ r over real numbers."""

    def join(self, head: Floats, relation: Floats, query: Floats) -> None:
        for k in range(0, len(query), 32):
            simd.store(query, k, simd.load(head, k, 32) * simd.load(relation, k, 32))

    def split(
        self, head: Floats, relation: Floats, d: Floats, d_head: Floats, d_relation: Floats
    ) -> None:
        for k in range(0, len(d), 32):
            _add(d_head, k, simd.load(d, k, 32) * simd.load(relation, k, 32))
            _add(d_relation, k, simd.load(d, k, 32) * simd.load(head, k, 32))


class ComplexProduct(Part):
    """h ∘ r over complex numbers."""

    def join(self, head: Floats, relation: Floats, query: Floats) -> None:
        for k in range(0, len(query), 32):
            simd.store(query, k, _times(simd.load(head, k, 32), simd.load(relation, k, 32)))

    def split(
        self, head: Floats, relation: Floats, d: Floats, d_head: Floats, d_relation: Floats
    ) -> None:
        for k in range(0, len(d), 32):
            _add(d_head, k, _times(simd.load(d, k, 32), _conjugate(simd.load(relation, k, 32))))
            _add(d_relation, k, _times(simd.load(d, k, 32), _conjugate(simd.load(head, k, 32))))


class Rotation(Part):
    """h ∘ r / |r|. Storing r as complex numbers, and not as angles, spares sines and cosines."""

    def join(self, head: Floats, relation: Floats, query: Floats) -> None:
        for k in range(0, len(query), 32):
            r = simd.load(relation, k, 32)
            turn = r / simd.maximum(simd.sqrt(_pair_sums(r * r)), TINY)
            simd.store(query, k, _times(simd.load(head, k, 32), turn))

    def split(
        self, head: Floats, relation: Floats, d: Floats, d_head: Floats, d_relation: Floats
    ) -> None:
        for k in range(0, len(d), 32):
            r = simd.load(relation, k, 32)
            gradient = simd.load(d, k, 32)
            inverse_modulus = 1 / simd.maximum(simd.sqrt(_pair_sums(r * r)), TINY)
            turn = r * inverse_modulus
            _add(d_head, k, _times(gradient, _conjugate(turn)))
            d_turn = _times(gradient, _conjugate(simd.load(head, k, 32)))
            _add(d_relation, k, (d_turn - turn * _pair_sums(turn * d_turn)) * inverse_modulus)


Query = Translation | Product | ComplexProduct | Rotation
