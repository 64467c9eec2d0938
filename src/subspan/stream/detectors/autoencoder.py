"""The model of a table's rows."""

import itertools
import math

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from subspan.stream.detectors.network import EventModel, Losses
from subspan.stream.detectors.vocabulary import Vocabulary
from subspan.stream.encode import Rows, TableEncoder
from subspan.stream.settings import StreamSettings

_EMBEDDING = 8
# Deviations past which a value counts by its logarithm, or one heavy tail would drown the rest.
_LINEAR_UP_TO = 3
_COUNTED_UP_TO = 1000  # deviations; further out a value would blind its column for good
# The day and the week with their harmonics, in radians a second.
_CYCLES = 2 * math.pi / np.array([86_400, 43_200, 604_800, 302_400, 201_600])


class Autoencoder(EventModel):
    """Squeezes a row through a narrow layer and restores it. Times go round that layer."""

    moments: Tensor  # [3, numbers]: count, mean, and sum of squared deviations
    usual: Tensor  # the recent mean loss of each target

    def __init__(self, table: TableEncoder, settings: StreamSettings) -> None:
        super().__init__()
        self._settings = settings
        self._numbers = table.numbers
        self._categories = table.categories
        self._times = table.times
        self._targets = [
            column.name for column in (*self._numbers, *self._categories) if column.is_target
        ]
        self.parts = len(self._targets)
        self._inputs = np.flatnonzero([column.is_input for column in self._numbers])
        self._outputs = np.flatnonzero([column.is_target for column in self._numbers])
        self.register_buffer("moments", torch.zeros(3, len(self._numbers), dtype=torch.float64))
        self.register_buffer("usual", torch.zeros(len(self._targets)))
        self.vocabularies = [Vocabulary(column.slots) for column in self._categories]
        self.counted = nn.ModuleList(self.vocabularies)
        self.embeddings = nn.ModuleList(
            nn.Embedding(column.slots, _EMBEDDING) for column in self._categories if column.is_input
        )

        # Given room for every input, the network would learn to copy anything, anomalies too.
        widths = list(settings.hidden)
        middle = len(settings.hidden) // 2
        count = len(self._inputs) + len(self.embeddings)
        is_copying = any(column.is_input and column.is_target for column in table.columns)
        widths[middle] = min(widths[middle], count // 2 if is_copying else count * _EMBEDDING)
        encoded = [len(self._inputs) + _EMBEDDING * len(self.embeddings), *widths[: middle + 1]]
        decoded = [widths[middle] + 2 * len(_CYCLES) * len(self._times) + 1, *widths[middle + 1 :]]
        self.encoder = _layers(encoded) if widths[middle] else None
        self.decoder = _layers(decoded)
        self._sizes = [
            len(self._outputs),
            *(column.slots for column in self._categories if column.is_target),
        ]
        self.head = nn.Linear(decoded[-1], sum(self._sizes))
        for parameter in self.head.parameters():  # it starts by predicting the running statistics
            nn.init.zeros_(parameter)
        # One variance for each column. If it depended on the row, the network would learn to
        # excuse anomalies.
        outputs = len(self._outputs)
        self.spread = nn.Parameter(torch.zeros(outputs))
        self.mixing = (
            nn.Parameter(torch.zeros(outputs, outputs)) if settings.error == "full" else None
        )

    def forward(self, rows: Rows) -> Losses:
        numbers, hashes, times = np.split(
            rows, np.cumsum([len(self._numbers), len(self._categories)]), 1
        )
        standard = self._standardized(np.asfortranarray(numbers))  # NumPy is slow along short rows
        inputs = []
        targets = []
        for column, vocabulary, values in zip(
            self._categories, self.vocabularies, hashes.T, strict=True
        ):
            slots = vocabulary.slots(np.nan_to_num(values))
            if column.is_input:
                inputs.append(slots)
            if column.is_target:
                targets.append((slots, vocabulary.prior()))
        angles = (times[:, :, None] * _CYCLES).reshape(len(rows), -1)
        code = _tensor(np.concatenate([np.sin(angles), np.cos(angles), np.ones((len(rows), 1))], 1))
        if self.encoder:
            embedded = (embed(slots) for embed, slots in zip(self.embeddings, inputs, strict=True))
            features = torch.cat([_tensor(standard[:, self._inputs]), *embedded], 1)
            code = torch.cat([self.encoder(features), code], 1)
        mean, *outputs = self.head(self.decoder(code)).split(self._sizes, 1)
        parts = [self._errors(standard[:, self._outputs], mean)]
        for logits, (slots, prior) in zip(outputs, targets, strict=True):
            parts.append(functional.cross_entropy(logits + prior, slots, reduction="none")[:, None])
        together = torch.cat(parts, 1)
        return Losses(together.sum(1), together.detach())

    def _errors(self, standard: Rows, mean: Tensor) -> Tensor:
        """Return squared errors, or −log of the Gaussian density less its least.

        A missing number costs as much as usual. For `full`, each error is first corrected by those
        before it, which is a Cholesky factor of the precision.
        """
        is_missing = torch.from_numpy(np.isnan(standard))
        errors = (_tensor(standard) - mean).masked_fill(is_missing, 0)
        floor = self._settings.variance_floor
        if self.mixing is not None:
            errors = errors + errors @ self.mixing.triu(1)
        losses = errors.square()
        if self._settings.error != "squared":
            variance = floor + (1 - floor) * self.spread.clamp(max=20).exp()
            losses = (losses / variance + (variance / floor).log()) / 2
        return torch.where(is_missing, self.usual[: standard.shape[1]], losses)

    def _standardized(self, numbers: Rows) -> Rows:
        count, mean, squares = self.moments.numpy()
        scale = np.sqrt(squares / count.clip(1))
        standard = (numbers - mean) / np.where(scale > 0, scale, 1e-3 * np.abs(mean).clip(1e-3))
        near = standard.clip(-_LINEAR_UP_TO, _LINEAR_UP_TO)
        is_far = near != standard
        near[is_far] += np.sign(near[is_far]) * np.log1p(np.abs(standard[is_far]) - _LINEAR_UP_TO)
        near[:, count == 0] = np.nan
        return near  # type: ignore[no-any-return]

    def observe(self, rows: Rows, losses: Losses) -> None:
        count, mean, squares = self.moments.numpy()
        values = np.asfortranarray(rows[:, : len(self._numbers)])
        centre = mean.copy()
        scale = np.sqrt(squares / count.clip(1))
        # A column's first values have only each other to go by.
        for new in np.flatnonzero((count == 0) & ~np.isnan(values).all(0)):
            centre[new] = np.nanmedian(values[:, new])
            scale[new] = np.nanquantile(np.abs(values[:, new] - centre[new]), 0.9, method="lower")
        # Within √count deviations, one value can at most double the variance.
        deviations = np.where(count > 0, np.sqrt(count).clip(10, _COUNTED_UP_TO), _COUNTED_UP_TO)
        reach = np.where(scale > 0, deviations * scale, _COUNTED_UP_TO**2 * np.abs(centre).clip(1))
        added = (~np.isnan(values)).sum(0)
        values = values.clip(centre - reach, centre + reach)
        # Chan's update, about the centre so that a constant column's deviation is exactly zero.
        batch_mean = centre + np.nansum(values - centre, 0) / added.clip(1)
        shift = batch_mean - mean
        share = added / (count + added).clip(1)
        squares += np.nansum((values - batch_mean) ** 2, 0) + shift**2 * count * share
        mean += shift * share
        count += added
        for i, vocabulary in enumerate(self.vocabularies, len(self._numbers)):
            vocabulary.observe(rows[:, i])
        self.usual.lerp_(losses.of_parts.mean(0), 0.5)

    def blame(self, losses: Losses) -> Tensor:
        return losses.of_parts - self.usual

    def name(self, events: pl.DataFrame, parts: pl.Series) -> pl.Series:
        return pl.Series(self._targets).gather(parts)


def _layers(widths: list[int]) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.Tanh())))


def _tensor(values: Rows) -> Tensor:
    return torch.from_numpy(values.astype(np.float32, order="C")).nan_to_num_(0)
