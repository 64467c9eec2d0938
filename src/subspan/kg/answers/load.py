"""A trained model with its graph, opened from a run folder."""

import logging
from functools import cached_property
from pathlib import Path

import torch

from subspan.cluster import devices
from subspan.cluster.launch import Placement
from subspan.kg.evaluation import ranker_for
from subspan.kg.graph.graph import Graph, Ids
from subspan.kg.graph.names import Vocabulary
from subspan.kg.graph.triples import is_path
from subspan.kg.vectors.calibration import Calibration
from subspan.kg.vectors.definitions import BY_NAME
from subspan.kg.vectors.settings import GraphSettings
from subspan.kg.vectors.task import GraphTask
from subspan.optim.catalogue import require_trusted
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table, merge
from subspan.runs.storage import digest
from subspan.runtime.errors import DamagedFile, InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


class TrainedModel:
    """What `load` returns. Pass it in place of the folder, to read that and to calibrate only once."""

    def __init__(self, run: PathLike, device: str | None = None) -> None:
        self.folder = folder = RunFolder(Path(run))
        self.description = description = folder.description()
        if description["kind"] != GraphTask.kind:
            raise InputError(
                f"{run} is not a graph's run. Give a folder that `subspan kg train` wrote."
            )
        settings = GraphSettings.parse(description["settings"].get("task", {}), "task")
        weights = folder.served_weights()
        self.graph = Graph.from_state(folder.data())
        self.model = BY_NAME[settings.model](
            settings, len(self.graph.entities), len(self.graph.relations)
        )
        try:
            self.model.load_state_dict(weights)
        except RuntimeError:
            raise DamagedFile(
                f"The weights in {run} do not fit its run.json. Restore that file."
            ) from None
        self._device = device
        self.model.to(devices.find_device(device)).requires_grad_(False)
        self.ranker = ranker_for(self.model, self.graph)
        self._calibrations: dict[bytes | None, Calibration] = {}  # by their negatives

    def __reduce__(self) -> tuple[type["TrainedModel"], tuple[Path, str | None]]:
        """Another worker opens the folder for itself."""
        return TrainedModel, (self.folder.path, self._device)

    def calibration(
        self, negatives: Ids | None = None, on_progress: OnProgress | None = None
    ) -> Calibration:
        """Return the calibration on validation facts, against these negatives or else against corruptions."""
        if (key := None if negatives is None else negatives.tobytes()) not in self._calibrations:
            facts = self.graph.valid
            if not len(facts):
                log.warning(
                    "This run has no validation facts. Probabilities rest on training facts, and are rough."
                )
                facts = self.graph.train
            self._calibrations[key] = Calibration(self.ranker, facts, negatives, on_progress)
        return self._calibrations[key]

    def origin(self, changes: Table) -> Table:
        """Return the settings that trained this run from the start, before any update, for use under `changes`."""
        stored = merge(self.description["defaults"].get("origin", self.description["settings"]))
        stored["train"] = {
            key: value
            for key, value in stored["train"].items()
            if key not in Placement.model_fields
        }
        if (
            "choice" in self.description["defaults"]
        ):  # it was fitted to a budget, which later work does not have
            stored["train"]["budget"] = stored["schedule"]["seconds"] = None
        require_trusted(stored["optimizer"], changes)
        return stored

    @cached_property
    def weights_sha256(self) -> str:
        """The digest of the weights."""
        return digest(self.model.state_dict())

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
    if isinstance(run, TrainedModel):
        wanted = torch.empty(
            0, device=devices.find_device(device)
        ).device  # with its index filled in
        is_there = device is None or wanted == run.model.entities.device
        return run if is_there else TrainedModel(run.folder.path, device)
    if not is_path(run):
        raise InputError(
            f"Cannot open a {type(run).__name__} as a run. Give the folder that training wrote to."
        )
    return TrainedModel(run, device)
