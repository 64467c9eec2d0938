"""Make false facts. They depend only on the graph, so every model gets the same ones."""

import numpy as np

from subspan.kg.graph.facts import Facts, groups
from subspan.kg.graph.graph import Graph
from subspan.runs import arrays

_TRIES = 32
_PAIRS_PER_RELATION = 8


def opposing(graph: Graph, facts: Facts) -> tuple[Facts, int]:
    """Return about as many negatives as facts of each relation, and how many are known to be false.

    Those come first, and corruptions make up the number. So the share of true facts is a half.
    """
    false = graph.false_valid
    if not false:
        return corruptions(graph, facts, seed=1), 0
    known = []
    unopposed = []
    for relation, rows in groups(facts.relation).items():
        known.append(false.of_relations(relation).sample(len(rows)))
        unopposed.append(facts[rows].sample(len(rows) - len(known[-1])))
    made = corruptions(graph, Facts.join(unopposed), seed=1)
    return Facts.join([*known, made]), sum(map(len, known))


def corruptions(graph: Graph, facts: Facts, seed: int) -> Facts:
    """Replace the head or the tail of each fact by an entity of its type, to make an unknown fact.

    Where the type offers none, any entity serves, and a fact for which none does is left out.
    """
    return corruption_pairs(graph, facts, seed)[0]


def corruption_pairs(graph: Graph, facts: Facts, seed: int) -> tuple[Facts, Facts]:
    """Return `corruptions`, and the fact from which each was made."""
    random = np.random.default_rng(seed)
    made = []
    originals = []
    for attempt in range(2 * _TRIES):
        drawn = _replace_one_end(graph, facts, random, typed=attempt < _TRIES)
        is_known = graph.known.holds(drawn)
        made.append(drawn[~is_known])
        originals.append(facts[~is_known])
        facts = facts[is_known]
    return Facts.join(made), Facts.join(originals)


def recombined(graph: Graph, facts: Facts, seed: int) -> Facts:
    """Return about as many unknown facts of each relation, whose ends are those of two known ones.

    So each end is as common as among true facts, and only the pair is wrong.
    """
    random = np.random.default_rng(seed)
    relations = facts.relation
    starts = graph.facts.relation.searchsorted(np.arange(len(graph.relations) + 1))
    made = []
    for _ in range(_TRIES):
        ones, others = random.integers(
            starts[relations], starts[relations + 1], (2, len(relations))
        )
        drawn = graph.facts_of(graph.facts[ones].ids()[0], relations, graph.facts[others].tail)
        is_known = graph.known.holds(drawn)
        made.append(drawn[~is_known])
        relations = relations[is_known]
    return Facts.join(made)


def nonsense(graph: Graph, facts: Facts, seed: int) -> Facts:
    """Return a few unknown facts that break their relation's types, or link an entity to itself."""
    random = np.random.default_rng(seed)
    # Every relation gets some pairs, since a rare one has no facts to corrupt.
    relations = np.repeat(np.arange(len(graph.relations)), _PAIRS_PER_RELATION)
    heads, tails = random.integers(len(graph.entities), size=(2, len(relations)))
    wild = _replace_one_end(graph, facts[::3], random, typed=False)
    wild += graph.facts_of(heads, relations, tails)
    head, relation, tail = facts[::8].ids()
    end = np.where(np.arange(len(head)) % 2, head, tail)
    made = wild[~graph.types.allow(wild)] + graph.facts_of(end, relation, end)
    return made[~graph.known.holds(made)]


def _replace_one_end(graph: Graph, facts: Facts, random: np.random.Generator, typed: bool) -> Facts:
    head, relation, tail = facts.ids()
    is_head = random.random(len(facts)) < 0.5
    new = random.integers(len(graph.entities), size=len(facts))
    if typed:
        types = graph.types
        side = relation + is_head * len(graph.relations)
        has_any = types.sizes[side] > 0
        side = side[has_any]
        places = random.integers(types.starts[side], types.starts[side + 1])
        new[has_any] = arrays.take(types.members, places)
    return graph.facts_of(np.where(is_head, new, head), relation, np.where(is_head, tail, new))
