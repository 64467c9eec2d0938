"""A run folder that is open for questions."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from subspan.cluster.group import ALONE
from subspan.kg.calibration.claims import Calibration
from subspan.kg.counts.fills import Fills, find_fills
from subspan.kg.families.registry import family_of
from subspan.kg.feedback import Examples, Feedback
from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.io.decided import Decided, facts_among, ids_in
from subspan.kg.io.decisions import Decisions
from subspan.kg.matching.finder import UNDECIDED, DecidedPairs, Finder
from subspan.kg.matching.twins import NO_TWINS, Twins
from subspan.kg.predictor import Predictor
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike
from subspan.runs.storage import digest, digest_of
from subspan.runtime import files
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.forks import require_unforked
from subspan.runtime.progress import OnProgress
from subspan.runtime.urls import is_url
from subspan.runtime.version import __version__
from subspan.tables.formats import is_path

log = logging.getLogger(__name__)
EVIDENCE = ("all", "train")
FINDINGS = "doubts"
"""The key under which the latest audit is stored. Released runs have it, so it cannot change."""
_CACHED = 32  # results, in memory


class Reviewed:
    """A run's decisions as they stand at one moment, and what follows from them."""

    def __init__(self, run: "Run", version: object) -> None:
        self.version = version
        self._run = run
        self._standing = facts_among(run.decisions.standing(), run.graph)
        self._ids = ids_in(run.graph, self._standing)
        self.decided = Decided.of(self._standing, self._ids, run.graph)
        self.graph = self.decided.applied_to(run.graph)
        """The run's own graph, unless some decision changes it."""
        self.lists: dict[str, Any] = {}
        """Suggestions, kept for the next page."""
        self._predictors: dict[str, Predictor] = {}  # by their evidence

    @cached_property
    def examples(self) -> Examples:
        """The decisions that correct the probabilities."""
        return self._run.feedback.examples(self._standing, self._ids)

    def predictor(self, evidence: str, on_progress: OnProgress | None) -> Predictor:
        """Return the model with the decisions as evidence, and with what they have taught."""
        graph = self.graph
        predictor = self._run.undecided(evidence, on_progress)
        if not self._standing.height:
            return predictor
        if evidence not in self._predictors:
            if graph is not self._run.graph:
                facts = graph.known if evidence == "all" else graph.directed_train
                predictor = predictor.with_decisions(graph, facts)
            predictor = predictor.with_known(graph)
            predictor.fills = self._run.undecided(evidence).fills
            predictor.corrector = self._run.feedback.corrector(self.examples)
            self._predictors[evidence] = predictor
        return self._predictors[evidence]


class Run:
    """A run's graph, predictor and decisions. `TrainedModel` adds the verbs as methods."""

    group = ALONE
    """The workers that divide its searches."""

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
        self._data_fingerprint = description["data"]
        self._lock = threading.RLock()
        self._calibrations: dict[bytes | None, Calibration] = {}  # by their negatives
        self._undecided: dict[str, Predictor] = {}  # by their evidence
        self._reviewed: Reviewed | None = None
        self.feedback = Feedback(
            folder, self.graph, lambda facts: self.undecided("all").assess(facts).logits
        )
        self._cache: dict[str, Any] = {}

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

    def calibration(
        self, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Calibration:
        """Return the calibration for claims: against these negatives, or as training left it.

        A finished run that lacks its calibration gets it now, if its folder can be written.
        """
        key = None if negatives is None else negatives.to_array().tobytes()
        if key in self._calibrations:
            return self._calibrations[key]
        if not self.graph.valid:
            log.warning(
                "This run has no validation facts. "
                "Probabilities rest on training facts, and are rough."
            )
        stored = self.folder.calibration(self.weights_sha256) if negatives is None else None
        if stored:
            calibration = Calibration(**stored)
        else:
            facts = self.graph.valid or self.graph.train
            calibration = self.predictor.fit_calibration(facts, negatives, on_progress)
            if negatives is None and self.folder.result():
                with suppress(OSError):
                    self.folder.save_calibration(vars(calibration), self.weights_sha256)
        self._calibrations[key] = calibration
        return calibration

    def undecided(self, evidence: str, on_progress: OnProgress | None = None) -> Predictor:
        """Return the predictor that draws on `all` facts or those of `train`, but no decisions."""
        if evidence not in EVIDENCE:
            raise InputError(f"Unknown evidence {evidence!r}. {suggest(str(evidence), EVIDENCE)}")
        with self._lock:
            if evidence not in self._undecided:
                state = self.cached("logits", lambda: self.predictor.fit_logits(on_progress))
                predictor = self.predictor.with_logits(state)
                if evidence == "all":
                    predictor = predictor.for_graph(self.graph, self.graph.known)
                    predictor.fills = self._fills(on_progress)
                self._undecided[evidence] = predictor
            return self._undecided[evidence]

    def _fills(self, on_progress: OnProgress | None) -> Fills | None:
        if self.graph.schema is None or self.graph.train.is_on_disk:
            return None
        return Fills.from_state(self.cached("fills", lambda: find_fills(self.graph, on_progress)))

    def reviewed(self) -> Reviewed:
        """Return the decisions that stand now."""
        with self._lock:
            version = self.decisions.version
            if not self._reviewed or version != self._reviewed.version:
                self._reviewed = Reviewed(self, version)
            return self._reviewed

    def answering(self, evidence: str, on_progress: OnProgress | None = None) -> Predictor:
        """Like `undecided`, with the decisions that stand now."""
        with self._lock:
            return self.reviewed().predictor(evidence, on_progress)

    @cached_property
    def finder(self) -> Finder:
        """What finds the graph's duplicates. It keeps its scores while the run is open."""
        return Finder(self.graph.in_memory(), group=self.group)

    def twins(self, on_progress: OnProgress | None = None, with_decisions: bool = True) -> Twins:
        """Return the likely duplicates. A graph on disk is too large to search, and has none."""
        if self.graph.train.is_on_disk:
            return NO_TWINS
        decisions = self.decisions.standing()
        decided = DecidedPairs.of(decisions, self.graph) if with_decisions else UNDECIDED

        def find() -> list[list[int]]:
            return [ids.tolist() for ids in self.finder.twins(decided, on_progress)]

        key = ["twins", digest(decided._asdict())]
        found = self.cached(key, find, is_stored=not len(decided.keys))
        return Twins._make(np.array(ids, np.int64) for ids in found)

    def cached(self, key: object, compute: Callable[[], Any], is_stored: bool = True) -> Any:
        """Return a slow result that JSON can hold. It is kept in memory, and in the folder."""
        if not self.is_cached(key):
            self._remember(key, value := compute())
            if is_stored and value:
                self.store([key, __version__], value)
            return value
        return self._cache[repr(key)]

    def is_cached(self, key: object) -> bool:
        """Say whether `cached` has a result under that key."""
        if repr(key) not in self._cache and (value := self.stored([key, __version__])) is not None:
            self._remember(key, value)
        return repr(key) in self._cache

    def _remember(self, key: object, value: Any) -> None:
        recent = list(self._cache.items())[-_CACHED:]
        self._cache = dict(recent) | {repr(key): value}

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


def run_in(data: Any, options: Mapping[str, Any]) -> Run | None:
    """Open `data` if it is a run and not facts. Then refuse the `options`, which are for facts."""
    single = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if not (
        isinstance(single, Run)
        or (is_path(single) and not is_url(single) and RunFolder(Path(single)).exists())
    ):
        return None
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"`{name}` is for files of facts. Give those, and not a run.")
    return open_run(single)


def open_run(run: RunLike, device: str | None = None) -> Run:
    """Return the run as it is, if it is open on that device already. Otherwise open it."""
    require_unforked()
    if not isinstance(run, Run):
        return Run(run, device)
    return run if run.is_on(device) else Run(run.folder.path, device)
