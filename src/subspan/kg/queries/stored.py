"""Answers that are slow to find are kept in the run's folder. They may be deleted at any time."""

from contextlib import suppress
from typing import Any

from subspan.kg.run import TrainedModel
from subspan.runtime import files
from subspan.runtime.errors import InputError


def store(trained: TrainedModel, key: object, value: Any) -> None:
    """Keep a value that JSON can hold, if the folder can be written."""
    path = trained.folder.stored_list([trained.identity, key])
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        files.write_json(path, {"value": value}, checked=True)


def stored(trained: TrainedModel, key: object) -> Any:
    """Return what was kept for these weights under a key, or None."""
    with suppress(InputError, KeyError):
        return files.read_json(trained.folder.stored_list([trained.identity, key]))["value"]
    return None
