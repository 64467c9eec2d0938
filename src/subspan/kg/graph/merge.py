"""Merge the names of one entity, and separate them again.

A merged graph is an ordinary one, whose `entities` have aliases. Its `originals` hold the rows of
the merged names as they came. To change the groups, all are separated and then merged anew.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from subspan.kg.graph.change import Change, Renumbering
from subspan.kg.graph.dates import Dates
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import NameFile, Names
from subspan.kg.graph.originals import Originals
from subspan.kg.graph.same import Grouping
from subspan.kg.graph.types import Types

_PARTS = (*SPLITS, "false", "false_test")


def regrouped(graph: Graph, grouping: Grouping, earlier: Graph | None = None) -> Graph:
    """Return the graph in which exactly these groups of names are merged.

    The names of an `earlier` graph keep their ids. A fact that is in two splits stays in the first.
    """
    separate = _separated(graph)
    merged = separate
    if grouping.groups:
        kept = _kept_names(grouping.groups, graph, separate)
        merged = _merged(separate, kept, grouping, graph.originals, earlier)
    return _with_trained(merged, _merged_names(graph)) if graph.originals else merged


def with_originals_of(graph: Graph, new: Graph) -> Graph:
    """Record how `new` writes the facts and attributes of merged names. Call this before `grow`."""
    if not graph.originals:
        return graph
    names = _merged_names(graph)
    is_merged = np.isin(graph.entities.ids(new.entities), graph.entities.ids(names))
    true, false = _touching(new, is_merged)
    rows = _as_rows(new, true, false)
    return replace(graph, originals=graph.originals.updated(rows, new.attributes.of(names)))


def with_retractions(graph: Graph, retracted: pl.DataFrame) -> Graph:
    """Record under which names some facts are retracted. Call this before `grow`.

    The same fact of another name is only dropped, so that a separation brings it back.
    """
    if not (originals := graph.originals):
        return graph

    def with_merged(rows: pl.DataFrame) -> pl.DataFrame:
        head, tail = (graph.entities.ids(rows[end]) for end in ("head", "tail"))
        return rows.with_columns(head_id=head, tail_id=tail)

    keys = ["head_id", "relation", "tail_id", "is_false"]
    retracted = retracted.with_columns(is_false=False)
    rows = originals.facts.join(retracted, on=retracted.columns, how="anti", maintain_order="left")
    names = with_merged(retracted).unique(keys, keep="last")
    names = names.select(*keys, retracted_head="head", retracted_tail="tail", is_dropped=True)
    rows = with_merged(rows).update(names, on=keys).select(rows.columns)
    return replace(graph, originals=replace(originals, facts=rows))


def difference(old: Graph, new: Graph, known_already: int) -> Change:
    """Return the change between two graphs with the same ids. A renamed fact is not retracted."""
    counts = len(new.entities), len(new.relations)
    relations = np.arange(len(old.relations))
    same_ids = Renumbering(np.arange(len(old.entities)), relations, counts)
    train, valid, test = (
        getattr(new, split).without(same_ids.facts(getattr(old, split))) for split in SPLITS
    )
    targets = new.entities.ids(old.entities)
    before = old.facts.without(_where(old.facts, lambda facts: _is_link_within(facts, targets)))
    retracted = Renumbering(targets, relations, counts).facts(before).without(new.facts)
    return Change(new, _in_memory(train), valid, test, _in_memory(retracted), known_already)


def _kept_names(groups: Sequence[Sequence[str]], graph: Graph, separate: Graph) -> dict[str, str]:
    """Map each name of a group to the one with most facts. A merged entity counts as a whole."""
    names = [name for group in groups for name in group]
    ids = separate.entities.ids(names)
    own = _degrees(separate)
    whole = np.pad(_degrees(graph), (0, len(own) - len(graph.entities)))
    lengths = np.array([len(name) for name in names])  # the longer name usually says more
    keys = zip(-whole[ids], -own[ids], -lengths, names, strict=True)
    order = dict(zip(names, keys, strict=True))
    kept: dict[str, str] = {}
    for group in groups:
        kept |= dict.fromkeys(group, min(group, key=order.__getitem__))
    return dict(sorted(kept.items()))


def _merged(
    graph: Graph,
    kept: Mapping[str, str],
    grouping: Grouping,
    before: Originals | None,
    earlier: Graph | None,
) -> Graph:
    """Merge each name in `kept` into its value. The graph must have no aliases."""
    ids = graph.entities.ids(kept)
    targets = np.arange(len(graph.entities))
    targets[ids] = graph.entities.ids(kept.values())
    is_merged = np.zeros(len(targets), np.bool_)
    is_merged[ids] = True

    true, false = _touching(graph, is_merged)
    touched = true + false
    rename = Renumbering(targets, np.arange(len(graph.relations)), _counts(graph))
    denied = rename.facts(false[~_is_link_within(false, targets)])
    is_dropped = _is_link_within(touched, targets)
    is_dropped[: len(true)] |= denied.holds(rename.each(true))
    rows = _as_rows(graph, true, false).with_columns(is_dropped=is_dropped)
    if before:
        rows = rows.update(_still_retracted(before.facts, kept), on=["head", "relation", "tail"])
    originals = Originals(grouping.used, rows, graph.attributes.of(kept))
    dropped = touched[rows["is_dropped"].to_numpy()].index()
    parts: dict[str, Any] = {part: _part(graph, part).without(dropped) for part in _PARTS}
    graph = replace(graph, **parts)

    has_id = (targets == np.arange(len(targets))) | _is_fixed(graph, earlier, "entity")
    new_ids = (has_id.cumsum() - 1)[targets]
    aliases = {name: int(new_ids[i]) for name, i in zip(kept, ids, strict=True) if targets[i] != i}
    entities = _selected(graph.entities, has_id, aliases)
    # A relation such as owl:sameAs may have lost all its facts.
    has_facts = np.ones(len(graph.relations), np.bool_)
    for relation in np.unique(dropped.relation).tolist():
        has_facts[relation] = any(facts.of_relations(relation) for facts in parts.values())
    has_facts |= _is_fixed(graph, earlier, "relation")
    relations = _selected(graph.relations, has_facts, {})
    relation_ids = has_facts.cumsum() - 1
    graph = _renumbered(graph, entities, relations, new_ids, relation_ids)

    renamed = Renumbering(new_ids, relation_ids, _counts(graph)).facts(true.without(dropped))
    valid = graph.valid.without(renamed.select(graph.train.holds(renamed)))
    is_earlier = graph.train.holds(renamed) | valid.holds(renamed)
    graph = replace(
        graph,
        valid=valid,
        test=graph.test.without(renamed.select(is_earlier)),
        entity_ids=None if graph.entity_ids is None else graph.entity_ids[has_id],
        relation_ids=None if graph.relation_ids is None else graph.relation_ids[has_facts],
        originals=originals,
    )
    return graph.with_attributes(graph.attributes.updated(originals.attributes.united(kept)))


def _still_retracted(rows: pl.DataFrame, kept: Mapping[str, str]) -> pl.DataFrame:
    """Return the rows that stay merged with the names under which they were retracted."""
    return rows.filter(
        pl.col(end).replace(kept) == pl.col(f"retracted_{end}").replace(kept)
        for end in ("head", "tail")
    )


def _separated(graph: Graph) -> Graph:
    """Give each merged name its own facts and attributes back. Aliases without an id get one."""
    if not (originals := graph.originals):
        return graph
    rows = originals.facts
    attributes = graph.attributes.without(_merged_names(graph)).updated(originals.attributes)
    aliased = graph.entities
    entities = _with_names(aliased.without_aliases, list(aliased.aliases))
    relations = _with_names(graph.relations, rows["relation"].unique().sort().to_list())
    same_ids = map(np.arange, _counts(graph))
    graph = _renumbered(graph, entities, relations, *same_ids)

    def facts_by(names: Names) -> Facts:
        relation = relations.ids(rows["relation"])
        return graph.facts_of(names.ids(rows["head"]), relation, names.ids(rows["tail"]))

    own = facts_by(entities)
    merged = facts_by(aliased)
    is_false = rows["is_false"].to_numpy()
    # A denial under the row's own names has replaced it. Any other holds only while they are one.
    is_dropped = rows["is_dropped"].to_numpy() | (~is_false & _part(graph, "false").holds(merged))
    parts: dict[str, Any] = {}
    for part in _PARTS:
        facts = _part(graph, part)
        is_kind = is_false != (part in SPLITS)
        # A row whose merged fact is in no part has been retracted since.
        is_here = is_kind & ~is_dropped & facts.holds(merged)
        is_restored = is_here | (is_kind & is_dropped & (part in ("train", "false")))
        parts[part] = facts.without(merged[is_here].index()).union(own[is_restored])
    if dates := graph.dates:
        is_new = ~dates.facts.holds(own)
        parts["dates"] = Dates.earliest([dates, (own[is_new], dates.of(merged[is_new]))])
    if types := graph.given_types:
        seen = Types.seen_in(own[~is_false].index().with_inverses())
        parts["given_types"] = Types(np.append(types.pairs, seen.pairs), *_counts(graph))
    for name, ids, count in (
        ("entity_ids", graph.entity_ids, len(entities)),
        ("relation_ids", graph.relation_ids, len(relations)),
    ):
        if ids is not None:
            parts[name] = np.pad(ids, (0, count - len(ids)), constant_values=-1)
    return replace(graph, originals=None, **parts).with_attributes(attributes)


def _with_trained(graph: Graph, names: Sequence[str]) -> Graph:
    """Train on the held-out facts of those names that a separation left with no other fact."""
    is_untrained = np.zeros(len(graph.entities), np.bool_)
    is_untrained[graph.entities.ids(names)] = True
    is_untrained &= ~graph.is_trained
    moved = _where((graph.valid + graph.test).index(), lambda facts: _has_end(facts, is_untrained))
    valid, test = graph.valid.without(moved), graph.test.without(moved)
    return replace(graph, train=graph.train.union(moved), valid=valid, test=test)


def _renumbered(
    graph: Graph, entities: Names, relations: Names, entity_ids: Ids, relation_ids: Ids
) -> Graph:
    """Return the graph with other names. The arrays map its ids to theirs."""
    counts = len(entities), len(relations)
    ids = Renumbering(entity_ids, relation_ids, counts)
    parts: dict[str, Any] = {part: ids.facts(getattr(graph, part)) for part in _PARTS}
    if graph.dates:
        parts["dates"] = Dates.earliest([ids.dated(graph)])
    if graph.given_types:
        parts["given_types"] = Types(ids.types(graph.given_types), *counts)
    if graph.given_ontology is not None:
        parts["given_ontology"] = ids.ontology(graph.given_ontology).index()
    return replace(graph, entities=entities, relations=relations, **parts)


def _is_fixed(graph: Graph, earlier: Graph | None, kind: str) -> Flags:
    """Mark the names that must keep an id: those of `earlier`, and those that OpenKE files use."""
    place = ("entity", "relation").index(kind)
    is_fixed = np.arange(_counts(graph)[place]) < (_counts(earlier)[place] if earlier else 0)
    openke_ids = (graph.entity_ids, graph.relation_ids)[place]
    return is_fixed if openke_ids is None else is_fixed | (openke_ids >= 0)


def _selected(names: Names, is_kept: Flags, aliases: Mapping[str, int]) -> Names:
    kept = (name for name, wanted in zip(names, is_kept, strict=True) if wanted)
    return Names(names.kind, NameFile.write(kept) if names.is_on_disk else kept, aliases=aliases)


def _with_names(names: Names, wanted: Sequence[str]) -> Names:
    missing = np.flatnonzero(names.ids(wanted) < 0).tolist()
    return names.extended([wanted[place] for place in missing])


def _merged_names(graph: Graph) -> list[str]:
    """Return the aliases, and the names that they were merged into."""
    aliases = graph.entities.aliases
    return [*aliases, *(graph.entities[number] for number in sorted(set(aliases.values())))]


def _touching(graph: Graph, is_merged: Flags) -> tuple[FactIndex, FactIndex]:
    """Return the true and the false facts of some entities."""
    *splits, false = (
        _where(_part(graph, part), lambda facts: _has_end(facts, is_merged))
        for part in (*SPLITS, "false")
    )
    return Facts.join(splits).index().without(false), false


def _as_rows(graph: Graph, true: Facts, false: Facts) -> pl.DataFrame:
    is_false = np.repeat([False, True], [len(true), len(false)])
    nobody = pl.lit(None, pl.String)
    return graph.named(true + false).with_columns(
        is_false=is_false, is_dropped=False, retracted_head=nobody, retracted_tail=nobody
    )


def _has_end(facts: Facts, is_wanted: Flags) -> Flags:
    head, _, tail = facts.ids()
    has_end: Flags = is_wanted[head] | is_wanted[tail]
    return has_end


def _is_link_within(facts: Facts, targets: Ids) -> Flags:
    """Say of each fact whether it links two names of one entity."""
    head, _, tail = facts.ids()
    is_within: Flags = (head != tail) & (targets[head] == targets[tail])
    return is_within


def _where(facts: FactIndex, is_wanted: Callable[[Facts], Flags]) -> FactIndex:
    """Select facts block by block, because they may be on disk."""
    return Facts.join(block[is_wanted(block)] for block in facts.blocks()).index()


def _in_memory(facts: FactIndex) -> FactIndex:
    return facts.index() if facts.is_on_disk else facts


def _part(graph: Graph, part: str) -> FactIndex:
    return getattr(graph, part) or graph.train.sample(0)


def _degrees(graph: Graph) -> Ids:
    degrees = np.zeros(len(graph.entities), np.int64)
    for split in SPLITS:
        for block in getattr(graph, split).blocks():
            degrees += graph.degrees(block)
    return degrees


def _counts(graph: Graph) -> tuple[int, int]:
    return len(graph.entities), len(graph.relations)
