"""Ranking: scoring every entity for a query, and the figures that come of it."""

from subspan.kg.evaluation.ranks import Ranker
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors.device import TorchRanker
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.predictor import CompiledRanker
from subspan.kg.vectors.specs import uses_kernels


def ranker_for(model: Model, graph: Graph) -> Ranker:
    """Return the ranker that suits the model's device."""
    return CompiledRanker(model, graph) if uses_kernels(model) else TorchRanker(model, graph)
