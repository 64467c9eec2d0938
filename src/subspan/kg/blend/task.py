"""The reranker as a task for the Trainer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from subspan.cluster.group import Group
from subspan.compiled.rows import Floats, aligned_zeros
from subspan.compiled.threads import for_each
from subspan.engine.settings import TrainSettings
from subspan.engine.task import Metrics, Split, Task
from subspan.kg.blend.examples import Examples
from subspan.kg.blend.gradients import Data, add_gradients, new_work
from subspan.kg.blend.network import ABSENT, Network, shapes
from subspan.kg.blend.reranker import Reranker, Weights
from subspan.kg.blend.validation import Validation
from subspan.kg.graph.facts import Ids, evenly
from subspan.optim.gradients import Gradients
from subspan.runs.settings import Table
from subspan.runs.storage import digest
from subspan.runtime import seeds

BATCH = 192
_SCORED = 128  # queries at a time, in validation
_RELATION_PENALTY = 10.0  # the precision of a Gaussian prior on what each relation adds
_MOST_RELATIONS = 512  # that have weights of their own
_NOISE = 2**16  # random numbers, from which each query takes a run
_DRAWN = "first", "second", "query_first"  # the rest start at zero, which gives the fixed guess


class Batch(NamedTuple):
    """The queries [network, query] of a step, and the draws that sample their candidates."""

    rows: Ids
    draws: Ids


class RerankerModel(nn.Module):
    """All parameters of a network in one row, so that the optimizer takes one quick step."""

    def __init__(self, examples: Examples, relations: int, count: int, width: int, seed: int):
        super().__init__()
        some = evenly(np.arange(len(examples.heads)), 2000)
        sample = examples.features[some][examples.candidates[some] >= 0]
        if not len(sample):  # every possible fact is in the graph
            sample = np.zeros((1, sample.shape[1]), sample.dtype)
        scale, mean = torch.std_mean(torch.from_numpy(sample).float(), 0, correction=0)
        self.mean: Floats = mean.numpy()
        self.scale: Floats = scale.numpy().clip(0.1)

        # The relations with the fewest examples share a last row.
        frequencies = np.bincount(examples.relations, minlength=relations)
        self.row_of = np.argsort(np.argsort(-frequencies, kind="stable")).clip(max=_MOST_RELATIONS)
        self._shapes = shapes(len(mean), min(relations, _MOST_RELATIONS + 1), width)
        sizes = [-(-math.prod(shape) // 16) * 16 for shape in self._shapes.values()]
        self._starts = np.cumsum([0, *sizes]).tolist()
        self.first_of_relations = self._starts[list(self._shapes).index("relation_bias")]
        values = aligned_zeros(count, self._starts[-1])
        self.values = nn.Parameter(torch.from_numpy(values))
        random = np.random.default_rng(seeds.derive(seed, "reranker"))
        for network in self.networks(values):
            for layer in (getattr(network, name) for name in _DRAWN):
                layer[:] = random.normal(0, len(layer) ** -0.5, layer.shape)

    def networks(self, values: Floats) -> list[Network]:
        """Return views of the parameters, or of their gradients, for each network."""
        places = list(zip(self._starts, self._shapes.values(), strict=False))
        return [
            Network(*(row[start:][: math.prod(shape)].reshape(shape) for start, shape in places))
            for row in values
        ]

    def weights(self) -> Weights:
        """Return the arrays that `Reranker` takes."""
        weights = {"mean": self.mean, "scale": self.scale}
        networks = self.networks(self.values.detach().numpy())
        for name, *each in zip(Network._fields, *networks, strict=True):
            is_own = name.startswith("relation")
            weights[name] = np.stack([part[self.row_of] if is_own else part for part in each])
        return weights


class RerankerTask(Task):
    """Network k learns from the queries outside part k, and is validated on those within it.

    Each network's gradients are computed on one thread, so the bits do not depend on how many
    threads there are.
    """

    kind = "reranker"
    model: RerankerModel

    def __init__(
        self,
        model: RerankerModel,
        examples: Examples,
        validation: Validation,
        lacking: float,
        train: TrainSettings,
        group: Group,
    ) -> None:
        """The logits will be right for a graph that lacks `lacking` facts."""
        self.model = model
        self.group = group
        self.steps_per_epoch = train.batches
        self._examples = examples
        self._validation = validation
        self._seed = train.seed
        width = examples.candidates.shape[1]
        random = np.random.default_rng(seeds.derive(train.seed, "candidates"))
        self._data = Data(
            examples.features.view(np.uint16),
            _priorities(examples),
            examples.is_answer,
            model.row_of[examples.relations],
            examples.weights,
            examples.held_out / np.float32(lacking),
            model.mean,
            np.reciprocal(model.scale),
            random.standard_exponential(_NOISE + width, np.float32),
        )
        self._values = model.values.detach().numpy()
        self._gradients = aligned_zeros(*self._values.shape)
        self._networks = model.networks(self._values)
        self._outs = model.networks(self._gradients)
        self._work = [new_work(network, width) for network in self._networks]
        self._parts = parts = examples.parts()
        self._training_rows = [np.flatnonzero(parts != k) for k in range(len(self._networks))]

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Batch]:
        random = np.random.default_rng(seeds.derive(self._seed, "order", epoch))
        shape = self.steps_per_epoch or 0, BATCH
        orders = np.stack(
            [np.resize(random.permutation(each), shape) for each in self._training_rows], 1
        )
        draws = random.integers(_NOISE, size=orders.shape)
        return map(Batch, orders[start::stride], draws[start::stride])

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        losses = np.empty(len(self._networks))
        own = slice(self.model.first_of_relations, None)
        penalty = _RELATION_PENALTY / len(self._parts)

        def work(k: int) -> None:
            gradients = self._gradients[k]
            gradients[:] = 0
            asked = self._data, batch.rows[k], batch.draws[k]
            losses[k] = add_gradients(self._networks[k], *asked, self._work[k], self._outs[k])
            gradients /= BATCH
            gradients[own] += penalty * self._values[k, own]

        for_each(work, range(len(losses)), len(losses))
        return float(losses.mean()) / BATCH, {"values": torch.from_numpy(self._gradients)}

    def logits(self, rows: Ids, is_out_of_fold: bool) -> Floats:
        """Return the logits of some examples. This is a collective call.

        Each is by the network that did not train on it, or else by all, as the reranker answers.
        """
        examples = self._examples
        reranker = Reranker([], self.model.weights())
        rows = rows[self.group.part(len(rows))]
        logits = np.empty((len(rows), examples.candidates.shape[1]), np.float32)
        parts = self._parts[rows] * is_out_of_fold

        def work(places: Ids) -> None:
            some = rows[places]
            features = torch.from_numpy(examples.features[some]).float().numpy()  # NumPy is slow
            only = int(parts[places[0]]) if is_out_of_fold else None
            is_real = examples.candidates[some] >= 0
            logits[places] = reranker.logits(features, is_real, examples.relations[some], only)

        groups = (np.flatnonzero(parts == part) for part in np.unique(parts))
        blocks = [each[i : i + _SCORED] for each in groups for i in range(0, len(each), _SCORED)]
        for_each(work, blocks, len(blocks))
        return self.group.concatenate(logits)  # sync

    def evaluate(self, split: Split) -> Metrics:
        if split != "valid":
            return {}
        return self._validation.metrics(self.logits(self._validation.rows, True))  # sync

    def fingerprint(self) -> Table:
        # A sample of the features is enough, and hashing them all is slow.
        examples = self._examples._replace(features=self._examples.features[::16].copy())
        return {"examples": digest(examples._asdict())[:16]}


def _priorities(examples: Examples) -> Floats:
    """A candidate is sampled by the square root of its fixed guess. Held-out answers come first."""
    is_real = examples.candidates >= 0
    halves = np.where(is_real, examples.features[..., 0].astype(np.float32) / 2, ABSENT)
    return np.where(examples.is_answer, halves.max(1, keepdims=True) + 2, halves)
