"""The main gradient kernel, which sets facts against other tails: ids in, row gradients out.

It only reads the tables, and each chunk writes only its own slots, so the result is the same on any
number of threads. Gradients are those of the mean loss over the batch.

A chunk's negatives are placed once. Its facts then pass them a strip at a time, which is so short
that its points stay in the cache from when they are fetched until their gradients are written.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from subspan.compiled import rows, simd
from subspan.compiled.jit import inline, inner, kernel
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.compiled.simd import LANES
from subspan.kg.graph.kernels import Filter, holds, new_filter, prepare, rule_out_known
from subspan.kg.members.embeddings.kernels.chunk import (
    Gradients,
    Layout,
    LossSettings,
    Slots,
    Step,
    backward,
    cut,
    lay_out,
    new_layout,
    unplace_entities,
    weight_of_fact,
)
from subspan.kg.members.embeddings.kernels.estimates import (
    Screen,
    encode_candidates,
    estimate_block,
    new_screen,
)
from subspan.kg.members.embeddings.kernels.losses import Scores, add_cubes, apply_loss, thin
from subspan.kg.members.embeddings.kernels.metrics import add_gradients, score_block, score_pair
from subspan.kg.members.embeddings.kernels.points import Parts, Scene, new_scene, place_entities

# The points of more negatives than this have mostly left the cache when they are differentiated.
_IN_CACHE = 512
_STRIP = 32


class Work(NamedTuple):
    """One thread's scratch memory."""

    negatives: Scene
    touched: NDArray[np.bool_]  # whether each negative's gradient is set
    screen: Screen
    filter: Filter
    strip: Scene
    layout: Layout
    scores: Floats  # the strip's queries × negatives
    scored: Scores  # for one query; `negatives` is a copy that the loss may overwrite
    chosen: Ids  # the entities that one query's gradient reaches
    weights: Floats  # and with what weight


def new_work(model: Parts, chunk: int, negatives: int) -> Work:
    """Return room for a chunk of that many facts and negatives."""
    strip = strip_length(model, chunk)
    scene = new_scene(model, 2 * strip, strip)
    most = max(negatives, strip) + 1
    return Work(
        new_scene(model, negatives, 0),
        np.zeros(negatives, np.bool_),
        new_screen(model.quantizer, strip, negatives, scene.queries.points.shape[1]),
        new_filter(chunk, negatives),
        scene,
        new_layout(strip),
        np.zeros((strip + 4, negatives + LANES), f32),
        Scores(*(np.zeros(size, f32) for size in (strip, negatives + 1) * 2)),
        np.zeros(most, np.int64),
        np.zeros(most, f32),
    )


def strip_length(model: Parts, chunk: int) -> int:
    """Return the facts in a strip. A matrix is dear to fetch, so it takes a whole chunk at once."""
    is_wide = model.projections.shape[1] > model.relations.shape[1]
    return chunk if is_wide else min(chunk, _STRIP)


def slot_counts(model: Parts, chunk: int, negatives: int) -> tuple[int, int, int]:
    """Return how many slots of each table a chunk has: its negatives', and then each strip's."""
    strips = -(-chunk // strip_length(model, chunk))
    return negatives + 2 * chunk, chunk, 1 + strips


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
    while True:
        c = simd.claim(counter)
        if c >= len(step.sizes):
            return
        slots = Gradients(
            _part(out.entities, c, len(losses)),
            _part(out.relations, c, len(losses)),
            _part(out.projections, c, len(losses)),
        )
        losses[c] = _chunk_loss(model, settings, work, slots, step, c)


@inner
def _part(slots: Slots, chunk: int, chunks: int) -> Slots:
    """Return one chunk's slots, all unused."""
    size = len(slots.ids) // chunks
    for slot in range(chunk * size, (chunk + 1) * size):
        slots.ids[slot] = -1
    return cut(slots, chunk * size, size)


@inner
def _chunk_loss(
    model: Parts, settings: LossSettings, work: Work, out: Gradients, step: Step, c: int
) -> float:
    facts = step.facts[c, : step.sizes[c]]
    fact_rows = step.fact_rows[c, : len(facts)]
    negatives = step.negatives[c % len(step.negatives)]
    negative_rows = step.negative_rows[c % len(step.negatives)]
    count = len(negatives)
    scale = weight_of_fact(step)
    place_entities(model, negative_rows, facts[0, 1], work.negatives)
    competitors = work.negatives.entities
    grid = f32(0)
    if settings.quantize:
        grid = encode_candidates(model.quantizer, competitors.points[:count], work.screen)
    if settings.filters:
        prepare(settings.known, facts, negatives, work.filter)

    loss = 0.0
    length = len(work.layout.relation)
    for first in range(0, len(facts), length):
        strip = fact_rows[first : first + length]
        following = fact_rows[first + length : first + 2 * length]
        slots = Gradients(
            cut(out.entities, count + 2 * first, 2 * len(strip)),
            cut(out.relations, first, len(strip)),
            cut(out.projections, 1 + first // length, 1),
        )
        queries = lay_out(model, strip, -1, work.strip, work.layout, slots)
        if settings.quantize:
            points = work.strip.queries.points[:queries]
            estimate_block(model.quantizer, points, grid, work.screen, count, work.scores)
        else:
            score_block(
                model.metric, work.strip.queries, queries, competitors, count, work.scores, 0
            )
        for q in range(queries):
            _prefetch(model, following[work.layout.first_fact[q] : work.layout.first_fact[q + 1]])
            fact = first + work.layout.first_fact[q]
            draw = ((step.salt + c * len(facts) + fact) * 0x9E3779B1) >> 16
            head = len(strip) + q
            loss += _query_loss(model, settings, work, facts, fact, q, head, scale, draw)
        if settings.n3:
            loss += _penalty(settings, work, len(strip), queries, scale)
        backward(model, len(strip), queries, work.strip, work.layout, slots)

    for j in range(count):
        out.entities.ids[j] = negative_rows[j] if work.touched[j] else -1
        work.touched[j] = False
    unplace_entities(model, count, facts[0, 1], work.negatives, out)
    return loss


@inline
def _prefetch(model: Parts, facts: Ids) -> None:
    """Fetching a few rows for each query hides the wait for them behind its arithmetic."""
    for i in range(len(facts)):
        rows.prefetch(model.entities[facts[i, 0]])
        rows.prefetch(model.entities[facts[i, 2]])


@inline
def _query_loss(
    model: Parts,
    settings: LossSettings,
    work: Work,
    facts: Ids,
    fact: int,
    q: int,
    head: int,
    scale: Scalar,
    draw: int,
) -> float:
    """Return the loss of query `q`, and send its gradients to it, its answers and its negatives.

    `fact` is the place of its first fact in the chunk, and `head` that of its head in the strip.
    """
    queries = work.strip.queries
    ends = work.strip.entities
    competitors = work.negatives.entities
    scores = work.scores[q]
    first = work.layout.first_fact[q]
    size = work.layout.first_fact[q + 1] - first
    drawn = len(work.touched)
    count = drawn + settings.adds_self
    room = work.scored
    scored = Scores(
        room.answers[:size], room.negatives[:count], room.d_answers[:size], room.d_negatives[:count]
    )
    for i in range(size):
        scored.answers[i] = score_pair(model.metric, queries, q, ends, first + i)
    if settings.adds_self:
        scores[drawn] = score_pair(model.metric, queries, q, ends, head)
    rows.copy(scores, scored.negatives, count)
    if settings.filters:
        rule_out_known(work.filter, fact, scored.negatives)
        given = facts[fact, 0]
        if settings.adds_self and holds(settings.known, given, facts[fact, 1], given):
            scored.negatives[-1] = -np.inf
    loss = apply_loss(scored, settings.loss, settings.margin, settings.sharpness, settings.complete)

    kept = thin(scored.d_negatives, settings.floor, draw, work.chosen)
    for n in range(kept):
        j = work.chosen[n]
        weight = scale * max(scored.d_negatives[j], settings.floor)
        work.weights[n] = model.metric.weigh(weight, scores[j])
    keeps_self = kept > 0 and work.chosen[kept - 1] == drawn
    kept -= keeps_self
    for j in work.chosen[:kept]:
        if drawn > _IN_CACHE:
            rows.prefetch(competitors.points[j])
            rows.prefetch(competitors.gradients[j])
        if not work.touched[j]:
            work.touched[j] = True
            rows.clear(competitors.gradients[j])
    add_gradients(model.metric, queries, q, competitors, work.chosen[:kept], work.weights)

    work.chosen[size] = head
    work.weights[size] = work.weights[kept]
    for i in range(size):
        work.chosen[i] = first + i
        work.weights[i] = model.metric.weigh(scale * scored.d_answers[i], scored.answers[i])
    add_gradients(model.metric, queries, q, ends, work.chosen[: size + keeps_self], work.weights)
    return loss * float(scale)


@inner
def _penalty(settings: LossSettings, work: Work, facts: int, queries: int, scale: Scalar) -> float:
    """Return N3 over the head, relation and tail of each fact, and add its gradients."""
    entities = work.strip.entities
    relations = work.strip.relations
    weight = settings.n3 * scale
    penalty = 0.0
    for t in range(facts):
        penalty += add_cubes(entities.points[t], settings.is_complex, weight, entities.gradients[t])
    for q in range(queries):
        h = facts + q
        r = work.layout.relation[q]
        shared = weight * f32(work.layout.first_fact[q + 1] - work.layout.first_fact[q])
        penalty += add_cubes(entities.points[h], settings.is_complex, shared, entities.gradients[h])
        penalty += add_cubes(
            relations.points[r], settings.is_complex, shared, relations.gradients[r]
        )
    return penalty
