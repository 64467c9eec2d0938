"""The kernels that set facts against other relations: sampled ones for any model, or all for a bilinear one."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from subspan.compiled import rows, simd
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar, aligned_zeros
from subspan.kg.vectors.kernels.chunk import (
    Gradients,
    Layout,
    Recipe,
    Step,
    cut,
    flow_back,
    lay_out,
    new_layout,
    share_of_fact,
    slots_of,
)
from subspan.kg.vectors.kernels.losses import Contest, judge, softmax, thin
from subspan.kg.vectors.kernels.metrics import Block, add_slopes, score_block, score_pair
from subspan.kg.vectors.kernels.points import (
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
    slopes: Floats  # the loss's, at each of those
    chosen: Ids
    weights: Floats


def new_negative_work(model: Parts, chunk: int, negatives: int) -> NegativeWork:
    """Return room for a chunk of that many facts and relation negatives."""
    scores, slopes = np.zeros((2, chunk, 1 + negatives), f32)
    scene = new_scene(model, 2 * chunk, chunk)
    layout = new_layout(chunk, 2 * chunk)
    return NegativeWork(
        scene, layout, scores, slopes, np.zeros(chunk, np.int64), np.zeros(chunk, f32)
    )


@kernel("computes gradients of relation negatives")
def negative_gradients(
    model: Parts,
    recipe: Recipe,
    work: NegativeWork,
    out: Gradients,
    step: Step,
    losses: Floats,
    counter: Ids,
) -> None:
    """Lay each chunk out once for each relation to score it, judge the scores, then again to differentiate."""
    scale = share_of_fact(step)
    columns = work.scores.shape[1]
    entities = len(model.entities)
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        facts = step.facts[c, : step.sizes[c]]
        others = step.relation_negatives[c]
        loss = 0.0
        for sweep in range(2):
            for column in range(columns):
                mine = slots_of(out, c * columns + column, step.facts.shape[1], 0)
                swap = others[column - 1] if column else -1
                queries = lay_out(model, facts, others[:0], swap, work.scene, work.layout, mine)
                _score_and_differentiate(model, work, queries, column, scale)
                if sweep:
                    flow_back(model, len(facts), queries, work.scene, work.layout, mine)
            for i in range(0 if sweep else len(facts)):
                scores = work.scores[i]
                slopes = work.slopes[i]
                for j in range(len(others)):
                    key = (others[j] * entities + facts[i, 0]) * entities + facts[i, 2]
                    if others[j] == facts[i, 1] or rows.contains(recipe.known, key):
                        scores[1 + j] = -np.inf
                contest = Contest(scores[:1], scores[1:], slopes[:1], slopes[1:])
                loss += judge(contest, recipe.loss, recipe.margin, recipe.sharpness, False)
        losses[c] = loss * float(scale)


@inner
def _score_and_differentiate(
    model: Parts, work: NegativeWork, queries: int, column: int, scale: Scalar
) -> None:
    """Set one column of scores, and the points' slopes from that column of `work.slopes`."""
    scene = work.scene
    for q in range(queries):
        first = work.layout.first_fact[q]
        last = work.layout.first_fact[q + 1]
        for i in range(first, last):
            work.scores[i, column] = score = score_pair(
                model.metric, scene.queries, q, scene.entities, i
            )
            work.chosen[i - first] = i
            work.weights[i - first] = model.metric.weigh(scale * work.slopes[i, column], score)
        add_slopes(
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
    contest: Contest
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
        Contest(*(np.zeros(size, f32) for size in (1, relations, 1, relations))),
        np.zeros(relations + 1, np.int64),
        np.zeros(relations + 1, f32),
    )


@kernel("computes gradients of relation prediction")
def prediction_gradients(
    model: Parts,
    recipe: Recipe,
    work: PredictionWork,
    out: Gradients,
    step: Step,
    losses: Floats,
    counter: Ids,
) -> None:
    """Take a softmax over all relations for each fact (Chen et al. 2021)."""
    scale = recipe.relation_prediction * share_of_fact(step)
    count = len(work.contest.rivals)
    pairs = work.pairs
    contest = work.contest
    width = model.entities.shape[1]
    head = work.ends[0]
    tail = work.ends[1]
    result = work.ends[2]
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        facts = step.facts[c, : step.sizes[c]]
        loss = 0.0
        ends = cut(out.entities, 2 * c * step.facts.shape[1], 2 * step.facts.shape[1])
        for r in range(count):
            place_relation(model, r, work.relations, r)
            rows.clear(work.relations.slopes[r])
        for i in range(len(facts)):
            _fetch(model, facts[i], head, tail)
            rows.clear(pairs.points[i])
            model.query.split(head, head, tail, result, pairs.points[i])
        score_block(model.metric, pairs, len(facts), work.relations, count, work.scores, 0)
        for i in range(len(facts)):
            rows.copy(work.scores[i], contest.rivals, count)
            contest.answers[0] = work.scores[i, facts[i, 1]]
            loss += softmax(contest, f32(1), True)
            kept = thin(
                contest.d_rivals,
                recipe.floor,
                ((step.salt + c + i) * 0x9E3779B1) >> 16,
                work.chosen,
            )
            for n in range(kept):
                work.weights[n] = scale * max(contest.d_rivals[work.chosen[n]], recipe.floor)
            work.chosen[kept] = facts[i, 1]
            work.weights[kept] = -scale
            add_slopes(
                model.metric, pairs, i, work.relations, work.chosen[: kept + 1], work.weights
            )
            # The pair's slope is a mix of relations, so the ends' slopes are those of a fact with that relation.
            _fetch(model, facts[i], head, tail)
            ends.ids[2 * i] = facts[i, 0]
            ends.ids[2 * i + 1] = facts[i, 2]
            rows.clear(result)
            model.query.split(head, pairs.slopes[i], tail, result, pairs.points[i])
            rows.copy(result, ends.values[2 * i], width)
            model.query.join(head, pairs.slopes[i], result)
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
