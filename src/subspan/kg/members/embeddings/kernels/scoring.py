"""The kernels that score candidates for some queries."""

from subspan.compiled.jit import kernel
from subspan.compiled.rows import Floats, Ids
from subspan.kg.members.embeddings.kernels.metrics import score_block, score_pair
from subspan.kg.members.embeddings.kernels.points import (
    Parts,
    Scene,
    place_entities,
    place_queries,
    place_query,
    place_relation,
)

TILE = 64  # entities placed at a time; they stay in cache while every query meets them


@kernel("scores candidates")
def score_entities(
    model: Parts, heads: Ids, relations: Ids, candidates: Ids, scene: Scene, scores: Floats
) -> None:
    """Set `scores[i, j]` for query i and candidate j. Heads and candidates are rows of the table.

    A model that projects takes one relation at a time.
    """
    place_queries(model, heads, relations, scene)
    for start in range(0, len(candidates), TILE):
        tile = candidates[start : start + TILE]
        place_entities(model, tile, relations[0], scene)
        score_block(
            model.metric, scene.queries, len(heads), scene.entities, len(tile), scores, start
        )


@kernel("scores facts")
def score_facts(model: Parts, pairs: Ids, relation: int, scene: Scene, scores: Floats) -> None:
    """Score one relation's facts as `score_entities` would. `pairs` has head, tail, head..."""
    place_relation(model, relation, scene.relations, 0)
    for start in range(0, len(scores), TILE // 2):
        count = min(TILE // 2, len(scores) - start)
        place_entities(model, pairs[2 * start : 2 * (start + count)], relation, scene)
        for i in range(count):
            place_query(model, scene, 2 * i, 0, 0)
            scores[start + i] = score_pair(
                model.metric, scene.queries, 0, scene.entities, 2 * i + 1
            )
