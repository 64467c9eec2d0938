"""The kernels that set a chunk's queries against its candidates, which is most of the work."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from subspan.kg.members.embeddings.gpu.kernels.formulas import (
    final_score,
    load_rows,
    partial_scores,
    slope,
    store_rows,
)


@triton.jit(do_not_specialize=["rows", "chunk_size", "candidates"])
def score_pairs(
    queries: tensor,
    entities: tensor,
    rows: tensor,
    scores: tensor,
    chunk_size: tensor,
    candidates: tensor,
    METRIC: constexpr,
    WIDTH: constexpr,
    TILE: constexpr,
    DEPTH: constexpr,
) -> None:
    """Write `scores` [chunk, query, candidate], for the candidates in `rows` [chunk, candidate].

    Every pair's terms are added in the same order, so equal points tie wherever they fall.
    `tl.dot` makes no such promise.
    """
    tiles = tl.cdiv(candidates, TILE)
    chunk = (tl.program_id(0) // tiles).to(tl.int64)
    across = tl.program_id(0) % tiles * TILE + tl.arange(0, TILE)
    down = tl.program_id(1) * TILE + tl.arange(0, TILE)
    query_rows = chunk * chunk_size + tl.minimum(down, chunk_size - 1)
    entity_rows = tl.load(rows + chunk * candidates + tl.minimum(across, candidates - 1))

    total = tl.zeros([TILE, TILE], tl.float32)
    for first in range(0, WIDTH, DEPTH):
        columns = first + tl.arange(0, DEPTH)
        query = load_rows(queries, query_rows, columns, WIDTH)
        candidate = load_rows(entities, entity_rows, columns, WIDTH)
        total += partial_scores(query, candidate, METRIC)

    places = query_rows[:, None] * candidates + across[None, :]
    is_within = (down[:, None] < chunk_size) & (across[None, :] < candidates)
    tl.store(scores + places, final_score(total, METRIC), is_within)


@triton.jit
def _add_slopes(
    total: tensor, points: tensor, others: tensor, weights: tensor, METRIC: constexpr
) -> tensor:
    """Add to each point's gradient its slopes towards the others, by `weights` [other, point]."""
    if METRIC == "inner_product":
        total = tl.dot(tl.trans(weights), others, total, input_precision="ieee")
    else:
        slopes = slope(points[None, :, :], others[:, None, :], METRIC)
        total += tl.sum(weights[:, :, None] * slopes, 0)
    return total


@triton.jit(do_not_specialize=["rows"])
def pair_gradients(
    queries: tensor,
    entities: tensor,
    rows: tensor,
    weights: tensor,
    d_queries: tensor,
    d_negatives: tensor,
    METRIC: constexpr,
    WIDTH: constexpr,
    CHUNK: constexpr,
    NEGATIVES: constexpr,
    POINTS: constexpr,
    COLUMNS: constexpr,
    DEPTH: constexpr,
) -> None:
    """Write the gradients of the queries and of the negatives, from those of their scores.

    A program owns a tile of one or the other, and goes through all of the opposite side.
    """
    query_tiles = tl.cdiv(CHUNK, POINTS)
    tiles = query_tiles + tl.cdiv(NEGATIVES, POINTS)
    chunk = (tl.program_id(0) // tiles).to(tl.int64)
    tile = tl.program_id(0) % tiles
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first_query = chunk * CHUNK
    first_negative = chunk * NEGATIVES
    weights += first_query * NEGATIVES
    total = tl.zeros([POINTS, COLUMNS], tl.float32)

    if tile < query_tiles:
        places = tile * POINTS + tl.arange(0, POINTS)
        own = tl.minimum(places, CHUNK - 1).to(tl.int64)
        points = load_rows(queries, first_query + own, columns, WIDTH)
        for first in range(0, NEGATIVES, DEPTH):
            other = first + tl.arange(0, DEPTH)
            other_rows = tl.load(rows + first_negative + tl.minimum(other, NEGATIVES - 1))
            others = load_rows(entities, other_rows, columns, WIDTH)
            cells = own[None, :] * NEGATIVES + other[:, None]
            weight = tl.load(weights + cells, other[:, None] < NEGATIVES, 0.0)
            total = _add_slopes(total, points, others, weight, METRIC)
        store_rows(d_queries, first_query + places, columns, total, first_query + CHUNK, WIDTH)
    else:
        places = (tile - query_tiles) * POINTS + tl.arange(0, POINTS)
        own = tl.minimum(places, NEGATIVES - 1).to(tl.int64)
        points = load_rows(entities, tl.load(rows + first_negative + own), columns, WIDTH)
        for first in range(0, CHUNK, DEPTH):
            other = first + tl.arange(0, DEPTH)
            others = load_rows(queries, first_query + tl.minimum(other, CHUNK - 1), columns, WIDTH)
            cells = other.to(tl.int64)[:, None] * NEGATIVES + own[None, :]
            weight = tl.load(weights + cells, other[:, None] < CHUNK, 0.0)
            total = _add_slopes(total, points, others, weight, METRIC)
        end = first_negative + NEGATIVES
        store_rows(d_negatives, first_negative + places, columns, total, end, WIDTH)
