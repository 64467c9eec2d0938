"""Unlearn retracted facts. If they were only removed, the embeddings would still suggest them."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from subspan.engine.settings import TrainSettings
from subspan.kg.graph.facts import Facts
from subspan.kg.members.embeddings.model import Model
from subspan.optim.gradients import Gradients
from subspan.optim.updater import take_gradients
from subspan.runtime import seeds

_FACTS_PER_STEP = 256
_NEGATIVES = 32
# Relative to a training fact. More lowers a fact further, but harms its entities' other facts.
_WEIGHT = 0.3


class RetractionBatch(NamedTuple):
    """The ids of one step."""

    facts: Facts
    negatives: Tensor  # [facts, negatives]


class Retraction:
    """Lowers the score of each retracted fact and its inverse, until a random entity beats it."""

    def __init__(self, model: Model, retracted: Facts, train: TrainSettings) -> None:
        self._model = model
        self._train = train
        self._device = device = model.entities.device
        self._facts = retracted.with_inverses().converted(lambda a: torch.tensor(a, device=device))
        self.steps_per_epoch = -(-len(self._facts) // _FACTS_PER_STEP)

    def batches(self, epoch: int, start: int) -> Iterator[RetractionBatch]:
        """Yield the steps of an epoch, from number `start`."""
        seed = self._train.seed
        for step in range(start, self.steps_per_epoch):
            facts = self._facts[step :: self.steps_per_epoch]
            random = seeds.generator(seed, "forgetting", epoch, step, device=self._device)
            shape = len(facts), _NEGATIVES
            negatives = torch.randint(facts.entities, shape, generator=random, device=self._device)
            yield RetractionBatch(facts, negatives)

    def gradients(self, batch: RetractionBatch) -> tuple[float, Gradients]:
        """Differentiate the scores of facts that still beat all negatives. Only entities move."""
        model = self._model
        head, relation, tail = batch.facts[:, None].ids()
        query = model.query(model.entity_points(head, relation), model.relation_points(relation))
        scores = model.metric(query, model.entity_points(tail, relation))[:, 0, 0]
        with torch.no_grad():
            negatives = model.metric(query, model.entity_points(batch.negatives, relation))[:, 0]
        loss = _WEIGHT * (scores * (scores > negatives.amax(1))).sum() / self._train.batch_size
        loss.backward(inputs=[model.entities])
        return loss.item(), take_gradients({"entities": model.entities})
