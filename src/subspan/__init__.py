"""subspan: knowledge-graph completion in seconds, on a training engine for any PyTorch model."""

import importlib
from typing import TYPE_CHECKING, Any

from subspan.errors import InputError, RunError
from subspan.progress import Progress
from subspan.version import __version__

if TYPE_CHECKING:
    from subspan import kg
    from subspan.engine.epoch import Epoch
    from subspan.engine.run import Result
    from subspan.experiments.registry import train
    from subspan.experiments.report import report
    from subspan.experiments.results import Sweep, SweepRun
    from subspan.experiments.sweeping import sweep
    from subspan.experiments.tabulating import curves, results
    from subspan.optim.updater import Updater
    from subspan.tasks.boosting import Boosted
    from subspan.tasks.fitting import fit, load_weights
    from subspan.tasks.problem import Problem
    from subspan.tasks.stepper import Stepper
    from subspan.tasks.stream.streaming import StreamResult, stream

__all__ = [
    "Boosted",
    "Epoch",
    "InputError",
    "Problem",
    "Progress",
    "Result",
    "RunError",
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

# These are imported on first use, so that the command answers --help without loading torch.
_HOMES = {
    "Boosted": "tasks.boosting",
    "Epoch": "engine.epoch",
    "Problem": "tasks.problem",
    "Result": "engine.run",
    "Stepper": "tasks.stepper",
    "StreamResult": "tasks.stream.streaming",
    "Sweep": "experiments.results",
    "SweepRun": "experiments.results",
    "Updater": "optim.updater",
    "curves": "experiments.tabulating",
    "fit": "tasks.fitting",
    "load_weights": "tasks.fitting",
    "report": "experiments.report",
    "results": "experiments.tabulating",
    "stream": "tasks.stream.streaming",
    "sweep": "experiments.sweeping",
    "train": "experiments.registry",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"subspan.{_HOMES[name]}"), name)
        if name == "kg":
            return importlib.import_module("subspan.kg")
        raise AttributeError(f"module 'subspan' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
