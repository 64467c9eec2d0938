"""A whole run: claim the folder, train unless that is done already, test, and record the result."""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Literal

import torch

from subspan import seeds
from subspan.engine.folder import RunFolder
from subspan.engine.settings import RunSettings
from subspan.engine.storage import DamagedFile
from subspan.engine.task import Metrics, Task
from subspan.engine.trainer import OnEpoch, Trainer, limit_reached
from subspan.progress import OnProgress
from subspan.settings import PathLike, Table

log = logging.getLogger(__name__)
_EARLY = ("patience", "rising_loss")  # a run that ended for these never continues


@dataclass(frozen=True)
class Result:
    """How a run ended. The fields are the keys that `--json` prints."""

    status: Literal["finished", "stopped_early", "already_finished"]
    reason: str
    """`epochs`, `budget`, `data_ended`, `patience` or `rising_loss`."""
    epochs: int
    """Whole epochs trained."""
    best_epoch: int
    """The epoch whose weights are served. 0 means that training never improved on the start."""
    train_seconds: float
    """Time in steps, sampling and shuffling, summed over resumes. Not reading, compiling, validating or saving."""
    weights_sha256: str
    valid: Metrics
    """Validation metrics of the served weights. Empty without such data, like the next two."""
    test: Metrics
    baseline: Metrics
    """Test metrics of a trivial predictor."""


def run_task(
    task: Task,
    settings: RunSettings,
    out: PathLike | None,
    *,
    kind: type[Result] = Result,
    defaults: Table | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train `task` in the folder `out`, or in a temporary one, and leave its model with the best weights.

    `kind` is `Result`, or a subclass that the task's `summary` fills in. `defaults` is what a preset chose. It is
    stored, so that the run can resume under a release with other presets.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))  # steps reseed the caller's generator
        stack.enter_context(seeds.seeded(seeds.derive(settings.train.seed, "run")))
        folder = RunFolder(Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out))
        trainer = Trainer(task, settings, folder, on_progress, on_epoch)
        chosen = {"settings": settings.model_dump(mode="json"), "defaults": defaults or {}}
        stack.enter_context(folder.claim({"kind": task.kind, **chosen, "data": task.fingerprint()}, force))
        if not force and (earlier := _finished(task, settings, folder, kind)):
            return replace(earlier, status="already_finished")
        reason, at = trainer.run(force), trainer.at
        if at.step and not at.best_epoch:
            log.warning("Training never improved on the starting weights. Check optimizer.lr and stop.goal.")
        result = Result(
            status="stopped_early" if reason in _EARLY else "finished",
            reason=reason,
            epochs=at.epoch,
            best_epoch=at.best_epoch,
            train_seconds=at.train_seconds,
            weights_sha256=at.best_sha256,
            valid=at.best_valid,
            test=task.evaluate("test"),
            baseline=task.baseline(),
        )
        ending = kind(**asdict(result) | task.summary())
        folder.save_result(asdict(ending) | {"weights": at.best_file, "elapsed": at.elapsed})
        return ending


def _finished(task: Task, settings: RunSettings, folder: RunFolder, kind: type[Result]) -> Result | None:
    """If the run needs no more steps under these limits, load its weights and return its result."""
    if not (saved := folder.result()):
        return None
    try:
        result = kind(**{field.name: saved[field.name] for field in fields(kind)})
        if result.reason in ("epochs", "budget") and not limit_reached(settings.train, result.epochs, saved["elapsed"]):
            return None
        task.model.load_state_dict(folder.load_weights(saved["weights"]))
    except (KeyError, DamagedFile) as error:
        raise DamagedFile(f"The result in {folder.path} cannot be used: {error} Use --force to start over.") from None
    return result
