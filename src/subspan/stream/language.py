"""The model of log lines."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.stream import cells
from subspan.stream.model import EventModel, Judged, Rows
from subspan.stream.settings import StreamSettings
from subspan.stream.vocabulary import Vocabulary

_END = "\n"
_TILE = 128  # tokens; a matrix product's rounding depends on its shape, so every product has one of a fixed few


class LanguageModel(EventModel):
    """A GRU that predicts each token of a line, and its end. A row holds their hashes, and its loss is their mean."""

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

    def _tokens(self, block: pl.DataFrame) -> pl.Series:
        words = (
            pl.col("0")
            .fill_null("")
            .str.extract_all(r"""[^\s,;=|()\[\]{}"']+""")
            .list.head(self._settings.tokens)
        )
        return block.select(words).to_series()

    def encode(self, block: pl.DataFrame) -> tuple[Rows, pl.Series]:
        tokens = self._tokens(block).list.concat(pl.Series([[_END]]))
        flat = tokens.explode(empty_as_null=False)
        if not self._settings.digits:
            flat = flat.str.replace_all(r"\b(0x)?[0-9a-f]*\d[0-9a-f]*\b|\d+", "0")
        rows = np.full((block.height, self._settings.tokens + 1), np.nan)
        rows[np.arange(rows.shape[1]) < tokens.list.len().to_numpy()[:, None]] = cells.hashed(flat)
        return rows, block["problem"]

    def forward(self, rows: Rows) -> Judged:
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
        tiles = (
            functional.pad(before, (0, 0, 0, padding)).split(_TILE),
            functional.pad(wanted, (0, padding)).split(_TILE),
        )
        losses = [
            functional.cross_entropy(self.head(a) + prior, b, reduction="none")
            for a, b in zip(*tiles, strict=True)
        ]
        parts = torch.zeros(rows.shape).masked_scatter(is_token, torch.cat(losses))
        return Judged(parts.sum(1) / is_token.sum(1).clamp(min=1), parts.detach())

    def observe(self, rows: Rows, judged: Judged) -> None:
        self.vocabulary.observe(rows[~np.isnan(rows)])

    def blame(self, judged: Judged) -> Tensor:
        return judged.parts

    def name(self, block: pl.DataFrame, parts: pl.Series) -> pl.Series:
        names = (
            self._tokens(block)
            .list.concat(pl.Series([["(end)"]]))
            .list.get(parts.fill_null(0), null_on_oob=True)
        )
        return names.str.head(50).set(parts.is_null(), None)
