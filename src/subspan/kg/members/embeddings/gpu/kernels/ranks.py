"""The kernel that counts who beats each answer."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit(do_not_specialize=["entities"])
def count_ranks(
    scores: tensor,
    is_known: tensor,
    is_typed: tensor,
    asked: tensor,
    halves: tensor,
    competitors: tensor,
    entities: tensor,
    TILE: constexpr,
) -> None:
    """Write each fact's half places and best rival, in the four SETTINGS of a Standings.

    A better rival counts two halves and an equal one counts one. A score that is not finite makes
    the count negative. For each fact, `asked` has its row of `scores` and of `is_known`, its row
    of `is_typed`, and its tail.
    """
    fact = tl.program_id(0).to(tl.int64)
    query = tl.load(asked + 3 * fact) * entities
    relation = tl.load(asked + 3 * fact + 1) * entities
    tail = tl.load(asked + 3 * fact + 2)
    answer = tl.load(scores + query + tail)
    setting = tl.arange(0, 4)
    takes_any_type = setting[:, None] % 2 == 0
    takes_known = setting[:, None] < 2

    counts = tl.zeros([4, TILE], tl.int32)
    highest = tl.full([4, TILE], -float("inf"), tl.float32)
    best = tl.full([4, TILE], -1, tl.int32)
    faults = tl.zeros([1, TILE], tl.int32)
    first = 0
    while first < entities:
        entity = first + tl.arange(0, TILE)[None, :]
        is_entity = entity < entities
        score = tl.load(scores + query + entity, is_entity, 0.0)
        competes = is_entity & (entity != tail)
        competes &= takes_any_type | (tl.load(is_typed + relation + entity, is_entity, 0) != 0)
        competes &= takes_known | (tl.load(is_known + query + entity, is_entity, 0) == 0)
        counts += tl.where(competes, (score > answer).to(tl.int32) + (score >= answer), 0)
        is_higher = competes & (score > highest)
        highest = tl.where(is_higher, score, highest)
        best = tl.where(is_higher, entity, best)
        faults += tl.where(tl.abs(score) < float("inf"), 0, 1)
        first += TILE

    is_highest = highest == tl.max(highest, 1, keep_dims=True)
    tl.store(competitors + 4 * fact + setting, tl.min(tl.where(is_highest, best, entities), 1))
    found = tl.sum(counts.to(tl.int64), 1)
    tl.store(halves + 4 * fact + setting, tl.where(tl.sum(faults) == 0, found, -1))
