"""An embedding model as a member of a blend."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, Numbers
from subspan.kg.members import kernels
from subspan.kg.members.embeddings.fold_in import fold_in
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Queries, Training, named
from subspan.kg.members.scorer import Scorer
from subspan.kg.members.settings import LEAD_MODEL
from subspan.kg.ranking.ranker import Limited, Ranker
from subspan.runs import arrays
from subspan.runs.settings import Table

_FEW_ENTITIES = 5000


class Embeddings(Scorer):
    """Each instance is named after its model, such as `complex`."""

    name = "embeddings"
    similarity = VectorPredictor.similarity

    def __init__(self, evidence: Evidence, vectors: Vectors) -> None:
        super().__init__(evidence)
        self.vectors = vectors
        arrays.keep(vectors.store.table)
        self.name = vectors.settings.model
        self.is_lead = self.name == LEAD_MODEL
        self.width = vectors.relations.shape[1]
        self._predictor = VectorPredictor(vectors, self.graph)
        self.inverse_temperature = self._predictor.inverse_temperature

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        models = training.embedding_models
        return [cls(evidence, training.train_embeddings(model)) for model in models]

    def refit(self, evidence: Evidence, training: Training) -> Self:
        return type(self)(evidence, training.train_embeddings(self.name))

    def to_state(self) -> Table:
        settings = self.vectors.settings.model_dump(mode="json")
        return {"settings": settings, "weights": self.vectors.weights()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], evidence: Evidence) -> Self:
        settings = GraphSettings.parse(state["settings"])
        return cls(evidence, Vectors.of(settings, state["weights"], evidence.graph))

    def with_evidence(self, evidence: Evidence) -> Self:
        vectors = fold_in(self.vectors, evidence.graph, evidence.facts, VectorPredictor)
        return type(self)(evidence, vectors)

    def padded_scores(self, heads: Ids, relation: int, candidates: Ids) -> Floats:
        return self._predictor.padded_scores(heads, np.full(len(heads), relation), candidates)

    def fact_scores(self, heads: Ids, relation: int, tails: Ids) -> Floats:
        return self._predictor.fact_scores(heads, relation, tails)

    def features(self, queries: Queries, candidates: Ids) -> Features:
        features = super().features(queries, candidates)
        if not self.is_lead:
            return features
        cosines = np.zeros((*candidates.shape, len(kernels.COSINES)), np.float32)
        asked = queries.relation, queries.heads, candidates
        kernels.compare(self.evidence.adjacency, self._directions, *asked, cosines)
        return features | named(kernels.COSINES, cosines)

    @cached_property
    def _directions(self) -> kernels.Directions:
        store = self.vectors.store
        squares = np.einsum("ij,ij->i", store.table, store.table).clip(1e-12)
        return kernels.Directions(store.table, store.rows(np.arange(store.count)), squares**-0.5)

    def similarities(self, entity: int, others: Ids) -> Numbers:
        return self.vectors.similarities(entity, others)

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        return self.vectors.export()

    def ranker(self) -> Ranker:
        # On a small graph, compiling the kernel for ranks would take longer than it saves.
        is_small = len(self.graph.entities) < _FEW_ENTITIES
        return Limited(self._predictor, self._predictor.everyone) if is_small else self._predictor
