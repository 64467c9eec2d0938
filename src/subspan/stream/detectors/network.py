"""A neural network as a detector. An event's score is its loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from subspan.optim.gradients import Gradients
from subspan.optim.updater import take_gradients
from subspan.runtime import seeds
from subspan.stream.detectors.detector import Detector, Numbers, Verdict
from subspan.stream.encode import Rows
from subspan.stream.settings import StreamSettings


class Losses(NamedTuple):
    """A model's losses on some rows."""

    of_rows: Tensor  # [rows]
    of_parts: Tensor  # [rows, parts]


class EventModel(nn.Module, ABC):
    """A row's loss must be the same, to the bit, whether later rows are there or still padding."""

    parts: int

    @abstractmethod
    def forward(self, rows: Rows) -> Losses:
        """Return the rows' losses, and change nothing."""

    @abstractmethod
    def observe(self, rows: Rows, losses: Losses) -> None:
        """Take rows that have been scored into the running statistics."""

    @abstractmethod
    def blame(self, losses: Losses) -> Tensor:
        """Return how much each part stands out."""

    @abstractmethod
    def name(self, events: pl.DataFrame, parts: pl.Series) -> pl.Series:
        """Return the name of one part of each row, given by its number."""


class Network(Detector):
    """Trains a model on each batch but its most surprising rows, and perhaps on earlier ones."""

    weight = 4  # beside the others, it alone knows what is usual for the hour

    def __init__(self, model: EventModel, settings: StreamSettings, seed: int) -> None:
        self.model = model
        self.parts = model.parts
        self._settings = settings
        self._seed = seed
        self._parameters = dict(model.named_parameters())
        self._learned = 0
        self._memory: Rows = np.empty((0, 0))

    def score(self, rows: Rows) -> Verdict:
        losses: Losses = self.model(rows)
        blame = self.model.blame(losses).numpy()
        return Verdict(losses.of_rows.detach().numpy(), blame, work=losses)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        settings = self._settings
        loss = verdict.work.of_rows
        if settings.replay:
            random = np.random.default_rng(seeds.derive(self._seed, "replay", self._learned))
            if len(self._memory):
                count = round(settings.replay * len(rows)) or 1
                drawn = random.integers(len(self._memory), size=count)
                loss = torch.cat([loss, self.model(self._memory[drawn]).of_rows])
            self._remember(rows, random)
        # The anomalies would otherwise give the largest gradients, and be the first thing learned.
        values = loss.detach().numpy()
        is_kept = values <= np.sort(values)[int((1 - settings.trim) * (len(loss) - 1))]
        loss.backward(torch.from_numpy(is_kept / is_kept.sum()).float())
        self.model.observe(rows, verdict.work)
        self._learned += len(rows)
        return take_gradients(self._parameters)

    def _remember(self, rows: Rows, random: np.random.Generator) -> None:
        """Keep a uniform sample of all rows: reservoir sampling."""
        if room := self._settings.memory - len(self._memory):
            self._memory = np.concatenate([self._memory.reshape(-1, rows.shape[1]), rows[:room]])
        places = random.integers(self._learned + 1 + np.arange(len(rows)))[room:]
        is_kept = places < len(self._memory)
        self._memory[places[is_kept]] = rows[room:][is_kept]

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        return self.model.name(events, parts)

    def state_dict(self) -> dict[str, Any]:
        return {"learned": self._learned, "memory": self._memory}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._learned = state["learned"]
        self._memory = state["memory"]
