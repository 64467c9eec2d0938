"""What all tasks that learn embeddings share: their settings, validation and test."""

import logging
import math

from subspan.cluster.group import Group
from subspan.engine.settings import MAY_CHANGE, RunSettings
from subspan.engine.task import Metrics, Split, Task
from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.settings import GraphSettings, UpdateSettings
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.ranking.kernels import Ranks
from subspan.kg.ranking.metrics import baseline_ranks, summarize
from subspan.kg.ranking.ranks import filtered_ranks
from subspan.runs.settings import Table
from subspan.runtime import progress
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress, Progress

log = logging.getLogger(__name__)
_CALIBRATED = 2**22  # training facts at most, in the place of validation facts


class GraphRunSettings(RunSettings):
    """The whole configuration of a graph run."""

    may_change = MAY_CHANGE | {"task.memory"}

    task: GraphSettings = GraphSettings()

    def stored_format(self) -> int:
        return 2 if self.task.is_partitioned else 1


class UpdateRunSettings(GraphRunSettings):
    """The whole configuration of an update."""

    update: UpdateSettings = UpdateSettings()


class EvaluatedTask(Task):
    """A task whose `predictor` is ranked on a graph's splits. A subclass says how it is trained."""

    kind = "kg"
    metric = "mrr"
    model: Model
    predictor: VectorPredictor
    extras: Table = {}
    """What to add to the result."""
    is_tested = True
    """A run that only serves another, as a trial or a fold does, is not tested or calibrated."""
    is_validated = True
    """A blend's member keeps its last weights, so it needs no validation either."""

    def __init__(
        self,
        graph: Graph,
        settings: GraphRunSettings,
        group: Group | None,
        on_progress: OnProgress | None,
    ) -> None:
        self.graph = graph
        self.group = group or Group()
        self._on_progress = on_progress
        size = settings.task.valid_facts
        self._ranked = {
            "train": graph.train.sample(math.ceil(size / 8)),
            "valid": graph.valid.sample(size),
            "test": graph.test.sample(settings.task.test_facts or len(graph.test)),
        }
        stoppers = settings.stop, *settings.stop.also
        self._classifies = any(stopper.metric == "accuracy" for stopper in stoppers)

    def vectors(self) -> Vectors:
        """Return the weights as they stand."""
        return self.model.vectors()

    def evaluate(self, split: Split) -> Metrics:
        if not (self.is_tested if split == "test" else self.is_validated):
            return {}
        try:
            metrics = summarize(self._ranks(split))  # sync
            if split == "valid" and metrics and self._classifies:
                calibration = self.predictor.fit_calibration(self._ranked["valid"], None, None)
                metrics["accuracy"] = calibration.accuracy
        except Divergence:
            raise Divergence("scores are no longer finite") from None
        return metrics

    def _ranks(self, split: Split) -> Ranks:
        facts = self._ranked[split].with_inverses()
        on_progress = self._on_progress if split == "test" else _validating
        return filtered_ranks(self.predictor, facts, on_progress, self.group)  # sync

    def calibration(self) -> Table:
        if not self.is_tested:
            return {}
        facts = self.graph.valid or self.graph.train.sample(_CALIBRATED)
        return vars(self.predictor.fit_calibration(facts, None, self._on_progress))

    def summary(self) -> Table:
        if self.is_tested:
            announce_sample(self._ranked["test"], self.graph)
        return self.extras

    def baseline(self) -> Metrics:
        if not self.is_tested:
            return {}
        return summarize(baseline_ranks(self.graph, self._ranked["test"].with_inverses()))

    def fingerprint(self) -> Table:
        return self.graph.fingerprint()

    def data(self) -> Table:
        return self.graph.to_state()


def announce_sample(tested: Facts, graph: Graph) -> None:
    """Say so if the test ranks only some of the test facts."""
    if len(tested) < len(graph.test):
        message = "The test ranks %s of the %s test facts. `kg evaluate` ranks them all."
        log.info(message, f"{len(tested):,}", f"{len(graph.test):,}")


def _validating(done: Progress) -> None:
    progress.announce("Validating", done.done, done.total)
