"""The main gradient kernel, which sets facts against other tails: ids in, slots of row gradients out.

It only reads the tables, and each chunk writes only its own slots, so the result is the same on any
number of threads. Slopes are those of the mean loss over the batch.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.kg.vectors.kernels import filtering
from subspan.kg.vectors.kernels.chunk import (
    Gradients,
    Layout,
    Recipe,
    Step,
    flow_back,
    lay_out,
    new_layout,
    share_of_fact,
    slots_of,
)
from subspan.kg.vectors.kernels.losses import Contest, add_cubes, judge, thin
from subspan.kg.vectors.kernels.metrics import add_slopes, score_block, score_pair
from subspan.kg.vectors.kernels.points import Parts, Scene, new_scene

_IN_CACHE = 512  # the points of more negatives than this are mostly gone from the cache when they are differentiated


class Work(NamedTuple):
    """One thread's scratch memory."""

    scene: Scene
    layout: Layout
    filter: filtering.Filter
    scores: Floats  # queries × negatives
    contest: Contest  # for one query; `rivals` is a copy that the loss may overwrite
    chosen: Ids  # the entities that one query's gradient reaches
    weights: Floats  # and with what weight


def new_work(model: Parts, chunk: int, negatives: int) -> Work:
    """Return room for a chunk of that many facts and negatives."""
    entities = negatives + 2 * chunk
    return Work(
        new_scene(model, entities, chunk),
        new_layout(chunk, entities),
        filtering.new_filter(chunk, negatives),
        np.zeros((chunk + 1, negatives + 4), f32),
        Contest(*(np.zeros(size, f32) for size in (chunk, negatives + 1) * 2)),
        np.zeros(entities, np.int64),
        np.zeros(entities, f32),
    )


@kernel("computes gradients")
def gradients(
    model: Parts,
    recipe: Recipe,
    work: Work,
    out: Gradients,
    step: Step,
    losses: Floats,
    counter: Ids,
) -> None:
    """Claim chunks until none is left. For each, fill its slots of `out` and its share of the mean loss."""
    scale = share_of_fact(step)
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        mine = slots_of(out, c, step.facts.shape[1], step.negatives.shape[1])
        chunk = step.facts[c, : step.sizes[c]]
        rivals = step.negatives[c % len(step.negatives)]
        queries = lay_out(model, chunk, rivals, -1, work.scene, work.layout, mine)
        score_block(
            model.metric,
            work.scene.queries,
            queries,
            work.scene.entities,
            len(rivals),
            work.scores,
            0,
        )
        if len(recipe.known):
            filtering.prepare(
                recipe.known,
                len(model.entities),
                chunk,
                work.layout.first_fact[:queries],
                rivals,
                work.filter,
            )
        loss = 0.0
        for q in range(queries):
            draw = ((step.salt + c * len(chunk) + q) * 0x9E3779B1) >> 16
            loss += _contest(model, recipe, work, chunk, rivals, q, scale, draw)
        if recipe.n3:
            loss += _penalty(recipe, work, len(rivals), len(chunk), queries, scale)
        flow_back(model, len(rivals) + len(chunk), queries, work.scene, work.layout, mine)
        losses[c] = loss


@inner
def _contest(
    model: Parts,
    recipe: Recipe,
    work: Work,
    facts: Ids,
    negatives: Ids,
    q: int,
    scale: Scalar,
    draw: int,
) -> float:
    """Return the loss of query `q`, and send its slopes to the query, its answers and its rivals."""
    queries = work.scene.queries
    entities = work.scene.entities
    scores = work.scores[q]
    first = work.layout.first_fact[q]
    size = work.layout.first_fact[q + 1] - work.layout.first_fact[q]
    tails = len(negatives) + first
    head = len(negatives) + len(facts) + q
    rivals = len(negatives) + recipe.adds_self
    room = work.contest
    contest = Contest(
        room.answers[:size], room.rivals[:rivals], room.d_answers[:size], room.d_rivals[:rivals]
    )
    for i in range(size):
        contest.answers[i] = score_pair(model.metric, queries, q, entities, tails + i)
    if recipe.adds_self:
        scores[len(negatives)] = score_pair(model.metric, queries, q, entities, head)
    rows.copy(scores, contest.rivals, rivals)
    if len(recipe.known):
        filtering.rule_out_known(
            recipe.known, q, negatives, facts[first, 0], work.filter, contest.rivals
        )
    loss = judge(contest, recipe.loss, recipe.margin, recipe.sharpness, recipe.complete)

    count = thin(contest.d_rivals, recipe.floor, draw, work.chosen)
    for n in range(count):
        j = work.chosen[n]
        work.weights[n] = model.metric.weigh(
            scale * max(contest.d_rivals[j], recipe.floor), scores[j]
        )
        if j == len(negatives):
            j = work.chosen[n] = head
        if len(negatives) > _IN_CACHE:
            rows.prefetch(entities.points[j])
            rows.prefetch(entities.slopes[j])
        if not work.layout.touched[j]:
            work.layout.touched[j] = True
            rows.clear(entities.slopes[j])
    for i in range(size):
        work.chosen[count + i] = tails + i
        work.weights[count + i] = model.metric.weigh(
            scale * contest.d_answers[i], contest.answers[i]
        )
    add_slopes(model.metric, queries, q, entities, work.chosen[: count + size], work.weights)
    return loss * float(scale)


@inner
def _penalty(
    recipe: Recipe, work: Work, tails: int, facts: int, queries: int, scale: Scalar
) -> float:
    """Return N3 over the head, relation and tail of each fact, and add its slopes."""
    entities = work.scene.entities
    relations = work.scene.relations
    weight = recipe.n3 * scale
    penalty = 0.0
    for t in range(tails, tails + facts):
        penalty += add_cubes(entities.points[t], recipe.is_complex, weight, entities.slopes[t])
    for q in range(queries):
        h = tails + facts + q
        r = work.layout.relation[q]
        shared = weight * f32(work.layout.first_fact[q + 1] - work.layout.first_fact[q])
        penalty += add_cubes(entities.points[h], recipe.is_complex, shared, entities.slopes[h])
        penalty += add_cubes(relations.points[r], recipe.is_complex, shared, relations.slopes[r])
    return penalty
