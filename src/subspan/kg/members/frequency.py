"""The lead of a blend that has no embeddings."""

from typing import Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, Numbers, evenly
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Training
from subspan.kg.members.scorer import Scorer

_COMPARED_FACTS = 1000


class Frequency(Scorer):
    """Scores a candidate by the log of how often it answers the relation."""

    name = "frequency"
    similarity = "by its facts"

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        return [] if training.embedding_models else [cls(evidence)]

    def fact_scores(self, heads: Ids, relation: int, tails: Ids) -> Floats:
        counts = self.evidence.facts.count_answers(tails, self.graph.inverse(relation))
        scores: Floats = np.log(counts + 0.1, dtype=np.float32) + np.zeros_like(heads, np.float32)
        return scores

    def padded_scores(self, heads: Ids, relation: int, candidates: Ids) -> Floats:
        return self.fact_scores(heads[:, None], relation, candidates)

    def similarities(self, entity: int, others: Ids) -> Numbers:
        """Return the cosine between two entities' sets of facts."""
        facts = self.evidence.facts
        relations, neighbours = facts.neighbours(entity)
        some = evenly(np.arange(len(relations)), _COMPARED_FACTS)
        _, peers = facts.answers(neighbours[some], self.graph.inverse(relations[some]))
        shared = np.bincount(peers, minlength=len(self.graph.entities))[others]
        degrees = self.evidence.adjacency.degrees.clip(1)
        scale = len(relations) / max(len(some), 1)
        cosines: Numbers = shared * scale / np.sqrt(degrees[entity] * degrees[others])
        return cosines.clip(max=1)
