"""Describe each fact by how it compares with its competitors, from both of its ends.

A low chance is no proof, because many true facts are unusual. An error usually takes the place of a
true fact, so some other answer fits much better. Or it gives its head one answer too many.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from subspan.kg.audit.layout import Layout
from subspan.kg.counts.context import Context
from subspan.kg.counts.model import NEW, Cases, predict
from subspan.kg.graph.facts import FactIndex, Ids, Numbers, distinct
from subspan.runtime.progress import OnProgress

_TINY = 1e-9


class Sides(NamedTuple):
    """Arrays [side, fact]. Side 0 asks for a fact's tail, and side 1 for its head."""

    surprise: Numbers
    """The log of how much likelier its answer is as a random error than as a true answer."""
    others: Numbers
    """The log of the chance of all competitors."""
    best: Numbers
    """The log of the chance of the best one."""
    excess: Numbers
    """−log of the chance of one more answer, for a head with as many others."""
    misfit: Numbers
    """How unusual the answer's other relations are, among this relation's answers."""
    competitor: Ids
    """The best one, or −1."""
    against: Ids
    """The token that speaks most against the fact, or −1."""
    competitors_body: Ids
    """The best path to the competitor, or −1."""


class Described(NamedTuple):
    """The features [fact, feature] of a graph's facts, and what they were made of."""

    features: Numbers
    sides: Sides
    cases: dict[int, Cases]


def describe(
    facts: FactIndex,
    layout: Layout,
    more: Mapping[int, tuple[Ids, Ids]] | None = None,
    on_progress: OnProgress | None = None,
) -> Described:
    """Describe facts. `more` has for some relations the heads and tails of further competitors."""
    known = facts.directed
    count = facts.relations
    asked = {
        relation: distinct(known.of_relations(relation).ids()[0])
        for relation in distinct(known.relation).tolist()
        if relation < count or not layout.is_column[relation - count]
    }
    found = predict(Context(known, layout.tables), asked, more, on_progress)
    numbers = np.zeros((5, 2, len(facts)), np.float32)
    ids = np.full((3, 2, len(facts)), -1)
    details = np.zeros((2, 12, len(facts)), np.float32)
    roles = _Roles(known)
    for relation, cases in found.items():
        own = known.of_relations(relation)
        rows = facts.to_array().searchsorted(own.forward().to_array())
        side, detail = _side(cases, own, roles)
        numbers[:, relation // count, rows] = side[:5]
        ids[:, relation // count, rows] = side[5:]
        details[relation // count][:, rows] = detail
    sides = Sides(*numbers, *ids)
    return Described(_features(facts, sides, details, layout), sides, found)


class _Roles:
    """Which relations each entity has."""

    def __init__(self, known: FactIndex) -> None:
        self._known = known
        self._entities, self._relations, _ = known[known.query_starts()[:-1]].ids()
        self._holders = np.bincount(self._relations)

    def misfits(self, relation: int, tails: Ids) -> Numbers:
        """Return −log of the share of the other tails that have a tail's relations, on average."""
        count, relations = self._known.entities, self._known.relations
        is_tail = np.zeros(count, np.bool_)
        is_tail[tails] = True
        rows = is_tail[self._entities] & (
            self._relations != (relation + relations) % (2 * relations)
        )
        entities, roles = self._entities[rows], self._relations[rows]
        shares = (np.bincount(roles)[roles] - 0.8) / self._holders[roles].clip(max=is_tail.sum())
        totals = np.bincount(entities, -np.log(shares), count)
        misfits: Numbers = (totals / np.bincount(entities, minlength=count).clip(1))[tails]
        return misfits


def _side(cases: Cases, own: FactIndex, roles: _Roles) -> tuple[Sides, Numbers]:
    """Return one relation's `Sides`, with one side, and more features."""
    heads, relations, tails = own.ids()
    is_fact = cases.is_fact
    uses = cases.uses[is_fact]
    # An error takes another fact's value, or any known value, or a new one.
    as_error = np.where(uses > 0, 0.4 * uses / len(own) + 0.4 / len(distinct(tails)), 0.2)
    others = np.bincount(cases.head, cases.weight * cases.chance * ~is_fact)[heads]
    named = np.flatnonzero(~is_fact & (cases.tail != NEW) & (cases.weight == 1))
    named = named[np.argsort(cases.chance[named], kind="stable")]
    best = np.full(own.entities, -1)
    best[cases.head[named]] = named  # the last of each head stays
    best = best[heads]
    has_best = best >= 0

    sizes = np.diff(own.query_starts())
    answers = np.repeat(sizes, sizes)
    at_least = np.bincount(sizes)[::-1].cumsum()[::-1]
    one_more = np.where(answers > 1, (at_least[answers] - 0.5) / (at_least[answers - 1] + 0.5), 1)
    side = Sides(
        np.log(as_error / cases.chance[is_fact].clip(_TINY)),
        np.log(others + _TINY),
        np.log(cases.chance[best] * has_best + _TINY),
        -np.log(one_more),
        roles.misfits(int(relations[0]), tails),
        np.where(has_best, cases.tail[best], -1),
        cases.against[is_fact],
        np.where(has_best, cases.body[best], -1),
    )
    competitors = cases.features[best][:, [0, -1]].T * has_best
    return side, np.vstack([answers, uses, cases.features[is_fact].T, competitors])


def _features(facts: FactIndex, sides: Sides, details: Numbers, layout: Layout) -> Numbers:
    heads, relations, tails = facts.ids()
    # The log-odds of having replaced any competitor, or the best, or of being one too many.
    odds = sides.surprise + np.array([sides.others, sides.best, sides.excess])
    has_reverse = facts.holds(facts.like(tails, relations, heads))
    mutual = np.bincount(relations, has_reverse) / (np.bincount(relations) + 2)
    columns = [
        *np.vstack(sides[:5]),
        *np.vstack(odds),
        *details.reshape(-1, len(facts)),
        sides.surprise.sum(0),
        *odds.sum(1),
        *odds.max(1),
        mutual[relations] * ~has_reverse,
        has_reverse,
        heads == tails,
        layout.is_column[relations],
        # How predictable the relation is, and how often it has a new value.
        *(_means(relations, each) for each in (*sides.surprise, *(details[:, 1] == 0))),
        # One wrong cell makes the others of its row look wrong too, but less so.
        _behind_worst(heads, odds[0, 0]),
        # Of two answers where there should be one, the more surprising is the error.
        *(
            excess * np.exp(_behind_worst(queries, sides.surprise.sum(0)))
            for excess, queries in zip(
                sides.excess, (facts.query, facts.inverses().query), strict=True
            )
        ),
    ]
    features = np.column_stack(columns).astype(np.float32)
    compressed: Numbers = np.sign(features) * np.log1p(np.abs(features) / 3)
    return compressed


def _means(relations: Ids, values: Numbers) -> Numbers:
    means: Numbers = np.bincount(relations, values) / np.bincount(relations).clip(1)
    return means[relations]


def _behind_worst(groups: Ids, values: Numbers) -> Numbers:
    """Return how far each value is below the highest of its group."""
    _, group = np.unique(groups, return_inverse=True)
    highest = np.full(len(groups), -np.inf)
    np.maximum.at(highest, group, values)
    behind: Numbers = (values - highest[group]).clip(-8)
    return behind
