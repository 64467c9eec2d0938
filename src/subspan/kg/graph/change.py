"""Add facts to a graph and retract others. Old names keep their ids, and new ones follow."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from subspan.kg.graph.dates import UNDATED, Dates
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, index_of, require_fit
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import Names
from subspan.kg.graph.schema import joined
from subspan.kg.graph.split import hold_out, hold_out_false, hold_out_latest
from subspan.kg.graph.types import Types
from subspan.runtime.errors import InputError

# Fewer new facts are not split: the test would be too small, and the user wants them learned.
_MIN_TO_SPLIT = 200
_NO_IDS = np.empty(0, np.int64)


class Change(NamedTuple):
    """A graph after an update, and what changed. All facts use the new graph's ids."""

    graph: Graph
    train: FactIndex
    """The facts added to this split. The same holds for `valid` and `test`."""
    valid: FactIndex
    test: FactIndex
    retracted: FactIndex
    known_already: int


class Renumbering(NamedTuple):
    """Maps one graph's ids to those of another, which has `counts` names."""

    entities: Ids
    relations: Ids
    counts: tuple[int, int]

    def facts(self, facts: Facts | None) -> FactIndex:
        """Renumber facts, and index them."""
        facts = facts or Facts.of(_NO_IDS, 0, 0, 1, 1)
        return index_of(map(self.each, facts.blocks()), facts.is_on_disk)

    def each(self, facts: Facts) -> Facts:
        """Renumber facts, and keep their order."""
        head, relation, tail = facts.ids()
        ids = self.entities[head], self.relations[relation], self.entities[tail]
        return Facts.of(*ids, *self.counts)

    def dated(self, graph: Graph) -> tuple[Facts, Numbers]:
        """Return a graph's facts, renumbered, and their dates."""
        facts = graph.facts
        seconds = graph.dates.of(facts) if graph.dates else np.full(len(facts), UNDATED)
        return self.each(facts), seconds

    def types(self, types: Types) -> Ids:
        """Return the renumbered `pairs` of types."""
        directed = np.append(self.relations, self.relations + self.counts[1])
        return Types.of(directed[types.relation], self.entities[types.members], *self.counts).pairs

    def ontology(self, links: FactIndex) -> Facts:
        """Renumber the links of a `given_ontology`."""
        lower, _, upper = links.ids()
        return Facts.of(self.entities[lower], 0, self.entities[upper], self.counts[0], 1)


def grow(old: Graph, new: Graph, retracted: FactIndex, splitting: bool = True) -> Change:
    """Add the facts of `new` to `old`, and remove `retracted`, even where `new` has them.

    A known fact stays in its split. With `splitting`, new facts that have no validation or test
    split are split here. Newer data wins: a new denial retracts an old fact, and a new fact cancels
    an old denial. A database's cell replaces its old value.
    """
    entities, entity_ids = _join(old.entities, new.entities)
    relations, relation_ids = _join(old.relations, new.relations)
    counts = len(entities), len(relations)
    require_fit(*counts)
    from_new = Renumbering(entity_ids, relation_ids, counts)
    from_old = Renumbering(np.arange(len(old.entities)), np.arange(len(old.relations)), counts)

    denied = from_new.facts(new.false)
    before = from_old.facts(old.facts)
    offered = [from_new.facts(getattr(new, split)) for split in SPLITS]
    unwanted = (from_old.facts(retracted) + denied).index()
    if new.schema and new.schema.dialect:
        cells = relations.ids(name for table in new.schema.tables for name in table.cell_relations)
        unwanted = unwanted.union(_overwritten(before, Facts.join(offered).index(), cells))
    added = [facts.without(before).without(unwanted) for facts in offered]
    kept = [from_old.facts(getattr(old, split)).without(unwanted) for split in SPLITS]
    dates = None
    if old.dates or new.dates:
        dates = _join_dates(from_old.dated(old), from_new.dated(new))
    if splitting and not new.valid and not new.test and len(added[0]) >= _MIN_TO_SPLIT:
        by_time = dates and hold_out_latest(added[0], dates, trained_on=kept[0])
        added = list(by_time or hold_out(added[0], trained_on=kept[0]))
    train, valid, test = map(FactIndex.union, kept, added)

    was_false = from_old.facts(old.false)
    false = (was_false + denied).index().without(Facts.join(added).index())
    fresh = denied.without(was_false)
    for_test = from_new.facts(new.false_test) or hold_out_false(fresh, len(added[2]))
    false_test = (from_old.facts(old.false_test) + for_test).index()

    types = None
    if old.given_types:  # the types must allow the new facts, even if those came without types
        pairs = [from_new.types(each) for each in {new.training_types, new.types}]
        types = Types(np.concatenate([from_old.types(old.given_types), *pairs]), *counts)
    links = [
        ids.ontology(graph.given_ontology)
        for graph, ids in ((old, from_old), (new, from_new))
        if graph.given_ontology is not None
    ]
    # An alias keeps its own OpenKE id.
    own_ids = entities.without_aliases.ids(new.entities) if entities.aliases else entity_ids
    graph = Graph(
        entities,
        relations,
        train,
        valid,
        test,
        types,
        Facts.join(links).index() if links else None,
        _join_ids(old.entity_ids, new.entity_ids, own_ids, len(entities)),
        _join_ids(old.relation_ids, new.relation_ids, relation_ids, len(relations)),
        false,
        false_test.select(false.holds(false_test)),
        dates=dates,
        ontology=old.ontology,
        originals=old.originals,
        schema=joined(old.schema, new.schema),
        node_keys={**new.node_keys, **old.node_keys},
    ).with_attributes(old.attributes.updated(new.attributes))
    known_already = int(before.holds(Facts.join(offered).index()).sum())
    removed = unwanted.select(before.holds(unwanted))
    return Change(graph, added[0], added[1], added[2], removed, known_already)


def _overwritten(old: FactIndex, new: FactIndex, relations: Ids) -> FactIndex:
    """Return the old facts of these relations whose head has only other tails in `new`."""

    def cells(facts: Facts) -> Facts:
        head, relation, _ = facts.ids()
        return facts.like(head, relation, 0)

    filled = cells(new[np.isin(new.relation, relations)]).index()
    found = Facts.join(block[filled.holds(cells(block))] for block in old.blocks())
    return found.index().without(new)


def then(first: Change, second: Change) -> Change:
    """Combine two changes into one. `second` must start from the graph of `first`."""
    graph = second.graph

    def both(part: str) -> FactIndex:
        earlier = graph.facts_of(*getattr(first, part).ids())
        return Facts.join([earlier, getattr(second, part)]).index()

    # A fact that one change added and the other retracted counts as neither.
    added = [both(split) for split in SPLITS]
    retracted = both("retracted")
    train, valid, test = (facts.without(retracted) for facts in added)
    retracted = retracted.without(Facts.join(added).index())
    return Change(graph, train, valid, test, retracted, first.known_already)


def with_false(graph: Graph, other: Graph) -> Graph:
    """Give `graph` the false facts of `other`. Every name of `other` must be in `graph`."""

    def ids_of(ours: Names, theirs: Names) -> Ids:
        ids = ours.ids(theirs)
        if (ids < 0).any():
            raise InputError(f"In the false facts: {ours.unknown(theirs[int(ids.argmin())])}")
        return ids

    ids = ids_of(graph.entities, other.entities), ids_of(graph.relations, other.relations)
    renumbering = Renumbering(*ids, (len(graph.entities), len(graph.relations)))
    false_test = renumbering.facts(other.false_test)
    return replace(graph, false=renumbering.facts(other.false), false_test=false_test)


def with_relations(graph: Graph, relations: Names) -> Graph:
    """Renumber a graph's relations to match `relations`, which must include them all."""
    ids = np.array([relations.id(name) for name in graph.relations], np.int64)
    counts = len(graph.entities), len(relations)
    require_fit(*counts)
    renumbering = Renumbering(np.arange(len(graph.entities)), ids, counts)
    parts = (*SPLITS, "false", "false_test")
    facts: dict[str, Any] = {part: renumbering.facts(getattr(graph, part)) for part in parts}
    types = graph.given_types and Types(renumbering.types(graph.given_types), *counts)
    return replace(
        graph, relations=relations, given_types=types, relation_ids=None, dates=None, **facts
    )


def _join(old: Names, new: Names) -> tuple[Names, Ids]:
    """Return all names, and the id of each of `new` among them."""
    ids = old.ids(new)
    unknown = np.flatnonzero(ids < 0)
    ids[unknown] = len(old) + np.arange(len(unknown))
    return old.extended([new[i] for i in unknown.tolist()]), ids


def _join_dates(old: tuple[Facts, Numbers], new: tuple[Facts, Numbers]) -> Dates:
    """Return the dates of all facts. New facts that have none are the newest."""
    facts, seconds = new
    newest = max(old[1].max(initial=0), seconds.max(initial=0)) + 1
    return Dates.earliest([old, (facts, np.where(seconds == UNDATED, newest, seconds))])


def _join_ids(old: Ids | None, new: Ids | None, places: Ids, size: int) -> Ids | None:
    """Return the OpenKE id of each name. New ids are ignored if they conflict with old ones."""
    joined = np.full(size, -1)
    if old is not None:
        joined[: len(old)] = old
    if new is not None:
        new, places = new[places >= 0], places[places >= 0]
        is_free = (joined[places] < 0) & ~np.isin(new, joined)
        if (is_free | (joined[places] == new)).all():
            joined[places] = new
    return joined if (joined >= 0).any() else None
