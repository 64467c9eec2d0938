"""The reranker's network, as kernels. `tests/torch_reranker.py` has the same formula in torch.

A network scores each candidate with two layers over its features, which correct the fixed guess.
The second layer also sees a summary of the query's other candidates. A softmax turns the scores
into shares, by which the candidates are ranked.

Most queries lack no answer, so a share is not a probability. A small second network reads the
features of the leading candidates, and gives the query an offset and a slope. Those turn the logs
of the shares into logits, and keep their order.
"""

import math
from typing import NamedTuple

from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inline, inner, kernel
from subspan.compiled.matrices import PANEL
from subspan.compiled.rows import Floats, Ids, Scalar, aligned_zeros

ABSENT = -1e4
"""The score of an empty place."""
CLIP = 8
"""A feature is clipped to this many standard deviations from its mean."""
UNIT = 32
"""The width of each layer is a multiple of this."""


class Network(NamedTuple):
    """One network's parameters, or their gradients. `shapes` gives their sizes."""

    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    context: Floats
    last: Floats
    linear: Floats
    query_first: Floats
    query_bias: Floats
    query_last: Floats
    query_last_bias: Floats
    relation_bias: Floats
    relation_linear: Floats
    relation_query_bias: Floats


def whole_units(width: int) -> int:
    """Round a width up to a multiple of UNIT."""
    return -(-width // UNIT) * UNIT


def shapes(features: int, relations: int, width: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each field of a `Network`, in order."""
    first = whole_units(width)
    second = whole_units(width // 2)
    return {
        "first": (features, first),
        "first_bias": (first,),
        "second": (first, second),
        "second_bias": (second,),
        "context": (first, second),
        "last": (second,),
        "linear": (features,),
        "query_first": (features + 1, UNIT),
        "query_bias": (UNIT,),
        "query_last": (UNIT, 2),
        "query_last_bias": (2,),
        "relation_bias": (relations, first),
        "relation_linear": (relations, features),
        "relation_query_bias": (relations, UNIT),
    }


class Layers(NamedTuple):
    """The values that `forward` computes for one query. The first three are its arguments."""

    inputs: Floats  # [candidate, feature], standardised
    guesses: Floats
    counts: Floats  # the log of how many candidates each one represents; ABSENT in an empty place
    attention: Floats  # the softmax of the guesses
    first: Floats
    pooled: Floats
    context: Floats
    second: Floats
    linear: Floats
    shares: Floats  # their logs
    masses: Floats
    summary: Floats
    query: Floats
    logits: Floats


def new_layers(network: Network, candidates: int) -> Layers:
    """Return room for a query with that many candidates."""
    inputs = whole_units(len(network.query_first))
    first, second = network.second.shape
    each = (candidates,)
    sizes = (candidates, inputs), each, each, each, (candidates, first), (first,), (second,)
    more = (candidates, second), (inputs,), each, each, (inputs,), (UNIT,), each
    return Layers(*(aligned_zeros(*shape) for shape in (*sizes, *more)))


@inner
def add_product(left: Floats, right: Floats, out: Floats) -> None:
    """Add left @ right to `out`, four rows at a time."""
    last = len(out) - 1
    for j in range(0, out.shape[1], PANEL):
        for i0 in range(0, len(out), 4):
            i1 = min(i0 + 1, last)
            i2 = min(i0 + 2, last)
            i3 = min(i0 + 3, last)
            l0, l1, l2, l3 = left[i0], left[i1], left[i2], left[i3]
            p0 = simd.load(out[i0], j, PANEL)
            p1 = simd.load(out[i1], j, PANEL)
            p2 = simd.load(out[i2], j, PANEL)
            p3 = simd.load(out[i3], j, PANEL)
            for k in range(len(right)):
                r = simd.load(right[k], j, PANEL)
                p0 = simd.multiply_add(r, l0[k], p0)
                p1 = simd.multiply_add(r, l1[k], p1)
                p2 = simd.multiply_add(r, l2[k], p2)
                p3 = simd.multiply_add(r, l3[k], p3)
            simd.store(out[i0], j, p0)
            simd.store(out[i1], j, p1)
            simd.store(out[i2], j, p2)
            simd.store(out[i3], j, p3)


@inner
def weighted_sum(weights: Floats, matrix: Floats, out: Floats) -> None:
    """Set `out` to weights @ matrix."""
    for j in range(0, len(out), UNIT):
        total = simd.fill(0, UNIT)
        for k in range(len(matrix)):
            total = simd.multiply_add(simd.load(matrix[k], j, UNIT), weights[k], total)
        simd.store(out, j, total)


@inner
def softmax(scores: Floats, counts: Floats, out: Floats) -> Scalar:
    """Set `out` to the softmax of scores + counts, and return the log of its denominator."""
    rows.combine(f32(1), scores, f32(1), counts, out, len(out))
    top = rows.largest(out)
    total = rows.exponentials(out, top, f32(1), out)
    rows.scale(f32(1) / total, out, out, len(out))
    return top + f32(math.log(total))


@inner
def _layer(inputs: Floats, weights: Floats, bias: Floats, more_bias: Floats, out: Floats) -> None:
    for j in range(0, len(bias), UNIT):
        both = simd.load(bias, j, UNIT) + simd.load(more_bias, j, UNIT)
        for c in range(len(out)):
            simd.store(out[c], j, both)
    add_product(inputs, weights, out)
    for c in range(len(out)):
        for j in range(0, len(bias), UNIT):
            simd.store(out[c], j, simd.maximum(simd.load(out[c], j, UNIT), 0))


@inline
def standardize(features: Floats, mean: Floats, factor: Floats, out: Floats) -> None:
    """Set a candidate's inputs from its features."""
    for f in range(len(mean)):
        out[f] = min(max((features[f] - mean[f]) * factor[f], f32(-CLIP)), f32(CLIP))


@inner
def forward(network: Network, relation: int, at: Layers) -> Scalar:
    """Fill in the layers, and return the log of the query's slope."""
    features = len(network.linear)
    guess_total = softmax(at.guesses, at.counts, at.attention)
    _layer(at.inputs, network.first, network.first_bias, network.relation_bias[relation], at.first)
    weighted_sum(at.attention, at.first, at.pooled)
    weighted_sum(at.pooled, network.context, at.context)
    _layer(at.first, network.second, network.second_bias, at.context, at.second)
    own_linear = network.relation_linear[relation]
    rows.combine(f32(1), network.linear, f32(1), own_linear, at.linear, features)
    for c in range(len(at.shares)):
        correction = rows.dot(at.second[c], network.last, len(network.last))
        correction += rows.dot(at.inputs[c], at.linear, len(at.linear))
        at.shares[c] = at.guesses[c] + correction
    total = softmax(at.shares, at.counts, at.masses)
    for c in range(len(at.shares)):
        at.shares[c] -= total

    weighted_sum(at.masses, at.inputs, at.summary)
    at.summary[features] = -rows.dot(at.masses, at.shares, len(at.shares))
    weighted_sum(at.summary, network.query_first, at.query)
    offset = network.query_last_bias[0]
    steepness = network.query_last_bias[1]
    for j in range(UNIT):
        bias = network.query_bias[j] + network.relation_query_bias[relation, j]
        at.query[j] = max(at.query[j] + bias, f32(0))
        offset += at.query[j] * network.query_last[j, 0]
        steepness += at.query[j] * network.query_last[j, 1]
    log_slope = f32(math.tanh(steepness))
    slope = f32(math.exp(log_slope))
    for c in range(len(at.shares)):
        at.logits[c] = at.shares[c] * slope + (guess_total + offset)
    return log_slope


@kernel("reranks candidates")
def add_logits(
    network: Network,
    mean: Floats,
    factor: Floats,
    relations: Ids,
    features: Floats,
    counts: Floats,
    at: Layers,
    out: Floats,
) -> None:
    """Add one network's logits to `out` [query, candidate]."""
    for q in range(len(out)):
        for c in range(len(at.counts)):
            standardize(features[q, c], mean, factor, at.inputs[c])
            at.guesses[c] = features[q, c, 0]
            at.counts[c] = counts[q, c]
        forward(network, relations[q], at)
        rows.add_scaled(f32(1), at.logits, out[q], len(at.logits))
