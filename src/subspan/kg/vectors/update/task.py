"""An update as a task for the Trainer."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from subspan.cluster.group import Group
from subspan.engine.task import Metrics, Split
from subspan.kg.answers.load import TrainedModel
from subspan.kg.evaluation.metrics import summarize
from subspan.kg.evaluation.ranks import FILTERED
from subspan.kg.graph.change import Change
from subspan.kg.vectors.settings import UpdateRunSettings
from subspan.kg.vectors.task import GraphTask
from subspan.kg.vectors.update import warm_start
from subspan.kg.vectors.update.replay import replay
from subspan.kg.vectors.update.report import compare
from subspan.kg.vectors.update.retraction import Forgetting, Retractions
from subspan.optim.gradients import Gradients
from subspan.optim.updater import Updater
from subspan.runs.settings import Table
from subspan.runs.storage import digest
from subspan.runtime import clock
from subspan.runtime.progress import OnProgress


class UpdateTask(GraphTask):
    """Continues an earlier run's model on a changed graph. An epoch unlearns retractions, and then trains."""

    def __init__(
        self,
        earlier: TrainedModel,
        change: Change,
        settings: UpdateRunSettings,
        device: torch.device,
        group: Group,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._earlier = earlier
        self._change = change
        self._settings = settings
        replayed = settings.update.replayed(
            len(change.train), len(change.retracted), settings.train.batch_size
        )
        selection = replay(change, replayed, settings.train.seed)
        super().__init__(change.graph, settings, device, group, on_progress, selection)
        warm_start.copy_weights(earlier.model, self.model)
        self._forgetting = Forgetting(self.model, self.graph, change.retracted, settings.train)
        self.steps_per_epoch = self._forgetting.steps_per_epoch + self._sampler.steps_per_epoch

    def start(self, updater: Updater) -> None:
        if (
            self._settings.optimizer.model_dump()["name"]
            == self._earlier.description["settings"]["optimizer"]["name"]
        ):
            with clock.paused():  # reading is not training
                updater.load_state_dict(
                    updater.state_dict()
                    | {"rule": warm_start.optimizer_state(self._earlier, self.model)}
                )
        warm_start.start_relations(self.model, self.graph, self._earlier.graph, self._change.train)
        warm_start.start_from_neighbours(
            self.model, self.graph, self._earlier.graph, self._change.train
        )

    def batches(self, epoch: int, start: int, stride: int = 1) -> Iterator[Any]:
        first = max(0, start - self._forgetting.steps_per_epoch)
        learning = self._sampler.batches(epoch, first) if self._sampler.steps_per_epoch else ()
        return itertools.islice(
            itertools.chain(self._forgetting.batches(epoch, start), learning), 0, None, stride
        )

    def gradients(self, batch: Any) -> tuple[float, Gradients]:
        return (
            self._forgetting.gradients(batch)
            if isinstance(batch, Retractions)
            else super().gradients(batch)
        )

    def evaluate(self, split: Split) -> Metrics:
        if split != "test":
            return super().evaluate(split)
        self._test_ranks = self._ranker.ranks(self._facts["test"], self._on_progress, self.group)[
            :, FILTERED
        ]
        return summarize(self._test_ranks)

    def summary(self) -> Table:
        report = compare(
            self._earlier, self._ranker, self._change, self._test_ranks, self._on_progress
        )
        return report | {"valid": self.evaluate("valid")}

    def fingerprint(self) -> Table:
        retracted = (
            f"{len(self._change.retracted):,} (sha256 {digest({'': self._change.retracted})[:16]})"
        )
        return super().fingerprint() | {
            "retracted": retracted,
            "earlier_weights": self._earlier.weights_sha256,
        }
