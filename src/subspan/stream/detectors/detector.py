"""What a stream needs of whatever scores its events."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from subspan.optim.gradients import Gradients
from subspan.stream.encode import Rows

Numbers = NDArray[Any]


class Verdict(NamedTuple):
    """What a detector says of a batch. A part is a column, or a token of a line."""

    scores: Numbers
    """Finite, and 0 or more. Higher is more surprising."""
    blame: Numbers
    """[row, part]. How much each part stands out. One that is not positive is not named."""
    notes: Numbers | None = None
    """[row, part]. What `name` needs in order to say why."""
    work: Any = None
    """Whatever `learn` would otherwise compute again."""


class Detector(ABC):
    """Scores a batch of events, and then learns it.

    A batch is scored again each time more of its rows arrive. So `score` changes nothing, and a
    row's score must be the same, to the bit, whether later rows are there or still padding.
    """

    parts: int
    is_in_nats = False
    """Whether a score s means that about e⁻ˢ of usual events are as odd. Others are put so."""
    weight = 1.0
    """Its say in the mean of those that are not in nats."""
    resolution = 0.5
    """A rise in its score that is never a great surprise, however alike the usual scores are."""
    is_frozen = False
    """Whether it will learn nothing. If so, a row takes no notice of earlier ones in its batch."""

    @abstractmethod
    def score(self, rows: Rows) -> Verdict:
        """Judge each row by what has been learned, and perhaps by the rows before it."""

    @abstractmethod
    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        """Learn a whole batch that was just scored. A network returns its gradients."""

    @abstractmethod
    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        """Put one part of each event into words, or give null for a part that is null."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return all that it has learned, in arrays and plain values, but a network's weights."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""

    def freeze(self) -> None:
        """Say that it will only score from now on."""
        self.is_frozen = True
