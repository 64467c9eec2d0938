"""The member that proposes each relation's commonest answers."""

from typing import Self

import numpy as np

from subspan.kg.graph.facts import Ids
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Member, Queries, Training, filled
from subspan.runtime.cache import bounded_cache


class Commonest(Member):
    """For huge graphs, whose embeddings get too few epochs to learn even which answers are common.

    Rules do not make up for that, because no walk goes through a hub.
    """

    name = "commonest"

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._answers = bounded_cache(self._commonest_answers)

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        return [cls(evidence)] if evidence.settings.common_proposals else []

    def _commonest_answers(self, relation: int) -> Ids:
        """Return more than are proposed, since some will be known or given. −1 fills the rest."""
        inverses = self.evidence.facts.of_relations(self.graph.inverse(relation))
        answers, counts = inverses.heads_and_counts()
        commonest = np.full(3 * self.evidence.settings.common_proposals, -1)
        best = answers[np.argsort(-counts, kind="stable")[: len(commonest)]]
        commonest[: len(best)] = best
        return commonest

    def propose(self, queries: Queries, given: Ids) -> Ids:
        found = np.tile(self._answers(queries.relation), (len(queries.heads), 1))
        count = self.evidence.settings.common_proposals
        return self.evidence.new_answers(queries.heads, queries.relation, given, found, count)

    def features(self, queries: Queries, candidates: Ids) -> Features:
        facts = self.evidence.facts
        inverse = self.graph.inverse(queries.relation)
        counts = facts.count_answers(filled(queries, candidates), inverse)
        share = (counts / (len(facts.of_relations(inverse)) + 1)).astype(np.float32)
        return {"share": np.log(share + 1e-6), "chance": 0.3 * share}
