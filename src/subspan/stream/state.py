"""The run folder that holds a stream's model."""

import json
import logging
import math
import sys
from pathlib import Path

from subspan.engine.trainer import Trainer
from subspan.optim.catalogue import require_trusted
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, flatten, merge, over_defaults
from subspan.runtime.errors import DamagedFile, InputError
from subspan.stream.choose import usual_detectors
from subspan.stream.columns import Column
from subspan.stream.settings import NETWORK_SETTINGS, WARM_UP, WINDOW, StreamRunSettings, defaults
from subspan.stream.task import StreamTask

log = logging.getLogger(__name__)


class State:
    """The user's `state`, or else a folder beside the scores that only resumes this `call`."""

    def __init__(
        self,
        named: Path | None,
        out: Path,
        call: Table | None,
        given: Table,
        frozen: bool,
        force: bool,
        alert: float | None,
    ) -> None:
        if frozen and not named:
            raise InputError("`frozen=True` needs a model. Name one with `state`.")
        folder = RunFolder(named or out.with_name(out.name + ".run"))
        self._folder = folder
        self._is_named = named is not None
        self._call = json.dumps(call, default=str) if call and not named else None
        folder.require_ours()
        earlier = folder.description() if frozen or folder.exists() else None
        if earlier and earlier["kind"] != StreamTask.kind:
            raise InputError(f"{folder.path} is not a stream's state. Choose another `state`.")
        is_stale = (
            not named
            and earlier is not None
            and (not call or earlier["data"]["call"] != self._call)
        )
        self._force = (force or is_stale) and not frozen
        self.columns = None
        """Those of the model, or None if there is no model yet."""
        if earlier and not self._force:
            self.columns = [Column.parse(column) for column in earlier["data"]["columns"]]
            require_trusted(earlier["settings"].get("optimizer", {}), given)
            usual = merge(earlier["settings"])
        else:
            usual = defaults(
                isinstance(given.get("task"), dict) and bool(given["task"].get("text"))
            )
            usual = merge(usual, {"task.window": max(WINDOW, math.ceil(2 / (alert or 1)))})
        self._given = merge(given, {"train.epochs": sys.maxsize})
        self._usual = usual
        self.settings = StreamRunSettings.parse(over_defaults(usual, self._given))
        if alert and alert * (self.settings.task.window + 1) < 1:
            raise InputError(
                f"No event can be as rare as {alert:g} among task.window, which is "
                f"{self.settings.task.window:,} events. Raise `alert`, or start a new state."
            )

    def choose_detectors(self, columns: list[Column]) -> None:
        """Give a new model the detectors that suit its columns, unless the user has chosen."""
        detectors = usual_detectors(columns, self.settings.task)
        usual = merge(self._usual, {"task.detectors": detectors})
        self.settings = StreamRunSettings.parse(over_defaults(usual, self._given))
        unused = [key for key in flatten(self._given) if key.startswith(NETWORK_SETTINGS)]
        if unused and "network" not in self.settings.task.detectors:
            log.warning(
                'Only the network uses %s. To score with it, set task.detectors to ["network"].',
                ", ".join(unused),
            )

    def learn(self, task: StreamTask, columns: list[Column]) -> None:
        """Score the task's input and learn from it. A new model's `columns` are recorded."""
        recorded = self.columns or columns  # a later input may spell the names in another case
        data = {"columns": [column.model_dump() for column in recorded], "call": self._call}
        trainer = Trainer(task, self.settings, self._folder)
        with self._folder.claim(task.kind, self.settings, {}, data, self._force):
            trainer.run(self._force)
            if not self._is_named:
                self._folder.delete()

    def score(self, task: StreamTask) -> None:
        """Score the task's input with the model as it stands."""
        checkpoint = self._folder.load_checkpoint()
        path = self._folder.path
        if not (checkpoint and checkpoint["task"]["learned"]):
            raise InputError(
                f"The model in {path} has learned nothing yet. "
                f"Give it {WARM_UP} rows or more, unfrozen."
            )
        stored = self._folder.description()["settings"]["task"]
        if stored["by"] != self.settings.task.by:
            raise InputError(f"The model in {path} was learned with another `by`. Leave it out.")
        try:
            task.model.load_state_dict(checkpoint["model"])
            task.load_learned(checkpoint["task"])
        except (RuntimeError, KeyError):
            raise DamagedFile(
                f"The model in {path} does not fit these settings. "
                "Leave out `settings` and `text=True`."
            ) from None
        task.score_only()
