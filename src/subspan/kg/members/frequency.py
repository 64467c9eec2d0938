"""The member that stands in for vectors where there are none."""

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.ranker import Ranker


class Frequency(Ranker):
    """Scores a candidate by the log of how often it answers the relation in training."""

    mixes_relations = False
    sharpness = np.float32(1)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, 128)
        self._facts = graph.directed_train

    def fact_scores(self, heads: Ids, relation: int, tails: Ids) -> Floats:
        """Return the scores of one relation's facts. `heads` and `tails` may broadcast."""
        counts = self._facts.count_answers(tails, self.graph.inverse(relation))
        scores: Floats = np.log(counts + 0.1, dtype=np.float32) + np.zeros_like(heads, np.float32)
        return scores

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        return self.fact_scores(heads[:, None], int(relations[0]), candidates)
