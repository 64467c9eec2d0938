"""Unlearn retracted facts. Merely leaving one out would leave it in the vectors, and it would top the missing facts."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from subspan.engine.settings import TrainSettings
from subspan.kg.graph.graph import Graph, Ids, unpack
from subspan.kg.vectors.model import Model
from subspan.optim.gradients import Gradients
from subspan.optim.updater import take_gradients
from subspan.runtime import seeds

_FACTS_PER_STEP = 256
_RIVALS = 32
_WEIGHT = (
    0.3  # of a training fact's. More sinks a fact further, at the cost of its entities' other facts
)


class Retractions(NamedTuple):
    """The ids of one step."""

    keys: Tensor
    rivals: Tensor  # [facts, rivals]


class Forgetting:
    """Lowers each retracted fact, from both ends, until it no longer stands out among random entities."""

    def __init__(self, model: Model, graph: Graph, retracted: Ids, train: TrainSettings) -> None:
        self._model = model
        self._train = train
        self._keys = torch.from_numpy(graph.with_inverses(retracted)).to(model.entities.device)
        self.steps_per_epoch = -(-len(self._keys) // _FACTS_PER_STEP)

    def batches(self, epoch: int, start: int) -> Iterator[Retractions]:
        """Yield the steps of an epoch, from number `start`."""
        for step in range(start, self.steps_per_epoch):
            keys = self._keys[step :: self.steps_per_epoch]
            size = len(self._model.entities)
            random = seeds.generator(
                self._train.seed, "forgetting", epoch, step, device=keys.device
            )
            yield Retractions(
                keys,
                torch.randint(size, (len(keys), _RIVALS), generator=random, device=keys.device),
            )

    def gradients(self, batch: Retractions) -> tuple[float, Gradients]:
        """Differentiate the scores of the facts that still beat all their rivals. Only entities move."""
        model = self._model
        head, relation, tail = (ids[:, None] for ids in unpack(batch.keys, len(model.entities)))
        query = model.query(model.entity_points(head, relation), model.relation_points(relation))
        own = model.metric(query, model.entity_points(tail, relation))[:, 0, 0]
        with torch.no_grad():
            rivals = model.metric(query, model.entity_points(batch.rivals, relation))[:, 0]
        loss = _WEIGHT * (own * (own > rivals.amax(1))).sum() / self._train.batch_size
        loss.backward(inputs=[model.entities])
        return loss.item(), take_gradients({"entities": model.entities})
