"""The main gradient kernel, which sets facts against other tails: ids in, row gradients out.

It only reads the tables, and each chunk writes only its own slots, so the result is the same on any
number of threads. Gradients are those of the mean loss over the batch.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.kg.graph.kernels import Filter, new_filter, prepare, rule_out_known
from subspan.kg.vectors.kernels.chunk import (
    Gradients,
    Layout,
    LossSettings,
    Step,
    backward,
    lay_out,
    new_layout,
    slots_of,
    weight_of_fact,
)
from subspan.kg.vectors.kernels.losses import Scores, add_cubes, apply_loss, thin
from subspan.kg.vectors.kernels.metrics import add_gradients, score_block, score_pair
from subspan.kg.vectors.kernels.points import Parts, Scene, new_scene

# The points of more negatives than this have mostly left the cache when they are differentiated.
_IN_CACHE = 512


class Work(NamedTuple):
    """One thread's scratch memory."""

    scene: Scene
    layout: Layout
    filter: Filter
    scores: Floats  # queries × negatives
    scored: Scores  # for one query; `negatives` is a copy that the loss may overwrite
    chosen: Ids  # the entities that one query's gradient reaches
    weights: Floats  # and with what weight


def new_work(model: Parts, chunk: int, negatives: int) -> Work:
    """Return room for a chunk of that many facts and negatives."""
    entities = negatives + 2 * chunk
    return Work(
        new_scene(model, entities, chunk),
        new_layout(chunk, entities),
        new_filter(chunk, negatives),
        np.zeros((chunk + 1, negatives + 4), f32),
        Scores(*(np.zeros(size, f32) for size in (chunk, negatives + 1) * 2)),
        np.zeros(entities, np.int64),
        np.zeros(entities, f32),
    )


@kernel("computes gradients")
def entity_gradients(
    model: Parts,
    settings: LossSettings,
    work: Work,
    out: Gradients,
    step: Step,
    losses: Floats,
    counter: Ids,
) -> None:
    """Claim chunks until none is left. For each, fill its slots and its part of the mean loss."""
    scale = weight_of_fact(step)
    scene = work.scene
    count = step.negatives.shape[1]
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        slots = slots_of(out, c, step.facts.shape[1], count)
        facts = step.facts[c, : step.sizes[c]]
        negatives = step.negatives[c % len(step.negatives)]
        fact_rows = step.fact_rows[c, : len(facts)]
        negative_rows = step.negative_rows[c % len(step.negatives)]
        queries = lay_out(model, fact_rows, negative_rows, -1, scene, work.layout, slots)
        score_block(model.metric, scene.queries, queries, scene.entities, count, work.scores, 0)
        if settings.filters:
            prepare(settings.known, facts, work.layout.first_fact[:queries], negatives, work.filter)
        loss = 0.0
        for q in range(queries):
            draw = ((step.salt + c * len(facts) + q) * 0x9E3779B1) >> 16
            loss += _query_loss(model, settings, work, facts, negatives, q, scale, draw)
        if settings.n3:
            loss += _penalty(settings, work, count, len(facts), queries, scale)
        backward(model, count + len(facts), queries, scene, work.layout, slots)
        losses[c] = loss


@inner
def _query_loss(
    model: Parts,
    settings: LossSettings,
    work: Work,
    facts: Ids,
    negatives: Ids,
    q: int,
    scale: Scalar,
    draw: int,
) -> float:
    """Return the loss of query `q`, and send its gradients to it, its answers and its negatives."""
    queries = work.scene.queries
    entities = work.scene.entities
    scores = work.scores[q]
    first = work.layout.first_fact[q]
    size = work.layout.first_fact[q + 1] - first
    tails = len(negatives) + first
    head = len(negatives) + len(facts) + q
    count = len(negatives) + settings.adds_self
    room = work.scored
    scored = Scores(
        room.answers[:size], room.negatives[:count], room.d_answers[:size], room.d_negatives[:count]
    )
    for i in range(size):
        scored.answers[i] = score_pair(model.metric, queries, q, entities, tails + i)
    if settings.adds_self:
        scores[len(negatives)] = score_pair(model.metric, queries, q, entities, head)
    rows.copy(scores, scored.negatives, count)
    if settings.filters:
        rule_out_known(settings.known, q, negatives, facts[first, 0], work.filter, scored.negatives)
    loss = apply_loss(scored, settings.loss, settings.margin, settings.sharpness, settings.complete)

    kept = thin(scored.d_negatives, settings.floor, draw, work.chosen)
    for n in range(kept):
        j = work.chosen[n]
        weight = scale * max(scored.d_negatives[j], settings.floor)
        work.weights[n] = model.metric.weigh(weight, scores[j])
        if j == len(negatives):
            j = work.chosen[n] = head
        if len(negatives) > _IN_CACHE:
            rows.prefetch(entities.points[j])
            rows.prefetch(entities.gradients[j])
        if not work.layout.touched[j]:
            work.layout.touched[j] = True
            rows.clear(entities.gradients[j])
    for i in range(size):
        work.chosen[kept + i] = tails + i
        work.weights[kept + i] = model.metric.weigh(scale * scored.d_answers[i], scored.answers[i])
    add_gradients(model.metric, queries, q, entities, work.chosen[: kept + size], work.weights)
    return loss * float(scale)


@inner
def _penalty(
    settings: LossSettings, work: Work, tails: int, facts: int, queries: int, scale: Scalar
) -> float:
    """Return N3 over the head, relation and tail of each fact, and add its gradients."""
    entities = work.scene.entities
    relations = work.scene.relations
    weight = settings.n3 * scale
    penalty = 0.0
    for t in range(tails, tails + facts):
        penalty += add_cubes(entities.points[t], settings.is_complex, weight, entities.gradients[t])
    for q in range(queries):
        h = tails + facts + q
        r = work.layout.relation[q]
        shared = weight * f32(work.layout.first_fact[q + 1] - work.layout.first_fact[q])
        penalty += add_cubes(entities.points[h], settings.is_complex, shared, entities.gradients[h])
        penalty += add_cubes(
            relations.points[r], settings.is_complex, shared, relations.gradients[r]
        )
    return penalty
