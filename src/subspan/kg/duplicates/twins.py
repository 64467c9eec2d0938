"""Keep a run's likely duplicates from misleading its suggestions."""

from typing import NamedTuple

import numpy as np

from subspan.kg.duplicates.finder import UNDECIDED, DecidedPairs, Finder
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids
from subspan.kg.run import Run
from subspan.runs.storage import digest
from subspan.runtime.progress import OnProgress

_SPARE = 100


class Twins(NamedTuple):
    """The entities that are probably duplicates, and for each the first entity of its group."""

    entities: Ids
    firsts: Ids

    def with_spare(self, length: int) -> int:
        """Return how deep to search for a list of that length, since some facts will be dropped."""
        return length + min(4 * length + _SPARE, _SPARE * len(self.entities))

    def merged(self, facts: Facts) -> Facts:
        """Return facts as they would be if each group were one entity."""
        renamed = np.arange(facts.entities)
        renamed[self.entities] = self.firsts
        heads, relations, tails = facts.ids()
        return facts.like(renamed[heads], relations, renamed[tails])

    def not_given_away(self, hidden: FactIndex, facts: FactIndex) -> FactIndex:
        """Return the `hidden` facts that the other `facts` do not state of a duplicate."""
        if not len(self.entities):
            return hidden
        return hidden.select(~self.merged(facts.without(hidden)).index().holds(self.merged(hidden)))

    def are_new(self, facts: Facts, known: FactIndex) -> Flags:
        """Say of each fact whether it would still say something, if each group were one entity.

        It would not if it became a `known` fact, an earlier one in the list, or a link to itself.
        """
        if not len(self.entities):
            return np.ones(len(facts), np.bool_)
        merged = self.merged(facts)
        is_new = np.zeros(len(facts), np.bool_)
        is_new[np.unique(merged.to_array(), return_index=True)[1]] = True
        heads, _, tails = facts.ids()
        merged_heads, _, merged_tails = merged.ids()
        is_new &= (heads == tails) | (merged_heads != merged_tails)
        return is_new & ~self.merged(known).index().holds(merged)


NO_TWINS = Twins(np.empty(0, np.int64), np.empty(0, np.int64))


def finder_of(run: Run) -> Finder:
    """Return the run's finder, which keeps its scores while the run is open."""
    finder: Finder = run.cached("finder", lambda: Finder(run.graph.in_memory()), is_stored=False)
    return finder


def twins_of(run: Run, on_progress: OnProgress | None, with_decisions: bool = True) -> Twins:
    """Return the likely duplicates. A graph on disk is too large to search, and has none."""
    if run.graph.train.is_on_disk:
        return NO_TWINS
    decided = DecidedPairs.of(run.decisions.standing(), run.graph) if with_decisions else UNDECIDED

    def find() -> list[list[int]]:
        groups = finder_of(run).grouping(decided, on_progress).groups
        entities = np.flatnonzero(groups != np.arange(len(groups)))
        return [entities.tolist(), groups[entities].tolist()]

    key = ["twins", digest(decided._asdict())]
    return Twins(*np.array(run.cached(key, find, is_stored=not len(decided.keys)), np.int64))
