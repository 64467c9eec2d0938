"""The witness of a sentence encoder's vectors, which also learns what answers sound like."""

import functools

import numpy as np

from subspan.compiled.matrices import product, solve
from subspan.compiled.rows import Floats
from subspan.kg.graph.adjacency import Adjacency
from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.members.similarity.member import Likeness
from subspan.kg.members.similarity.spaces import Nearest, VectorSpace

_SAMPLE = 40_000  # of a relation's facts
_RIDGE = 3


class EncodedWitness(Likeness):
    """Also predicts an answer's vector from its head's, by a ridge regression for each relation.

    So it finds `tree` as the hypernym of `oak`, where likeness alone would find `elm`.
    """

    space: VectorSpace

    def __init__(
        self, graph: Graph, adjacency: Adjacency, space: VectorSpace, proposals: int
    ) -> None:
        super().__init__(graph, adjacency, space, "its text", proposals)
        self._regression = functools.lru_cache(32)(self._regress)

    def _regress(self, relation: int) -> tuple[Floats, Floats]:
        """Return a matrix, which is drawn towards a multiple of the identity, and an offset."""
        heads, _, tails = self.graph.directed_train.of_relations(relation).sample(_SAMPLE).ids()
        identity = np.eye(self.space.width, dtype=np.float32)
        if not len(heads):
            return identity, identity[0] * 0
        inputs = self.space.table[heads]
        residuals = self.space.table[tails]
        similarity = np.einsum("ij,ij->i", inputs, residuals).mean()
        residuals -= similarity * inputs
        offset = residuals.sum(0) / (len(heads) + _RIDGE)
        residuals -= offset
        gram = product(inputs.T, inputs) + _RIDGE * identity
        return similarity * identity + solve(gram, product(inputs.T, residuals)), offset

    def _predicted(self, heads: Ids, relation: int) -> Floats:
        matrix, offset = self._regression(relation)
        vectors = product(self.space.table[heads], matrix) + offset
        predicted: Floats = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
        return predicted

    def nearest(self, heads: Ids, relation: int, is_wanted: Flags, count: int) -> Nearest:
        return self.space.nearest_to(self._predicted(heads, relation), heads, is_wanted, count)

    def matches(self, heads: Ids, relation: int, candidates: Ids) -> list[Floats]:
        space = self.space
        # A candidate's prediction of the head, with the matrix moved to the head's side.
        back, _ = self._regression(self.graph.inverse(relation))
        queries = self._predicted(heads, relation), product(space.table[heads], back.T)
        forward, backward = (space.products(each, candidates) for each in queries)
        return [forward, 3 * backward, space.cosines(heads, candidates)]
