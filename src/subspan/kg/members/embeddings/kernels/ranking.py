"""The kernel that ranks answers exactly, though it only estimates most scores.

A rank asks no more of a rival than whether it is above, at or below the answer. An estimate says
that, unless the answer's score is within its bounds. Only then is the rival's score computed.
"""

from typing import NamedTuple

import numpy as np

from subspan.compiled import rows, simd
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids, aligned_zeros
from subspan.compiled.simd import LANES
from subspan.kg.members.embeddings.kernels.estimates import (
    Screen,
    encode_candidates,
    estimate_block,
    new_screen,
)
from subspan.kg.members.embeddings.kernels.metrics import score_block, score_pair
from subspan.kg.members.embeddings.kernels.points import (
    Parts,
    Scene,
    new_scene,
    place_entities,
    place_queries,
)
from subspan.kg.ranking.kernels import Lists, RankingState, count_competitors

_ALL_LANES = 2**LANES - 1
_STRIP = 32  # queries, whose codes stay in the first-level cache while the candidates pass
_NUMBERS_PER_TILE = 2**19


class Work(NamedTuple):
    """One thread's scratch memory."""

    tile: Scene
    strip: Scene
    screen: Screen
    scores: Floats
    doubtful: Ids


def new_work(model: Parts, entities: int) -> Work:
    """Return room for ranking among that many entities."""
    strip = new_scene(model, _STRIP, _STRIP)
    width = strip.queries.points.shape[1]
    tile = min(max(_NUMBERS_PER_TILE // width, 64), 4096, entities)
    return Work(
        new_scene(model, tile, 0),
        strip,
        new_screen(model.quantizer, _STRIP, tile, width),
        aligned_zeros(_STRIP + 4, (tile // LANES + 1) * LANES),
        np.zeros(tile, np.int64),
    )


@kernel("ranks answers")
def rank_answers(
    model: Parts,
    heads: Ids,
    candidates: Ids,
    first: int,
    types: Lists,
    ranking: RankingState,
    work: Work,
) -> None:
    """Let some entities compete, which are numbered from `first`.

    Heads and candidates are rows of the table. A model that projects takes one relation at a time.
    """
    is_exact = (
        ranking.rank_counts.competitors.shape[1] > 0
    )  # estimates cannot tell who is the best rival
    _, first_fact = ranking.asked
    for column in range(0, len(candidates), len(work.doubtful)):
        tile = candidates[column : column + len(work.doubtful)]
        place_entities(model, tile, ranking.relations[0], work.tile)
        competitors = work.tile.entities
        step = encode_candidates(model.quantizer, competitors.points[: len(tile)], work.screen)
        for start in range(0, len(heads), _STRIP):
            count = min(_STRIP, len(heads) - start)
            place_queries(
                model, heads[start : start + count], ranking.relations[start:], work.strip
            )
            queries = work.strip.queries
            if is_exact:
                score_block(model.metric, queries, count, competitors, len(tile), work.scores, 0)
            else:
                points = queries.points[:count]
                estimate_block(model.quantizer, points, step, work.screen, len(tile), work.scores)
            for q in range(start, start + count):
                if not is_exact:
                    answers = ranking.answers[first_fact[q] : first_fact[q + 1]]
                    _settle(model, work, q - start, len(tile), answers)
                count_competitors(
                    work.scores[q - start, : len(tile)], q, first + column, types, ranking
                )


@inner
def _settle(model: Parts, work: Work, i: int, size: int, answers: Floats) -> None:
    """Score each candidate whose estimate for query `i` may be on the wrong side of an answer."""
    row = work.scores[i]
    screen = work.screen
    lowest = simd.fill(np.inf, LANES)
    for answer in answers:
        lowest = simd.minimum(answer, lowest)
    count = 0
    for j in range(0, size, LANES):
        estimates = simd.load(row, j, LANES)
        low, high = model.quantizer.bounds(estimates, screen.queries, i, screen.candidates, j)
        if simd.lanes_above(lowest, high) == _ALL_LANES:  # as most are
            continue
        sure = -1  # a bit for each lane. A bound of NaN is above and below nothing.
        for answer in answers:
            bar = simd.fill(answer, LANES)
            sure &= simd.lanes_above(low, bar) | simd.lanes_above(bar, high)
        findings = ~sure & ((1 << min(LANES, size - j)) - 1)
        while findings:
            work.doubtful[count] = j + simd.lowest_bit(findings)
            count += 1
            findings &= findings - 1
    for n in range(count):
        rows.prefetch(work.tile.entities.points[work.doubtful[min(n + 2, count - 1)]])
        j = work.doubtful[n]
        row[j] = score_pair(model.metric, work.strip.queries, i, work.tile.entities, j)
