"""The model of log lines."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.stream import cells
from subspan.stream.model import EventModel, Losses, Rows
from subspan.stream.settings import StreamSettings
from subspan.stream.vocabulary import Vocabulary

# Tokens in one matrix product. Its rounding depends on its shape, so the shape is fixed.
_TILE = 128


class LanguageModel(EventModel):
    """A GRU that predicts each token of a line, and its end.

    A row holds the tokens' hashes, and its loss is their mean cross-entropy.
    """

    def __init__(self, settings: StreamSettings) -> None:
        super().__init__()
        self._settings = settings
        width = settings.hidden[0]
        self.vocabulary = Vocabulary(settings.vocabulary)
        self.embedding = nn.Embedding(settings.vocabulary, width)
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Linear(width, settings.vocabulary)
        for parameter in self.head.parameters():  # it starts by predicting the tokens' frequencies
            nn.init.zeros_(parameter)

    def _tokens(self, block: pl.DataFrame, end: str) -> pl.Series:
        words = block["0"].fill_null("").str.extract_all(r"""[^\s,;=|()\[\]{}"']+""")
        return words.list.head(self._settings.tokens).list.concat(pl.Series([[end]]))

    def encode(self, block: pl.DataFrame) -> tuple[Rows, pl.Series]:
        tokens = self._tokens(block, "\n")
        flat = tokens.explode(empty_as_null=False)
        if not self._settings.digits:
            flat = flat.str.replace_all(r"\b(0x)?[0-9a-f]*\d[0-9a-f]*\b|\d+", "0")
        rows = np.full((block.height, self._settings.tokens + 1), np.nan)
        rows[np.arange(rows.shape[1]) < tokens.list.len().to_numpy()[:, None]] = cells.hashed(flat)
        return rows, block["problem"]

    def forward(self, rows: Rows) -> Losses:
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
        self.vocabulary.observe(rows[~np.isnan(rows)])

    def blame(self, losses: Losses) -> Tensor:
        return losses.of_parts

    def name(self, block: pl.DataFrame, parts: pl.Series) -> pl.Series:
        names = self._tokens(block, "(end)").list.get(parts.fill_null(0), null_on_oob=True)
        return names.str.head(50).set(parts.is_null(), None)
