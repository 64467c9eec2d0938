"""Bring what an earlier release stored up to today's format.

`RunFolder` applies these functions when it reads, so no other code knows an earlier format. Each
returns current data unchanged. They go by which keys are present, because releases added keys
without raising the format's number.
"""

import numpy as np

from subspan.runs.settings import Table

STORED_LIST_VERSION = "0.1.0"
"""Part of the file name of every stored list, such as an audit's findings.

It is not the package's version, because then every upgrade would lose those lists.
"""


def upgrade_description(description: Table) -> Table:
    """Return the content of a `run.json` in today's format."""
    if description["kind"] == "stream":
        return _upgrade_stream_description(description)
    return description


def upgrade_checkpoint(kind: str, checkpoint: Table) -> Table:
    """Return a checkpoint of that kind of run in today's format."""
    upgraded = dict(checkpoint)
    if checkpoint.get("outer"):
        upgraded["outer"] = upgrade_rounds(checkpoint["outer"])
    if kind == "stream":
        upgraded["task"] = _upgrade_stream_task(checkpoint["task"])
    return upgraded


def upgrade_rounds(rounds: Table) -> Table:
    """Add the averages and the allowance that an early subspace search did not have."""
    rule = rounds["rule"]
    is_subspace_search = "anchors" in rule
    if not is_subspace_search:
        return rounds
    added: Table = {"averages": [], "allowance": {"saved": 0, "caution": 1}}
    return rounds | {"rule": added | rule}


def _upgrade_stream_description(description: Table) -> Table:
    """An early stream had the network as its only detector, and knew less about its columns."""
    settings = description["settings"]
    task = {"detectors": ["network"], "by": None} | settings.get("task", {})
    data = description["data"]
    columns = [{"decimal": None, "order": None} | column for column in data.get("columns", [])]
    return description | {
        "settings": settings | {"task": task},
        "data": {"call": None} | data | {"columns": columns},
    }


def _upgrade_stream_task(task: Table) -> Table:
    """An early stream kept its network's state beside its own, and had no rarity or alerts."""
    if "detector" in task:
        return task
    scores = task["scores"]
    summary = scores["summary"] | {"alerts": 0}
    return task | {
        "detector": {"learned": task["learned"], "memory": task["memory"]},
        "recent": np.empty(0, np.float32),
        "scores": scores | {"added": [], "summary": summary},
    }
