"""Several detectors as one. Their scores are put on one scale, nats of surprise, and added."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from subspan.optim.gradients import Gradients
from subspan.stream.detectors.detector import Detector, Numbers, Verdict
from subspan.stream.encode import Rows

_RECENT = 2048  # scores, at most, by which a member's scale is set
_BEND = 4  # nats past which a score counts more and more by its logarithm
# A part is named if it has this share of its row's score, and at least so many nats.
_NAMED_SHARE = 0.15
_NAMED_NATS = 1.5


def _row_sums(table: Numbers) -> Numbers:
    sums: Numbers = np.einsum("ij->i", table)  # `sum` is slow along short rows
    return sums


class InNats(Detector):
    """Another detector, whose scores are taken to have an exponential tail.

    The median of its recent scores becomes about log 2, and their ninth decile log 10. Anomalies
    hardly move those two, and unlike ranks the result keeps rising past any score seen so far.
    """

    is_in_nats = True

    def __init__(self, detector: Detector, weight: float) -> None:
        self.parts = detector.parts
        self._detector = detector
        self._weight = weight
        self._recent: Numbers = np.empty(0)
        self._learned = 0

    def score(self, rows: Rows) -> Verdict:
        raw = self._detector.score(rows)
        scores = raw.scores.astype(np.float64)
        if len(self._recent):
            ordered = np.sort(self._recent)
            median, decile = ordered[[len(ordered) // 2, len(ordered) * 9 // 10]]
            unit = max(decile - median, self._detector.resolution)
            scores = math.log(2) + math.log(5) * (scores - median) / unit
        # Below 1 it must stay positive. Far above, most tails are heavier than an exponential's.
        above = 1 + _BEND * np.log1p((scores - 1).clip(0) / _BEND)
        scores = self._weight * np.where(scores > 1, above, np.exp(np.minimum(scores, 1) - 1))
        blame = np.maximum(raw.blame, 0)
        blame *= (scores / np.maximum(_row_sums(blame), 1e-9)).astype(blame.dtype)[:, None]
        return Verdict(scores, blame, raw.notes, raw)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        gradients = self._detector.learn(rows, verdict.work)
        # Before it had learned anything, its scores meant nothing.
        latest = verdict.work if self._learned else self._detector.score(rows)
        # While it has learned little it changes quickly, and only its latest scores count.
        kept = min(max(self._learned // 3, 128), _RECENT)
        self._recent = np.append(self._recent, latest.scores)[-kept:]
        self._learned += len(rows)
        return gradients

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        return self._detector.name(events, parts, notes)

    def state_dict(self) -> dict[str, Any]:
        own = {"recent": self._recent, "learned": self._learned}
        return own | {"detector": self._detector.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._recent = state["recent"]
        self._learned = state["learned"]
        self._detector.load_state_dict(state["detector"])

    def freeze(self) -> None:
        self._detector.freeze()


class Ensemble(Detector):
    """Adds its members' nats. Those that need scaling judge the same numbers, and are averaged."""

    is_in_nats = True

    def __init__(self, members: Mapping[str, Detector]) -> None:
        unscaled = sum(member.weight for member in members.values() if not member.is_in_nats)
        self._members = {
            name: member if member.is_in_nats else InNats(member, member.weight / unscaled)
            for name, member in members.items()
        }
        self._starts = np.cumsum([0, *(member.parts for member in members.values())]).tolist()
        self.parts = self._starts.pop()

    def score(self, rows: Rows) -> Verdict:
        verdicts = [member.score(rows) for member in self._members.values()]
        scores = np.sum([verdict.scores for verdict in verdicts], 0)
        blame = np.hstack([verdict.blame for verdict in verdicts])
        least = np.maximum(_NAMED_SHARE * _row_sums(blame), _NAMED_NATS)
        blame *= blame >= least[:, None]
        if all(each.notes is None for each in verdicts):
            return Verdict(scores, blame, None, verdicts)
        notes = [each.blame if each.notes is None else each.notes for each in verdicts]
        return Verdict(scores, blame, np.hstack(notes), verdicts)

    def learn(self, rows: Rows, verdict: Verdict) -> Gradients:
        gradients: Gradients = {}
        for member, own in zip(self._members.values(), verdict.work, strict=True):
            gradients |= member.learn(rows, own)
        return gradients

    def name(self, events: pl.DataFrame, parts: pl.Series, notes: Numbers) -> pl.Series:
        names = [parts.cast(pl.String).clear(len(parts))]
        for member, start in zip(self._members.values(), self._starts, strict=True):
            is_own = parts.is_between(start, start + member.parts, "left").fill_null(False)
            if is_own.any():
                own_notes = np.where(is_own.to_numpy(), notes, np.nan)
                names.append(member.name(events, (parts - start).set(~is_own, None), own_notes))
        return pl.select(pl.coalesce(names)).to_series()

    def state_dict(self) -> dict[str, Any]:
        return {name: member.state_dict() for name, member in self._members.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, member in self._members.items():
            member.load_state_dict(state[name])

    def freeze(self) -> None:
        for member in self._members.values():
            member.freeze()
