"""Log lines as templates and parameters, after Drain (He et al. 2017).

A line belongs to the template of its length with which it shares the most words, if that is enough
of them. Where the two differ, the template gets a blank.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from subspan.compiled.jit import inner, kernel
from subspan.optim.gradients import Gradients
from subspan.stream.detectors.counts import surprise
from subspan.stream.detectors.detector import Detector, Numbers, Verdict
from subspan.stream.detectors.habits import Moments, deviation_surprise
from subspan.stream.detectors.sketch import Keys, Sketch, keys_of
from subspan.stream.encode import BLANK, LineEncoder, Rows

_MOST_TEMPLATES = 4096  # past that, a new one replaces the least counted
_SIMILARITY = 0.7
_PRIOR_VARIANCE = 0.25  # of a quantity's logarithm
_WORDS_SHARE = 0.3
_BY_CHANCE = 4  # nats; among a line's many parameters, one is often that odd
_PATIENCE = 300  # batches that are counted in advance, or nothing could be rare at first


class _Templates(NamedTuple):
    """The first `sizes[0]` rows are in use."""

    words: Rows  # [template, token]
    lengths: Numbers
    serials: Numbers  # which, unlike its row, no later template has
    batches: Numbers  # in which it has occurred
    sizes: Numbers  # the rows in use, and all the templates that there have been


class Templates(Detector):
    """A line is as surprising as its template is rare, and as its two oddest parameters are odd.

    A template is counted once for each batch that has it, so a burst does not make it usual. A line
    that would change its template counts as one of a new kind. A parameter is set against the
    values at its place in its template: a quantity by its size, and any other by its count.
    """

    is_in_nats = True

    def __init__(self, encoder: LineEncoder, most_keys: int) -> None:
        self._encoder = encoder
        self._width = encoder.width
        self.parts = encoder.width + 1  # the last is the template
        self._templates = _Templates(
            np.zeros((_MOST_TEMPLATES, encoder.width)),
            np.zeros(_MOST_TEMPLATES, np.int64),
            np.zeros(_MOST_TEMPLATES, np.int64),
            np.zeros(_MOST_TEMPLATES),
            np.zeros(2, np.int64),
        )
        self._batches = 0
        self._values = Sketch(2, most_keys)  # a place's own key also counts its distinct values
        self._quantities = Moments(most_keys // 16)

    def _read(self, rows: Rows) -> tuple[Rows, Rows]:
        shapes, values = np.hsplit(rows[:, -2 * self._width :], 2)
        longest = max(int((~np.isnan(shapes)).sum(1).max()), 1)
        return shapes[:, :longest].copy(), values[:, :longest]

    def _keys(self, serials: Numbers, values: Rows) -> tuple[Keys, Keys]:
        places = keys_of(serials[:, None], np.arange(values.shape[1]))
        return places, keys_of(places, values.clip(0))

    def score(self, rows: Rows) -> Verdict:
        shapes, values = self._read(rows)
        templates = self._templates
        found = np.empty(len(rows), np.int64)
        _match_all(templates, shapes, found)
        is_known = found >= 0
        places, keys = self._keys(templates.serials[found] * is_known, values)
        total, distinct = np.moveaxis(self._values.get(places), -1, 0)
        odd = surprise(self._values.get(keys)[..., 0], total, distinct)
        count, mean, variance = np.moveaxis(self._quantities.get(places), -1, 0)
        spread = (count * variance + 4 * _PRIOR_VARIANCE) / (count + 1) + _PRIOR_VARIANCE
        far = deviation_surprise((values - mean) ** 2 / spread, count + 1e-9)
        odd = np.where((values < 0) & (count > 0), far, odd)
        blame = np.zeros((len(rows), self.parts))
        odd = np.minimum(odd, 3 * (odd - _BY_CHANCE)).clip(0)
        blame[:, : odd.shape[1]] = np.where(np.isnan(values), 0, odd)
        oddest = np.sort(blame)[:, -2:].sum(1)
        words = templates.words[found, : shapes.shape[1]]
        fits = is_known & ~((words != BLANK) & (words != shapes) & ~np.isnan(shapes)).any(1)
        seen = templates.batches[found] * fits + 0.5
        blame[:, -1] = np.log((self._batches + 1) / seen)
        notes = np.broadcast_to(fits[:, None], blame.shape)
        # Of two rare lines, the one with the rarer words is the less likely to be a mere variant.
        is_word = shapes > BLANK
        of_words = np.log(self._values.get(keys_of(shapes))[..., 0] + 0.5) * is_word
        mean = of_words.cumsum(1)[:, -1] / is_word.sum(1).clip(1)  # `sum` depends on the padding
        usual = (1 - _WORDS_SHARE) * np.log(seen) + _WORDS_SHARE * mean
        scores = math.log(self._batches + _PATIENCE) - usual + oddest
        return Verdict(scores, blame, notes)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        shapes, values = self._read(rows)
        found = np.empty(len(rows), np.int64)
        _merge_all(self._templates, shapes, found)
        self._templates.batches[np.unique(found)] += 1
        self._values.count(np.unique(keys_of(shapes)))
        self._batches += 1
        places, keys = self._keys(self._templates.serials[found], values)
        self._quantities.observe(places, np.where(values < 0, values, np.nan))
        places, keys = (each[~np.isnan(values)] for each in (places, keys))
        _, firsts = np.unique(keys, return_index=True)
        is_new = np.zeros(len(keys))
        is_new[firsts] = self._values.get(keys[firsts])[:, 0] == 0
        distinct, group, added = np.unique(places, return_inverse=True, return_counts=True)
        totals = self._values.get(distinct) + np.stack([added, np.bincount(group, is_new)], 1)
        self._values.count(keys)
        self._values.put(distinct, totals)
        return {}

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        whole = pl.Series(["new kind of line", "rare kind of line"]).gather((notes > 0).astype(int))
        return whole.zip_with(parts.eq_missing(self._width), self._encoder.name(events, parts))

    def state_dict(self) -> dict[str, Any]:
        return {
            "templates": self._templates._asdict(),
            "batches": self._batches,
            "values": self._values.state_dict(),
            "quantities": self._quantities.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._templates = _Templates(**state["templates"])
        self._batches = state["batches"]
        self._values.load_state_dict(state["values"])
        self._quantities.load_state_dict(state["quantities"])


@inner
def _length(line: Rows) -> int:
    length = 0
    while length < len(line) and not np.isnan(line[length]):
        length += 1
    return length


@inner
def _match(templates: _Templates, line: Rows) -> int:
    """Return the row of a line's template, or −1."""
    length = _length(line)
    best = -1
    most = -1
    for t in range(templates.sizes[0]):
        if templates.lengths[t] != length:
            continue
        words = 0
        shared = 0
        for k in range(length):
            words += int(line[k] != BLANK or templates.words[t, k] != BLANK)
            shared += int(line[k] != BLANK and line[k] == templates.words[t, k])
        if shared >= _SIMILARITY * words and shared > most:
            best = t
            most = shared
    return best


@kernel("matches templates")
def _match_all(templates: _Templates, lines: Rows, found: Numbers) -> None:
    for i in range(len(lines)):
        found[i] = _match(templates, lines[i])


@kernel("learns templates")
def _merge_all(templates: _Templates, lines: Rows, found: Numbers) -> None:
    """Give each line a template, which is made or blanked to fit it."""
    for i in range(len(lines)):
        line = lines[i]
        t = _match(templates, line)
        if t < 0:
            t = _vacancy(templates)
            templates.sizes[1] += 1
            templates.serials[t] = templates.sizes[1]
            templates.lengths[t] = _length(line)
            templates.batches[t] = 0
            for k in range(len(line)):
                templates.words[t, k] = line[k]
        for k in range(templates.lengths[t]):
            if templates.words[t, k] != line[k]:
                templates.words[t, k] = BLANK
        found[i] = t


@inner
def _vacancy(templates: _Templates) -> int:
    """Return a free row, or that of the least counted template, the oldest among equals."""
    if templates.sizes[0] < len(templates.batches):
        templates.sizes[0] += 1
        return int(templates.sizes[0] - 1)
    least = 0
    for t in range(len(templates.batches)):
        order = max(templates.batches[t], 1.0), templates.serials[t]
        if order < (max(templates.batches[least], 1.0), templates.serials[least]):
            least = t
    return least
