"""Plant errors in a copy of a graph, so that the audit can learn what they look like there."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from subspan.kg.audit.layout import Layout
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, distinct, groups

SHARE = 0.04
"""Of the facts. More would change what the others look like."""


class Error(IntEnum):
    """The kinds of error."""

    OTHER_VALUE = 0
    """One end is replaced by any of the entities that are seen in its place."""
    SWAPPED = 1
    """By that of another fact, so that a common one is likelier."""
    NEW_VALUE = 2
    """By a value that occurs nowhere else."""
    OTHER_KIND = 3
    """By any entity at all."""
    ADDED = 4
    """The fact replaces none."""


_AFFECTED = 0.2  # real errors are about this common, beside planted ones
_SHARES = 0.3, 0.25, 0.15, 0.1, 0.2


class Corrupted(NamedTuple):
    """The copy's facts, and for each of them the following."""

    facts: FactIndex
    error: Ids
    """Its kind, or −1 if it was not planted."""
    source: Ids
    """The place in the original graph of the fact that it is, or that it was made from."""
    side: Ids
    """0 if its tail was replaced, and 1 if its head was."""
    weight: Numbers
    """As an example. It is low if a planted error has made a true fact look wrong."""


def corrupted(facts: FactIndex, layout: Layout, negatives: Facts | None, seed: int) -> Corrupted:
    """Plant errors. Some `negatives`, if there are any, take the place of the added ones."""
    random = np.random.default_rng(seed)
    rows = random.permutation(len(facts))[: int(SHARE * len(facts)) + 1]
    error = random.choice(len(Error), len(rows), p=_SHARES)
    is_column = layout.is_column[facts[rows].relation]
    side = (random.random(len(rows)) < 0.5) & ~is_column
    heads, relations, tails = facts[rows].inverted_where(side).ids()
    is_value = layout.is_text.copy()
    is_value[facts.ids()[0]] = False
    error[(error == Error.NEW_VALUE) & ~is_value[tails]] = Error.OTHER_VALUE
    error[is_column & (error >= Error.OTHER_KIND)] = Error.SWAPPED

    wrong = random.integers(facts.entities, size=len(rows))
    for relation, places in groups(relations).items():
        seen = facts.directed.of_relations(relation).tail
        drawn = random.choice(seen, len(places)), random.choice(distinct(seen), len(places))
        is_even = (error[places] == Error.OTHER_VALUE) | (
            (error[places] == Error.ADDED) & (random.random(len(places)) < 0.5)
        )
        is_any = error[places] == Error.OTHER_KIND
        wrong[places] = np.select([is_any, is_even], [wrong[places], drawn[1]], drawn[0])
    is_new = error == Error.NEW_VALUE
    wrong[is_new] = facts.entities + np.arange(is_new.sum())

    original = Facts.of(*facts.ids(), facts.entities + len(rows), facts.relations).index()
    made = original.like(heads, relations, wrong).forward()
    if negatives:
        places = np.flatnonzero(error == Error.ADDED)
        given = original.like(*negatives[random.integers(len(negatives), size=len(places))].ids())
        made.to_array()[places] = given.to_array()
    is_kept = ~original.holds(made)
    made, rows, error, side = made[is_kept], rows[is_kept], error[is_kept], side[is_kept]
    copy = original.without(original[rows[error != Error.ADDED]].index()).union(made)
    sources = original.to_array().searchsorted(copy.to_array())
    weights = _weights(copy, made[error == Error.ADDED], original.without(copy))
    found = Corrupted(copy, np.full(len(copy), -1), sources, np.zeros_like(sources), weights)
    places = copy.to_array().searchsorted(made.to_array())
    found.error[places], found.source[places], found.side[places] = error, rows, side
    return found


def _weights(copy: FactIndex, added: Facts, removed: FactIndex) -> Numbers:
    """Find the facts that have lost their reverse, or were the only answer before one was added."""
    heads, relations, tails = copy.ids()
    is_affected = removed.holds(copy.like(tails, relations, heads))
    for facts, extra in ((copy, added), (copy.inverses(), added.inverses())):
        has_two = copy.directed.count_answers(*facts.ids()[:2]) == 2
        is_affected |= has_two & np.isin(facts.query, extra.query)
    return np.where(is_affected, _AFFECTED, 1)
