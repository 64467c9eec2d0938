"""What the stream's task needs of a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from torch import Tensor, nn

Rows = NDArray[np.float64]
"""Events as numbers, one to a row. NaN is a missing value, and a row of them is padding."""


class Judged(NamedTuple):
    """What a model makes of some rows."""

    losses: Tensor  # [rows]
    parts: Tensor  # [rows, parts]: the loss of each column or token


class EventModel(nn.Module, ABC):
    """A row's loss must be the same, to the bit, whether later rows of its batch are there or are still padding."""

    @abstractmethod
    def encode(self, block: pl.DataFrame) -> tuple[Rows, pl.Series]:
        """Return a block of events as numbers, and each row's problem, if any. This reads nothing learned."""

    @abstractmethod
    def forward(self, rows: Rows) -> Judged:
        """Judge rows, and change nothing."""

    @abstractmethod
    def observe(self, rows: Rows, judged: Judged) -> None:
        """Take rows that have been judged into the running statistics."""

    @abstractmethod
    def blame(self, judged: Judged) -> Tensor:
        """Return how much each part stands out. One that is not positive is not named."""

    @abstractmethod
    def name(self, block: pl.DataFrame, parts: pl.Series) -> pl.Series:
        """Return the name of one part of each row, given by its number."""
