"""Say in words what the counts found. The figures are exact, so that a reader can check them."""

import numpy as np

from subspan.kg.graph.facts import evenly
from subspan.kg.graph.graph import Graph

COUNTED = 10_000
"""At most so many of the entities that share a token are counted."""


def name_of(graph: Graph, entity: int) -> str:
    """Return an entity's label, cut short if it is a long text."""
    label = " ".join(graph.entities.label(entity).split())
    return label if len(label) <= 60 else f"{label[:57]}..."


def having(graph: Graph, relation: int, value: int) -> str:
    """Return a phrase such as `genre Jazz`, or for an inverse `incoming genre from So What`."""
    count = len(graph.relations)
    parts = graph.relations.label(relation % count), name_of(graph, value)
    return " ".join(parts) if relation < count else f"incoming {parts[0]} from {parts[1]}"


def by_token(
    graph: Graph, head: int, relation: int, tail: int, token: int, offered: int | None = None
) -> str:
    """Say which answers the other entities with a token have: the usual one, and `tail`.

    If a replacement is `offered`, no other value is named as the usual one.
    """
    known = graph.known
    field, value = divmod(token, len(graph.entities))
    _, others = known.answers(np.array([value]), graph.inverse(field))
    others = evenly(others[others != head], COUNTED)
    row, answers = known.answers(others, relation)
    total = len(np.unique(row))
    answers, counts = np.unique(
        answers[(answers != value) | (field != relation)], return_counts=True
    )
    if not len(answers):
        return f"no other entity with {having(graph, field, value)} has such a fact"
    same = int(counts[answers == tail].sum())
    usual = int(answers[counts.argmax()])
    is_misleading = offered not in (None, usual)
    if total == 1:
        opening = f"the one other entity with {having(graph, field, value)} has"
        if is_misleading and not same:
            return f"{opening} no {having(graph, relation, tail)}"
        return f"{opening} {having(graph, relation, tail if same else usual)}"
    opening = f"of {total:,} others with {having(graph, field, value)}"
    if same == counts.max():
        return f"{opening}, {have(same)} {having(graph, relation, tail)}"
    is_shared = known.holds(known.like(np.array([head]), relation, usual))[0]
    is_rare = counts.max() < max(total / 3, 2)
    if is_shared or is_rare or is_misleading:  # then the usual answer is no alternative
        return f"{opening}, {have(same)} {having(graph, relation, tail)}"
    most = f"{have(counts.max())} {having(graph, relation, usual)}"
    return f"{opening}, {most}, and {have(same)} {name_of(graph, tail)}"


def have(count: int) -> str:
    """Return a phrase such as `one has` or `12 have`."""
    return ("none has", "one has")[count] if count < 2 else f"{count:,} have"


def by_path(graph: Graph, head: int, tail: int, body: int) -> str:
    """Give the facts along a path from `head` to `tail`."""
    known = graph.known
    relations = 2 * len(graph.relations)
    first, second = divmod(body, relations + 2)
    if first == relations + 2:
        return _as_fact(graph, head, second, tail)
    if first >= relations:
        place = "before" if first == relations else "after"
        return f"the row {place} it has {having(graph, second, tail)}"
    _, middles = known.answers(np.array([head]), first)
    middle = int(middles[known.holds(known.like(middles, second, tail))][0])
    return f"{_as_fact(graph, head, first, middle)}, and {_as_fact(graph, middle, second, tail)}"


def _as_fact(graph: Graph, head: int, relation: int, tail: int) -> str:
    count = len(graph.relations)
    head, tail = (head, tail) if relation < count else (tail, head)
    return f"{name_of(graph, head)} {having(graph, relation % count, tail)}"
