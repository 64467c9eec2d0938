"""The reranker as it answers, in NumPy. `network.py` explains it, and learns it in torch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.matrices import product
from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Flags

ABSENT = -1e4
"""The score of an empty place."""
CLIP = 8
"""A feature is clipped to this many standard deviations from its mean."""
Weights = Mapping[str, Any]


class Reranker(NamedTuple):
    """The mean of a few small networks over a candidate's features."""

    features: Sequence[str]
    """The names of its inputs, in order. The first is the fixed guess."""
    weights: Weights
    """The inputs' `mean` and `scale`, and each parameter with a first axis for the networks."""

    def logits(self, features: Floats, is_real: Flags, relation: int) -> Floats:
        """Return the logit [query, candidate] that a candidate is a missing answer."""
        weights = self.weights
        inputs = ((features - weights["mean"]) / weights["scale"]).clip(-CLIP, CLIP)
        guess = np.where(is_real, features[..., 0], ABSENT)
        total: Floats = np.zeros_like(guess)
        networks = len(weights["first"])
        for number in range(networks):
            network = {name: weights[name][number] for name in weights.keys() - {"mean", "scale"}}
            total += _one_network(network, inputs, guess, relation)
        total /= networks
        return total


def _one_network(network: Weights, inputs: Floats, guess: Floats, relation: int) -> Floats:
    guess_total = _log_total(guess)
    hidden = product(inputs, network["first"])
    hidden += network["first_bias"] + network["relation_bias"][relation]
    np.maximum(hidden, 0, out=hidden)
    context = product(_pooled(hidden, guess - guess_total), network["context"])
    hidden = product(hidden, network["second"])
    hidden += (context + network["second_bias"])[:, None]
    np.maximum(hidden, 0, out=hidden)
    linear = network["linear"] + network["relation_linear"][relation]
    scores = guess + np.einsum("qch,h->qc", hidden, network["last"])
    scores += np.einsum("qcf,f->qc", inputs, linear)

    shares = scores - _log_total(scores)
    entropy = -(np.exp(shares) * shares).sum(1, keepdims=True)
    summary = np.hstack([_pooled(inputs, shares), entropy])
    hidden = product(summary, network["query_first"]) + network["query_bias"]
    hidden = np.maximum(hidden + network["relation_query_bias"][relation], 0)
    offset, slope = (product(hidden, network["query_last"]) + network["query_last_bias"]).T
    logits: Floats = shares * np.exp(np.tanh(slope))[:, None] + guess_total + offset[:, None]
    return logits


def _log_total(scores: Floats) -> Floats:
    top = scores.max(1, keepdims=True)
    total: Floats = top + np.log(np.exp(scores - top).sum(1, keepdims=True))
    return total


def _pooled(values: Floats, log_shares: Floats) -> Floats:
    pooled: Floats = np.einsum("qc,qcf->qf", np.exp(log_shares), values)
    return pooled
