"""A small neural classifier in NumPy, for a fit of a second or two that must not import torch."""

from typing import NamedTuple, Self

import numpy as np

from subspan.kg.graph.facts import Ids, Numbers

_NETWORKS = 4
_WIDTH = 32
_BATCH = 256
_STEPS = 800
_RATE = 0.006
_DECAY = 0.3


class Classifier(NamedTuple):
    """The mean of a few networks with one hidden layer. Each array has the network first."""

    mean: Numbers
    scale: Numbers
    weights: list[Numbers]

    @classmethod
    def fit(cls, inputs: Numbers, labels: Ids, counts: Numbers, classes: int) -> Self:
        """Minimize the cross-entropy by AdamW. Each example counts `counts` times."""
        random = np.random.default_rng(0)
        mean, scale = inputs.mean(0), inputs.std(0) + 0.05
        inputs = _with_one((inputs - mean) / scale)
        shapes = (inputs.shape[1], _WIDTH), (_WIDTH + 1, classes)
        weights: list[Numbers] = [
            random.normal(0, rows**-0.5, (_NETWORKS, rows, width)).astype(np.float32)
            for rows, width in shapes
        ]
        moments = [np.zeros((2, *each.shape), np.float32) for each in weights]
        batches = random.choice(len(labels), (_STEPS, _NETWORKS, _BATCH), p=counts / counts.sum())
        targets = np.eye(classes, dtype=np.float32)
        for step, rows in enumerate(batches, 1):
            rate = _RATE * (1 - step / _STEPS)
            found = gradients(weights, inputs[rows], targets[labels[rows]])
            for weight, gradient, (first, second) in zip(weights, found, moments, strict=True):
                first += 0.1 * (gradient - first)
                second += 0.01 * (gradient**2 - second)
                direction = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)
                weight -= rate * direction
                weight[:, :-1] *= 1 - rate * _DECAY
        return cls(mean, scale, weights)

    def logits(self, inputs: Numbers) -> Numbers:
        """Return the logits [example, class]."""
        blocks = np.array_split(inputs, len(inputs) // 2**16 + 1)
        scaled = (_with_one((block - self.mean) / self.scale) for block in blocks)
        return np.vstack([_forward(self.weights, block)[1].mean(0) for block in scaled])


def gradients(weights: list[Numbers], inputs: Numbers, targets: Numbers) -> list[Numbers]:
    """Return the gradient of each network's mean cross-entropy on its own batch."""
    hidden, logits = _forward(weights, inputs)
    chances = np.exp(logits - logits.max(-1, keepdims=True))
    errors = (chances / chances.sum(-1, keepdims=True) - targets) / inputs.shape[1]
    back = (errors @ weights[1].mT * (hidden > 0))[..., :-1]
    return [inputs.mT @ back, hidden.mT @ errors]


def _forward(weights: list[Numbers], inputs: Numbers) -> tuple[Numbers, Numbers]:
    hidden = _with_one(np.maximum(inputs @ weights[0], 0))
    return hidden, hidden @ weights[1]


def _with_one(inputs: Numbers) -> Numbers:
    """Append the constant input of the bias."""
    return np.concatenate([inputs, np.ones_like(inputs[..., :1])], -1)
