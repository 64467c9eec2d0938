"""Compiled row-sparse SGD and Adagrad, which sum each row's slots and update it in one pass."""

import math

import numpy as np
from numpy import float32 as f32
from torch import Tensor

from subspan.compiled import rows, simd
from subspan.compiled.jit import Part, inline, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.compiled.threads import run_on_threads
from subspan.optim.gradients import RowGradient

_PIECE = 64  # rows that a thread claims at a time
_AHEAD = 2  # slots are fetched this far ahead of their use
_NUMBERS_PER_THREAD = 2**17  # with less work than this, waking a thread costs more than it saves


class Descent(Part):
    """w −= lr·g."""

    def update(
        self, weights: Floats, state: Floats, gradient: Floats, lr: Scalar, eps: Scalar
    ) -> None:
        rows.add_scaled(-lr, gradient, weights, len(weights))


class Adagrad(Part):
    """s += g², w −= lr·g / (√s + eps)."""

    def update(
        self, weights: Floats, state: Floats, gradient: Floats, lr: Scalar, eps: Scalar
    ) -> None:
        for k in range(len(weights)):
            state[k] += gradient[k] * gradient[k]
            weights[k] -= lr * gradient[k] / (f32(math.sqrt(state[k])) + eps)


class RowAdagrad(Part):
    """Adagrad with one s for the row, which grows by the mean of g²."""

    def update(
        self, weights: Floats, state: Floats, gradient: Floats, lr: Scalar, eps: Scalar
    ) -> None:
        state[0] += rows.dot(gradient, gradient, len(weights)) / f32(len(weights))
        rows.add_scaled(-lr / (f32(math.sqrt(state[0])) + eps), gradient, weights, len(weights))


RowRule = Descent | Adagrad | RowAdagrad


def update_rows(
    rule: RowRule, table: Tensor, state: Tensor, gradient: RowGradient, lr: float, eps: float
) -> None:
    """Apply `rule` to the rows that `gradient` touches without reading any others."""
    ids = gradient.rows.contiguous().numpy()
    values = gradient.values.contiguous().numpy()
    weights = table.detach().numpy()
    sums = state.numpy()
    width = weights.shape[1]
    state_width = {Descent: 0, RowAdagrad: 1}.get(type(rule), width)
    if values.shape != (len(ids), width) or sums.shape != (len(weights), state_width):
        raise ValueError(
            f"A gradient {values.shape} or state {sums.shape} does not fit its table "
            f"{weights.shape}."
        )
    buckets = np.full(2 << len(ids).bit_length(), -1, np.int64)
    links = np.empty((2, len(ids)), np.int64)
    count, used = _link(ids, len(weights), buckets, links)
    if count < 0:
        raise IndexError(f"A gradient names a row outside its table of {len(weights)} rows.")
    firsts = links[0, :count]
    following = links[1]

    def job(thread: int, counter: Ids) -> None:
        total = np.empty(width, f32)
        _update(
            rule, weights, sums, ids, values, firsts, following, f32(lr), f32(eps), total, counter
        )

    run_on_threads(job, used * width // _NUMBERS_PER_THREAD)


@kernel("groups gradients by row")
def _link(ids: Ids, size: int, buckets: Ids, links: Ids) -> tuple[int, int]:
    """Chain the slots of each row. Return the counts of rows and used slots, or −1 for a bad id.

    `links[0]` gets each row's first slot and `links[1]` each slot's successor. All are one chain,
    row after row, and the last slot follows itself. `buckets` is a hash table of rows' last slots.
    """
    firsts = links[0]
    following = links[1]
    count = 0
    used = 0
    end = -1
    mask = len(buckets) - 1
    for slot in range(len(ids)):
        if ids[slot] >= size:
            return -1, 0
        if ids[slot] < 0:
            continue
        bucket = (ids[slot] * 0x9E3779B1 >> 8) & mask
        while buckets[bucket] >= 0 and ids[buckets[bucket]] != ids[slot]:
            bucket = (bucket + 1) & mask
        before = buckets[bucket]
        if before < 0:
            firsts[count] = slot
            count += 1
            before = end
        if before == end:
            end = slot
        following[slot] = slot if end == slot else following[before]
        if before >= 0:
            following[before] = slot
        buckets[bucket] = slot
        used += 1
    return count, used


@kernel("updates rows")
def _update(
    rule: RowRule,
    table: Floats,
    state: Floats,
    ids: Ids,
    values: Floats,
    firsts: Ids,
    following: Ids,
    lr: Scalar,
    eps: Scalar,
    total: Floats,
    counter: Ids,
) -> None:
    while True:
        start = _PIECE * simd.claim(counter)
        if start >= len(firsts):
            return
        ahead = firsts[start]
        for _ in range(_AHEAD):
            ahead = _fetch(table, state, ids, values, following, ahead)
        for slot in firsts[start : start + _PIECE]:
            row = ids[slot]
            gradient = values[slot]
            ahead = _fetch(table, state, ids, values, following, ahead)
            # Always in slot order, whichever thread sums them.
            while following[slot] != slot and ids[following[slot]] == row:
                slot = following[slot]
                ahead = _fetch(table, state, ids, values, following, ahead)
                rows.combine(f32(1), gradient, f32(1), values[slot], total, len(total))
                gradient = total
            rule.update(table[row], state[row], gradient, lr, eps)


@inline
def _fetch(table: Floats, state: Floats, ids: Ids, values: Floats, following: Ids, slot: int) -> int:
    """Start fetching what the successor of a slot needs, and return that successor."""
    successor = following[slot]
    rows.prefetch(values[successor])
    if ids[successor] != ids[slot]:
        rows.prefetch(table[ids[successor]])
        rows.prefetch(state[ids[successor]])
    return int(successor)
