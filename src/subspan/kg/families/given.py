"""The settings that the user gives, before they are checked. Nothing here imports torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from subspan.cluster.launch import Placement
from subspan.runs.settings import PathLike, Table, merge, read_toml


def user_settings(
    config: PathLike | None, settings: Mapping[str, Any] | None, task: Table, **train: Any
) -> Table:
    """Return all that the user gave. Arguments win over `settings`, and those over a file."""
    given = merge(
        read_toml(Path(config)) if config else None, settings, {"task": task, "train": train}
    )
    # A Spark session cannot travel, but its master's name can.
    return merge(given, {"train.spark": placement_in(given).spark})


def placement_in(given: Table) -> Placement:
    """Return where the user wants the work to run."""
    keys = given["train"].keys() & Placement.model_fields.keys()
    return Placement.parse({key: given["train"][key] for key in keys}, "train")
