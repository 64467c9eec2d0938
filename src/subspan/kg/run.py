"""Open a run folder as a Predictor."""

import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from subspan.cluster.launch import is_cpu
from subspan.kg.blend.settings import BlendSettings, BlendTaskSettings
from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.io.decisions import Decided, Decisions
from subspan.kg.io.triples import is_path
from subspan.kg.members.embeddings.settings import BLENDS, GraphSettings
from subspan.kg.members.embeddings.tiled import predictor_of
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.predictor import Predictor
from subspan.runs.folder import RunFolder
from subspan.runs.notebook import metrics_as_html
from subspan.runs.settings import PathLike
from subspan.runs.storage import digest_of
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.forks import require_unforked
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
EVIDENCE = ("all", "train")


class TrainedModel:
    """A run that `load` has opened. Pass it in place of the folder, to read that only once."""

    predictor: Predictor

    def __init__(self, run: PathLike, device: str | None = None) -> None:
        self.folder = RunFolder(Path(run))
        self.device = device
        description = self.folder.description()
        if description["kind"] != "kg":
            raise InputError(
                f"{run} is not a graph's run. Give a folder that `subspan kg train` wrote."
            )
        settings = description["settings"]
        task = settings.get("task", {})
        self.is_blend = task.get("model") in BLENDS
        self.settings = (BlendTaskSettings if self.is_blend else GraphSettings).parse(task, "task")
        self._weights = weights = self.folder.served_weights("numpy")
        self.graph = graph = Graph.from_state(self.folder.data())
        result = self.folder.result() or {}
        if result.get("best_epoch") == 0 and not self.is_blend and "added" not in result:
            message = "%s holds its starting weights, so its answers are random. Train it longer."
            log.warning(message, run)
        if self.is_blend:  # its walks are for the CPU, whatever the device
            from subspan.kg.blend.predictor import BlendPredictor

            blend = BlendSettings.parse(settings.get("blend", {}), "blend")
            self.predictor = BlendPredictor.from_state(graph, weights, blend)
        elif is_cpu(device) and (self.settings.kernels or self.settings.is_partitioned):
            self.predictor = predictor_of(Vectors.of(self.settings, weights, graph), graph)
        elif self.settings.is_partitioned:
            raise InputError(
                f"{run} is partitioned, and answers only on the CPU. Leave out --device."
            )
        else:
            from subspan.kg.members.embeddings.gpu.choose import stored_predictor

            vectors = Vectors.of(self.settings, weights, graph)
            self.predictor = stored_predictor(vectors, graph, device)
        self.decisions = Decisions(self.folder.decisions)
        self._decided: tuple[object, Decided] | None = None
        self._data_fingerprint = description["data"]
        self._calibrated: dict[bytes | None, Predictor] = {}  # by their negatives
        self._with_all_evidence: dict[Predictor, Predictor] = {}

    def __reduce__(self) -> tuple[type["TrainedModel"], tuple[Path, str | None]]:
        """Another worker opens the folder for itself."""
        return TrainedModel, (self.folder.path, self.device)

    @cached_property
    def weights_sha256(self) -> str:
        """The digest of the weights."""
        return digest_of(self._weights)

    @property
    def identity(self) -> list[object]:
        """What all its answers depend on."""
        return [self.weights_sha256, self._data_fingerprint]

    def decided(self, graph: Graph | None = None) -> Decided:
        """Return the decisions that stand now, as facts of its own graph or of a larger one."""
        if graph and graph is not self.graph:
            return Decided.of(self.decisions.standing(), graph)
        version = self.decisions.version
        found = self._decided
        if not found or found[0] != version:
            found = self._decided = version, Decided.of(self.decisions.standing(), self.graph)
        return found[1]

    def undecided(self) -> "TrainedModel":
        """Return the same model, as if nothing had been decided."""
        twin = object.__new__(TrainedModel)
        vars(twin).update(vars(self), decisions=Decisions(None), _decided=None)
        return twin

    def _repr_html_(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.graph.sizes().items())
        result = self.folder.result() or {}
        metrics = {split: result.get(split, {}) for split in ("valid", "test", "baseline")}
        return metrics_as_html(f"{self.settings.model} in {self.folder.path}: {counts}", metrics)

    def calibrated(
        self, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Predictor:
        """Return the predictor, calibrated against these negatives or else as training left it.

        A finished run that lacks its calibration gets it now, if its folder can be written.
        """
        key = None if negatives is None else negatives.to_array().tobytes()
        if key in self._calibrated:
            return self._calibrated[key]
        if not self.graph.valid and not self.is_blend:  # a blend holds facts out itself
            log.warning(
                "This run has no validation facts. "
                "Probabilities rest on training facts, and are rough."
            )
        stored = self.folder.calibration(self.weights_sha256) if negatives is None else None
        if stored:
            predictor = self.predictor.restored(stored)
        else:
            facts = self.graph.valid or self.graph.train
            predictor = self.predictor.calibrated(facts, negatives, on_progress)
            if negatives is None and self.folder.result():
                with suppress(OSError):
                    self.folder.save_calibration(vars(predictor.calibration), self.weights_sha256)
        self._calibrated[key] = predictor
        return predictor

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


Run = PathLike | TrainedModel


def load(run: Run, device: str | None = None) -> TrainedModel:
    """Open a run folder, to ask it many questions.

    Every function that takes a run's folder takes the result too. The folder holds the names, the
    facts and the model, so the input files are not needed, and on the CPU neither is torch.

    Args:
        run: A folder that `train` or `update` wrote. An unfinished run gives its best weights yet.
        device: Where to score: `cpu` (the default), `cuda`, `cuda:N` or `mps`.

    Raises:
        InputError: The folder holds no graph's run, is damaged, or is from a newer release.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train(facts, "runs/line", epochs=5)
        >>> run = kg.load("runs/line")
        >>> [kg.predict(run, head=name, relation="plus1", top=3).height for name in ("n1", "n2")]
        [3, 3]
    """
    require_unforked()
    if isinstance(run, TrainedModel):
        is_there = device is None or device.lower() == (run.device or "cpu").lower()
        return run if is_there else TrainedModel(run.folder.path, device)
    if not is_path(run):
        raise InputError(
            f"Cannot open a {type(run).__name__} as a run. Give the folder that training wrote to."
        )
    return TrainedModel(run, device)
