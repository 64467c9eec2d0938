"""Compare two entities, for a reviewer who decides whether they are one."""

from typing import Any

import numpy as np

from subspan.kg.graph.facts import Ids, groups
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.same import grouped
from subspan.kg.io.decided import pairs_among
from subspan.kg.io.decisions import ACCEPT, REJECT
from subspan.kg.review.entities import description
from subspan.kg.run import Run

MAX_ROWS = 50  # of each kind
MAX_VALUES = 10  # on each side of a row
_SINGLE_VALUED = 1.2  # the most values that an entity has on average, if it has any

Row = dict[str, Any]


def compare(trained: Run, left_word: str, right_word: str) -> Row:
    """Return two entities' descriptions, the links between them, and their other facts by kind."""
    graph = trained.reviewed().graph
    left = graph.entities.id(left_word)
    right = graph.entities.id(right_word)
    relations, neighbours = graph.known.neighbours(left)
    links = graph.facts_of(left, relations[neighbours == right], right).forward().index()
    kinds = _split_values(graph, _accepted_groups(trained), left, right)
    sizes = [len(links), *map(len, kinds.values())]
    found: Row = {
        "left": description(graph, left),
        "right": description(graph, right),
        "links": graph.labelled(links[:MAX_ROWS]).to_dicts(),
        "omitted": sum(max(0, size - MAX_ROWS) for size in sizes),
    }
    for kind, rows in kinds.items():
        found[kind] = [_row(graph, *row) for row in rows[:MAX_ROWS]]
    return found


def _accepted_groups(trained: Run) -> Ids:
    """Give each entity a number, which is the same for those that were accepted as one."""
    entities = trained.graph.entities
    pairs = pairs_among(trained.decisions.standing())
    accepted = pairs.filter(decision=ACCEPT).select("head", "tail").rows()
    rejected = pairs.filter(decision=REJECT).select("head", "tail").rows()
    name_groups = grouped(accepted, rejected).groups
    # One look-up for all, because names on disk are read anew for each.
    names = [name for members in name_groups for name in members]
    ids = entities.ids(names)
    numbers = np.array([i for i, members in enumerate(name_groups) for _ in members], np.int64)
    group = np.arange(len(entities))
    group[ids[ids >= 0]] = len(entities) + numbers[ids >= 0]
    return group


def _split_values(
    graph: Graph, group: Ids, left: int, right: int
) -> dict[str, list[tuple[int, Ids, Ids]]]:
    """Return for each kind some rows of a relation, the left values and the right values."""
    left_values = _values(graph, left, right)
    right_values = _values(graph, right, left)
    none = np.zeros(0, np.int64)
    kinds: dict[str, list[tuple[int, Ids, Ids]]] = {"shared": [], "conflicting": [], "unshared": []}
    for relation in sorted(left_values.keys() | right_values.keys()):
        lefts = left_values.get(relation, none)
        rights = right_values.get(relation, none)
        is_left_shared = np.isin(group[lefts], group[rights])
        is_right_shared = np.isin(group[rights], group[lefts])
        if is_left_shared.any():
            kinds["shared"].append((relation, lefts[is_left_shared], rights[is_right_shared]))
        elif len(lefts) and len(rights) and _is_single_valued(graph, relation):
            kinds["conflicting"].append((relation, lefts, rights))
            continue
        if not (is_left_shared.all() and is_right_shared.all()):
            kinds["unshared"].append((relation, lefts[~is_left_shared], rights[~is_right_shared]))
    return kinds


def _values(graph: Graph, entity: int, other: int) -> dict[int, Ids]:
    """Return an entity's values for each relation and inverse, without the other entity."""
    relations, values = graph.known.neighbours(entity)
    is_kept = values != other
    values = values[is_kept]
    return {relation: values[rows] for relation, rows in groups(relations[is_kept]).items()}


def _is_single_valued(graph: Graph, relation: int) -> bool:
    heads = graph.training_types.sizes[graph.inverse(relation)]
    facts = len(graph.directed_train.of_relations(relation))
    return bool(facts <= _SINGLE_VALUED * heads)


def _row(graph: Graph, relation: int, lefts: Ids, rights: Ids) -> Row:
    forward = relation % len(graph.relations)
    return {
        "relation": graph.relations[forward],
        "relation_label": graph.relations.label(forward),
        "inverse": relation != forward,
        "left": _side(graph, relation, lefts),
        "right": _side(graph, relation, rights),
    }


def _side(graph: Graph, relation: int, values: Ids) -> Row:
    """Count the values, and name the rarest, because those say most about an entity."""
    frequency = graph.known.count_answers(values, graph.inverse(relation))
    rarest = values[np.argsort(frequency, kind="stable")[:MAX_VALUES]]
    names = graph.entities
    shown = [{"name": names[value], "label": names.label(value)} for value in rarest.tolist()]
    return {"count": len(values), "values": shown}
