"""The kernel that counts the competitors that score above each answer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.compiled import rows
from subspan.compiled.jit import inner, kernel, view
from subspan.compiled.rows import Floats, Ids

SETTINGS = ("raw", "raw_typed", "filtered", "filtered_typed")
"""Filtered ranks leave out the query's other known answers; typed ones, entities of other types."""
FILTERED = SETTINGS.index("filtered")
Ranks = NDArray[np.float64]
Lists = tuple[Ids, Ids]
"""Lists of entities end to end, and where each begins."""


class RankCounts(NamedTuple):
    """The ranks of facts, with a row for each fact and a column for each of SETTINGS."""

    ranks: Ranks
    """NaN until the fact is ranked. Ties have their mean rank."""
    competitors: Ids
    """The best other candidate, the lowest id among equals, or −1. No columns unless wanted."""

    @classmethod
    def blank(cls, facts: int, with_competitors: bool = False) -> "RankCounts":
        """Return room for that many facts."""
        competitors = np.full((facts, len(SETTINGS) if with_competitors else 0), -1)
        return cls(np.full((facts, len(SETTINGS)), np.nan), competitors)

    def done(self) -> int:
        """Return how many facts are ranked before the first that is not."""
        return int(np.append(np.isnan(self.ranks).any(1), True).argmax())

    def fill(self, other: "RankCounts") -> None:
        """Take another's values."""
        self.competitors[:] = other.competitors
        self.ranks[:] = other.ranks

    def part(self, facts: slice) -> "RankCounts":
        """Return a view of some facts' rows."""
        return RankCounts(self.ranks[facts], self.competitors[facts])


class RankingState(NamedTuple):
    """Facts that are being ranked against one range of the entities after another."""

    relations: Ids
    """The relation of each query."""
    asked: Lists
    """The tails that are ranked, for each query."""
    known: Lists
    """The tails that the filter leaves out, sorted."""
    answers: Floats
    """The score of each asked tail."""
    rank_counts: RankCounts
    """The counts over the ranges so far."""
    competitor_scores: Floats


@kernel("counts ranks")
def count_ranks(scores: Floats, count: int, types: Lists, ranking: RankingState) -> None:
    """Let all `count` entities compete. Row q of `scores` belongs to query q."""
    for q in range(len(ranking.relations)):
        count_competitors(scores[q, :count], q, 0, types, ranking)


@inner
def count_competitors(row: Floats, q: int, first: int, types: Lists, ranking: RankingState) -> None:
    """Let the entities from `first` compete for query `q`, with scores that are then overwritten.

    A score that is not finite gives a rank of NaN. `types` has a list for each relation.
    """
    ranks, competitors = ranking.rank_counts
    tails, first_fact = ranking.asked
    known_tails, first_known = ranking.known
    members, first_member = types
    count = len(row)
    relation = ranking.relations[q]
    typed = _within(members[first_member[relation] : first_member[relation + 1]], first, count)
    base = 0.0 if math.isfinite(rows.total(row)) else math.nan
    for column in range(0, 4, 2):  # raw, and then filtered
        for i in range(first_fact[q], first_fact[q + 1]):
            own = tails[i] - first
            held = np.float32(0)
            if 0 <= own < count:
                held = row[own]
                row[own] = -np.inf  # the answer is not its own competitor
            halves, typed_halves = _halves(row, typed, first, ranking.answers[i])
            ranks[i, column] += base + halves / 2
            ranks[i, column + 1] += base + typed_halves / 2
            if competitors.shape[1]:
                _note_best(
                    row,
                    typed,
                    first,
                    competitors[i, column:],
                    ranking.competitor_scores[i, column:],
                )
            if 0 <= own < count:
                row[own] = held
        for tail in _within(known_tails[first_known[q] : first_known[q + 1]], first, count):
            row[tail - first] = -np.inf


@view
def _within(entities: Ids, first: int, count: int) -> Ids:
    return entities[rows.bisect(entities, first) : rows.bisect(entities, first + count)]


@inner
def _halves(scores: Floats, typed: Ids, first: int, answer: rows.Scalar) -> tuple[int, int]:
    """Count half places among all and among `typed`: two for a higher score, one for a tie."""
    among_all = np.int32(0)  # narrow, so that the loop vectorises well
    among_typed = 0
    for j in range(len(scores)):
        among_all = np.int32(among_all + (scores[j] > answer) + (scores[j] >= answer))
    for entity in typed:
        score = scores[entity - first]
        among_typed += int(score > answer) + int(score >= answer)
    return int(among_all), among_typed


@inner
def _note_best(scores: Floats, typed: Ids, first: int, competitors: Ids, highest: Floats) -> None:
    """Keep the first entity with the highest score: among all, and then among `typed`."""
    for j in range(len(scores)):
        if scores[j] > highest[0]:
            competitors[0] = first + j
            highest[0] = scores[j]
    for entity in typed:
        if scores[entity - first] > highest[1]:
            competitors[1] = entity
            highest[1] = scores[entity - first]
