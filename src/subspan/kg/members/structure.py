"""The member that describes candidates by counts in the graph around them."""

import threading

import numpy as np

from subspan.kg.graph.facts import Ids, locate
from subspan.kg.members import kernels
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Member, Queries, filled, named

# Added before a log is taken. Each is about the least value of its feature that means anything.
_LEAST = np.full(len(kernels.COUNTS), 3e-3, np.float32)
_LEAST[: kernels.RARE_NEIGHBOURS] = 0.5


class Structure(Member):
    """Gives degrees, types, common neighbours and rules with a constant. It proposes nothing."""

    name = "structure"

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._scratch = threading.local()

    def features(self, queries: Queries, candidates: Ids) -> Features:
        evidence = self.evidence
        relation = queries.relation
        heads = queries.heads[:, None]
        tails = filled(queries, candidates)
        inverse = self.graph.inverse(relation)
        _, is_seen = locate(tails, self.graph.training_types.tails(relation))
        return {
            "is_self_link": tails == heads,
            "is_unseen_tail": ~is_seen,
            "tail_affinity": np.log(evidence.affinity(relation, tails) + 0.01),
            "tail_prior": np.log(evidence.query_prior(inverse).of(tails) + 1e-3),
            "query_prior": np.log(evidence.query_prior(relation).of(heads) + 1e-3),
            "head_affinity": np.log(evidence.affinity(inverse, heads) + 0.01),
            "known_answers": np.log(evidence.facts.count_answers(heads, relation) + 0.5),
            "head_degree": np.log(evidence.adjacency.degrees[heads] + 0.5),
        } | self._counts(queries, candidates)

    def _counts(self, queries: Queries, candidates: Ids) -> Features:
        adjacency = self.evidence.adjacency
        width = candidates.shape[1]
        marks = getattr(self._scratch, "marks", None)
        if marks is None or len(marks.counts) <= width:
            marks = kernels.new_marks(adjacency, width, self.evidence.settings.peers)
            self._scratch.marks = marks
        counts = np.zeros((*candidates.shape, len(kernels.COUNTS)), np.float32)
        kernels.describe(adjacency, queries.relation, queries.heads, candidates, marks, counts)
        return named(kernels.COUNTS, np.log(counts + _LEAST))
