"""What the stream's task needs of a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from torch import Tensor, nn

Rows = NDArray[np.float64]
"""Events as numbers, one to a row. NaN is a missing value, and a row of them is padding."""


class Losses(NamedTuple):
    """A model's losses on some rows."""

    of_rows: Tensor  # [rows]
    of_parts: Tensor  # [rows, parts], where a part is a column or a token


class EventModel(nn.Module, ABC):
    """A row's loss must be the same, to the bit, whether later rows are there or still padding."""

    @abstractmethod
    def encode(self, block: pl.DataFrame) -> tuple[Rows, pl.Series]:
        """Return events as numbers, and each row's problem, if any. This reads nothing learned."""

    @abstractmethod
    def forward(self, rows: Rows) -> Losses:
        """Return the rows' losses, and change nothing."""

    @abstractmethod
    def observe(self, rows: Rows, losses: Losses) -> None:
        """Take rows that have been scored into the running statistics."""

    @abstractmethod
    def blame(self, losses: Losses) -> Tensor:
        """Return how much each part stands out. One that is not positive is not named."""

    @abstractmethod
    def name(self, block: pl.DataFrame, parts: pl.Series) -> pl.Series:
        """Return the name of one part of each row, given by its number."""
