"""The reranker: the mean of a few small networks over a candidate's features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from subspan.compiled.rows import Floats, aligned_zeros
from subspan.kg.blend.network import ABSENT, Network, add_logits, new_layers, shapes
from subspan.kg.graph.facts import Flags, Ids
from subspan.runs.settings import Table

Weights = Mapping[str, Any]
"""The inputs' `mean` and `scale`, and each field of `Network`, stacked for all networks."""


class Reranker:
    """Turns the features of a query's candidates into logits."""

    def __init__(self, features: Sequence[str], weights: Weights) -> None:
        """`features` are the names of its inputs, in order. The first is the fixed guess."""
        self.features = features
        self.weights = weights
        self._mean = np.array(weights["mean"], np.float32)
        self._factor = np.reciprocal(np.array(weights["scale"], np.float32))
        count, relations, width = weights["relation_bias"].shape
        sizes = shapes(len(self._mean), relations, width)
        self.networks = [
            Network(*(_padded(weights[name][number], shape) for name, shape in sizes.items()))
            for number in range(count)
        ]

    def to_state(self) -> Table:
        """Return the arguments that make this reranker."""
        return {"features": self.features, "weights": self.weights}

    def logits(
        self, features: Floats, is_real: Flags, relations: Ids | int, only: int | None = None
    ) -> Floats:
        """Return the logit [query, candidate] that a candidate is a missing answer.

        It is the mean of all networks, unless `only` names one.
        """
        networks = self.networks if only is None else [self.networks[only]]
        counts = np.where(is_real, 0, ABSENT).astype(np.float32)
        asked = np.full(len(counts), relations), features, counts
        layers = new_layers(networks[0], counts.shape[1])
        total = np.zeros(counts.shape, np.float32)
        for network in networks:
            add_logits(network, self._mean, self._factor, *asked, layers, total)
        return total / np.float32(len(networks)) + counts


def fixed_weights(features: int, relations: int) -> Weights:
    """Return the weights of a reranker that has learned nothing, and gives the fixed guess."""
    sizes = shapes(features, relations, 2)
    weights = {name: np.zeros((1, *shape), np.float32) for name, shape in sizes.items()}
    return weights | {"mean": np.zeros(features), "scale": np.ones(features)}


def _padded(values: Floats, shape: tuple[int, ...]) -> Floats:
    """A stored layer may have any width. Units whose weights are zero change nothing."""
    padded = aligned_zeros(*shape)
    padded[tuple(map(slice, values.shape))] = values
    return padded
