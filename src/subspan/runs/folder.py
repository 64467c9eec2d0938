"""The run folder: what it holds, who may write to it, and what survives a crash."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from subspan.runs import array_files, migrations, scratch
from subspan.runs.compare import LENGTH, changes
from subspan.runs.settings import Recorded, Table
from subspan.runs.storage import Framework, files_of, load_state, peek, save_state
from subspan.runtime import files
from subspan.runtime.errors import DamagedFile, InputError
from subspan.runtime.version import __version__

log = logging.getLogger(__name__)
FORMAT = 3
"""The latest. Format 2 added large arrays, and 3 the names of a blend's features."""
_DESCRIBED = {"kind": str, "settings": dict, "defaults": dict, "data": dict}
_LOCK = ".lock"
_OWN = re.compile(
    r"(run|result|sweep)\.json|metrics\.jsonl|.+\.safetensors|decisions\.sqlite|\.lock"
)
# What a kill during a save leaves. safetensors writes through a file of the first kind.
_LEFT_OVER = re.compile(rf"\.tmp[A-Za-z0-9]{{6}}|({_OWN.pattern})\{files.PARTIAL}")
_NUMBERED = re.compile(r"(checkpoint|weights)-(\d+)\.safetensors")


class RunFolder:
    """One run on disk. Anyone may read it; writing is for the holder of `claim`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = path / "metrics.jsonl"
        self._description = path / "run.json"
        self._result = path / "result.json"
        self._data = path / "data.safetensors"
        self.encodings = path / "encodings.safetensors"
        """The vectors of a graph's text, until its blend is finished."""
        self.decisions = path / "decisions.sqlite"
        """A reviewer's work, which nothing here removes."""
        self.suggested = path / "suggested.safetensors"
        """What the run before an update said of the facts that were decided."""
        self._lists = path / "lists"
        self._calibration = path / "calibration.safetensors"
        self._side_runs = path / "audit"
        self.stages = path / "stages"
        """Holds the runs that this one is made from, such as a blend's members."""
        # The recent whole checkpoints, with the weights that each names.
        self._kept: list[tuple[Path, str]] = []

    def description(self) -> Table:
        """Return the run's `kind`, `settings`, the `defaults` among them and `data` fingerprint."""
        if not self.exists():
            if (self.path / "sweep.json").exists():
                raise InputError(
                    f"{self.path} holds a sweep. "
                    "Give the folder of one of its runs, as the sweep lists them."
                )
            problem = "is not a run folder" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}. Give the folder that training wrote.")
        description = files.read_json(self._description)
        if not (isinstance(description.get("format"), int) and "subspan" in description):
            raise InputError(
                f"{self._description} is damaged, or is not subspan's. Choose another folder."
            )
        if description["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {description['format']}, "
                f"from subspan {description['subspan']}, "
                f"and this version reads up to format {FORMAT}. Upgrade subspan."
            )
        if not all(isinstance(description.get(key), kind) for key, kind in _DESCRIBED.items()):
            raise files.damaged(self._description)
        return migrations.upgrade_description(description)

    def exists(self) -> bool:
        """Say whether a run has been started here."""
        with files.permitted(self._description):
            return self._description.is_file()

    @contextmanager
    def claim(
        self, kind: str, settings: Recorded, defaults: Table, data: Table, force: bool
    ) -> Iterator[None]:
        """Lock a folder that is new, or holds this same run, or that `force` may replace.

        The arguments are as `description` returns them.
        """
        self.require_ours()
        self._wanted = {
            "format": settings.stored_format(),
            "subspan": __version__,
            "kind": kind,
            "settings": settings.model_dump(mode="json"),
            "defaults": defaults,
            "data": data,
        }
        with self._locked():
            if self._description.exists() and not force:
                self._require_same(settings)
            for path in self.path.iterdir():
                if _LEFT_OVER.fullmatch(path.name):
                    path.unlink(missing_ok=True)
            yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is training in {self.path}. Wait, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def require_ours(self) -> None:
        """Refuse a folder that holds anything but a run."""
        if self._description.exists():
            self.description()
        elif files.holds_other_than(self.path, {_LOCK, scratch.NAME, "run.json" + files.PARTIAL}):
            raise InputError(
                f"{self.path} exists and is not a run folder. Choose a new or empty folder."
            )

    def _require_same(self, settings: Recorded) -> None:
        if found := changes(self.description(), self._wanted, settings, settings.may_change):
            raise InputError(
                f"{self.path} holds a different run: {found}. "
                f"Choose another folder, or use `force=True` to discard it."
            )

    def begin(self, data: Mapping[str, Any], afresh: bool) -> None:
        """Write the description and the task's data. `afresh` first removes any earlier run."""
        # The run is unfinished again, and its checkpoints name the best weights.
        self._result.unlink(missing_ok=True)
        self._calibration.unlink(missing_ok=True)
        if afresh:
            self._clear()
        files.write_json(self._description, self._wanted)
        if data and not self._data.exists():
            save_state(self._data, data, "numpy")

    def _clear(self) -> None:
        """Remove all that training and questions have stored. The decisions stay."""
        evaluations = self.path.glob("evaluation-*.safetensors")
        for path in (
            *self._snapshots(),
            self._data,
            self.encodings,
            self.suggested,
            self.metrics,
            *evaluations,
        ):
            path.unlink(missing_ok=True)
        for path in [*self._side_runs.glob("*/run.json"), *self.stages.rglob("run.json")]:
            shutil.rmtree(path.parent, ignore_errors=True)
        for path in self.stages.glob("fold-*"):
            shutil.rmtree(path, ignore_errors=True)
        for path in self._lists.glob("list-*.json"):
            path.unlink()
        array_files.prune(self.path, ())

    def copy_to(self, target: "RunFolder", force: bool) -> None:
        """Copy this run, without its decisions. Only `force` replaces a different run."""
        target.require_ours()
        if target.exists() and target._model_identity() == self._model_identity():
            return
        if target.exists() and not force:
            raise InputError(
                f"{target.path} holds a different run. "
                "Choose another folder, or use `force=True` to discard it."
            )
        if target.path.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{target.path} is inside the run's own folder. Choose another.")
        # The description goes first and the result last, so that a kill leaves an unfinished run.
        sources = sorted(
            self.path.rglob("*"), key=lambda path: (path == self._result, path != self._description)
        )
        with target._locked():
            target._result.unlink(missing_ok=True)
            target._clear()
            for source in sources:
                name = source.relative_to(self.path)
                if source.is_file() and not name.parts[0].startswith((".", self.decisions.name)):
                    (target.path / name).parent.mkdir(parents=True, exist_ok=True)
                    with files.replacing(target.path / name) as temporary:
                        shutil.copyfile(source, temporary)

    def _model_identity(self) -> list[Any]:
        """Return what tells this model from others. An unfinished one equals only itself."""
        result = self.result()
        return [
            result["weights_sha256"] if result else self.path.resolve(),
            self.description()["data"],
        ]

    def delete(self) -> None:
        """Remove the run. Its description goes last, so what a kill leaves is still a run."""
        for path in sorted(self.files(), key=lambda path: path == self._description):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def fold(self, number: int) -> Path:
        """Return the folder for a blend's work on one fold, which it needs until it is finished."""
        return self.stages / f"fold-{number}"

    def side_run(self, kind: str, settings: Recorded, data: Table) -> Path:
        """Return the folder for a run that serves this one: that which holds it, or a new one."""
        wanted = {"kind": kind, "settings": settings.model_dump(mode="json"), "data": data}
        ignored = settings.may_change - LENGTH
        for description in sorted(self._side_runs.glob("*/run.json")):
            with suppress(InputError):  # a damaged one may be another's
                stored = RunFolder(description.parent).description()
                if not changes(stored, wanted, settings, ignored):
                    return description.parent
        return self._side_runs / _name_of(wanted)

    def evaluation(self, identity: object) -> Path:
        """Return the file for the progress of an evaluation, named after `identity`."""
        return self.path / f"evaluation-{_name_of(identity)}.safetensors"

    def stored_list(self, identity: object) -> Path:
        """Return the file for answers that are slow to find, named after `identity`."""
        name = _name_of([identity, migrations.STORED_LIST_VERSION])
        return self._lists / f"list-{name}.json"

    def files(self) -> list[Path]:
        """Return the run's own files, which no output may replace."""
        named = self._description, self._result, self._data, self._calibration, self.metrics
        large = self.path.glob(f"{array_files.FOLDER}/*.npy")
        return [*named, self.decisions, self.suggested, *self._snapshots(), *large]

    def data(self) -> Table:
        """Return the task's data."""
        array_files.verify(files_of(self._data))
        return load_state(self._data, "numpy")

    def save_calibration(self, state: Mapping[str, Any], weights_sha256: str) -> None:
        """Store what turns the scores of those weights into probabilities."""
        save_state(self._calibration, {**state, "of": self._identity(weights_sha256)}, "numpy")

    def calibration(self, weights_sha256: str) -> Table | None:
        """Return the stored calibration, if it is whole and is of these weights and this data."""
        with suppress(DamagedFile):
            state = load_state(self._calibration, "numpy")
            if state.pop("of", None) == self._identity(weights_sha256):
                return state
        return None

    def _identity(self, weights_sha256: str) -> str:
        return _name_of([weights_sha256, self.description()["data"]])

    def save_checkpoint(self, step: int, state: Mapping[str, Any], weights: str) -> None:
        """Write a checkpoint that names `weights` as the best so far. The one before it stays."""
        path = self.path / f"checkpoint-{step:09}.safetensors"
        save_state(path, {**state, "weights": weights}, "torch")
        self._kept = [*[kept for kept in self._kept if kept[0] != path][-1:], (path, weights)]
        self._prune(weights)

    def load_checkpoint(self, framework: Framework = "torch") -> Table | None:
        """Return the latest checkpoint that is whole, as are its weights; None if none exists."""
        paths = self._numbered("checkpoint")
        if not paths and self._result.exists():
            raise DamagedFile(
                f"{self.path} has lost its checkpoints, so it cannot go on. Choose another folder."
            )
        for path in paths:
            try:
                # The weights are checked first, so that both are not in memory at once.
                if weights := peek(path, "weights"):
                    self.load_weights(weights, framework)
                    array_files.verify(files_of(self.path / weights))
                state = load_state(path, framework)
                array_files.verify(files_of(path))
            except DamagedFile as error:
                if path == paths[-1]:
                    raise DamagedFile(
                        f"{error} No whole checkpoint is left. Use `force=True` to start over."
                    ) from None
                log.warning("%s Falling back to the previous checkpoint.", error)
            else:
                self._kept = [(path, state["weights"])]
                return migrations.upgrade_checkpoint(self.description()["kind"], state)
        return None

    def save_weights(
        self, step: int, weights: Mapping[str, Any], framework: Framework = "torch"
    ) -> tuple[str, str]:
        """Write a model's weights, and return the file's name and their digest."""
        name = f"weights-{step:09}.safetensors"
        sha = save_state(self.path / name, weights, framework)
        self._prune(name)
        return name, sha

    def load_weights(
        self, name: str, framework: Framework = "torch", into: Mapping[str, Any] | None = None
    ) -> Table:
        """Return the weights in the file of that name. `into` is as for `load_state`."""
        if not _NUMBERED.fullmatch(name):
            raise DamagedFile(
                f"{self.path} is damaged: {name!r} is not the name of a weights file."
            )
        return load_state(self.path / name, framework, into)

    def served_weights(self, framework: Framework = "torch") -> Table:
        """Return the weights to use: a finished run's, or else the best that a checkpoint names."""
        if result := self.result():
            try:
                return self.load_weights(result["weights"], framework)
            except DamagedFile as error:
                raise DamagedFile(
                    f"{error} Restore it, or train again with `force=True`."
                ) from None
        checkpoint = self.load_checkpoint(framework)
        if checkpoint is None:
            raise InputError(f"{self.path} has no weights yet. Run its training command again.")
        log.warning(
            "%s is unfinished, so these are its best weights so far. Train again to finish it.",
            self.path,
        )
        if checkpoint["weights"]:
            return self.load_weights(checkpoint["weights"], framework)
        return dict(checkpoint["model"])

    def result(self) -> Table | None:
        """Return the result of the run as it last finished, if it has."""
        return files.read_json(self._result) if self._result.exists() else None

    def save_result(self, result: Table) -> None:
        """Mark the run as finished."""
        files.write_json(self._result, result, checked=True)
        self._prune(result["weights"])

    def _snapshots(self) -> list[Path]:
        """Return the checkpoints, and then the weights files."""
        return self._numbered("checkpoint") + self._numbered("weights")

    def _numbered(self, kind: str) -> list[Path]:
        """Return the checkpoints or weights, newest first."""
        matches = (_NUMBERED.fullmatch(path.name) for path in self.path.iterdir())
        numbered = [(int(match[2]), match[0]) for match in matches if match and match[1] == kind]
        return [self.path / name for _, name in sorted(numbered, reverse=True)]

    def _prune(self, best: str) -> None:
        """Delete the files that are not `best` and that no kept checkpoint needs."""
        needed = {best} | {name for path, weights in self._kept for name in (path.name, weights)}
        for path in self.path.iterdir():
            name = path.name.removesuffix(files.PARTIAL)
            if _NUMBERED.fullmatch(name) and path.name not in needed:
                with suppress(OSError):  # on Windows a reader may hold it; the next pruning gets it
                    path.unlink()
        if (self.path / array_files.FOLDER).exists():
            self._prune_arrays()

    def _prune_arrays(self) -> None:
        with suppress(DamagedFile):  # then nobody knows what is needed, and everything stays
            states = [path for path in (self._data, *self._snapshots()) if path.exists()]
            array_files.prune(self.path, {each for path in states for each in files_of(path)})


def is_part_of_run(path: Path) -> bool:
    """Say whether a run or a sweep keeps a file under that name, or will."""
    folder = path.resolve().parent
    if array_files.is_array_file(path.resolve()):
        return (folder.parent / "run.json").exists()
    is_in_run = (folder / "run.json").exists() or (folder / "sweep.json").exists()
    return is_in_run and _OWN.fullmatch(path.resolve().name) is not None


def _name_of(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
