"""How long work tells its caller how far it is. The library itself never prints."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """`done` out of `total` units of the work called `label`. `total` is None where it is unknown."""

    label: str
    done: int
    total: int | None
    detail: str = ""


OnProgress = Callable[[Progress], None]


def labelled(on_progress: OnProgress | None, part: str) -> OnProgress | None:
    """Return a callback that names the part of a larger job to which each report belongs."""
    return on_progress and (
        lambda progress: on_progress(progress._replace(label=f"{part}, {progress.label.lower()}"))
    )
