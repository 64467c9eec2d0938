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
    if isinstance(given["train"], dict):  # a Spark session cannot travel, but its master's name can
        master = Placement.parse({"spark": given["train"].get("spark")}, "train").spark
        given = merge(given, {"train.spark": master})
    return given


def placement_in(given: Table) -> Placement:
    """Return where the user wants the work to run."""
    train = given["train"]
    if isinstance(train, dict):  # or else parsing names the fault
        train = {key: value for key, value in train.items() if key in Placement.model_fields}
    return Placement.parse(train, "train")
