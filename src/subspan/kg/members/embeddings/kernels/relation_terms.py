"""Kernels that set facts against other relations: sampled ones, or all for a bilinear model."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar, aligned_zeros
from subspan.kg.graph.kernels import holds
from subspan.kg.members.embeddings.kernels.chunk import (
    Gradients,
    Layout,
    LossSettings,
    Step,
    backward,
    cut,
    lay_out,
    new_layout,
    weight_of_fact,
)
from subspan.kg.members.embeddings.kernels.losses import Scores, apply_loss, softmax, thin
from subspan.kg.members.embeddings.kernels.metrics import (
    Block,
    add_gradients,
    score_block,
    score_pair,
)
from subspan.kg.members.embeddings.kernels.points import (
    Parts,
    Scene,
    new_block,
    new_scene,
    place_relation,
    unplace_relation,
)


class NegativeWork(NamedTuple):
    """One thread's scratch memory for relation negatives. Column 0 is the fact's own relation."""

    scene: Scene
    layout: Layout
    scores: Floats  # facts × (1 + negatives)
    gradients: Floats  # the loss's, at each of those
    chosen: Ids
    weights: Floats


def new_negative_work(model: Parts, chunk: int, negatives: int) -> NegativeWork:
    """Return room for a chunk of that many facts and relation negatives."""
    scores, gradients = np.zeros((2, chunk, 1 + negatives), f32)
    scene = new_scene(model, 2 * chunk, chunk)
    layout = new_layout(chunk)
    return NegativeWork(
        scene, layout, scores, gradients, np.zeros(chunk, np.int64), np.zeros(chunk, f32)
    )


@kernel("computes gradients of relation negatives")
def negative_gradients(
    model: Parts,
    settings: LossSettings,
    work: NegativeWork,
    out: Gradients,
    step: Step,
    losses: Floats,
    counter: Ids,
) -> None:
    """Score each chunk under each sampled relation, take the loss, and then differentiate each."""
    scale = weight_of_fact(step)
    columns = work.scores.shape[1]
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        facts = step.facts[c, : step.sizes[c]]
        fact_rows = step.fact_rows[c, : len(facts)]
        others = step.relation_negatives[c]
        loss = 0.0
        for sweep in range(2):
            for column in range(columns):
                slots = _slots_of(out, c * columns + column, step.facts.shape[1])
                swap = others[column - 1] if column else -1
                queries = lay_out(model, fact_rows, swap, work.scene, work.layout, slots)
                _score_and_differentiate(model, work, queries, column, scale)
                if sweep:
                    backward(model, len(facts), queries, work.scene, work.layout, slots)
            for i in range(0 if sweep else len(facts)):
                scores = work.scores[i]
                gradients = work.gradients[i]
                head = facts[i, 0]
                tail = facts[i, 2]
                for j in range(len(others)):
                    is_known = settings.filters and holds(settings.known, head, others[j], tail)
                    if is_known or others[j] == facts[i, 1]:
                        scores[1 + j] = -np.inf
                scored = Scores(scores[:1], scores[1:], gradients[:1], gradients[1:])
                loss += apply_loss(
                    scored, settings.loss, settings.margin, settings.sharpness, False
                )
        losses[c] = loss * float(scale)


@inner
def _slots_of(out: Gradients, place: int, facts: int) -> Gradients:
    """Return the slots of one chunk under one relation."""
    return Gradients(
        cut(out.entities, place * 2 * facts, 2 * facts),
        cut(out.relations, place * facts, facts),
        cut(out.projections, place, 1),
    )


@inner
def _score_and_differentiate(
    model: Parts, work: NegativeWork, queries: int, column: int, scale: Scalar
) -> None:
    """Set one column of scores, and the points' gradients from that column of `work.gradients`."""
    scene = work.scene
    for q in range(queries):
        first = work.layout.first_fact[q]
        last = work.layout.first_fact[q + 1]
        for i in range(first, last):
            work.scores[i, column] = score = score_pair(
                model.metric, scene.queries, q, scene.entities, i
            )
            work.chosen[i - first] = i
            work.weights[i - first] = model.metric.weigh(scale * work.gradients[i, column], score)
        add_gradients(
            model.metric,
            scene.queries,
            q,
            scene.entities,
            work.chosen[: last - first],
            work.weights,
        )


class PredictionWork(NamedTuple):
    """One thread's scratch memory for relation prediction."""

    pairs: Block  # each fact's conj(h) ∘ t, whose product with a relation is the score
    relations: Block
    ends: Floats  # one fact's head, its tail, and room for a result
    scores: Floats
    scored: Scores
    chosen: Ids
    weights: Floats


def new_prediction_work(model: Parts, chunk: int, relations: int) -> PredictionWork:
    """Return room for a chunk of that many facts, against all relations."""
    pairs = new_block(chunk, model.relations.shape[1])
    return PredictionWork(
        pairs,
        new_block(relations, model.relations.shape[1]),
        aligned_zeros(3, pairs.points.shape[1]),
        np.zeros((chunk + 4, relations + 4), f32),
        Scores(*(np.zeros(size, f32) for size in (1, relations, 1, relations))),
        np.zeros(relations + 1, np.int64),
        np.zeros(relations + 1, f32),
    )


@kernel("computes gradients of relation prediction")
def prediction_gradients(
    model: Parts,
    settings: LossSettings,
    work: PredictionWork,
    out: Gradients,
    step: Step,
    losses: Floats,
    counter: Ids,
) -> None:
    """Take a softmax over all relations for each fact (Chen et al. 2021)."""
    scale = settings.relation_prediction * weight_of_fact(step)
    count = len(work.scored.negatives)
    pairs = work.pairs
    scored = work.scored
    width = model.entities.shape[1]
    head = work.ends[0]
    tail = work.ends[1]
    result = work.ends[2]
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        facts = step.fact_rows[c, : step.sizes[c]]
        loss = 0.0
        ends = cut(out.entities, 2 * c * step.facts.shape[1], 2 * step.facts.shape[1])
        for r in range(count):
            place_relation(model, r, work.relations, r)
            rows.clear(work.relations.gradients[r])
        for i in range(len(facts)):
            _fetch(model, facts[i], head, tail)
            rows.clear(pairs.points[i])
            rows.clear(pairs.gradients[i])
            model.query.split(head, head, tail, result, pairs.points[i])
        score_block(model.metric, pairs, len(facts), work.relations, count, work.scores, 0)
        for i in range(len(facts)):
            rows.copy(work.scores[i], scored.negatives, count)
            scored.answers[0] = work.scores[i, facts[i, 1]]
            loss += softmax(scored, f32(1), True)
            kept = thin(
                scored.d_negatives,
                settings.floor,
                ((step.salt + c + i) * 0x9E3779B1) >> 16,
                work.chosen,
            )
            for n in range(kept):
                work.weights[n] = scale * max(scored.d_negatives[work.chosen[n]], settings.floor)
            work.chosen[kept] = facts[i, 1]
            work.weights[kept] = -scale
            add_gradients(
                model.metric, pairs, i, work.relations, work.chosen[: kept + 1], work.weights
            )
            # The pair's gradient is a mix of relations, and the ends' are those of a fact with it.
            _fetch(model, facts[i], head, tail)
            ends.ids[2 * i] = facts[i, 0]
            ends.ids[2 * i + 1] = facts[i, 2]
            rows.clear(result)
            model.query.split(head, pairs.gradients[i], tail, result, pairs.points[i])
            rows.copy(result, ends.values[2 * i], width)
            model.query.join(head, pairs.gradients[i], result)
            rows.copy(result, ends.values[2 * i + 1], width)
        for slot in range(2 * len(facts), len(ends.ids)):
            ends.ids[slot] = -1
        for r in range(count):
            out.relations.ids[c * count + r] = r % len(model.relations)
            unplace_relation(model, r, work.relations, r, out.relations.values[c * count + r])
        losses[c] = loss * float(scale)


@inner
def _fetch(model: Parts, fact: Ids, head: Floats, tail: Floats) -> None:
    rows.copy(model.entities[fact[0]], head, model.entities.shape[1])
    rows.copy(model.entities[fact[2]], tail, model.entities.shape[1])
