"""The settings that say where work runs, and the type of that work."""

from collections.abc import Callable
from typing import Any

from pydantic import Field, field_validator

from subspan.cluster.group import Group, T
from subspan.runs.settings import Duration, Section
from subspan.runtime.progress import OnProgress

Work = Callable[[Group, OnProgress | None], T]


class Placement(Section):
    """Where work runs."""

    threads: int | None = None
    """CPU threads for each worker. By default the cores that the process may use, shared among
    local workers."""
    device: str | None = None
    """`cpu`, `cuda`, `cuda:1` or `mps`. By default the CPU, or wherever the user's own model
    already is."""
    workers: int | None = Field(None, ge=1, le=1024)
    """Processes that share the work. By default one, or those of torchrun or Spark."""
    spark: str | None = None
    """A Spark master, such as `yarn` or `spark://host:7077`, on whose executors the workers run."""
    timeout: Duration = Field(300, ge=1, le=10**7)
    """How long a worker waits for another before it takes that one for lost."""

    @field_validator("spark", mode="before")
    @classmethod
    def _from_session(cls, value: Any) -> Any:
        return value.sparkContext.master if hasattr(value, "sparkContext") else value

    def check_device(self) -> None:
        """Refuse a device that this machine lacks, unless the work is for Spark's machines."""
        if not self.spark and not is_cpu(self.device):
            from subspan.cluster.devices import find_device  # late, because it loads torch

            find_device(self.device)


def is_cpu(device: str | None) -> bool:
    """Say whether a device's name is the CPU's, which is the default."""
    return (device or "cpu").lower() == "cpu"
