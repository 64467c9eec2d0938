"""A run that all workers have open, so that they can answer one question together."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from subspan.cluster.group import Group
from subspan.kg.run import Run


class GroupRun(Run):
    """Every question to it is a collective call. Only the first worker writes to the folder."""

    def __init__(self, path: Path, group: Group) -> None:
        super().__init__(path)
        self.group = group

    def cached(self, key: object, compute: Callable[[], Any], is_stored: bool = True) -> Any:
        """Store every result, however unusual, so that the same command can resume after it."""
        of_leader = partial(super().cached, key)
        if self.group.lead(lambda: self.is_cached(key)):  # sync
            return self.group.lead(partial(of_leader, compute))  # sync
        value = compute()  # sync
        return self.group.lead(partial(of_leader, lambda: value))  # sync
