"""Add facts to a graph and retract others. Names keep their ids, and new ones follow."""

from typing import NamedTuple

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Ids, require_fit
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import Names
from subspan.kg.graph.split import hold_out
from subspan.kg.graph.types import Types

# Fewer would measure nothing, and whoever adds a handful of facts wants them learned.
_FEWEST_TO_SPLIT = 200


class Change(NamedTuple):
    """A graph after an update, and how it differs. The facts have this graph's ids."""

    graph: Graph
    train: FactIndex
    """The new facts of this split, as are the next two."""
    valid: FactIndex
    test: FactIndex
    retracted: FactIndex
    known_already: int


class _Renumbering(NamedTuple):
    """The ids in the joined graph of one part's entities and relations, and the joined counts."""

    entities: Ids
    relations: Ids
    counts: tuple[int, int]

    def facts(self, facts: Facts) -> FactIndex:
        blocks = (block.ids() for block in facts.blocks())
        return Facts.join(
            Facts.of(
                self.entities[head], self.relations[relation], self.entities[tail], *self.counts
            )
            for head, relation, tail in blocks
        ).index()

    def types(self, types: Types) -> Ids:
        directed = np.append(self.relations, self.relations + self.counts[1])
        return Types.of(directed[types.relation], self.entities[types.members], *self.counts).pairs

    def ontology(self, links: FactIndex) -> Facts:
        lower, _, upper = links.ids()
        return Facts.of(self.entities[lower], 0, self.entities[upper], self.counts[0], 1)


def grow(old: Graph, new: Graph, retracted: FactIndex) -> Change:
    """Return `old` with the facts of `new`, less its facts in `retracted`, which wins over `new`.

    A fact that is known already stays in its split. New training facts that come alone are split.
    """
    entities, entity_ids = _join(old.entities, new.entities)
    relations, relation_ids = _join(old.relations, new.relations)
    counts = len(entities), len(relations)
    require_fit(*counts)
    from_new = _Renumbering(entity_ids, relation_ids, counts)
    from_old = _Renumbering(np.arange(len(old.entities)), np.arange(len(old.relations)), counts)

    unwanted = from_old.facts(retracted)
    before = from_old.facts(old.facts)
    offered = [from_new.facts(getattr(new, split)) for split in SPLITS]
    added = [facts.without(before).without(unwanted) for facts in offered]
    kept = [from_old.facts(getattr(old, split).without(retracted)) for split in SPLITS]
    if not new.valid and not new.test and len(added[0]) >= _FEWEST_TO_SPLIT:
        added = list(hold_out(added[0], trained_on=kept[0]))
    train, valid, test = (Facts.join(parts).index() for parts in zip(kept, added, strict=True))

    types = None
    if old.given_types:  # they must admit the new facts, whether or not those came with types
        pairs = [
            from_old.types(old.given_types),
            *map(from_new.types, {new.training_types, new.types}),
        ]
        types = Types(np.concatenate(pairs), *counts)
    links = [
        ids.ontology(graph.given_ontology)
        for graph, ids in ((old, from_old), (new, from_new))
        if graph.given_ontology is not None
    ]
    graph = Graph(
        entities,
        relations,
        train,
        valid,
        test,
        types,
        Facts.join(links).index() if links else None,
        _join_ids(old.entity_ids, new.entity_ids, entity_ids, len(entities)),
        _join_ids(old.relation_ids, new.relation_ids, relation_ids, len(relations)),
    )
    known_already = int(before.holds(Facts.join(offered).index()).sum())
    removed = unwanted.select(before.holds(unwanted))
    return Change(graph, added[0], added[1], added[2], removed, known_already)


def _join(old: Names, new: Names) -> tuple[Names, Ids]:
    """Return all names, and the id of each of `new` among them."""
    ids = old.ids(new)
    unknown = np.flatnonzero(ids < 0)
    ids[unknown] = len(old) + np.arange(len(unknown))
    return Names(old.kind, old + [new[i] for i in unknown]), ids


def _join_ids(old: Ids | None, new: Ids | None, places: Ids, size: int) -> Ids | None:
    """Return OpenKE's ids of all names. New files' ids count only if they continue the old ones."""
    joined = np.full(size, -1)
    if old is not None:
        joined[: len(old)] = old
    if new is not None:
        is_free = (joined[places] < 0) & ~np.isin(new, joined)
        if (is_free | (joined[places] == new)).all():
            joined[places] = new
    return joined if (joined >= 0).any() else None
