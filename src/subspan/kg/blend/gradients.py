"""The kernel that computes the reranker's loss and its gradients.

The loss has two parts. The *ranking* sets each held-out answer against the candidates that are not
answers. The *likelihood* trains the probabilities. It is noisy, so its gradient reaches only the
query's network.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from subspan.compiled import rows, simd
from subspan.compiled.jit import inline, inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar, aligned_zeros
from subspan.kg.blend.network import (
    ABSENT,
    UNIT,
    Layers,
    Network,
    add_product,
    forward,
    new_layers,
    softmax,
    standardize,
    weighted_sum,
)
from subspan.kg.graph.facts import Flags

SAMPLED = 24
"""The candidates of a query in one step."""


class Data(NamedTuple):
    """All examples, with a row for each query."""

    features: NDArray[np.uint16]  # the bits of float16, which Numba lacks
    priorities: Floats  # of being sampled; ABSENT in an empty place
    is_answer: Flags
    relations: Ids
    weights: Floats
    ratios: Floats  # the number of held-out facts over that of the missing ones
    mean: Floats
    factor: Floats
    noise: Floats  # exponentially distributed


class Work(NamedTuple):
    """One thread's scratch memory."""

    at: Layers
    d: Layers  # the gradient of each of those values
    taken: Ids
    draws: Floats
    is_answer: Flags
    ones: Floats
    second: Floats  # transposed
    context: Floats  # transposed


def new_work(network: Network, candidates: int) -> Work:
    """Return room for queries with that many candidates."""
    count = min(candidates, SAMPLED)
    flipped = network.second.T.shape
    return Work(
        new_layers(network, count),
        new_layers(network, count),
        np.zeros(count + 1, np.int64),
        np.zeros(count + 1, f32),
        np.zeros(count, np.bool_),
        np.ones(count, f32),
        aligned_zeros(*flipped),
        aligned_zeros(*flipped),
    )


@inline
def _from_half(bits: np.uint16) -> Scalar:
    """Convert a finite float16. One under 6e-5 may be off by as much."""
    size = np.uint32(((bits & 0x7FFF) << 13) + (112 << 23))
    value: Scalar = np.uint32(size | (bits & 0x8000) << 16).view(f32)
    return value


@inner
def _sample(data: Data, row: int, draw: int, work: Work) -> None:
    """Take some of a query's candidates by priority sampling, since most are very unlikely."""
    at = work.at
    priorities = data.priorities[row]
    noise = data.noise[draw:]
    for place in range(len(work.draws)):
        work.draws[place] = f32(2 * ABSENT)
    for c in range(len(priorities)):
        if priorities[c] + noise[c] > work.draws[-1]:
            rows.insert(work.draws, work.taken, priorities[c] + noise[c], c)
    for place in range(len(at.counts)):
        c = work.taken[place]
        inputs = at.inputs[place]
        halves = data.features[row, c]
        for f in range(len(halves)):
            inputs[f] = _from_half(halves[f])
        at.guesses[place] = inputs[0]
        standardize(inputs, data.mean, data.factor, inputs)
        count = max(work.draws[-1] - priorities[c], f32(0))
        at.counts[place] = count if priorities[c] > ABSENT else f32(ABSENT)
        work.is_answer[place] = data.is_answer[row, c]


@inline
def _softplus(x: Scalar) -> Scalar:
    return max(x, f32(0)) + f32(math.log(f32(1) + rows.decay(-abs(x))))


@inline
def _sigmoid(x: Scalar) -> Scalar:
    small: Scalar = rows.decay(-abs(x))
    return (f32(1) if x > 0 else small) / (f32(1) + small)


@inner
def _losses(work: Work, weight: Scalar, ratio: Scalar) -> float:
    """Return the query's loss, and set the gradients of its shares and its logits."""
    at = work.at
    d = work.d
    for c in range(len(at.counts)):
        d.counts[c] = f32(ABSENT) if work.is_answer[c] else at.counts[c]
    competitors = softmax(at.shares, d.counts, d.masses)
    loss = np.float64(0)
    pressure = f32(0)
    for c in range(len(at.counts)):
        count = f32(math.exp(at.counts[c]))
        # No fact is known to be false. If a candidate is missing with probability p, then its odds
        # of being one of the held-out facts are p times the ratio.
        chance = _sigmoid(at.logits[c])
        odds = ratio * chance
        loss += weight * count * math.log(f32(1) + odds)
        error = odds / (f32(1) + odds) - f32(work.is_answer[c])
        d.logits[c] = weight * count * error * (f32(1) - chance)
        d.shares[c] = 0
        if work.is_answer[c]:
            loss += weight * count * (_softplus(-at.logits[c]) - math.log(ratio))
            loss += count * _softplus(competitors - at.shares[c])
            d.shares[c] = -count * _sigmoid(competitors - at.shares[c])
            pressure -= d.shares[c]
    rows.add_scaled(pressure, d.masses, d.shares, len(d.shares))
    return float(loss)


@inner
def _add_outer(left: Floats, right: Floats, out: Floats) -> None:
    for i in range(len(out)):
        rows.add_scaled(left[i], right, out[i], len(right))


@inner
def _add(values: Floats, shared: Floats, own: Floats) -> None:
    """Add a gradient to that of a parameter, and to that of the relation's own."""
    rows.add_scaled(f32(1), values, shared, len(shared))
    rows.add_scaled(f32(1), values, own, len(own))


@inner
def _back_from_logits(
    network: Network, relation: int, log_slope: Scalar, at: Layers, d: Layers, out: Network
) -> None:
    offset = rows.total(d.logits)
    steepness = rows.dot(d.logits, at.shares, len(d.logits))
    steepness *= f32(math.exp(log_slope)) * (f32(1) - log_slope * log_slope)
    out.query_last_bias[0] += offset
    out.query_last_bias[1] += steepness
    for j in range(UNIT):
        out.query_last[j, 0] += offset * at.query[j]
        out.query_last[j, 1] += steepness * at.query[j]
        both = offset * network.query_last[j, 0] + steepness * network.query_last[j, 1]
        d.query[j] = both if at.query[j] > 0 else f32(0)
    _add(d.query, out.query_bias, out.relation_query_bias[relation])
    _add_outer(at.summary, d.query, out.query_first)


@inner
def _back_through_relu(values: Floats, gradients: Floats) -> None:
    for c in range(len(values)):
        for j in range(0, values.shape[1], UNIT):
            gradient = simd.load(gradients[c], j, UNIT)
            simd.store(
                gradients[c], j, simd.where_above(gradient, simd.load(values[c], j, UNIT), 0)
            )


@inner
def _back_from_shares(network: Network, relation: int, work: Work, out: Network) -> None:
    at = work.at
    d = work.d
    weighted_sum(d.shares, at.inputs, d.linear)
    _add(d.linear, out.linear, out.relation_linear[relation])
    weighted_sum(d.shares, at.second, d.context)
    rows.add_scaled(f32(1), d.context, out.last, len(out.last))
    for c in range(len(d.shares)):
        rows.scale(d.shares[c], network.last, d.second[c], len(network.last))
    _back_through_relu(at.second, d.second)
    add_product(at.first.T, d.second, out.second)

    weighted_sum(work.ones, d.second, d.context)
    rows.add_scaled(f32(1), d.context, out.second_bias, len(d.context))
    _add_outer(at.pooled, d.context, out.context)
    weighted_sum(d.context, work.context, d.pooled)
    for c in range(len(d.shares)):
        rows.scale(at.attention[c], d.pooled, d.first[c], len(d.pooled))
    add_product(d.second, work.second, d.first)
    _back_through_relu(at.first, d.first)
    add_product(at.inputs.T, d.first, out.first)
    weighted_sum(work.ones, d.first, d.pooled)
    _add(d.pooled, out.first_bias, out.relation_bias[relation])


@kernel("trains the reranker")
def _add_gradients(
    network: Network, data: Data, batch: Ids, draws: Ids, work: Work, out: Network
) -> float:
    loss = 0.0
    for place in range(len(batch)):
        row = batch[place]
        relation = data.relations[row]
        _sample(data, row, draws[place], work)
        log_slope = forward(network, relation, work.at)
        loss += _losses(work, data.weights[row], data.ratios[row])
        _back_from_logits(network, relation, log_slope, work.at, work.d, out)
        if rows.largest(work.d.shares) > 0:  # a query without an answer has nothing to rank
            _back_from_shares(network, relation, work, out)
    return loss


def add_gradients(
    network: Network, data: Data, batch: Ids, draws: Ids, work: Work, out: Network
) -> float:
    """Return the total loss of some rows, and add its gradients to `out`.

    `draws` has for each row the place in the `noise` by which its candidates are sampled.
    """
    work.second[:] = network.second.T
    work.context[:] = network.context.T
    return _add_gradients(network, data, batch, draws, work, out)
