"""The member that compares entities by their declared types."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from subspan.kg.graph.graph import Graph
from subspan.kg.members.member import Training
from subspan.kg.members.similarity.member import SimilarityMember
from subspan.kg.members.similarity.spaces import BagSpace


class TypeMember(SimilarityMember[BagSpace]):
    """Proposes the answers of entities that have similar types."""

    name = "types"
    subject = "Pairs of types"
    compared = "its types"
    proposes_similar = False

    @classmethod
    def initial_state(cls, training: Training) -> Mapping[str, Any] | None:
        return {} if training.graph.attributes.types.height else None

    @classmethod
    def index_of(cls, graph: Graph, state: Mapping[str, Any]) -> BagSpace:
        return type_space(graph)

    @property
    def space(self) -> BagSpace:
        return self.index


def type_space(graph: Graph) -> BagSpace:
    """Return each entity's types as a vector, in which a rare type weighs more."""
    # Types that are facts are left out. They are evidence already, and may be held out.
    declared = graph.with_splits(graph.train.sample(0)).declared
    rarity = np.log((declared.is_typed.sum() + 1) / declared.sizes, dtype=np.float32)
    shape = len(graph.entities), len(declared.sizes)
    return BagSpace(declared.entities, declared.types, rarity[declared.types], shape)
