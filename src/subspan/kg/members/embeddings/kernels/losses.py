"""The losses of one query, given the scores of its answers and of their negatives.

Each returns the loss summed over the answers, and sets its gradient at every score. A negative that
is ruled out has the score −inf. `complete` says that the answers are among the negatives already.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inline, inner
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.compiled.simd import Vector

LOSSES = ("softmax", "margin", "self_adversarial")


class Scores(NamedTuple):
    """Scores, and room for the loss's gradients at them."""

    answers: Floats
    negatives: Floats
    d_answers: Floats
    d_negatives: Floats


@inline
def _softplus(x: Vector) -> Vector:
    """Return log(1 + exp(x)), through the series of log(1 + e) = 2 atanh(e / (2 + e))."""
    e = rows.decay(simd.copysign(x, -1))
    z = e / (f32(2) + e)
    series = simd.multiply_add(z * z, 2 / 11, 2 / 9)
    for coefficient in (2 / 7, 2 / 5, 2 / 3, 2.0):
        series = simd.multiply_add(series, z * z, coefficient)
    return simd.multiply_add(z, series, simd.maximum(0, x))


@inline
def _sigmoid(x: Vector) -> Vector:
    e = rows.decay(simd.copysign(x, -1))
    return simd.maximum(e, simd.where_above(1, x, 0)) / (f32(1) + e)


@inner
def _exponentials(scores: Floats, sharpness: Scalar, out: Floats) -> tuple[Scalar, Scalar]:
    """Set `out` to exp(sharpness · (score − top)). Return the top, and the sum, kept above 0."""
    top = rows.largest(scores)
    return top, max(rows.exponentials(scores, top, sharpness, out), f32(1e-30))


@inline
def apply_loss(
    scores: Scores, loss: int, margin: Scalar, sharpness: Scalar, complete: bool
) -> float:
    """Apply the loss at that place in LOSSES. A branch is free here, and spares compilations."""
    if loss == 0:
        return softmax(scores, sharpness, complete)
    return _margin(scores, margin) if loss == 1 else _self_adversarial(scores, margin, sharpness)


@inner
def softmax(scores: Scores, sharpness: Scalar, complete: bool) -> float:
    """Cross-entropy of each answer among its negatives."""
    top, mass = _exponentials(scores.negatives, sharpness, scores.d_negatives)
    log_mass = f32(math.log(mass))
    loss = 0.0
    missed = f32(0)
    for i in range(len(scores.answers)):
        # The log of the negatives' mass over the answer's.
        odds = sharpness * (top - scores.answers[i]) + log_mass
        miss = f32(1) if complete else _sigmoid(odds)
        loss += float(odds if complete else _softplus(odds))
        scores.d_answers[i] = -sharpness * miss
        missed += miss
    rows.scale(
        sharpness * missed / mass, scores.d_negatives, scores.d_negatives, len(scores.negatives)
    )
    return loss


@inner
def _margin(scores: Scores, margin: Scalar) -> float:
    """The mean over negatives of max(0, margin + negative − answer)."""
    negatives = scores.negatives
    weight = f32(1 / len(negatives))
    loss = 0.0
    rows.clear(scores.d_negatives)
    for i in range(len(scores.answers)):
        bar = scores.answers[i] - margin
        violations = 0
        excess = f32(0)
        for j in range(len(negatives)):
            violations += int(negatives[j] > bar)
            scores.d_negatives[j] += weight if negatives[j] > bar else f32(0)
        for j in range(len(negatives)):
            excess += f32(0) if negatives[j] <= bar else negatives[j] - bar  # so NaN shows
        scores.d_answers[i] = -weight * violations
        loss += float(weight * excess)
    return loss


@inner
def _self_adversarial(scores: Scores, margin: Scalar, sharpness: Scalar) -> float:
    """Logistic loss on score + margin, with negatives weighted by softmax (Sun et al. 2019)."""
    negatives = scores.negatives
    weights = scores.d_negatives
    _, mass = _exponentials(negatives, sharpness, weights)
    scale = f32(len(scores.answers)) / mass
    whole = len(negatives) & -32
    lanes = simd.fill(0, 32)
    for k in range(0, whole, 32):
        weight = simd.load(weights, k, 32) * scale
        logit = simd.load(negatives, k, 32) + margin
        simd.store(weights, k, weight * _sigmoid(logit))
        lanes = simd.multiply_add(weight, _softplus(logit), lanes)
    loss = float(simd.total(lanes))
    for j in range(whole, len(negatives)):
        loss += float(scale * weights[j] * _softplus(negatives[j] + margin))
        weights[j] *= scale * _sigmoid(negatives[j] + margin)
    for i in range(len(scores.answers)):
        scores.d_answers[i] = -_sigmoid(-scores.answers[i] - margin)
        loss += float(_softplus(-scores.answers[i] - margin))
    return loss


@inline
def _draw(salt: int, j: int) -> Scalar:
    """Return the j-th of some numbers in [0, 1) that step by the golden ratio, to spread evenly."""
    return f32((salt + j * 40503) & 65535) * f32(1 / 65536)


_FIRST_DRAWS = np.array([_draw(0, j) for j in range(32)])


@inner
def thin(weights: Floats, floor: Scalar, salt: int, chosen: Ids) -> int:
    """Choose the negatives worth differentiating, and return how many there are.

    A weight under `floor` is kept with probability weight / floor, and then raised to `floor`.
    That leaves the gradient unbiased while most negatives cost nothing.
    """
    count = 0
    whole = len(weights) & -32
    for k in range(0, whole, 32):
        draws = simd.load(_FIRST_DRAWS, 0, 32) + _draw(salt, k)
        kept = simd.lanes_above(simd.load(weights, k, 32), (draws - simd.floor(draws)) * floor)
        while kept:
            chosen[count] = k + simd.lowest_bit(kept)
            count = count + 1
            kept = kept & (kept - 1)
    for j in range(whole, len(weights)):
        chosen[count] = j
        count += int(weights[j] > _draw(salt, j) * floor)
    return count


@inner
def add_cubes(point: Floats, is_complex: bool, weight: Scalar, gradient: Floats) -> float:
    """Return N3, weight · Σ |x|³ over a point's real or complex numbers, and add its gradient."""
    cubes = simd.fill(0, 32)
    for k in range(0, len(point), 32):
        x = simd.load(point, k, 32)
        if is_complex:
            modulus = simd.unfold_pairs(simd.sqrt(simd.fold_pairs(x * x)))
        else:
            modulus = simd.absolute(x)
        cubes = simd.multiply_add(x * x, modulus, cubes)
        simd.store(
            gradient, k, simd.multiply_add(x * modulus, f32(3) * weight, simd.load(gradient, k, 32))
        )
    return float(weight * simd.total(cubes))
