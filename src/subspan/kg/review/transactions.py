"""Decisions as the routes take and give them, with the versions that guard against lost work."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from subspan.kg.graph.same import SAME_AS
from subspan.kg.io import numbers
from subspan.kg.io.decided import ids_in, pairs_in
from subspan.kg.io.decisions import ACCEPT, UNDO, Fact
from subspan.kg.io.roles import PARTS
from subspan.kg.review import requests
from subspan.kg.review.decide import as_listed
from subspan.kg.run import FINDINGS, Run
from subspan.runtime.errors import InputError

Row = dict[str, Any]


def record(trained: Run, asked: Sequence[requests.Decision]) -> list[Row]:
    """Record decisions in one transaction, and return each with its new `version`."""
    facts = _facts_of(trained, asked)
    if len(set(facts)) < len(facts):
        raise InputError("A fact has two decisions. Send one for each fact.")
    pairs = list(zip(facts, asked, strict=True))
    expected = {fact: each.expected for fact, each in pairs if "expected" in each.model_fields_set}
    rows = [(*fact, each.decision, each.reviewer, each.group) for fact, each in pairs]
    time, previous = trained.decisions.record(rows, expected)
    return [
        dict(
            zip(PARTS, fact, strict=True),
            decision=each.decision,
            previous=previous.get(fact, {}).get("decision"),
            version=None if each.decision == UNDO else time,
        )
        for fact, each in pairs
    ]


def _facts_of(trained: Run, asked: Sequence[requests.Decision]) -> list[Fact]:
    """Return the stored names of the facts, numbers and pairs, which may be given by labels."""
    entities, relations = trained.graph.entities, trained.graph.relations

    def named(head: str, relation: str, tail: str) -> Fact:
        return (
            entities[entities.id(head)],
            relations[relations.id(relation)],
            entities[entities.id(tail)],
        )

    given = [(each.head, each.relation, each.tail) for each in asked]
    decided = trained.decisions.on(given)  # these can be undone even if the graph has lost a name
    others = [fact for fact in given if fact not in decided]
    stored = dict(zip(others, pairs_in(trained.graph, others), strict=True))
    table = pl.DataFrame(others, dict.fromkeys(PARTS, pl.String), orient="row")
    table = table.filter(numbers.are_numbers(trained.graph, table))
    stored |= zip(table.rows(), numbers.checked(trained.graph, table).rows(), strict=True)
    return [fact if fact in decided else stored[fact] or named(*fact) for fact in given]


def described(standing: Mapping[Fact, Row | None]) -> list[Row]:
    """Return what stands on some facts. An undecided one has nulls."""
    columns = {"decision": "decision", "version": "time", "reviewer": "reviewer", "group": "group"}
    return [
        dict(zip(PARTS, fact, strict=True))
        | {key: row and row[column] for key, column in columns.items()}
        for fact, row in standing.items()
    ]


def listed(trained: Run, rows: pl.DataFrame) -> list[Row]:
    """Return rows of `Decisions.standing` as `decide` does, and what a client needs to undo."""
    table = as_listed(trained.graph, rows).with_columns(
        group=rows["group"], version=rows["time"], taken_in=_is_taken_in(trained, rows)
    )
    return table.to_dicts()


def _is_taken_in(trained: Run, rows: pl.DataFrame) -> pl.Series:
    """Say of each decision whether the run's own graph agrees, so that an undo changes nothing."""
    graph = trained.graph
    ids = ids_in(graph, rows)
    is_named = (ids >= 0).all(0)
    facts = graph.facts_of(*ids.clip(0))
    is_accepted = (rows["decision"] == ACCEPT).to_numpy()
    is_number = numbers.are_numbers(graph, rows)
    has_number = np.zeros(rows.height, np.bool_)
    has_number[is_number] = numbers.are_held(graph, numbers.parsed(graph, rows.filter(is_number)))
    is_held = is_accepted & ((is_named & graph.known.holds(facts)) | has_number)
    is_denied = ~is_accepted & ((is_named & graph.denied.holds(facts)) | (is_number & ~has_number))
    if is_held.any():  # an undo does change something if it brings an audit finding back
        findings = {tuple(row[part] for part in PARTS) for row in trained.stored(FINDINGS) or ()}
        is_held &= [fact not in findings for fact in rows.select(PARTS).iter_rows()]
    # A rejected pair is never taken in, because only its decision keeps it off the list.
    is_pair = (rows["relation"] == SAME_AS).to_numpy() & (ids[0] >= 0)
    is_merged = is_accepted & is_pair & (ids[0] == ids[2])
    return pl.Series(is_held | is_denied | is_merged)
