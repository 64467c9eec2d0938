"""Say how two runs differ. Each is a table of its `kind`, `settings` and `data` fingerprint."""

import json
import re
from collections.abc import Collection

from subspan.runs.settings import Recorded, Table, flatten

LENGTH = {"train.epochs", "train.budget"}
"""The settings that say how long a run trains."""
# A change in one of these changes other settings too, so it alone is reported.
_CAUSES = ("kind", r"task\.(name|model|preset)", r"data\..*", r"optimizer\.name")


def differences(one: Table, other: Table, ignored: Collection[str], wording: str) -> str:
    """List the first few keys in which two runs differ. `wording` formats a key and its values."""
    a, b = (
        flatten({"kind": run["kind"], **run["settings"], "data": run["data"]})
        for run in (one, other)
    )
    changed = [key for key in a | b if key not in ignored and a.get(key) != b.get(key)]
    for cause in _CAUSES:
        changed = [key for key in changed if re.fullmatch(cause, key)] or changed
    return "; ".join(wording.format(key, a.get(key), b.get(key)) for key in changed[:6])


def changes(stored: Table, wanted: Table, settings: Recorded, ignored: set[str]) -> str:
    """Say how a stored run differs from the one that is wanted, whose `settings` are given."""
    wanted = json.loads(json.dumps(wanted))
    # A setting that a later release has added changes nothing while it is at its default.
    added = flatten(wanted["settings"]).keys() - flatten(stored["settings"]).keys()
    added -= settings.changed().keys()
    return differences(stored, wanted, ignored | added, "{} was {!r} and is now {!r}")
