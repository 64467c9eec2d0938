"""Training embeddings, as a task for the Trainer."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch

from subspan.cluster.group import Group
from subspan.engine.task import Loss
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.autograd import AutogradGradients
from subspan.kg.members.embeddings.evaluation import EvaluatedTask, GraphRunSettings
from subspan.kg.members.embeddings.gpu.choose import device_predictor, triton_step
from subspan.kg.members.embeddings.gradients import CompiledGradients
from subspan.kg.members.embeddings.model import new_model
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.sampling import Batch, Sampler, Selection
from subspan.optim.gradients import Gradients
from subspan.optim.rule import RowKernel
from subspan.optim.updater import Updater, use_row_kernel
from subspan.outer.objective import Sample
from subspan.runs.folder import RunFolder
from subspan.runtime import progress, seeds
from subspan.runtime.progress import OnProgress


class GraphTask(EvaluatedTask):
    """Learns to rank the tails of facts and of their inverses, with the whole model in memory."""

    def __init__(
        self,
        graph: Graph,
        settings: GraphRunSettings,
        device: torch.device,
        group: Group | None = None,
        on_progress: OnProgress | None = None,
        selection: Selection | None = None,
    ) -> None:
        super().__init__(graph, settings, group, on_progress)
        progress.announce("Preparing the model")
        self.model = new_model(settings.task, graph)
        self.model.initialize(seeds.generator(settings.train.seed, "weights"))
        self.model.to(device)
        self._sampler = Sampler(graph, settings.task, settings.train, device, selection)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self._gradients: Callable[[Batch], tuple[Loss, Gradients]]
        self._row_kernel: RowKernel | None = None
        if settings.task.kernels and device.type == "cpu":
            self.predictor = VectorPredictor(self.model.vectors(), graph)
            self._gradients = CompiledGradients(self.predictor.vectors, graph, self._sampler)
        else:
            self.predictor = device_predictor(self.model, graph)
            step = triton_step(self.model, graph, self._sampler, settings.optimizer)
            self._gradients, self._row_kernel = step or (self._autograd, None)

    def connect(self, updater: Updater, folder: RunFolder) -> None:
        if self._row_kernel:
            use_row_kernel(updater, self._row_kernel)

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Batch]:
        return itertools.islice(self._sampler.batches(epoch, start), 0, None, stride)

    def samples(self, number: int, size: int) -> tuple[Sample, Sample]:
        searched, unseen = (
            [partial(self._autograd.probe, batch) for batch in batches]
            for batches in self._sampler.samples(number, size, self.group)
        )
        return searched, unseen

    @cached_property
    def _autograd(self) -> AutogradGradients:
        return AutogradGradients(self.model, self.graph)

    def gradients(self, batch: Batch) -> tuple[Loss, Gradients]:
        return self._gradients(batch)
