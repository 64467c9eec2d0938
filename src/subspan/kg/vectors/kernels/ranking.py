"""The ranking kernels: score candidates for some queries, then count who beats each answer."""

import math

import numpy as np
from numpy.typing import NDArray

from subspan.compiled import rows
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids
from subspan.kg.vectors.kernels.metrics import score_block
from subspan.kg.vectors.kernels.points import (
    Parts,
    Scene,
    place_entities,
    place_query,
    place_relation,
)

TILE = 64  # entities placed at a time; they stay in cache while every query meets them


@kernel("scores candidates")
def score_entities(
    model: Parts, heads: Ids, relations: Ids, candidates: Ids, scene: Scene, scores: Floats
) -> None:
    """Set `scores[i, j]` for query i and candidate j. A model that projects takes one relation at a time."""
    place_entities(model, heads, relations[0], scene)
    for i in range(len(heads)):
        place_relation(model, relations[i], scene.relations, i)
        place_query(model, scene, i, i, i)
    for start in range(0, len(candidates), TILE):
        tile = candidates[start : start + TILE]
        place_entities(model, tile, relations[0], scene)
        score_block(
            model.metric, scene.queries, len(heads), scene.entities, len(tile), scores, start
        )


@kernel("counts ranks")
def count_ranks(
    scores: Floats,
    entities: int,
    facts: Ids,
    first_fact: Ids,
    known: Ids,
    allowed: Ids,
    first_allowed: Ids,
    answers: Floats,
    ranks: NDArray[np.float64],
    rivals: Ids,
) -> None:
    """Set each fact's ranks (raw, raw typed, filtered, filtered typed), or NaN where a score is not finite.

    Row q of `scores`, which is overwritten, belongs to the facts from `first_fact[q]` to `first_fact[q + 1]`.
    `rivals` gets the best rival in each setting, unless it has no columns.
    """
    for q in range(len(first_fact) - 1):
        row = scores[q, :entities]
        first = first_fact[q]
        last = first_fact[q + 1]
        head = facts[first, 0]
        relation = facts[first, 1]
        typed = allowed[first_allowed[relation] : first_allowed[relation + 1]]
        base = 1.0 if math.isfinite(rows.total(row)) else math.nan
        for i in range(first, last):
            answers[i - first] = row[facts[i, 2]]
        for column in (0, 2):
            for i in range(first, last):
                held = row[facts[i, 2]]
                row[facts[i, 2]] = -np.inf  # the answer is not its own rival
                free_halves, typed_halves = _halves(row, typed, answers[i - first])
                ranks[i, column] = base + free_halves / 2
                ranks[i, column + 1] = base + typed_halves / 2
                if rivals.shape[1]:
                    rivals[i, column], rivals[i, column + 1] = _best(row, typed)
                row[facts[i, 2]] = held
            key = (relation * entities + head) * entities
            for k in range(rows.bisect(known, key), rows.bisect(known, key + entities)):
                row[known[k] - key] = -np.inf


@inner
def _halves(scores: Floats, typed: Ids, answer: rows.Scalar) -> tuple[int, int]:
    """Count a better rival as two halves of a place and an equal one as one, among all and among `typed`."""
    free = np.int32(0)
    among_typed = 0
    for j in range(len(scores)):
        free = np.int32(free + np.int32(scores[j] > answer) + np.int32(scores[j] >= answer))
    for j in typed:
        among_typed += int(scores[j] > answer) + int(scores[j] >= answer)
    return int(free), among_typed


@inner
def _best(scores: Floats, typed: Ids) -> tuple[int, int]:
    """Return the first entity with the highest score, among all and among `typed`, or −1 if none is left."""
    free = -1
    among_typed = -1
    highest = -np.inf
    for j in range(len(scores)):
        if scores[j] > highest:
            free = j
            highest = scores[j]
    highest = -np.inf
    for j in typed:
        if scores[j] > highest:
            among_typed = j
            highest = scores[j]
    return free, among_typed
