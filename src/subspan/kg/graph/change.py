"""Join new facts to a graph and take retracted ones out. Names keep their ids, and new ones follow."""

from typing import NamedTuple

import numpy as np

from subspan.kg.graph.graph import SPLITS, Graph, Ids, distinct, is_among, pack, require_fit, unpack
from subspan.kg.graph.names import Vocabulary
from subspan.kg.graph.split import hold_out

_FEWEST_TO_SPLIT = (
    200  # fewer would measure nothing, and whoever adds a handful of facts wants them learned
)


class Change(NamedTuple):
    """A graph after an update, and how it differs. The keys are this graph's."""

    graph: Graph
    train: Ids
    """The new facts of this split, as are the next two."""
    valid: Ids
    test: Ids
    retracted: Ids
    known_already: int


class Renumbering(NamedTuple):
    """The ids in one graph of another's entities and relations, and the counts of the first."""

    entities: Ids
    relations: Ids
    entity_count: int
    relation_count: int

    def facts(self, keys: Ids) -> Ids:
        """Return the other graph's facts as sorted keys of this one."""
        moved = np.empty_like(keys)
        for start in range(0, len(keys), 2**20):
            head, relation, tail = unpack(keys[start : start + 2**20], len(self.entities))
            moved[start : start + 2**20] = pack(
                self.entities[head],
                self.relations[relation],
                self.entities[tail],
                self.entity_count,
            )
        return distinct(moved)

    def types(self, keys: Ids) -> Ids:
        """Like `facts`, for `given_types`."""
        relation, entity = np.divmod(keys, len(self.entities))
        return (
            np.append(self.relations, self.relations + self.relation_count)[relation]
            * self.entity_count
            + self.entities[entity]
        )

    def links(self, keys: Ids) -> Ids:
        """Like `facts`, for `given_ontology`."""
        lower, upper = np.divmod(keys, len(self.entities))
        return self.entities[lower] * self.entity_count + self.entities[upper]


def grow(old: Graph, new: Graph, retracted: Ids) -> Change:
    """Return `old` with the facts of `new`, less its own facts in `retracted`, which wins over `new`.

    A fact that is known already stays in its split. New training facts that come alone are split here.
    """
    entities, entity_ids = _join("entity", old.entities, new.entities)
    relations, relation_ids = _join("relation", old.relations, new.relations)
    require_fit(len(entities), len(relations))
    from_new = Renumbering(entity_ids, relation_ids, len(entities), len(relations))
    from_old = from_new._replace(
        entities=np.arange(len(old.entities)), relations=np.arange(len(old.relations))
    )

    unwanted = from_old.facts(retracted)
    before = from_old.facts(old.facts)
    offered = [from_new.facts(getattr(new, split)) for split in SPLITS]
    added = [keys[~is_among(keys, before) & ~is_among(keys, unwanted)] for keys in offered]
    kept = [
        from_old.facts(keys[~is_among(keys, retracted)])
        for keys in (old.train, old.valid, old.test)
    ]
    if not len(new.valid) and not len(new.test) and len(added[0]) >= _FEWEST_TO_SPLIT:
        added = list(hold_out(Graph(entities, relations, *added), added[0], trained_on=kept[0]))
    train, valid, test = (
        distinct(np.concatenate(parts)) for parts in zip(kept, added, strict=True)
    )

    types = None
    if (
        old.given_types is not None
    ):  # they must admit the new facts, whether or not those came with a file of types
        brought = new.answer_counts[0], *([] if new.given_types is None else [new.given_types])
        types = distinct(
            np.concatenate([from_old.types(old.given_types), *map(from_new.types, brought)])
        )
    sides = (old, from_old), (new, from_new)
    links = [
        ids.links(graph.given_ontology) for graph, ids in sides if graph.given_ontology is not None
    ]
    graph = Graph(
        entities,
        relations,
        train,
        valid,
        test,
        types,
        distinct(np.concatenate(links)) if links else None,
        _join_ids(old.entity_ids, new.entity_ids, entity_ids, len(entities)),
        _join_ids(old.relation_ids, new.relation_ids, relation_ids, len(relations)),
    )
    known_already = int(is_among(distinct(np.concatenate(offered)), before).sum())
    return Change(
        graph, added[0], added[1], added[2], unwanted[is_among(unwanted, before)], known_already
    )


def _join(kind: str, old: list[str], new: list[str]) -> tuple[list[str], Ids]:
    """Return all names, and the id of each of `new` among them."""
    ids = Vocabulary(kind, old).ids(new)
    unknown = np.flatnonzero(ids < 0)
    ids[unknown] = len(old) + np.arange(len(unknown))
    return old + [new[i] for i in unknown], ids


def _join_ids(old: Ids | None, new: Ids | None, places: Ids, size: int) -> Ids | None:
    """Return OpenKE's ids of all names. Those of the new files count only if they continue the earlier ones."""
    joined = np.full(size, -1)
    if old is not None:
        joined[: len(old)] = old
    if new is not None:
        is_free = (joined[places] < 0) & ~np.isin(new, joined)
        if (is_free | (joined[places] == new)).all():
            joined[places] = new
    return joined if (joined >= 0).any() else None
