"""Compiled row-sparse SGD and Adagrad, which sum each row's slots and update it in one pass."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from torch import Tensor

from subspan.compiled import rows, simd
from subspan.compiled.jit import Part, inline, inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.compiled.threads import run_on_threads
from subspan.optim.gradients import RowGradient
from subspan.runtime.machine import thread_count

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
    if ids.max(initial=-1) >= len(weights):
        raise IndexError(f"A gradient names a row outside its table of {len(weights)} rows.")
    threads = min(thread_count(), 1 + values.size // _NUMBERS_PER_THREAD)
    pieces = 1 if threads == 1 else 4 << (threads - 1).bit_length()

    def job(thread: int, counter: Ids) -> None:
        work = _new_work(len(ids), width)
        _update(rule, weights, sums, ids, values, f32(lr), f32(eps), pieces, work, counter)

    run_on_threads(job, threads)


class _Work(NamedTuple):
    """One thread's scratch memory."""

    slots: Ids  # those of the piece's rows, in order
    following: Ids  # of each slot
    buckets: Ids  # a hash table of the rows' last slots
    total: Floats


def _new_work(slots: int, width: int) -> _Work:
    return _Work(
        np.empty(slots + 1, np.int64),
        np.empty(slots, np.int64),
        np.empty(2 << slots.bit_length(), np.int64),
        np.empty(width, f32),
    )


@kernel("updates rows")
def _update(
    rule: RowRule,
    table: Floats,
    state: Floats,
    ids: Ids,
    values: Floats,
    lr: Scalar,
    eps: Scalar,
    pieces: int,
    work: _Work,
    counter: Ids,
) -> None:
    """Claim pieces until none is left. A hash deals the rows into a power of two of those."""
    following = work.following
    while True:
        piece = simd.claim(counter)
        if piece >= pieces:
            return
        count = 0
        for slot in range(len(ids)):
            work.slots[count] = slot
            count += int(ids[slot] >= 0) & int(_hash(ids[slot]) & (pieces - 1) == piece)
        slot = ahead = _link(ids, work.slots[:count], work)
        for _ in range(_AHEAD):
            ahead = _fetch(table, state, ids, values, following, ahead)
        while slot >= 0:
            row = ids[slot]
            gradient = values[slot]
            slot = following[slot]
            ahead = _fetch(table, state, ids, values, following, ahead)
            while slot >= 0 and ids[slot] == row:  # in slot order, whichever thread sums them
                rows.combine(f32(1), gradient, f32(1), values[slot], work.total, len(work.total))
                gradient = work.total
                slot = following[slot]
                ahead = _fetch(table, state, ids, values, following, ahead)
            rule.update(table[row], state[row], gradient, lr, eps)


@inline
def _hash(row: int) -> int:
    return row * 0x9E3779B1 >> 16


@inner
def _link(ids: Ids, slots: Ids, work: _Work) -> int:
    """Chain some slots so that each row's come together, and return the first. −1 is the end."""
    size = 2
    while size < 2 * len(slots):
        size *= 2
    buckets = work.buckets[:size]
    buckets[:] = -1
    first = -1
    for slot in slots:
        bucket = (ids[slot] * 0x85EBCA6B >> 12) & (size - 1)
        while buckets[bucket] >= 0 and ids[buckets[bucket]] != ids[slot]:
            bucket = (bucket + 1) & (size - 1)
        last = buckets[bucket]
        if last < 0:
            work.following[slot] = first
            first = slot
        else:
            work.following[slot] = work.following[last]
            work.following[last] = slot
        buckets[bucket] = slot
    return first


@inline
def _fetch(
    table: Floats, state: Floats, ids: Ids, values: Floats, following: Ids, slot: int
) -> int:
    """Start fetching what the successor of a slot needs, and return that successor."""
    successor = int(following[slot]) if slot >= 0 else -1
    if successor >= 0:
        rows.prefetch(values[successor])
        if ids[successor] != ids[slot]:
            rows.prefetch(table[ids[successor]])
            rows.prefetch(state[ids[successor]])
    return successor
