"""Graph completion as a task for the Trainer."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch

from subspan.cluster.group import Group
from subspan.engine.settings import RunSettings
from subspan.engine.task import Metrics, Split, Task
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor.kernels import Ranks
from subspan.kg.predictor.metrics import baseline_ranks, summarize
from subspan.kg.predictor.ranks import filtered_ranks
from subspan.kg.vectors.autograd import AutogradGradients
from subspan.kg.vectors.device import TorchPredictor
from subspan.kg.vectors.gradients import CompiledGradients
from subspan.kg.vectors.model import Model, new_model
from subspan.kg.vectors.predictor import VectorPredictor
from subspan.kg.vectors.sampling import Batch, Sampler, Selection
from subspan.kg.vectors.settings import GraphSettings
from subspan.optim.gradients import Gradients
from subspan.outer.objective import Sample
from subspan.runs.settings import Table
from subspan.runtime import progress, seeds
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress, Progress


class GraphRunSettings(RunSettings):
    """The whole configuration of a graph run."""

    task: GraphSettings = GraphSettings()


class GraphTask(Task):
    """Learns to rank the tails of facts and of their inverses."""

    kind = "kg"
    metric = "mrr"
    model: Model
    extras: Table = {}
    """What to add to the result."""

    def __init__(
        self,
        graph: Graph,
        settings: GraphRunSettings,
        device: torch.device,
        group: Group | None = None,
        on_progress: OnProgress | None = None,
        selection: Selection | None = None,
    ) -> None:
        self.graph = graph
        self.group = group or Group()
        self._on_progress = on_progress
        progress.announce("Preparing the model")
        self.model = new_model(settings.task, graph)
        self.model.initialize(seeds.generator(settings.train.seed, "weights"))
        self.model.to(device)
        self._sampler = Sampler(graph, settings.task, settings.train, device, selection)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self._gradients: Callable[[Batch], tuple[float, Gradients]]
        if settings.task.kernels and device.type == "cpu":
            self.predictor = VectorPredictor(self.model.vectors(), graph)
            self._gradients = CompiledGradients(self.predictor.vectors, graph, self._sampler)
        else:
            self.predictor = TorchPredictor(self.model, graph)
            self._gradients = self._autograd
        size = settings.task.valid_facts
        self._ranked = {
            "train": graph.train.sample(math.ceil(size / 8)),
            "valid": graph.valid.sample(size),
            "test": graph.test,
        }
        stoppers = settings.stop, *settings.stop.also
        self._classifies = any(stopper.metric == "accuracy" for stopper in stoppers)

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

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        return self._gradients(batch)

    def evaluate(self, split: Split) -> Metrics:
        try:
            metrics = summarize(self._ranks(split))  # sync
            if split == "valid" and metrics and self._classifies:
                calibrated = self.predictor.calibrated(self._ranked["valid"])
                metrics["accuracy"] = calibrated.calibration.accuracy
        except Divergence:
            raise Divergence("scores are no longer finite") from None
        return metrics

    def _ranks(self, split: Split) -> Ranks:
        facts = self._ranked[split].with_inverses()
        on_progress = self._on_progress if split == "test" else _validating
        return filtered_ranks(self.predictor, facts, on_progress, self.group)  # sync

    def calibration(self) -> Table:
        facts = self.graph.valid or self.graph.train
        return vars(self.predictor.calibrated(facts, None, self._on_progress).calibration)

    def summary(self) -> Table:
        return self.extras

    def baseline(self) -> Metrics:
        return summarize(baseline_ranks(self.graph, self._ranked["test"].with_inverses()))

    def fingerprint(self) -> Table:
        return self.graph.fingerprint()

    def data(self) -> Table:
        return self.graph.to_state()


def _validating(done: Progress) -> None:
    progress.announce("Validating", done.done, done.total)


class SideTask(GraphTask):
    """A run that only serves another, as a trial or a fold does. It is not tested or calibrated."""

    def evaluate(self, split: Split) -> Metrics:
        return {} if split == "test" else super().evaluate(split)

    def baseline(self) -> Metrics:
        return {}

    def calibration(self) -> Table:
        return {}
