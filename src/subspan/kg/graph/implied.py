"""Find the facts that only mirror a known one, by a symmetric or an inverse relation."""

from weakref import WeakKeyDictionary

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Flags, groups
from subspan.kg.graph.graph import Graph

_MIRRORED = 0.6  # the least share. It is well under 1, because graphs are incomplete
_DOUBT = 10  # facts that are added to the count, so that a tiny relation proves nothing
_SAMPLE = 2000
_FIRST_SAMPLE = 32
_cache: WeakKeyDictionary[FactIndex, dict[int, list[int]]] = WeakKeyDictionary()


def is_implied(graph: Graph, facts: Facts) -> Flags:
    """Say of each fact whether `graph.known` has its mirror image. A fact may be an inverse."""
    known = graph.known
    heads, relations, tails = facts.forward().ids()
    found = np.zeros(len(facts), np.bool_)
    for relation, rows in groups(relations).items():
        for other in mirrors_of(known, relation):
            found[rows] |= known.holds(known.like(tails[rows], other, heads[rows]))
    return found


def mirror_images(graph: Graph, facts: Facts) -> Facts:
    """Return the facts that these would imply."""
    heads, relations, tails = facts.ids()
    images = [facts[:0]]
    for relation, rows in groups(relations).items():
        others = mirrors_of(graph.known, relation)
        images += [facts.like(tails[rows], other, heads[rows]) for other in others]
    return Facts.join(images)


def mirrors_of(known: FactIndex, relation: int) -> list[int]:
    """Return the relations that are inverses of this one. A symmetric one is its own."""
    mirrors = _cache.setdefault(known, {})
    if relation not in mirrors:
        mirrors[relation] = _find_mirrors(known, relation)
    return mirrors[relation]


def _find_mirrors(known: FactIndex, relation: int) -> list[int]:
    # A small sample rules out most relations.
    heads, _, tails = known.of_relations(relation).sample(_FIRST_SAMPLE).ids()
    is_mirrored = known.holds(known.like(tails, np.arange(known.relations)[:, None], heads))
    return [
        other
        for other in np.flatnonzero(is_mirrored.any(1)).tolist()
        if _is_mirrored(known, relation, other) and _is_mirrored(known, other, relation)
    ]


def _is_mirrored(known: FactIndex, relation: int, other: int) -> bool:
    """Say whether most facts of `relation` have their mirror image in `other`."""
    heads, _, tails = known.of_relations(relation).sample(_SAMPLE).ids()
    is_mirrored = known.holds(known.like(tails, other, heads))[heads != tails]
    return bool(is_mirrored.sum() >= _MIRRORED * (len(is_mirrored) + _DOUBT))
