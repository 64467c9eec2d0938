"""The model of log lines."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.stream.detectors.network import EventModel, Losses
from subspan.stream.detectors.vocabulary import Vocabulary
from subspan.stream.encode import LineEncoder, Rows
from subspan.stream.settings import StreamSettings

# Tokens in one matrix product. Its rounding depends on its shape, so the shape is fixed.
_TILE = 128


class LanguageModel(EventModel):
    """A GRU that predicts each token of a line, and its end. The loss is their mean."""

    def __init__(self, lines: LineEncoder, settings: StreamSettings) -> None:
        super().__init__()
        self._lines = lines
        self.parts = lines.width
        width = settings.hidden[0]
        self.vocabulary = Vocabulary(settings.vocabulary)
        self.embedding = nn.Embedding(settings.vocabulary, width)
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Linear(width, settings.vocabulary)
        for parameter in self.head.parameters():  # it starts by predicting the tokens' frequencies
            nn.init.zeros_(parameter)

    def forward(self, rows: Rows) -> Losses:
        rows = rows[:, : self.parts]
        is_token = torch.from_numpy(~np.isnan(rows))
        slots = self.vocabulary.slots(np.nan_to_num(rows))
        longest = max(int(is_token.sum(1).max()), 1)
        states = [torch.zeros(len(rows), self.cell.hidden_size)]
        for tokens in self.embedding(slots[:, : longest - 1].T):
            states.append(self.cell(tokens, states[-1]))
        before = torch.stack(states, 1)[is_token[:, :longest]]
        wanted = slots[is_token]
        padding = -len(wanted) % _TILE
        prior = self.vocabulary.prior()
        inputs = functional.pad(before, (0, 0, 0, padding)).split(_TILE)
        targets = functional.pad(wanted, (0, padding)).split(_TILE)
        losses = [
            functional.cross_entropy(self.head(tile) + prior, target, reduction="none")
            for tile, target in zip(inputs, targets, strict=True)
        ]
        parts = torch.zeros(rows.shape).masked_scatter(is_token, torch.cat(losses))
        return Losses(parts.sum(1) / is_token.sum(1).clamp(min=1), parts.detach())

    def observe(self, rows: Rows, losses: Losses) -> None:
        hashes = rows[:, : self.parts]
        self.vocabulary.observe(hashes[~np.isnan(hashes)])

    def blame(self, losses: Losses) -> Tensor:
        return losses.of_parts

    def name(self, events: pl.DataFrame, parts: pl.Series) -> pl.Series:
        return self._lines.name(events, parts)
