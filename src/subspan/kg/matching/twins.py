"""Recognise the facts that only repeat what is known of a duplicate."""

from typing import NamedTuple

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, spans

_SPARE = 100


class Twins(NamedTuple):
    """A graph's likely duplicates."""

    entities: Ids
    """All members of groups, but the first of each."""
    firsts: Ids
    """For each of those, the first of its group."""
    spelled: Ids
    """The first entities of groups whose names are spelled like another's, but are less surely one
    entity with it. Sorted, and with a row for each such other."""
    spelled_like: Ids

    def __bool__(self) -> bool:
        return bool(len(self.entities) or len(self.spelled))

    def with_spare(self, length: int) -> int:
        """Return how deep to search for a list of that length, since some facts will be dropped."""
        return length + min(4 * length + _SPARE, _SPARE * (len(self.entities) + len(self.spelled)))

    def merged(self, facts: Facts) -> Facts:
        """Return facts as they would be if each group were one entity."""
        renamed = np.arange(facts.entities)
        renamed[self.entities] = self.firsts
        heads, relations, tails = facts.ids()
        return facts.like(renamed[heads], relations, renamed[tails])

    def are_repeats(self, facts: Facts, known: FactIndex) -> Flags:
        """Say of each fact whether some other `known` fact says the same of a duplicate."""
        if not len(self.entities):
            return np.zeros(len(facts), np.bool_)
        keys = np.sort(self.merged(known).to_array())
        wanted = self.merged(facts).to_array()
        counts = keys.searchsorted(wanted, "right") - keys.searchsorted(wanted)
        are_repeats: Flags = counts > known.holds(facts)
        return are_repeats

    def are_new(self, facts: Facts, known: FactIndex) -> Flags:
        """Say of each fact whether it would still say something, if each group were one entity.

        It would not if it became a `known` fact, an earlier one in the list, or a link to itself.
        Nor if it is a second spelling of a known answer. `known` must include the inverses.
        """
        if not self:
            return np.ones(len(facts), np.bool_)
        known = self.merged(known).index()
        merged = self.merged(facts)
        is_new = np.zeros(len(facts), np.bool_)
        is_new[np.unique(merged.to_array(), return_index=True)[1]] = True
        heads, _, tails = facts.ids()
        is_new &= (heads == tails) | (merged.ids()[0] != merged.tail)
        is_new &= ~known.holds(merged)
        return is_new & ~self._respell(merged, known) & ~self._respell(merged.inverses(), known)

    def _respell(self, facts: Facts, known: FactIndex) -> Flags:
        heads, relations, tails = facts.ids()
        bounds = self.spelled.searchsorted(tails), self.spelled.searchsorted(tails, "right")
        row, places = spans(*bounds)
        others = facts.like(heads[row], relations[row], self.spelled_like[places])
        found = np.zeros(len(facts), np.bool_)
        found[row[known.holds(others)]] = True
        # An entity without this relation needs some answer, even one that a namesake has too.
        return found & (known.count_answers(tails, facts.inverses().relation) > 0)


NO_TWINS = Twins(*np.empty((4, 0), np.int64))
