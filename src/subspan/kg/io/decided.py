"""What a reviewer's decisions on facts, numbers and pairs of names mean for a graph."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import Names
from subspan.kg.graph.same import SAME_AS, Pair, as_pairs, is_same_as, pair_of
from subspan.kg.io import numbers
from subspan.kg.io.decisions import ACCEPT, REJECT, Fact
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
_FACT = ["head", "relation", "tail"]


class Decided(NamedTuple):
    """The decisions that stand, on those facts whose names a graph has."""

    accepted: FactIndex
    rejected: FactIndex

    @classmethod
    def of(cls, rows: pl.DataFrame, ids: Ids, graph: Graph) -> "Decided":
        """Take what `facts_among` returned, and its `ids_in` the graph.

        An accepted fact that an update has since retracted is left out.
        """
        is_named = (ids >= 0).all(0)
        kinds = (rows["decision"] == ACCEPT) & ~rows["retracted"], rows["decision"] == REJECT
        return cls(*(graph.facts_of(*ids[:, is_named & kind.to_numpy()]).index() for kind in kinds))

    def applied_to(self, graph: Graph) -> Graph:
        """Return the graph with the accepted facts as training facts, and the rejected as false."""
        new = self.accepted.without(graph.known)
        if not (new or self.rejected.without(graph.denied)):
            return graph
        removed = self.rejected.select(graph.known.holds(self.rejected))
        splits: dict[str, Any] = {split: getattr(graph, split).without(removed) for split in SPLITS}
        splits["train"] = splits["train"].union(new)
        false = self.rejected.union(graph.false or new[:0]).without(self.accepted)
        reviewed = replace(graph, false=false, **splits)
        # A reviewer waits for this after each decision, so little is computed anew.
        reviewed.share_types(graph)
        vars(reviewed)["known"] = graph.known.without(removed.with_inverses()).union(
            new, new.inverses()
        )
        return reviewed


def ids_in(graph: Graph, rows: pl.DataFrame) -> Ids:
    """Return the ids [part, row] of a table's heads, relations and tails, or −1 if unknown."""
    kinds = graph.entities, graph.relations, graph.entities
    columns = (rows[part].to_list() for part in _FACT)
    return np.stack([names.ids(column) for names, column in zip(kinds, columns, strict=True)])


def pairs_among(standing: pl.DataFrame) -> pl.DataFrame:
    """Return the decisions that say whether two names are one entity."""
    return standing.filter(relation=SAME_AS)


def decided_pairs(standing: pl.DataFrame, graph: Graph) -> tuple[list[Pair], list[Pair]]:
    """Return the accepted and the rejected pairs whose names a graph has, the latest first."""

    def pairs(decision: str) -> list[Pair]:
        rows = pairs_among(standing).filter(decision=decision).reverse()
        spelled = graph.entities.spelled
        return as_pairs(zip(spelled(rows["head"]), spelled(rows["tail"]), strict=True))

    # A graph's own relation of that name has facts, and accepting one only adds it.
    return [] if has_relation(graph, SAME_AS) else pairs(ACCEPT), pairs(REJECT)


def facts_among(standing: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions on facts. If a merge has made two facts one, the later one counts."""
    standing = standing.filter(~numbers.are_numbers(graph, standing))
    if not has_relation(graph, SAME_AS):
        standing = standing.filter(pl.col("relation") != SAME_AS)
    if not graph.entities.aliases:
        return standing
    ids = ids_in(graph, standing)
    is_last = pl.DataFrame(dict(zip(_FACT, ids, strict=True))).to_struct().is_last_distinct()
    is_link_within = (standing["head"] != standing["tail"]) & pl.Series(ids[0] == ids[2])
    is_unnamed = pl.Series(ids.min(0, initial=0) < 0)
    return standing.filter((is_last & ~is_link_within) | is_unnamed)


def numbers_among(standing: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions on numbers, as `numbers.parsed` gives them."""
    rows = numbers.parsed(graph, standing.filter(numbers.are_numbers(graph, standing)))
    return rows.drop_nulls("value").unique(_FACT, keep="last", maintain_order=True)


def with_decided_numbers(graph: Graph, standing: pl.DataFrame) -> Graph:
    """Remove the rejected numbers, and set the accepted ones. A cell's latest accepted one counts.

    If that changes nothing, the same graph is returned.
    """
    rows = numbers_among(standing, graph)
    accepted = rows.filter(decision=ACCEPT).unique(numbers.CELL, keep="last")
    added = accepted.filter(~numbers.are_held(graph, accepted))
    rejected = rows.filter(decision=REJECT)
    removed = rejected.filter(numbers.are_held(graph, rejected))
    if not (added.height or removed.height):
        return graph
    kept = graph.attributes.numbers.join(pl.concat([added, removed]), on=numbers.CELL, how="anti")
    table = pl.concat([kept, added.select(kept.columns)]).sort(numbers.CELL)
    return graph.with_attributes(replace(graph.attributes, numbers=table))


def is_decided(standing: pl.DataFrame, graph: Graph, table: pl.DataFrame) -> Flags:
    """Say of each fact or number in a table whether it is decided, under any alias or spelling."""
    rows = table.select(_FACT)
    is_number = numbers.are_numbers(graph, rows)
    found = np.zeros(rows.height, np.bool_)
    decided = numbers_among(standing, graph).select(_FACT)
    asked = numbers.parsed(graph, rows.filter(is_number)).select(_FACT)
    found[is_number] = asked.to_struct().is_in(decided.to_struct().implode()).to_numpy()
    decided_ids = ids_in(graph, standing)
    facts = graph.facts_of(*decided_ids[:, (decided_ids >= 0).all(0)]).index()
    ids = ids_in(graph, rows)
    is_named = (ids >= 0).all(0)
    found[is_named] = facts.holds(graph.facts_of(*ids[:, is_named]))
    return found


def decided_among(decisions: pl.DataFrame, graph: Graph, facts: FactIndex) -> pl.DataFrame:
    """Return the `head`, `relation` and `tail` of the decisions on some facts, under any alias."""
    ids = ids_in(graph, decisions)
    is_among = (ids >= 0).all(0) & facts.holds(graph.facts_of(*ids.clip(0)))
    return decisions.filter(is_among).select(_FACT)


def has_relation(graph: Graph, name: str) -> bool:
    """Say whether a graph has a relation of exactly that name, or of that IRI."""
    return bool(graph.relations.ids([name])[0] >= 0)


def pairs_in(graph: Graph, given: Sequence[Fact]) -> list[Fact | None]:
    """Return each row that is a pair of known names as it is stored, and None for the others.

    A row of the graph's own relation stays a fact, unless its two names are already merged.
    """
    entities = graph.entities
    places = [place for place, row in enumerate(given) if is_same_as(row[1])]
    heads = entities.spelled(given[place][0] for place in places)
    tails = entities.spelled(given[place][2] for place in places)
    pairs: list[Fact | None] = [None] * len(given)
    for place, head, tail in zip(places, heads, tails, strict=True):
        words = given[place]
        is_own = has_relation(graph, words[1])
        if head is None or tail is None:
            if is_own:
                continue
            raise InputError(entities.unknown(words[0] if head is None else words[2]))
        if is_own and (head == tail or entities.id(head) != entities.id(tail)):
            continue
        if head == tail:
            raise InputError(f"{' '.join(words)} pairs {head!r} with itself. Give two names.")
        first, second = pair_of(head, tail)
        pairs[place] = first, SAME_AS, second
    return pairs


def applicable(decisions: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Return the decisions on facts whose names a graph has. Others are from a replaced run."""
    decisions = facts_among(decisions, graph)
    is_named = ids_in(graph, decisions).min(0, initial=0) >= 0
    if not is_named.all():
        log.warning(
            "%s decision(s) have names that this graph lacks, such as: %s. They were made on an "
            "earlier graph in that folder, and are kept but not used.",
            f"{int((~is_named).sum()):,}",
            " ".join(decisions.filter(~is_named).select(_FACT).row(0)),
        )
    return decisions.filter(is_named)


def graph_of(true: pl.DataFrame, false: pl.DataFrame) -> Graph:
    """Return a graph of two tables of head, relation and tail, taking each name as it is."""
    rows = pl.concat([true, false])
    entities = Names("entity", pl.concat([rows["head"], rows["tail"]]).unique().sort())
    relations = Names("relation", rows["relation"].unique().sort())
    ids = entities.ids(rows["head"]), relations.ids(rows["relation"]), entities.ids(rows["tail"])
    facts = Facts.of(*ids, len(entities), len(relations))
    none = facts[:0].index()
    return Graph(
        entities,
        relations,
        facts[: true.height].index(),
        none,
        none,
        false=facts[true.height :].index(),
    )
