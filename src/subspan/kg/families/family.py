"""The interface of a model family.

Loading must work without torch, so a family imports its training code only when it trains.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.predictor import Predictor
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table

if TYPE_CHECKING:
    from subspan.engine.run import Result
    from subspan.kg.job import Job, Update
    from subspan.kg.members.embeddings.evaluation import GraphRunSettings


class Family(ABC):
    """Trains, updates and loads one kind of model. Training and updating also save it."""

    task_settings: type[GraphSettings]
    steps: tuple[str, ...] = ()
    """The named steps that training announces, in order."""
    tests_suggestions = False
    """Whether an evaluation also searches for the test facts."""
    is_inductive = False
    """Whether a model can answer on a graph that has other entities."""

    @abstractmethod
    def parse(self, table: Table, is_update: bool = False) -> "GraphRunSettings":
        """Check the whole configuration of a run, or of an update."""

    @abstractmethod
    def defaults(
        self, task: GraphSettings, graph: Graph, optimizer: str | None, workers: int
    ) -> Table:
        """Return the settings that the task's preset chooses for a graph."""

    @abstractmethod
    def train(
        self, graph: Graph, settings: "GraphRunSettings", defaults: Table, job: "Job"
    ) -> "Result":
        """Train from the start, or resume. `defaults` are recorded. This is a collective call."""

    @abstractmethod
    def update(self, update: "Update", job: "Job") -> "Result":
        """Continue an earlier model on a changed graph. This is a collective call."""

    @abstractmethod
    def load(
        self,
        folder: RunFolder,
        task: GraphSettings,
        weights: Table,
        graph: Graph,
        device: str | None,
    ) -> Predictor:
        """Return the model that a run folder stores."""
