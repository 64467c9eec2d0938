"""A trained model with its graph, opened from a run folder."""

from functools import cached_property
from pathlib import Path

from subspan import hardware
from subspan.engine.folder import RunFolder
from subspan.engine.storage import DamagedFile
from subspan.errors import InputError
from subspan.kg.evaluation import ranker_for
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.vocabulary import Vocabulary
from subspan.kg.models.definitions import BY_NAME
from subspan.kg.settings import GraphSettings
from subspan.kg.task import GraphTask
from subspan.settings import PathLike


class TrainedModel:
    """What `load` returns. Pass it to `predict` or `evaluate` in place of the folder, to read that only once.

    It keeps scratch memory between calls, so give each thread its own.
    """

    def __init__(self, run: PathLike, device: str | None = None) -> None:
        folder = RunFolder(Path(run))
        description = folder.description()
        if description["kind"] != GraphTask.kind:
            raise InputError(f"{run} is not a graph's run. Give a folder that `subspan kg train` wrote.")
        settings = GraphSettings.parse(description["settings"].get("task", {}), "task")
        weights, self.graph = folder.served_weights(), Graph.from_state(folder.data())
        self.model = BY_NAME[settings.model](settings, len(self.graph.entities), len(self.graph.relations))
        try:
            self.model.load_state_dict(weights)
        except RuntimeError:
            raise DamagedFile(f"The weights in {run} do not fit its run.json. Restore that file.") from None
        self.model.to(hardware.find_device(device)).requires_grad_(False)
        self.ranker = ranker_for(self.model, self.graph)

    @cached_property
    def entities(self) -> Vocabulary:
        """The entities' names."""
        return Vocabulary("entity", self.graph.entities)

    @cached_property
    def relations(self) -> Vocabulary:
        """The relations' names."""
        return Vocabulary("relation", self.graph.relations)


Run = PathLike | TrainedModel


def load(run: Run, device: str | None = None) -> TrainedModel:
    """Open a run folder. It holds everything, so the input files are not needed."""
    return run if isinstance(run, TrainedModel) else TrainedModel(run, device)
