"""The member that reads the entities' text through a sentence encoder."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.matrices import product, solve
from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Flags, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Training
from subspan.kg.members.similarity.member import SimilarityMember
from subspan.kg.members.similarity.spaces import Nearest, VectorSpace
from subspan.kg.members.text.encoder import Encodings, encode_again
from subspan.runs.settings import Table

_SAMPLE = 40_000  # of a relation's facts
_RIDGE = 3


class Encoded(NamedTuple):
    """The encoder's vectors as they are stored, and ready for search."""

    encodings: Encodings
    space: VectorSpace


class EncoderMember(SimilarityMember[Encoded]):
    """Predicts an answer's vector from its head's, by a ridge regression for each relation.

    So it finds `tree` as the hypernym of `oak`, where similarity alone would find `elm`.
    """

    name = "encoder"
    subject = "The encoder's vectors"
    compared = "its text"

    def __init__(self, evidence: Evidence, index: Encoded) -> None:
        super().__init__(evidence, index)
        self._regression = functools.lru_cache(32)(self._regress)

    @classmethod
    def initial_state(cls, training: Training) -> Mapping[str, Any] | None:
        return training.encodings

    @classmethod
    def index_of(cls, graph: Graph, state: Mapping[str, Any]) -> Encoded:
        encodings = Encodings(**state)
        return Encoded(encodings, VectorSpace(encodings.vectors.astype(np.float32)))

    def to_state(self) -> Table:
        return self.index.encodings._asdict()

    def state_for(self, graph: Graph) -> Mapping[str, Any]:
        return encode_again(graph, self.graph, self.index.encodings)._asdict()

    @property
    def space(self) -> VectorSpace:
        return self.index.space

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

    def matches(self, heads: Ids, relation: int, candidates: Ids) -> Features:
        space = self.space
        # A candidate's prediction of the head, with the matrix moved to the head's side.
        back, _ = self._regression(self.graph.inverse(relation))
        queries = self._predicted(heads, relation), product(space.table[heads], back.T)
        forward, backward = (space.products(each, candidates) for each in queries)
        cosines = space.cosines(heads, candidates)
        return {"match": forward, "inverse_match": 3 * backward, "cosine": cosines}
