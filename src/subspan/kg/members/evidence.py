"""The facts that members draw on, with the indexes that all members share."""

import functools
from typing import NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import prior_from_counts
from subspan.kg.graph.types import PLAUSIBLE
from subspan.kg.members.settings import MemberSettings

_CACHED_NUMBERS = 2**25


class RelationStatistics(NamedTuple):
    """What counts say about one relation, for each entity."""

    affinity: Floats
    """How well the entity would fit as an answer."""
    query_prior: Floats
    """The chance that the entity's query lacks an answer."""
    plausible: Ids
    """The sorted entities among which answers are proposed."""


class Evidence:
    """The training facts of `graph`. Held-out facts are dropped, so none can leak into features."""

    def __init__(self, graph: Graph, settings: MemberSettings) -> None:
        self.graph = graph.with_splits(graph.train)
        self.settings = settings
        self.facts = self.graph.directed_train
        """The facts and their inverses."""
        self.adjacency = adjacency_of(self.facts)
        self.cached_relations = 4 + _CACHED_NUMBERS // len(graph.entities)
        """How many relations' arrays fit in a cache."""
        self.statistics = functools.lru_cache(self.cached_relations)(self._statistics)

    def _statistics(self, relation: int) -> RelationStatistics:
        graph = self.graph
        affinity = graph.affinity(relation)
        seen = graph.training_types.tails(relation)
        plausible = np.union1d(np.flatnonzero(affinity >= PLAUSIBLE), seen)
        if not len(plausible):
            plausible = graph.entities.used
        prior = prior_from_counts(graph, self.facts, relation).astype(np.float32)
        return RelationStatistics(affinity, prior, plausible)

    def may_propose(self, relation: int) -> Flags:
        """Mark the plausible answers, and the entities that have no facts or types to judge by."""
        allowed = ~self.graph.is_trained & ~self.graph.declared.is_typed
        allowed[self.graph.entities.unused] = False
        allowed[self.statistics(relation).plausible] = True
        return allowed

    def new_answers(self, heads: Ids, relation: int, given: Ids, found: Ids, count: int) -> Ids:
        """Return the first `count` of each row of `found` that are neither `given` nor known."""
        is_new = (found >= 0) & ~(found[:, :, None] == given[:, None]).any(2)
        is_new &= ~self.facts.holds(self.graph.facts_of(heads[:, None], relation, found))
        first = np.argsort(~is_new, 1, "stable")[:, :count]
        return np.take_along_axis(np.where(is_new, found, -1), first, 1)
