"""An update as a task for the Trainer."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from subspan.cluster.group import Group
from subspan.engine.task import Loss, Metrics, Split
from subspan.kg.graph.change import Change
from subspan.kg.members.embeddings.evaluation import UpdateRunSettings
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.task import GraphTask
from subspan.kg.members.embeddings.update.replay import replay
from subspan.kg.members.embeddings.update.retraction import Retraction, RetractionBatch
from subspan.kg.members.embeddings.update.warm_start import WarmStart
from subspan.kg.ranking.comparison import compare
from subspan.kg.ranking.metrics import summarize
from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table
from subspan.runs.storage import digest, digest_of
from subspan.runtime import clock
from subspan.runtime.progress import OnProgress


class UpdateTask(GraphTask):
    """Continues the model in `folder` on a changed graph. An epoch unlearns, and then trains."""

    def __init__(
        self,
        folder: RunFolder,
        earlier: VectorPredictor,
        change: Change,
        settings: UpdateRunSettings,
        device: torch.device,
        group: Group,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._folder = folder
        optimizer = settings.optimizer.model_dump()["name"]
        self._inherits = optimizer == folder.description()["settings"]["optimizer"]["name"]
        train = settings.train
        count = settings.update.replayed(len(change.train), len(change.retracted), train.batch_size)
        selection = replay(change, count, train.seed)
        super().__init__(change.graph, settings, device, group, on_progress, selection)
        self._report_on(earlier, change, settings)
        self._warm_start = WarmStart(earlier, change, self.model)
        self._warm_start.copy_weights()
        self._retraction = Retraction(self.model, change.retracted, train)
        self.steps_per_epoch = self._retraction.steps_per_epoch + self._sampler.steps_per_epoch

    def _report_on(
        self, earlier: VectorPredictor, change: Change, settings: UpdateRunSettings
    ) -> None:
        self._earlier = earlier
        self._change = change
        self._ranked["test"] = settings.update.tested(change.graph)

    def start(self, updater: Updater) -> None:
        if self._inherits:
            with clock.paused():  # reading is not training
                state = self._warm_start.optimizer_state(self._folder)
                updater.load_state_dict(updater.state_dict() | {"rule": state})
        self._warm_start.start_relations()
        self._warm_start.start_entities()

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Any]:
        first = max(0, start - self._retraction.steps_per_epoch)
        learning = self._sampler.batches(epoch, first) if self._sampler.steps_per_epoch else ()
        batches = itertools.chain(self._retraction.batches(epoch, start), learning)
        return itertools.islice(batches, 0, None, stride)

    def gradients(self, batch: Any) -> tuple[Loss, Gradients]:
        if isinstance(batch, RetractionBatch):
            return self._retraction.gradients(batch)
        return super().gradients(batch)

    def evaluate(self, split: Split) -> Metrics:
        if split != "test" or not self.is_tested:
            return super().evaluate(split)
        self._test_ranks = self._ranks("test")  # sync
        return summarize(self._test_ranks)

    def summary(self) -> Table:
        if not self.is_tested:
            return {}
        earlier = self._earlier
        tested = self._ranked["test"], self._test_ranks
        report = compare(earlier, self.predictor, self._change, *tested, self._on_progress)
        moved = self.vectors().movement_from(earlier.vectors, self._change.graph.entities.unused)
        return report | {"moved": moved, "valid": self.evaluate("valid")}  # sync

    def fingerprint(self) -> Table:
        retracted = self._change.retracted
        return super().fingerprint() | {
            "retracted": f"{len(retracted):,} (sha256 {digest({'': retracted.to_array()})[:16]})",
            "earlier_weights": digest_of(self._earlier.vectors.weights()),
        }
