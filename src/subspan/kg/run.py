"""A run folder that is open for questions."""

import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from subspan.kg.families.registry import family_of
from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.io.decisions import Decided, Decisions
from subspan.kg.predictor import Predictor
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike
from subspan.runs.storage import digest_of
from subspan.runtime import files
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.forks import require_unforked
from subspan.runtime.progress import OnProgress
from subspan.tables.formats import is_path

log = logging.getLogger(__name__)
EVIDENCE = ("all", "train")


class Run:
    """A run's graph, predictor and decisions. `TrainedModel` adds the verbs as methods."""

    def __init__(self, path: PathLike, device: str | None = None) -> None:
        require_unforked()
        if not is_path(path):
            raise InputError(
                f"Cannot open a {type(path).__name__} as a run. "
                "Give the folder that training wrote to."
            )
        self.folder = folder = RunFolder(Path(path))
        self.device = device
        description = folder.description()
        if description["kind"] != "kg":
            raise InputError(
                f"{path} is not a graph's run. Give a folder that `subspan kg train` wrote."
            )
        settings = description["settings"]
        self.family = family_of(settings)
        self.settings = self.family.task_settings.parse(settings.get("task", {}), "task")
        self._weights = folder.served_weights("numpy")
        self.graph = Graph.from_state(folder.data())
        self.predictor = self.family.load(folder, self.settings, self._weights, self.graph, device)
        self.decisions = Decisions(folder.decisions)
        self._decided: tuple[object, Decided] | None = None
        self._data_fingerprint = description["data"]
        self._calibrated: dict[bytes | None, Predictor] = {}  # by their negatives
        self._with_all_evidence: dict[Predictor, Predictor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another worker opens the folder for itself."""
        return type(self), (self.folder.path, self.device)

    def is_on(self, device: str | None) -> bool:
        """Say whether the run is open on that device. None stands for any."""
        return device is None or device.lower() == (self.device or "cpu").lower()

    @cached_property
    def weights_sha256(self) -> str:
        """The digest of the weights, as they are stored."""
        return digest_of(self._weights)

    def decided(self, graph: Graph | None = None) -> Decided:
        """Return the decisions that stand now, as facts of its own graph or of a larger one."""
        if graph and graph is not self.graph:
            return Decided.of(self.decisions.standing(), graph)
        version = self.decisions.version
        found = self._decided
        if not found or found[0] != version:
            found = self._decided = version, Decided.of(self.decisions.standing(), self.graph)
        return found[1]

    def undecided(self) -> "Run":
        """Return the same run, as if nothing had been decided."""
        twin = object.__new__(Run)
        vars(twin).update(vars(self), decisions=Decisions(None), _decided=None)
        return twin

    def calibrated(
        self, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Predictor:
        """Return the predictor, calibrated against these negatives or else as training left it.

        A finished run that lacks its calibration gets it now, if its folder can be written.
        """
        key = None if negatives is None else negatives.to_array().tobytes()
        if key in self._calibrated:
            return self._calibrated[key]
        stored = self.folder.calibration(self.weights_sha256) if negatives is None else None
        if stored:
            calibration = self.predictor.calibration_type(**stored)
        else:
            facts = self.graph.valid or self.graph.train
            calibration = self.predictor.fit_calibration(facts, negatives, on_progress)
            if negatives is None and self.folder.result():
                with suppress(OSError):
                    self.folder.save_calibration(vars(calibration), self.weights_sha256)
        if not self.graph.valid and calibration.is_for_lists(None):
            log.warning(
                "This run has no validation facts. "
                "Probabilities rest on training facts, and are rough."
            )
        self._calibrated[key] = self.predictor.with_calibration(calibration)
        return self._calibrated[key]

    def answering(
        self,
        negatives: Facts | None = None,
        evidence: str = "all",
        on_progress: OnProgress | None = None,
    ) -> Predictor:
        """Return the `calibrated` predictor, drawing on `all` known facts or those of `train`."""
        if evidence not in EVIDENCE:
            raise InputError(f"Unknown evidence {evidence!r}. {suggest(str(evidence), EVIDENCE)}")
        predictor = self.calibrated(negatives, on_progress)
        if evidence == "train":
            return predictor
        if predictor not in self._with_all_evidence:
            self._with_all_evidence[predictor] = predictor.with_all_evidence()
        return self._with_all_evidence[predictor]

    def store(self, key: object, value: Any) -> None:
        """Keep an answer that was slow to find, as JSON, if the folder can be written."""
        path = self._list_file(key)
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            files.write_json(path, {"value": value}, checked=True)

    def stored(self, key: object) -> Any:
        """Return the answer that was kept for these weights under a key, or None."""
        with suppress(InputError, KeyError):
            return files.read_json(self._list_file(key))["value"]
        return None

    def _list_file(self, key: object) -> Path:
        return self.folder.stored_list([[self.weights_sha256, self._data_fingerprint], key])


RunLike = PathLike | Run
"""A run's folder, or a `TrainedModel`."""


def open_run(run: RunLike, device: str | None = None) -> Run:
    """Return the run as it is, if it is open on that device already. Otherwise open it."""
    require_unforked()
    if not isinstance(run, Run):
        return Run(run, device)
    return run if run.is_on(device) else Run(run.folder.path, device)
