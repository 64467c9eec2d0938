"""The base of the members that read one kind of attribute: text, types or numbers."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

import numpy as np

from subspan.kg.graph.facts import Facts, groups
from subspan.kg.graph.graph import Graph
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Member, Queries, Training

log = logging.getLogger(__name__)
Index = TypeVar("Index")
_TESTED_FACTS = 2000
_SIGNIFICANT = 4  # standard errors


class AttributeMember(Member, Generic[Index]):
    """Joins a blend only if its attribute says which entities are linked.

    Its `index` of the attribute does not depend on the facts, so all folds share it.
    """

    subject: str
    """The attribute, as the subject of a sentence."""
    pair_features: tuple[str, ...]
    """The features that depend on the head and the candidate together."""

    def __init__(self, evidence: Evidence, index: Index) -> None:
        super().__init__(evidence)
        self.index = index

    @classmethod
    @abstractmethod
    def initial_state(cls, training: Training) -> Mapping[str, Any] | None:
        """Return the member's state, or None if the graph lacks its attribute."""

    @classmethod
    @abstractmethod
    def index_of(cls, graph: Graph, state: Mapping[str, Any]) -> Index:
        """Prepare the attribute for look-ups."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any], evidence: Evidence) -> Self:
        return cls(evidence, cls.index_of(evidence.graph, state))

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        state = cls.initial_state(training)
        if state is None:
            return []
        member = cls.from_state(state, evidence)
        # Features that are only noise would cost the reranker some accuracy.
        if member._significance(training.graph) < _SIGNIFICANT:
            log.info("%s do not tell which entities are linked, and are not used.", cls.subject)
            return []
        return [member]

    def refit(self, evidence: Evidence, training: Training) -> Self:
        return self.with_evidence(evidence)

    def with_evidence(self, evidence: Evidence) -> Self:
        graph = evidence.graph
        if graph.entities is self.graph.entities and graph.attributes is self.graph.attributes:
            return type(self)(evidence, self.index)
        return self.from_state(self.state_for(graph), evidence)

    def state_for(self, graph: Graph) -> Mapping[str, Any]:
        """Return the member's state for a graph with other entities or attributes."""
        return self.to_state()

    def _significance(self, graph: Graph) -> float:
        """Test the member on validation facts, and on some training facts if those are few."""
        lacking = max(_TESTED_FACTS - len(graph.valid), 0)
        more = graph.train.sample(min(lacking, len(graph.train) // 4))
        member = self
        if more:
            rest = graph.with_splits(graph.train.without(more))
            member = self.with_evidence(Evidence(rest, self.evidence.settings))
        return member._z_score((graph.valid.sample(_TESTED_FACTS) + more).index())

    def _z_score(self, facts: Facts) -> float:
        """Return by how many standard errors the best feature favours facts over shuffled ones.

        Tails are shuffled within a relation, so whatever depends on one end alone cancels out.
        """
        random = np.random.default_rng(0)
        heads, relations, tails = facts.ids()
        gains = [np.zeros((1, len(self.pair_features)))]
        for relation, rows in groups(relations).items():
            pairs = np.stack([tails[rows], random.permutation(tails[rows])], 1)
            features = self.features(Queries(heads[rows], relation), pairs)
            values = np.stack([features[name] for name in self.pair_features], -1)
            is_fair = (pairs != heads[rows, None]).all(1)
            is_fair &= ~self.graph.train.holds(facts.like(heads[rows], relation, pairs[:, 1]))
            gains.append((values[:, 0] - values[:, 1])[is_fair])
        gain = np.concatenate(gains)
        return float(np.max(gain.sum(0) / np.sqrt(np.square(gain).sum(0) + 1e-12)))
