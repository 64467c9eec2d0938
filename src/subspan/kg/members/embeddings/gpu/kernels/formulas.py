"""The models' formulas and their derivatives, on tiles whose last axis runs along a row.

MODEL is the name of a ModelSpec, and METRIC that of a MetricSpec.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def load_rows(table: tensor, rows: tensor, columns: tensor, WIDTH: constexpr) -> tensor:
    """Return a tile of a table. Past a row's end it has zeros, which add nothing to any score."""
    places = rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    return tl.load(table + places, columns[None, :] < WIDTH, 0.0)


@triton.jit
def store_rows(
    table: tensor, rows: tensor, columns: tensor, tile: tensor, end: tensor, WIDTH: constexpr
) -> None:
    """Write the part of a tile that lies within the table, whose rows stop at `end`."""
    places = rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    tl.store(table + places, tile, (rows[:, None] < end) & (columns[None, :] < WIDTH))


@triton.jit
def _parts(pairs: tensor) -> tensor:
    """Return the real and the imaginary parts."""
    return tl.split(tl.reshape(pairs, pairs.shape[:-1] + [pairs.shape[-1] // 2, 2]))  # noqa: RUF005


@triton.jit
def _times(a: tensor, b: tensor, CONJUGATE: constexpr) -> tensor:
    """Return the complex product of a with b, or with b's conjugate."""
    a_real, a_imaginary = _parts(a)
    b_real, b_imaginary = _parts(b)
    if CONJUGATE:
        b_imaginary = -b_imaginary
    real = a_real * b_real - a_imaginary * b_imaginary
    imaginary = a_real * b_imaginary + a_imaginary * b_real
    return tl.interleave(real, imaginary)


@triton.jit
def _pair_sums(pairs: tensor) -> tensor:
    """Put the sum of each pair in both of its places."""
    real, imaginary = _parts(pairs)
    sums = real + imaginary
    return tl.interleave(sums, sums)


@triton.jit
def moduli(points: tensor, MODEL: constexpr) -> tensor:
    """Return |x| for each number. A complex one has it in both of its places."""
    if MODEL == "complex" or MODEL == "rotate":
        sizes = tl.sqrt(_pair_sums(points * points))
    else:
        sizes = tl.abs(points)
    return sizes


@triton.jit
def query_of(head: tensor, relation: tensor, MODEL: constexpr) -> tensor:
    """Return the point that good tails are near to."""
    if MODEL == "transe":
        query = head + relation
    elif MODEL == "distmult":
        query = head * relation
    elif MODEL == "complex":
        query = _times(head, relation, False)
    else:
        query = _times(head, relation / tl.maximum(moduli(relation, MODEL), 1e-12), False)
    return query


@triton.jit
def query_gradients(head: tensor, relation: tensor, d_query: tensor, MODEL: constexpr) -> tensor:
    """Return the gradients of the head and of the relation, from that of their query."""
    if MODEL == "transe":
        d_head = d_query
        d_relation = d_query
    elif MODEL == "distmult":
        d_head = d_query * relation
        d_relation = d_query * head
    elif MODEL == "complex":
        d_head = _times(d_query, relation, True)
        d_relation = _times(d_query, head, True)
    else:
        length = tl.maximum(moduli(relation, MODEL), 1e-12)
        turn = relation / length
        d_head = _times(d_query, turn, True)
        d_turn = _times(d_query, head, True)
        d_relation = (d_turn - turn * _pair_sums(d_turn * turn)) / length
    return d_head, d_relation


@triton.jit
def _real_terms(a: tensor, b: tensor, METRIC: constexpr) -> tensor:
    if METRIC == "inner_product":
        terms = a * b
    elif METRIC == "l1":
        terms = tl.abs(a - b)
    else:
        terms = (a - b) * (a - b)
    return terms


@triton.jit
def partial_score(a: tensor, b: tensor, METRIC: constexpr) -> tensor:
    """Sum the metric's terms along each row of a and b. `final_score` takes all tiles' total."""
    if METRIC == "complex_l1":
        real, imaginary = _parts(a - b)
        terms = tl.sqrt(real * real + imaginary * imaginary)
    else:
        terms = _real_terms(a, b, METRIC)
    return tl.sum(terms, 1)


@triton.jit
def partial_scores(a: tensor, b: tensor, METRIC: constexpr) -> tensor:
    """Return `partial_score` for each row of a with each row of b.

    The columns go on the first axis, where one thread sums them. On the last, threads would have
    to trade their terms.
    """
    if METRIC == "complex_l1":
        a_real, a_imaginary = _parts(a)
        b_real, b_imaginary = _parts(b)
        real = tl.trans(a_real)[:, :, None] - tl.trans(b_real)[:, None, :]
        imaginary = tl.trans(a_imaginary)[:, :, None] - tl.trans(b_imaginary)[:, None, :]
        terms = tl.sqrt(real * real + imaginary * imaginary)
    else:
        terms = _real_terms(tl.trans(a)[:, :, None], tl.trans(b)[:, None, :], METRIC)
    return tl.sum(terms, 0)


@triton.jit
def final_score(total: tensor, METRIC: constexpr) -> tensor:
    """Return the score whose terms have that total."""
    if METRIC == "inner_product":
        score = total
    elif METRIC == "l2":
        score = -tl.sqrt(total)
    else:
        score = -total
    return score


@triton.jit
def slope(a: tensor, b: tensor, METRIC: constexpr) -> tensor:
    """Return the derivative of score(a, b) by a. For L2 it is still to be divided by the distance.

    Every metric is symmetric, so the derivative by b is `slope(b, a)`.
    """
    if METRIC == "inner_product":
        result = b
    elif METRIC == "l1":
        result = (b > a).to(tl.float32) - (b < a).to(tl.float32)
    elif METRIC == "l2":
        result = b - a
    else:
        real, imaginary = _parts(b - a)
        scale = tl.rsqrt(tl.maximum(real * real + imaginary * imaginary, 1e-36))
        result = tl.interleave(real * scale, imaginary * scale)
    return result
