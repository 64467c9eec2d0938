"""The regression task: a tanh MLP, fitted to a random teacher or to a table."""

import itertools
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from subspan.runs.settings import Section, Table
from subspan.runtime import seeds
from subspan.tasks.holdout import Examples, hold_out
from subspan.tasks.numbers import read_numbers
from subspan.tasks.problem import Problem

DEFAULTS: Table = {
    "train": {"epochs": 30, "batch_size": 100, "evaluation_batch_size": 2048},
    "optimizer": {"name": "momentum", "lr": 0.02},
    "outer": {"whole_epochs": True},
}


class RegressionSettings(Section):
    """The `task` section of a regression."""

    name: Literal["regression"] = "regression"
    """Chooses this task."""
    hidden: tuple[PositiveInt, ...] = (100, 100, 100)
    """The widths of the hidden layers."""
    data: Path | None = None
    """A table of numbers, as delimited text or Parquet. By default the data is y = tanh(xA)B, for
    random A and B."""
    target: str | None = None
    """The table's column to predict: a name, or a number from 1 if there is no header. By default
    the last."""
    features: tuple[str, ...] | None = None
    """The table's columns to predict it from. By default all others."""
    valid: float = Field(0.1, ge=0, lt=1)
    """The share of the table's training rows to validate on."""
    test: float = Field(0.1, ge=0, lt=1)
    """The share of the table's rows to test on."""
    samples: int = Field(5000, ge=1, le=10**8)
    """The teacher's training examples. It gives 1,000 more for validation, and 1,000 for the
    test."""


def problem(settings: RegressionSettings) -> Problem:
    """Return the regression. The teacher and the model's start follow torch's global seed."""
    if settings.data is None:
        random = seeds.generator(torch.initial_seed(), "teacher")
        a = 0.5 * torch.randn(10, 30, generator=random)
        b = 0.3 * torch.randn(30, 1, generator=random)

        def examples(count: int) -> Examples:
            x = torch.randn(count, 10, generator=random)
            return x, (x @ a).tanh() @ b

        test, valid, data = map(examples, (1000, 1000, settings.samples))
        return Problem(_mlp(10, settings.hidden), functional.mse_loss, data, valid=valid, test=test)
    x, y = read_numbers(settings.data, settings.target, settings.features)
    rest, held_test = hold_out((x, y), settings.test)
    rest, held_valid = hold_out(rest, settings.valid)
    model = Standardized(_mlp(x.shape[1], settings.hidden), *rest)
    return Problem(model, _scaled_loss, rest, valid=held_valid, test=held_test)


def _mlp(inputs: int, hidden: tuple[int, ...]) -> nn.Sequential:
    layers = [nn.Linear(a, b) for a, b in itertools.pairwise((inputs, *hidden, 1))]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])


class Standardized(nn.Module):
    """Takes and gives a table's own units, while the network within sees mean 0 and deviation 1."""

    x_mean: Tensor
    x_scale: Tensor
    y_mean: Tensor
    y_scale: Tensor

    def __init__(self, network: nn.Module, x: Tensor, y: Tensor) -> None:
        super().__init__()
        self.network = network
        for name, values in (("x", x), ("y", y)):
            scale, mean = torch.std_mean(values.double(), 0, correction=0)
            self.register_buffer(f"{name}_mean", mean.float())
            self.register_buffer(f"{name}_scale", torch.where(scale > 0, scale, 1).float())

    def forward(self, x: Tensor) -> Tensor:
        standard: Tensor = self.network((x - self.x_mean) / self.x_scale)
        return standard * self.y_scale + self.y_mean


def _scaled_loss(model: Standardized, batch: Examples) -> dict[str, Tensor]:
    """The squared error over the target's variance, so that one learning rate suits any units."""
    error = model(batch[0]) - batch[1]
    return {"loss": (error / model.y_scale).square().mean(), "mae": error.abs().mean()}
