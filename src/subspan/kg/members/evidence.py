"""The facts that members draw on, with the indexes that all members share."""

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.adjacency import adjacency_of
from subspan.kg.graph.facts import Flags, Ids, distinct
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import prior_from_counts
from subspan.kg.graph.sparse import Sparse
from subspan.kg.members.settings import MemberSettings
from subspan.runtime.cache import bounded_cache


class Evidence:
    """The training facts of `graph`. Held-out facts are dropped, so none can leak into features."""

    def __init__(self, graph: Graph, settings: MemberSettings) -> None:
        self.graph = graph.with_splits(graph.train)
        self.settings = settings
        self.facts = self.graph.directed_train
        """The facts and their inverses."""
        self.adjacency = adjacency_of(self.facts)
        self._affinity = bounded_cache(self.graph.affinity)
        self.query_prior = bounded_cache(self._query_prior)
        """For a relation, the chance that each head's query lacks an answer."""
        self.plausible = bounded_cache(self._plausible)
        """For a relation, the sorted entities among which answers are proposed."""

    def _query_prior(self, relation: int) -> Sparse:
        return prior_from_counts(self.facts, relation, self._affinity(self.graph.inverse(relation)))

    def _plausible(self, relation: int) -> Ids:
        seen = self.graph.training_types.tails(relation)
        plausible = distinct(np.append(self._affinity(relation).ids, seen))
        return plausible if len(plausible) else self.graph.entities.used

    def affinity(self, relation: int, entities: Ids) -> Floats:
        """Return how well the entities would fit as a relation's answers."""
        found = self._affinity(relation).of(entities)
        if (is_low := found == 0).any():
            others, places = np.unique(entities[is_low], return_inverse=True)
            found[is_low] = self.graph.training_types.affinity(relation, others)[places]
        return found

    def may_propose(self, relation: int) -> Flags:
        """Mark the plausible answers, and the entities that have no facts or types to judge by."""
        allowed = ~self.graph.is_trained & ~self.graph.declared.is_typed
        allowed[self.graph.entities.unused] = False
        allowed[self.plausible(relation)] = True
        return allowed

    def new_answers(self, heads: Ids, relation: int, given: Ids, found: Ids, count: int) -> Ids:
        """Return the first `count` of each row of `found` that are neither `given` nor known."""
        is_new = (found >= 0) & ~(found[:, :, None] == given[:, None]).any(2)
        is_new &= ~self.facts.holds(self.graph.facts_of(heads[:, None], relation, found))
        first = np.argsort(~is_new, 1, "stable")[:, :count]
        return np.take_along_axis(np.where(is_new, found, -1), first, 1)
