"""The kernels that see one fact at a time: the first and the last of a step's gradients.

`facts` has the ids of `count` facts. `rows` has the table's rows for their heads, and then those
for their tails.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from subspan.kg.members.embeddings.gpu.kernels.formulas import (
    final_score,
    load_rows,
    moduli,
    partial_score,
    query_gradients,
    query_of,
    slope,
    store_rows,
)


@triton.jit
def _relation_signs(
    inverse_signs: tensor, is_tied: tensor, columns: tensor, WIDTH: constexpr
) -> tensor:
    """Return the factors that turn relations' rows into their points."""
    signs = tl.load(inverse_signs + columns, columns < WIDTH, 1.0)
    return tl.where(is_tied[:, None], signs[None, :], 1.0)


@triton.jit(do_not_specialize=["facts", "count", "relation_count"])
def make_queries(
    entities: tensor,
    relations: tensor,
    inverse_signs: tensor,
    facts: tensor,
    rows: tensor,
    queries: tensor,
    own_scores: tensor,
    relation_rows: tensor,
    count: tensor,
    relation_count: tensor,
    MODEL: constexpr,
    METRIC: constexpr,
    WIDTH: constexpr,
    FACTS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Write each fact's query, its relation's row, and three `own_scores`.

    Those are the score of its tail, the score of its head as a tail, and Σ |x|³ for N3.
    """
    places = tl.program_id(0) * FACTS + tl.arange(0, FACTS)
    fact = tl.minimum(places, count - 1)
    head_row = tl.load(rows + fact)
    tail_row = tl.load(rows + count + fact)
    relation_id = tl.load(facts + 3 * fact + 1)
    is_tied = relation_id >= relation_count  # an inverse that has no row of its own
    relation_row = tl.where(is_tied, relation_id - relation_count, relation_id)

    answer = tl.zeros([FACTS], tl.float32)
    loop = tl.zeros([FACTS], tl.float32)
    cubes = tl.zeros([FACTS], tl.float32)
    for first in range(0, WIDTH, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        head = load_rows(entities, head_row, columns, WIDTH)
        tail = load_rows(entities, tail_row, columns, WIDTH)
        relation = load_rows(relations, relation_row, columns, WIDTH)
        relation *= _relation_signs(inverse_signs, is_tied, columns, WIDTH)
        query = query_of(head, relation, MODEL)
        store_rows(queries, places, columns, query, count, WIDTH)
        answer += partial_score(query, tail, METRIC)
        loop += partial_score(query, head, METRIC)
        cubed = head * head * moduli(head, MODEL)
        cubed += relation * relation * moduli(relation, MODEL)
        cubed += tail * tail * moduli(tail, MODEL)
        cubes += tl.sum(cubed, 1)

    is_within = places < count
    tl.store(own_scores + 3 * places, final_score(answer, METRIC), is_within)
    tl.store(own_scores + 3 * places + 1, final_score(loop, METRIC), is_within)
    tl.store(own_scores + 3 * places + 2, cubes, is_within)
    tl.store(relation_rows + places, relation_row, is_within)


@triton.jit(do_not_specialize=["facts", "count", "relation_count"])
def fact_gradients(
    entities: tensor,
    relations: tensor,
    inverse_signs: tensor,
    facts: tensor,
    rows: tensor,
    own_weights: tensor,
    d_queries: tensor,
    d_entities: tensor,
    d_relations: tensor,
    count: tensor,
    relation_count: tensor,
    MODEL: constexpr,
    METRIC: constexpr,
    WIDTH: constexpr,
    FACTS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Write the gradients of each fact's head, relation and tail.

    `d_queries` has what the shared negatives add to the queries' gradients, and `own_weights` the
    loss's derivatives by `own_scores`.
    """
    places = tl.program_id(0) * FACTS + tl.arange(0, FACTS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    fact = tl.minimum(places, count - 1)
    relation_id = tl.load(facts + 3 * fact + 1)
    is_tied = relation_id >= relation_count
    relation_row = tl.where(is_tied, relation_id - relation_count, relation_id)
    signs = _relation_signs(inverse_signs, is_tied, columns, WIDTH)
    relation = load_rows(relations, relation_row, columns, WIDTH) * signs
    head = load_rows(entities, tl.load(rows + fact), columns, WIDTH)
    tail = load_rows(entities, tl.load(rows + count + fact), columns, WIDTH)
    query = query_of(head, relation, MODEL)

    d_answer = tl.load(own_weights + 3 * fact)[:, None]
    d_loop = tl.load(own_weights + 3 * fact + 1)[:, None]
    d_cubes = tl.load(own_weights + 3 * fact + 2)[:, None]
    d_query = load_rows(d_queries, fact, columns, WIDTH)
    d_query += d_answer * slope(query, tail, METRIC)
    d_query += d_loop * slope(query, head, METRIC)
    d_head, d_relation = query_gradients(head, relation, d_query, MODEL)
    d_head += d_loop * slope(head, query, METRIC)
    d_tail = d_answer * slope(tail, query, METRIC)
    d_head += 3 * d_cubes * head * moduli(head, MODEL)
    d_tail += 3 * d_cubes * tail * moduli(tail, MODEL)
    d_relation += 3 * d_cubes * relation * moduli(relation, MODEL)

    store_rows(d_entities, places, columns, d_head, count, WIDTH)
    store_rows(d_entities, count + places, columns, d_tail, 2 * count, WIDTH)
    store_rows(d_relations, places, columns, d_relation * signs, count, WIDTH)
