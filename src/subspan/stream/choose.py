"""Which detectors judge a stream."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import nn

from subspan.runtime.errors import InputError
from subspan.stream.columns import Column
from subspan.stream.detectors.autoencoder import Autoencoder
from subspan.stream.detectors.counts import Counts
from subspan.stream.detectors.detector import Detector
from subspan.stream.detectors.ensemble import Ensemble
from subspan.stream.detectors.extremes import Extremes
from subspan.stream.detectors.forest import Forest
from subspan.stream.detectors.gaussian import MOST_COLUMNS, Gaussian
from subspan.stream.detectors.habits import Habits
from subspan.stream.detectors.language import LanguageModel
from subspan.stream.detectors.neighbours import Neighbours
from subspan.stream.detectors.network import Network
from subspan.stream.detectors.templates import Templates
from subspan.stream.detectors.values import Values
from subspan.stream.encode import Encoder, LineEncoder, TableEncoder
from subspan.stream.read import Events
from subspan.stream.settings import StreamRunSettings, StreamSettings

_FOR_NUMBERS: dict[str, Callable[[TableEncoder, int], Detector]] = {
    "neighbours": Neighbours,
    "gaussian": Gaussian,
    "values": Values,
    "extremes": Extremes,
    "forest": Forest,
}
_NEEDS = dict.fromkeys(_FOR_NUMBERS, "a column of numbers") | {
    "counts": "a column of categories",
    "habits": "`by`, and a column of numbers",
    "templates": "`text=True`",
}


class Scorer(NamedTuple):
    """All that turns a block of events into scores."""

    encoder: Encoder
    detector: Detector
    network: nn.Module
    """The part of the detector that learns by gradient. It may be empty."""


def usual_detectors(columns: Sequence[Column], settings: StreamSettings) -> list[str]:
    """Return the detectors that suit these columns."""
    if settings.text:
        return ["templates"]
    kinds = {column.kind for column in columns}
    if any(column.is_input != column.is_target for column in columns if column.kind != "time"):
        return ["network"]  # only it can predict some columns from others
    names = ["counts"] if "category" in kinds else []
    if "number" in kinds and settings.by:
        return [*names, "habits"]
    if "number" in kinds:
        is_wide = sum(column.kind == "number" for column in columns) > MOST_COLUMNS
        # Only the network sets a number against the time of day.
        names += ["neighbours", "forest" if is_wide else "gaussian", "values"]
        names += ["network"] * ("time" in kinds)
    return names or ["network"]


def new_scorer(columns: list[Column], events: Events, settings: StreamRunSettings) -> Scorer:
    """Return the detectors that the settings name, before they have learned anything."""
    task = settings.task
    encoder = LineEncoder(task) if task.text else TableEncoder(columns, events, task)
    name = events.find(task.by) if task.by else None
    by = next((column for column in columns if column.name == name), None)
    others = [column for column in columns if column is not by]
    is_judged = (column.is_target or (by and column.kind == "time") for column in others)
    if not task.text and not any(is_judged):
        raise InputError(
            "No column is left to model. Give numbers or categories, and keep or ignore fewer."
        )
    names: Sequence[str] = task.detectors
    members = {name: _member(name, encoder, by, settings) for name in names}
    network = members.get("network")
    if isinstance(network, Network):
        detector = network if len(members) == 1 else Ensemble(members)
        return Scorer(encoder, detector, network.model)
    return Scorer(encoder, Ensemble(members), nn.Module())


def _member(
    name: str, encoder: Encoder, by: Column | None, settings: StreamRunSettings
) -> Detector:
    task = settings.task
    seed = settings.train.seed
    if isinstance(encoder, LineEncoder):
        if name == "network":
            return Network(LanguageModel(encoder, task), task, seed)
        if name == "templates":
            return Templates(encoder, task.keys)
        raise InputError(f"The detector {name} is for tables. Text has templates and network.")
    if name == "network":
        return Network(Autoencoder(encoder, task), task, seed)
    if name in _FOR_NUMBERS and encoder.numbers:
        return _FOR_NUMBERS[name](encoder, seed)
    if name == "counts" and encoder.categories:
        return Counts(encoder, by, task.keys)
    if name == "habits" and by and encoder.numbers:
        return Habits(encoder, by, task.keys)
    raise InputError(f"The detector {name} needs {_NEEDS[name]}. Take it out of task.detectors.")
