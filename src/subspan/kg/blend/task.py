"""The reranker as a task for the Trainer."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from subspan.cluster.group import Group
from subspan.compiled.rows import Floats
from subspan.compiled.threads import for_each
from subspan.engine.settings import TrainSettings
from subspan.engine.task import Metrics, Split, Task
from subspan.kg.blend.examples import Examples
from subspan.kg.blend.network import RerankerNetwork
from subspan.kg.blend.reranker import ABSENT, Weights
from subspan.kg.blend.validation import Validation
from subspan.kg.graph.facts import Flags, Ids, Numbers
from subspan.optim.gradients import Gradients
from subspan.runs.settings import Table
from subspan.runs.storage import digest
from subspan.runtime import seeds

BATCH = 192
_SAMPLED = 24  # candidates of a query in one step
_SCORED = 48  # queries at a time, in validation
_RELATION_PENALTY = 10.0  # the precision of a Gaussian prior on what each relation adds


class Batch(NamedTuple):
    """One network's queries in a step, and the seed by which their candidates are sampled."""

    rows: Ids
    seed: int


class RerankerTask(Task):
    """Network k learns from the queries outside part k, and is validated on those within it.

    Each network's gradients are computed on one thread, so the bits do not depend on how many
    threads there are.
    """

    kind = "reranker"
    model: RerankerNetwork

    def __init__(
        self,
        model: RerankerNetwork,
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
        self._lacking = lacking
        self._seed = train.seed
        guesses = examples.features[..., 0].astype(np.float32)
        self._guesses = np.where(examples.candidates >= 0, guesses, ABSENT)
        self._parts = parts = examples.parts()
        self._training_rows = [np.flatnonzero(parts != number) for number in range(model.networks)]

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[list[Batch]]:
        random = np.random.default_rng(seeds.derive(self._seed, "order", epoch))
        steps = self.steps_per_epoch or 0
        orders = [
            np.resize(random.permutation(rows), (steps, BATCH)) for rows in self._training_rows
        ]
        for step in range(start, steps, stride):
            seed = seeds.derive(self._seed, "candidates", epoch, step)
            yield [Batch(order[step], seed + number) for number, order in enumerate(orders)]

    def gradients(self, batch: list[Batch]) -> tuple[float, Gradients]:
        losses = np.empty(len(batch))
        gradients = {name: torch.empty_like(p) for name, p in self.model.named_parameters()}

        def work(number: int) -> None:
            network = self.model.network(number)
            loss = self._loss(network, batch[number])
            losses[number] = loss.item()
            found = torch.autograd.grad(loss, list(network.values()))
            for name, gradient in zip(network, found, strict=True):
                gradients[name][number] = gradient

        for_each(work, range(len(batch)), len(batch))
        return float(losses.mean()), dict(gradients)

    def _forward(
        self, network: Weights, rows: Ids, features: Numbers, counts: Floats
    ) -> tuple[Tensor, Tensor]:
        torch.set_num_threads(1)  # each thread has its own count
        inputs = features, counts, self._examples.relations[rows]
        shares, logits = self.model(network, *map(torch.from_numpy, inputs))
        return shares, logits

    def _sample(self, batch: Batch) -> tuple[Ids, Floats]:
        """Return some of each query's candidates, and the log of how many each represents.

        Most candidates are very unlikely, so this uses priority sampling, by the square root of the
        fixed guess. Held-out answers get the highest priority.
        """
        examples = self._examples
        rows = batch.rows
        sizes = self._guesses[rows] / 2
        sizes = np.where(examples.is_answer[rows], sizes.max(1, keepdims=True) + 2, sizes)
        priorities = sizes + np.random.default_rng(batch.seed).exponential(size=sizes.shape)
        order = np.argsort(-priorities)
        taken = order[:, :_SAMPLED]
        bar = np.take_along_axis(priorities, order[:, _SAMPLED : _SAMPLED + 1], 1)
        counts = bar.max(1, keepdims=True, initial=ABSENT) - np.take_along_axis(sizes, taken, 1)
        is_real = examples.candidates[rows[:, None], taken] >= 0
        return taken, np.where(is_real, counts.clip(0), ABSENT).astype(np.float32)

    def _loss(self, network: Weights, batch: Batch) -> Tensor:
        examples = self._examples
        rows = batch.rows
        taken, logs = self._sample(batch)
        shares, logits = self._forward(network, rows, examples.features[rows[:, None], taken], logs)
        counts = torch.from_numpy(logs)
        is_answer = torch.from_numpy(examples.is_answer[rows[:, None], taken])
        # Each held-out answer is set against the candidates that are not answers.
        competitors = (shares + counts).masked_fill(is_answer, ABSENT).logsumexp(1, keepdim=True)
        ranking = (functional.softplus(competitors - shares) * is_answer * counts.exp()).sum()
        # No fact is known to be false. If a candidate is missing with probability p, then its odds
        # of being one of the held-out facts are p times their number over that of the missing ones.
        ratio = torch.from_numpy(examples.held_out[rows, None] / np.float32(self._lacking))
        held = functional.logsigmoid(logits) + ratio.log()
        weights = torch.from_numpy(examples.weights[rows, None]) * counts.exp()
        likelihood = functional.binary_cross_entropy_with_logits(
            held, is_answer.float(), weights, reduction="sum"
        )
        by_relation = (p for name, p in network.items() if name.startswith("relation"))
        penalty = _RELATION_PENALTY / 2 * sum(p.square().sum() for p in by_relation)
        return (ranking + likelihood) / len(rows) + penalty / len(examples.heads)

    def _logits(self, rows: Ids, asks: Flags) -> Floats:
        """Return each row's mean logits by the networks that `asks` [network, row] marks."""
        examples = self._examples
        counts = np.where(examples.candidates[rows] >= 0, 0, ABSENT).astype(np.float32)
        logits = np.zeros((len(asks), *counts.shape), np.float32)

        @torch.no_grad()
        def work(number: int) -> None:
            network = self.model.network(number)
            places = np.flatnonzero(asks[number])
            for some in np.split(places, range(_SCORED, len(places), _SCORED)):
                features = examples.features[rows[some]]
                logits[number, some] = self._forward(network, rows[some], features, counts[some])[1]

        for_each(work, range(len(asks)), len(asks))
        mean: Floats = counts + logits.sum(0) / asks.sum(0, np.float32)[:, None]
        return mean

    def _sync_logits(self, rows: Ids, asks: Flags) -> Floats:
        mine = self.group.part(len(rows))
        return self.group.concatenate(self._logits(rows[mine], asks[:, mine]))

    def out_of_fold(self, rows: Ids) -> Floats:
        """Return the logits of some examples, each by the network that did not train on it."""
        return self._sync_logits(rows, self._parts[rows] == np.arange(self.model.networks)[:, None])

    def together(self, rows: Ids) -> Floats:
        """Return the logits of some examples by all the networks, as the reranker answers."""
        return self._sync_logits(rows, np.ones((self.model.networks, len(rows)), np.bool_))

    def evaluate(self, split: Split) -> Metrics:
        if split != "valid":
            return {}
        return self._validation.metrics(self.out_of_fold(self._validation.rows))  # sync

    def fingerprint(self) -> Table:
        return {"examples": digest(self._examples._asdict())[:16]}
