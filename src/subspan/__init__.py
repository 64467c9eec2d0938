"""subspan: knowledge-graph completion in seconds, on a training engine for any PyTorch model."""

from typing import TYPE_CHECKING

import subspan.runtime.forks  # noqa: F401  (to hear of every fork)
from subspan.runtime.errors import InputError, RunError
from subspan.runtime.imports import export_lazily
from subspan.runtime.progress import Progress
from subspan.runtime.version import __version__

if TYPE_CHECKING:
    from subspan import kg
    from subspan.engine.hooks import Epoch, Step
    from subspan.engine.run import Result
    from subspan.experiments.registry import train
    from subspan.experiments.report import report
    from subspan.experiments.results import Sweep, SweepRun
    from subspan.experiments.sweep import sweep
    from subspan.experiments.tabulate import curves, results
    from subspan.optim.updater import Updater
    from subspan.stream.score import StreamResult, stream
    from subspan.tasks.boosted import Boosted
    from subspan.tasks.fit import fit, load_weights
    from subspan.tasks.problem import Problem
    from subspan.tasks.stepper import Stepper

__all__ = [
    "Boosted",
    "Epoch",
    "InputError",
    "Problem",
    "Progress",
    "Result",
    "RunError",
    "Step",
    "Stepper",
    "StreamResult",
    "Sweep",
    "SweepRun",
    "Updater",
    "__version__",
    "curves",
    "fit",
    "kg",
    "load_weights",
    "report",
    "results",
    "stream",
    "sweep",
    "train",
]

export_lazily(
    __name__,
    {
        "Boosted": "tasks.boosted",
        "Epoch": "engine.hooks",
        "Problem": "tasks.problem",
        "Result": "engine.run",
        "Step": "engine.hooks",
        "Stepper": "tasks.stepper",
        "StreamResult": "stream.score",
        "Sweep": "experiments.results",
        "SweepRun": "experiments.results",
        "Updater": "optim.updater",
        "curves": "experiments.tabulate",
        "fit": "tasks.fit",
        "kg": "kg",
        "load_weights": "tasks.fit",
        "report": "experiments.report",
        "results": "experiments.tabulate",
        "stream": "stream.score",
        "sweep": "experiments.sweep",
        "train": "experiments.registry",
    },
)
