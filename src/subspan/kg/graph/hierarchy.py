"""A graph's class hierarchy, which comes from its ontology and from its own facts."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, groups
from subspan.kg.graph.graph import Graph, Link

_SUBCLASS = re.compile(
    r"(?i)((^_?|[#/:])(is[ _-]?a|(is[ _-]?)?sub[ _-]?class[ _-]?of)|(wdt:|/direct/)P279)>?$"
)
_cache: WeakKeyDictionary[Graph, "Ontology"] = WeakKeyDictionary()


class Ontology:
    """A class hierarchy. A class may have several parents, and cycles are allowed.

    A class has its entity's id. One that is no entity has an id below −1.
    """

    def __init__(self, links: Iterable[tuple[int, int]]) -> None:
        self.parents: dict[int, list[int]] = {}
        self.uppers: set[int] = set()
        """The classes that have a child."""
        for child, parent in sorted(set(links)):
            self.parents.setdefault(child, []).append(parent)
            self.uppers.add(parent)
        self.classes = self.parents.keys() | self.uppers

    def is_above(self, uppers: Iterable[int], lowers: Iterable[int]) -> list[bool]:
        """Say of each pair whether the first is an ancestor of the second."""
        pairs = list(zip(uppers, lowers, strict=True))
        wanted = defaultdict(set)
        for upper, lower in pairs:
            wanted[lower].add(upper)
        found = {lower: candidates & self.ancestors(lower) for lower, candidates in wanted.items()}
        return [upper in found[lower] for upper, lower in pairs]

    def ancestors(self, *starts: int) -> set[int]:
        """Return all ancestors of some classes."""
        return {ancestor for ancestor, _ in self.climb(*starts)}

    def climb(self, *starts: int) -> Iterator[tuple[int, int]]:
        """Yield each ancestor of some classes with its distance, the nearest first."""
        seen = set()
        waiting = [(start, 0) for start in starts]
        for child, distance in waiting:
            for parent in self.parents.get(child, ()):
                if parent not in seen:
                    seen.add(parent)
                    waiting.append((parent, distance + 1))
                    yield waiting[-1]


def hierarchy_of(graph: Graph) -> Ontology:
    """Return the links of the graph's ontology, and of its known `subClassOf` and `is_a` facts."""
    if graph not in _cache:
        names = graph.relations
        stated = [
            graph.known.of_relations(relation)
            for relation, name in enumerate(names)
            if _SUBCLASS.search(name) or _SUBCLASS.search(names.label(relation))
        ]
        links = numbered(graph, graph.ontology)
        for facts in filter(None, [graph.given_ontology, *stated]):
            lower, _, upper = facts.ids()
            links += zip(lower.tolist(), upper.tolist(), strict=True)
        _cache[graph] = Ontology(link for link in links if link[0] != link[1])
    return _cache[graph]


def is_redundant(graph: Graph, facts: Facts) -> Flags:
    """Say of each fact whether its tail is an ancestor of a known tail of its head and relation.

    An inverse fact is judged as its original.
    """
    found = np.zeros(len(facts), np.bool_)
    hierarchy = hierarchy_of(graph)
    if not hierarchy.classes:
        return found
    facts = facts.forward()
    heads, relations, tails = facts.ids()
    rows = np.flatnonzero([tail in hierarchy.uppers for tail in tails.tolist()])
    for places in groups(facts.query[rows]).values():
        same = rows[places]
        _, answers = graph.known.answers(heads[same[:1]], relations[same[:1]])
        above = hierarchy.ancestors(*answers.tolist())
        found[same] = [tail in above for tail in tails[same].tolist()]
    return found


def numbered(graph: Graph, links: Sequence[Link]) -> list[tuple[int, int]]:
    """Replace the names in links by ids, as `Ontology` takes them."""
    names = list(dict.fromkeys(itertools.chain.from_iterable(links)))
    ids = _class_ids(graph, names) if names else np.empty(0, np.int64)
    # A class that the graph lacks is kept, because it may link two that the graph has.
    ids = np.where(ids < 0, -2 - np.arange(len(ids)), ids)
    number = dict(zip(names, ids.tolist(), strict=True))
    return [(number[child], number[parent]) for child, parent in links]


def _class_ids(graph: Graph, names: list[str]) -> Ids:
    """Return each class's entity id, or −1.

    A bare name such as `Person` matches an IRI that ends with it. If several IRIs match, the one
    whose namespace has the most classes wins.
    """
    ids = graph.entities.ids(names)
    bare = {name: row for row, name in enumerate(names) if ids[row] < 0}
    if not bare:
        return ids
    matches = [
        (iri[:cut], bare[iri[cut:]], entity)
        for entity, iri in enumerate(name.strip("<>") for name in graph.entities)
        for cut in {iri.rfind("/") + 1, iri.rfind("#") + 1} - {0}
        if iri[cut:] in bare
    ]
    classes = Counter(namespace for namespace, _, _ in matches)
    for _, row, entity in sorted(matches, key=lambda match: (classes[match[0]], match[0])):
        ids[row] = entity
    return ids
