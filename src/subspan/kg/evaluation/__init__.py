"""Ranking: scoring every entity for a query, and the figures that come of it."""

from subspan.kg.evaluation.compiled import CompiledRanker
from subspan.kg.evaluation.on_device import TorchRanker
from subspan.kg.evaluation.ranker import Ranker
from subspan.kg.graph.graph import Graph
from subspan.kg.models.compiled import uses_kernels
from subspan.kg.models.model import Model


def ranker_for(model: Model, graph: Graph) -> Ranker:
    """Return the ranker that suits the model's device."""
    return CompiledRanker(model, graph) if uses_kernels(model) else TorchRanker(model, graph)
