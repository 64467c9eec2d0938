"""False facts, made from true ones. They depend on the graph alone, so that models meet the same ones."""

import numpy as np

from subspan.kg.graph.graph import Graph, Ids, is_among, pack, unpack

_TRIES = 32
_PAIRS_PER_RELATION = 8


def corruptions(graph: Graph, facts: Ids, seed: int) -> Ids:
    """Replace the head or the tail of each fact by an entity of its type, so that it is no known fact.

    Where the type offers none, any entity serves, and a fact for which none does is left out.
    """
    random = np.random.default_rng(seed)
    made = [facts[:0]]
    waiting = facts
    for attempt in range(2 * _TRIES):
        drawn = _replace_one_end(graph, waiting, random, typed=attempt < _TRIES)
        is_known = is_among(drawn, graph.known)
        made.append(drawn[~is_known])
        waiting = waiting[is_known]
    return np.concatenate(made)


def nonsense(graph: Graph, facts: Ids, seed: int) -> Ids:
    """Return a few unknown facts that break their relation's types, or link an entity to itself."""
    random = np.random.default_rng(seed)
    size = len(graph.entities)
    relations = np.repeat(
        np.arange(len(graph.relations)), _PAIRS_PER_RELATION
    )  # a rare one has no facts to spoil
    heads, tails = random.integers(size, size=(2, len(relations)))
    wild = np.append(
        _replace_one_end(graph, facts[::3], random, typed=False),
        pack(heads, relations, tails, size),
    )
    head, relation, tail = unpack(facts[::8], size)
    end = np.where(np.arange(len(head)) % 2, head, tail)
    made = np.concatenate([wild[~graph.fits_types(wild)], pack(end, relation, end, size)])
    return made[~is_among(made, graph.known)]


def _replace_one_end(graph: Graph, facts: Ids, random: np.random.Generator, typed: bool) -> Ids:
    size = len(graph.entities)
    head, relation, tail = unpack(facts, size)
    is_head = random.random(len(facts)) < 0.5
    new = random.integers(size, size=len(facts))
    if typed:
        entities, first = graph.types
        side = relation + is_head * len(graph.relations)
        has_any = first[side + 1] > first[side]
        new[has_any] = entities[random.integers(first[side[has_any]], first[side[has_any] + 1])]
    return pack(np.where(is_head, new, head), relation, np.where(is_head, tail, new), size)
