"""Graph completion as a task for the Trainer."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch

from subspan.cluster.group import Group
from subspan.engine.task import Metrics, Split, Task
from subspan.kg.evaluation import ranker_for
from subspan.kg.evaluation.metrics import baseline_ranks, summarize
from subspan.kg.evaluation.ranks import FILTERED
from subspan.kg.graph.graph import Graph, evenly
from subspan.kg.vectors.autograd import AutogradGradients
from subspan.kg.vectors.calibration import Calibration
from subspan.kg.vectors.definitions import BY_NAME
from subspan.kg.vectors.gradients import CompiledGradients
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.sampling import Batch, Sampler, Selection
from subspan.kg.vectors.settings import GraphRunSettings
from subspan.kg.vectors.specs import uses_kernels
from subspan.optim.gradients import Gradients
from subspan.outer.objective import Sample
from subspan.runs.settings import Table
from subspan.runtime import seeds
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress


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
        self.model = BY_NAME[settings.task.model](
            settings.task, len(graph.entities), len(graph.relations)
        )
        self.model.initialize(seeds.generator(settings.train.seed, "weights"))
        self.model.to(device)
        projects = self.model.projections is not None
        self._sampler = Sampler(graph, settings.task, settings.train, projects, device, selection)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self._gradients: Callable[[Batch], tuple[float, Gradients]] = (
            CompiledGradients(self.model, graph, self._sampler)
            if uses_kernels(self.model)
            else self._definition
        )
        self._ranker = ranker_for(self.model, graph)
        size = settings.task.valid_facts
        valid = evenly(graph.valid, size)
        watched = {stop.metric for stop in (settings.stop, *settings.stop.also)}
        self._classified = valid if "accuracy" in watched else valid[:0]
        self._facts = {
            "train": graph.with_inverses(evenly(graph.train, math.ceil(size / 8))),
            "valid": graph.with_inverses(valid),
            "test": graph.with_inverses(graph.test),
        }

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Batch]:
        return itertools.islice(self._sampler.batches(epoch, start), 0, None, stride)

    def samples(self, number: int, size: int) -> tuple[Sample, Sample]:
        parts = self._sampler.samples(number, size, self.group)
        searched, unseen = (
            [partial(self._definition.probe, batch) for batch in part] for part in parts
        )
        return searched, unseen

    @cached_property
    def _definition(self) -> AutogradGradients:
        return AutogradGradients(self.model, self.graph)

    def gradients(self, batch: Batch) -> tuple[float, Gradients]:
        return self._gradients(batch)

    def evaluate(self, split: Split) -> Metrics:
        try:
            ranks = self._ranker.ranks(
                self._facts[split], self._on_progress if split == "test" else None, self.group
            )
            metrics = summarize(ranks[:, FILTERED])
            if split == "valid" and len(self._classified):
                metrics["accuracy"] = Calibration(self._ranker, self._classified).accuracy
        except Divergence:
            raise Divergence("scores are no longer finite") from None
        return metrics

    def summary(self) -> Table:
        return self.extras

    def baseline(self) -> Metrics:
        return summarize(baseline_ranks(self.graph, self._facts["test"]))

    def fingerprint(self) -> Table:
        return self.graph.fingerprint()

    def data(self) -> Table:
        return self.graph.to_state()
