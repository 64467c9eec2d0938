"""What a family needs in order to train or update a model."""

from typing import NamedTuple

from subspan.cluster.group import Group
from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result, run_task
from subspan.engine.settings import RunSettings
from subspan.engine.task import Task
from subspan.kg.graph.change import Change
from subspan.kg.predictor import Predictor
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress


class Job(NamedTuple):
    """One worker's view of a training run."""

    folder: RunFolder
    group: Group
    force: bool = False
    on_progress: OnProgress | None = None
    on_epoch: OnEpoch | None = None
    is_tested: bool = True
    """False for a model that only serves another run, such as a fold of an audit."""

    def run_task(
        self,
        task: Task,
        settings: RunSettings,
        kind: type[Result] = Result,
        defaults: Table | None = None,
    ) -> Result:
        """Train a task in the folder. This is a collective call."""
        return run_task(
            task,
            settings,
            self.folder.path,
            kind=kind,
            defaults=defaults,
            force=self.force,
            on_progress=self.on_progress,
            on_epoch=self.on_epoch,
        )

    def recorded_defaults(self) -> Table:
        """Return the defaults that a resumed run began with. This is a collective call."""
        folder = self.folder
        if self.force:
            return {}
        return self.group.lead(lambda: folder.description()["defaults"] if folder.exists() else {})


class Update(NamedTuple):
    """An earlier model, and what is to change in it."""

    folder: RunFolder
    predictor: Predictor
    weights_sha256: str
    change: Change
    origin: Table
    """The settings that trained the earlier model from the start."""
    given: Table
    """The settings that the user gave for the update."""
