"""The kernel that counts who beats each answer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.compiled import rows
from subspan.compiled.jit import inner, kernel
from subspan.compiled.rows import Floats, Ids

SETTINGS = ("raw", "raw_typed", "filtered", "filtered_typed")
"""Filtered ranks leave out the query's other known answers; typed ones, entities of other types."""
FILTERED = SETTINGS.index("filtered")
Ranks = NDArray[np.float64]
Lists = tuple[Ids, Ids]
"""Lists of entities end to end, and where each begins."""


class Standings(NamedTuple):
    """How facts fare, with a row for each fact and a column for each of SETTINGS."""

    ranks: Ranks
    """NaN until the fact is ranked. Ties have their mean rank."""
    rivals: Ids
    """The best other candidate, the lowest id among equals, or −1. No columns unless wanted."""

    @classmethod
    def blank(cls, facts: int, with_rivals: bool = False) -> "Standings":
        """Return room for that many facts."""
        rivals = np.full((facts, len(SETTINGS) if with_rivals else 0), -1)
        return cls(np.full((facts, len(SETTINGS)), np.nan), rivals)

    def done(self) -> int:
        """Return how many facts are ranked before the first that is not."""
        return int(np.append(np.isnan(self.ranks).any(1), True).argmax())

    def part(self, facts: slice) -> "Standings":
        """Return a view of some facts' rows."""
        return Standings(self.ranks[facts], self.rivals[facts])


@kernel("counts ranks")
def count_ranks(
    scores: Floats,
    entities: int,
    relations: Ids,
    asked: Lists,
    known: Lists,
    types: Lists,
    answers: Floats,
    standings: Standings,
) -> None:
    """Rank the `asked` tails of each query, or give NaN where a score is not finite.

    Row q of `scores` belongs to query q, and is overwritten. `types` has a list for each relation.
    """
    ranks, rivals = standings
    tails, first_fact = asked
    known_tails, first_known = known
    members, first_member = types
    for q in range(len(relations)):
        row = scores[q, :entities]
        typed = members[first_member[relations[q]] : first_member[relations[q] + 1]]
        base = 1.0 if math.isfinite(rows.total(row)) else math.nan
        for i in range(first_fact[q], first_fact[q + 1]):
            answers[i] = row[tails[i]]
        for column in range(0, 4, 2):  # raw, and then filtered
            for i in range(first_fact[q], first_fact[q + 1]):
                held = row[tails[i]]
                row[tails[i]] = -np.inf  # the answer is not its own rival
                halves, typed_halves = _halves(row, typed, answers[i])
                ranks[i, column] = base + halves / 2
                ranks[i, column + 1] = base + typed_halves / 2
                if rivals.shape[1]:
                    rivals[i, column], rivals[i, column + 1] = _best(row, typed)
                row[tails[i]] = held
            for tail in known_tails[first_known[q] : first_known[q + 1]]:
                row[tail] = -np.inf


@inner
def _halves(scores: Floats, typed: Ids, answer: rows.Scalar) -> tuple[int, int]:
    """Count a better rival as two half places and an equal one as one, among all and `typed`."""
    among_all = np.int32(0)  # narrow, so that the loop vectorises well
    among_typed = 0
    for j in range(len(scores)):
        among_all = np.int32(among_all + (scores[j] > answer) + (scores[j] >= answer))
    for j in typed:
        among_typed += int(scores[j] > answer) + int(scores[j] >= answer)
    return int(among_all), among_typed


@inner
def _best(scores: Floats, typed: Ids) -> tuple[int, int]:
    """Return the first entity with the highest score, among all and `typed`, or −1 for none."""
    among_all = among_typed = -1
    highest = -np.inf
    for j in range(len(scores)):
        if scores[j] > highest:
            among_all = j
            highest = scores[j]
    highest = -np.inf
    for j in typed:
        if scores[j] > highest:
            among_typed = j
            highest = scores[j]
    return among_all, among_typed
