"""Facts laid out as points, and the way from the points' gradients to table rows."""

from typing import NamedTuple

import numpy as np

from subspan.compiled import rows
from subspan.compiled.jit import inner
from subspan.compiled.rows import Floats, Ids, Scalar
from subspan.kg.graph.kernels import Known
from subspan.kg.members.embeddings.kernels.points import (
    Parts,
    Scene,
    place_entities,
    place_query,
    place_relation,
    unnormalize,
    unplace_relation,
)


class LossSettings(NamedTuple):
    """The settings that the kernels need."""

    loss: int  # its place in LOSSES
    margin: Scalar
    sharpness: Scalar
    complete: bool  # the negatives are all entities, the answers included
    adds_self: bool  # each query's head is one more negative, after the others
    floor: Scalar  # weights of negatives under this are thinned
    quantize: bool  # the negatives' scores are estimates
    n3: Scalar
    relation_prediction: Scalar
    is_complex: bool
    filters: bool  # whether `known` facts are ruled out as negatives
    known: Known


class Step(NamedTuple):
    """The sampler's batch. The filter needs entities' ids, and all else their rows in the store."""

    facts: Ids
    sizes: Ids
    negatives: Ids
    relation_negatives: Ids
    salt: int
    fact_rows: Ids
    negative_rows: Ids


class Slots(NamedTuple):
    """Gradient rows for one table. Each chunk writes its own, with the id −1 in any it leaves."""

    ids: Ids
    values: Floats


class Gradients(NamedTuple):
    """Slots for each of a model's tables."""

    entities: Slots
    relations: Slots
    projections: Slots


class Layout(NamedTuple):
    """Where some facts are in a scene, which holds their tails and then their heads.

    Neighbouring facts with one head and relation have one query. Neighbouring queries with one
    relation have one point for it.
    """

    first_fact: Ids  # of each query, and one past the end
    relation: Ids  # each query's place in `scene.relations`


def new_layout(facts: int) -> Layout:
    """Return room for the layout of that many facts."""
    return Layout(np.zeros(facts + 1, np.int64), np.zeros(facts, np.int64))


@inner
def weight_of_fact(step: Step) -> Scalar:
    """Return the weight of one fact in the step's mean."""
    facts = 0
    for size in step.sizes:
        facts += size
    return np.float32(1 / facts)


@inner
def cut(slots: Slots, start: int, size: int) -> Slots:
    """Return a range of slots."""
    return Slots(slots.ids[start : start + size], slots.values[start : start + size])


@inner
def lay_out(
    model: Parts, facts: Ids, swap: int, scene: Scene, layout: Layout, out: Gradients
) -> int:
    """Place the facts, note their ids in `out`, and return the number of queries.

    A `swap` of 0 or more replaces every fact's relation.
    """
    ids = out.entities.ids
    heads = len(facts)
    queries = 0
    relations = 0
    previous = -1
    for i in range(len(facts)):
        head = facts[i, 0]
        relation = facts[i, 1] if swap < 0 else swap
        ids[i] = facts[i, 2]
        if relation != previous:
            out.relations.ids[relations] = relation
            place_relation(model, relation, scene.relations, relations)
            rows.clear(scene.relations.gradients[relations])
            relations += 1
        if relation != previous or head != facts[i - 1, 0]:
            ids[heads + queries] = head
            layout.first_fact[queries] = i
            layout.relation[queries] = relations - 1
            queries += 1
        previous = relation
    layout.first_fact[queries] = len(facts)
    place_entities(model, ids[: heads + queries], previous, scene)
    for j in range(heads + queries):
        rows.clear(scene.entities.gradients[j])
    for q in range(queries):
        place_query(model, scene, heads + q, layout.relation[q], q)
        rows.clear(scene.queries.gradients[q])
    return queries


@inner
def backward(
    model: Parts, heads: int, queries: int, scene: Scene, layout: Layout, out: Gradients
) -> None:
    """Fill `out` from the gradients in the scene. `heads` is the place of the first head."""
    entities = scene.entities
    relations = scene.relations
    for q in range(queries):
        h = heads + q
        r = layout.relation[q]
        gradient = scene.queries.gradients[q]
        model.query.split(
            entities.points[h],
            relations.points[r],
            gradient,
            entities.gradients[h],
            relations.gradients[r],
        )
    for r in range(len(out.relations.ids)):
        if r <= layout.relation[queries - 1]:
            unplace_relation(model, out.relations.ids[r], relations, r, out.relations.values[r])
            out.relations.ids[r] %= len(model.relations)
        else:
            out.relations.ids[r] = -1
    for j in range(heads + queries, len(out.entities.ids)):
        out.entities.ids[j] = -1
    unplace_entities(model, heads + queries, out.relations.ids[0], scene, out)


@inner
def unplace_entities(model: Parts, count: int, relation: int, scene: Scene, out: Gradients) -> None:
    """Fill the first `count` slots of entities, whose ids are set, and one of their projection."""
    ids = out.entities.ids[:count]
    for j in range(count if model.normalize else 0):
        if ids[j] >= 0:
            unnormalize(scene.entities, j)
    row = relation % len(model.relations)
    out.projections.ids[0] = row
    model.projection.unproject(
        model.entities,
        ids,
        model.projections[row],
        scene.entities.gradients,
        out.entities.values,
        out.projections.values[0],
        scene.spare,
    )
