"""How long work tells its caller how far it is. The library itself never prints."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

stages = logging.getLogger("subspan.stages")


class Progress(NamedTuple):
    """How far a piece of work is, as an `on_progress` callback is told.

    Attributes:
        label: What is being done, such as "Training".
        done: The units of it that are finished. In training they are steps.
        total: The units in all, or None if that is unknown.
        detail: Text to show beside a progress bar, such as the latest validation metric.
    """

    label: str
    done: int
    total: int | None
    detail: str = ""


OnProgress = Callable[[Progress], None]


def labelled(on_progress: OnProgress | None, part: str) -> OnProgress | None:
    """Return a callback that names the part of a larger job to which each report belongs."""
    if not on_progress:
        return None
    return lambda done: on_progress(done._replace(label=f"{part}, {done.label.lower()}"))


def announce(label: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
    """Say what is being done between the steps that `on_progress` hears of, such as reading.

    This is logged at the level DEBUG, so that no callback has to reach every reader and index.
    """
    detail = f"{done / 1e6:,.0f} MB" if unit == "bytes" else f"{done:,} {unit}" * bool(unit)
    report_stage(Progress(label, done, total, detail))


def plan(steps: Sequence[str]) -> None:
    """Name the steps of a long job. Each begins with the first report that has it as its label."""
    stages.debug("Steps: %s", ", ".join(steps), extra={"steps": steps})


def report_stage(stage: Progress) -> None:
    """Log what `announce` would."""
    stages.debug("%s %s", stage.label, stage.detail, extra={"progress": stage})
