"""The probability that two entities are one, learned without examples.

Two entities can look alike in three ways. They are duplicates. Or they are alike by chance. Or they
are siblings: related but distinct, as two parts of a paper are. So a pair must pass two tests. What
it shares must be too rare for chance, and its differences must be those of a duplicate.

This extends the model of Fellegi and Sunter (1969). Expectation-maximization learns how common
duplicates are in each kind of entity, and how often they disagree in each field. Priors and bounds
keep it from taking a family of siblings for duplicates.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.graph.facts import Flags, Ids, Numbers


class Level(IntEnum):
    """How two entities compare in one field."""

    CONFLICT = 0
    PARTIAL = 1
    CLOSE = 2
    AGREE = 3
    MISSING = 4
    """Only one of them has the field."""


# The priors on the first four levels, for a field with many values and for a field with one.
_IN_DUPLICATES = np.array([[0.3, 0.15, 0.2, 0.35], [0.08, 0.06, 0.08, 0.78]])
_IN_SIBLINGS = np.array([[0.55, 0.2, 0.1, 0.15], [0.55, 0.1, 0.1, 0.25]])
_MISSING = 0.3  # the least prior chance that only one of two duplicates has a field
_PRIOR_PAIRS = 10  # what those priors are worth
_LOWEST = -4.5, -2.5, -1, 0, 0  # the logits that each level can add
_HIGHEST = 0, 0, 0, 0, 1.5
_SINGLE_CONFLICT = -1  # the highest, in a field with one value
_MOST_FOR_MISSING = 3
_USUAL_RATE = 0.2  # duplicates of each entity
_LEAST_RATE = 0.02
_MOST_SUPPORT = 4  # from shared values, if names can be compared. Siblings share values too
_SHORT_NAME, _LONG_NAME = 15, 60  # in nats
_UNIQUE = 7.5  # the least nats that a value is worth if only two records have it
_SINGLE_GAIN, _MULTIPLE_GAIN = 0.35, 0.2  # the logits for each nat of a value that only a pair has
_DECAY = 0.6  # what a field counts, beside the next stronger one
_UNNAMED_DECAY = 0.85  # the same for records, whose fields hold what a name would
_RATE_WEIGHT = 0.7  # how far the prior follows the log of a kind's rate of duplicates
_RATE_LOGITS = -1.5, 2.5  # the least and the most that this adds
_PARTNER_WEIGHT = 1.5  # on −log of the share of entities that have no partner in another source
_MOST_PARTNERED = 0.95  # keeps that logarithm finite
_NAMESAKE_WEIGHT = 0.5  # on the log of the namesakes, any of which could be the sibling
_LOWEST_SHIFT = -3
_STEPS = 8


class Pairs(NamedTuple):
    """What is known of each pair of entities, apart from its fields."""

    left: Ids
    right: Ids
    kind: Ids
    """Its kind of entity, counted from 0."""
    family: Ids
    """The same for all pairs of a kind whose names differ in the same way."""
    logit: Numbers
    """The prior log-odds of duplicates against siblings."""
    share: Numbers
    """The prior share of duplicates whose names differ in that way."""
    information: Numbers
    """−log of the chance that two names share so much."""
    namesakes: Numbers
    is_opaque: Flags


class Comparisons(NamedTuple):
    """A row for each field of each pair."""

    pair: Ids
    field: Ids
    level: Ids
    information: Numbers
    """−log of the chance that two entities share so much in that field."""


class Counts(NamedTuple):
    """What is known of the fields, and of the kinds of entity."""

    is_single: Flags
    is_copied: Flags
    """Whether each field only repeats a link to another entity."""
    holders: Ids
    """How many entities have each field."""
    coverage: Numbers
    """The share of its kind that has each field."""
    members: Ids
    """How many entities each kind has."""


class Fitted(NamedTuple):
    """For each pair, its logit, and the part of that which is due to single-valued conflicts."""

    logits: Numbers
    conflicts: Numbers


def fit_duplicates(
    pairs: Pairs, rows: Comparisons, counts: Counts, compete: Callable[[Numbers], Numbers] | None
) -> Fitted:
    """Fit the model to the candidate pairs of one graph.

    If an entity has at most one duplicate in each source, `compete` turns the logits of pairs that
    are taken alone into those of pairs that exclude each other.
    """
    count = len(pairs.kind)
    levels = _Levels(rows, counts, count)
    shared = pairs.information + _decayed_sum(rows.pair, rows.information, count, _DECAY)
    support = _support(pairs, rows, counts)
    rates = np.full(len(counts.members), _USUAL_RATE)
    shifts = np.zeros(pairs.family.max(initial=0) + 1)
    for _ in range(_STEPS):
        ratios = levels.ratios()
        rate = rates[pairs.kind]
        # An entity that was split in two has each of its single values on one side only.
        bonus = levels.total(ratios.clip(0)).clip(max=_MOST_FOR_MISSING)
        if compete:  # where nearly every entity has a partner, a weak one will do
            bonus = bonus - _PARTNER_WEIGHT * np.log(1 - rate.clip(max=_MOST_PARTNERED))
        prior = pairs.logit + shifts[pairs.family]
        prior += (_RATE_WEIGHT * np.log(rate / _USUAL_RATE)).clip(*_RATE_LOGITS)
        against_siblings = prior + support + bonus + levels.total(ratios.clip(max=0))
        against_siblings -= _NAMESAKE_WEIGHT * np.log1p(pairs.namesakes / (1 + rate))
        against_chance = np.log(rate * pairs.share / counts.members[pairs.kind]) + shared + bonus
        against_chance += levels.total(ratios * (np.arange(len(Level)) == Level.CONFLICT))
        logits = -np.logaddexp(-against_siblings, -against_chance)
        logits = compete(logits) if compete else logits

        duplicates = sigmoid(logits)
        siblings = (1 - duplicates) * sigmoid(against_chance - against_siblings)
        found = np.bincount(pairs.kind, duplicates, len(rates))
        rates = ((2 * found + 1) / (counts.members + 1 / _USUAL_RATE)).clip(_LEAST_RATE)
        # All pairs of a group count as one, so that one recurring title teaches little.
        partners = np.bincount(np.append(pairs.left, pairs.right), np.tile(duplicates, 2))
        weights = np.maximum(partners[pairs.left], partners[pairs.right]).clip(1) ** -2.0
        levels.learn(duplicates * weights)
        shifts = _shifted(shifts, pairs.family, prior, duplicates * weights, siblings * weights)
    conflicts = levels.total(ratios.clip(max=0) * counts.is_single[:, None])
    return Fitted(logits, conflicts)


class _Levels:
    """How often duplicates have each level in each field."""

    def __init__(self, rows: Comparisons, counts: Counts, pairs: int) -> None:
        self._pair = rows.pair
        self._pairs = pairs
        self._cell = rows.field * len(Level) + rows.level
        self._is_single = counts.is_single
        missing = (2 * counts.coverage * (1 - counts.coverage)).clip(0.05)[:, None]
        single = counts.is_single.astype(np.int64)
        self._in_siblings = np.hstack([_IN_SIBLINGS[single] * (1 - missing), missing])
        missing = missing.clip(_MISSING)
        self._prior = np.hstack([_IN_DUPLICATES[single] * (1 - missing), missing])
        self._in_duplicates = self._prior

    def learn(self, duplicates: Numbers) -> None:
        """Count the levels, with a weight for each pair."""
        found = np.bincount(self._cell, duplicates[self._pair], self._prior.size)
        found = found.reshape(self._prior.shape) + _PRIOR_PAIRS * self._prior
        self._in_duplicates = found / found.sum(1, keepdims=True)

    def ratios(self) -> Numbers:
        """Return the log-odds [field, level] that each level adds."""

        def chances(shares: Numbers) -> Numbers:
            """The chance of each level or a lower one, if both have the field."""
            missing = shares[:, Level.MISSING :]
            return np.hstack([shares[:, : Level.MISSING].cumsum(1) / (1 - missing), missing])

        ratios: Numbers = np.log(chances(self._in_duplicates) / chances(self._in_siblings))
        ratios = ratios.clip(_LOWEST, _HIGHEST)
        conflicts = self._is_single, Level.CONFLICT
        ratios[conflicts] = ratios[conflicts].clip(max=_SINGLE_CONFLICT)
        return ratios

    def total(self, values: Numbers) -> Numbers:
        """Sum a table [field, level] over each pair's fields."""
        return np.bincount(self._pair, values.ravel()[self._cell], self._pairs).astype(float)


def _support(pairs: Pairs, rows: Comparisons, counts: Counts) -> Numbers:
    """Return how much the shared values speak against siblings. Only rare ones do."""
    most = np.log(counts.holders + 1)[rows.field]
    rarity = rows.information / most
    gain = np.where(counts.is_single, _SINGLE_GAIN, _MULTIPLE_GAIN)
    gains = rows.information * rarity * gain[rows.field]
    count = len(pairs.kind)
    named = _decayed_sum(rows.pair, gains, count, _DECAY).clip(max=_MOST_SUPPORT)
    named = named + np.log(pairs.information.clip(_SHORT_NAME, _LONG_NAME) / _SHORT_NAME)
    # Without names, values that only two records have must be enough, in a small graph too.
    gains *= (_UNIQUE / most).clip(1) * ~counts.is_copied[rows.field]
    unnamed = _decayed_sum(rows.pair, gains, count, _UNNAMED_DECAY)
    return np.where(pairs.is_opaque, unnamed, named)


def _decayed_sum(pair: Ids, values: Numbers, count: int, decay: float) -> Numbers:
    """Sum each pair's values. Fields are not independent, so each counts less than a larger one."""
    rows = np.flatnonzero(values)
    rows = rows[np.lexsort((-values[rows], pair[rows]))]
    ranks = np.arange(len(rows)) - pair[rows].searchsorted(pair[rows])
    return np.bincount(pair[rows], values[rows] * decay**ranks, count).astype(float)


def _shifted(
    shifts: Numbers, family: Ids, prior: Numbers, duplicates: Numbers, siblings: Numbers
) -> Numbers:
    """Take a Newton step on each family's logit. It may only fall, or siblings would raise it."""
    expected = sigmoid(prior)
    related = duplicates + siblings
    gradient = np.bincount(family, duplicates - related * expected, len(shifts)) - shifts
    curvature = np.bincount(family, related * expected * (1 - expected), len(shifts)) + 1
    moved: Numbers = (shifts + (gradient / curvature).clip(-1, 1)).clip(_LOWEST_SHIFT, 0)
    return moved
