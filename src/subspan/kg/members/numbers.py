"""The member for numbers and dates. It learns how the values at a relation's two ends differ."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from subspan.kg.graph.facts import Ids, evenly
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.kg.io.literals import are_dates, as_date
from subspan.kg.members.attribute import AttributeMember
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Queries, Training

MAX_ATTRIBUTES = 64
_SAMPLE = 4000  # of a relation's facts
_FEWEST = 20  # facts that have both values
_TRIED = 200  # pairs of attributes, for each relation
_KEPT = 6
_BINS = 10
_SIGNIFICANT = 45  # χ² with 9 degrees of freedom exceeds this once in a million times
_TELLING = 0.7  # a log-likelihood ratio, for a reason

Values = NDArray[np.float64]


class Measures(NamedTuple):
    """The commonest attributes."""

    names: Names
    values: Values
    """[attribute, entity], or NaN."""


def measures_of(graph: Graph) -> Measures:
    """Return the entities' numbers as a matrix."""
    rows = graph.entities.matched(graph.attributes.numbers)
    counts = rows.group_by("attribute").len().sort("len", "attribute", descending=[True, False])
    kept = counts.head(MAX_ATTRIBUTES).select("attribute", row=pl.int_range(pl.len()))
    rows = rows.join(kept, on="attribute")
    values = np.full((kept.height, len(graph.entities)), np.nan)
    values[rows["row"].to_numpy(), rows["place"].to_numpy()] = rows["value"].to_numpy()
    return Measures(Names("attribute", kept["attribute"], graph.attributes.labels), values)


class Gap(NamedTuple):
    """A histogram of the difference between an attribute of the tail and one of the head."""

    of_head: int
    of_tail: int
    edges: Values
    ratios: Values
    """For each bin, the log of how much commoner it is in facts than in their shuffled ends."""
    chi_square: float
    """Pearson's χ² between the two."""


class NumberMember(AttributeMember[Measures]):
    """Gives each candidate the log-likelihood ratios of its relation's most informative gaps."""

    name = "numbers"
    subject = "The numbers"
    pair_features = ("mean", "max", "min")

    def __init__(self, evidence: Evidence, index: Measures) -> None:
        super().__init__(evidence, index)
        self._names, self._values = index
        self._gaps = functools.cache(self._find_gaps)

    @classmethod
    def initial_state(cls, training: Training) -> Mapping[str, Any] | None:
        return {} if training.graph.attributes.numbers.height else None

    @classmethod
    def index_of(cls, graph: Graph, state: Mapping[str, Any]) -> Measures:
        return measures_of(graph)

    def _find_gaps(self, relation: int) -> list[Gap]:
        heads, _, tails = self.graph.train.of_relations(relation).sample(_SAMPLE).ids()
        of_heads = self._values[:, heads]
        of_tails = self._values[:, tails]
        both = np.isfinite(of_heads).astype(np.float32) @ np.isfinite(of_tails).T
        # An attribute is tried against itself first.
        merit = np.where(both >= _FEWEST, both + _SAMPLE * np.eye(len(both)), 0)
        tried = np.argsort(-merit, None, "stable")[: min(_TRIED, np.count_nonzero(merit))]
        pairs = zip(*np.divmod(tried, len(both)), strict=True)
        gaps = [_gap(i, j, of_heads[i], of_tails[j]) for i, j in pairs]
        gaps.sort(key=lambda gap: -gap.chi_square)
        return [gap for gap in gaps[:_KEPT] if gap.chi_square > _SIGNIFICANT]

    def _ratios(self, heads: Ids, relation: int, tails: Ids) -> Values:
        """Return [gap, ...] for facts whose ends broadcast. It is NaN where a value is missing."""
        count = len(self.graph.relations)
        if relation >= count:
            heads, tails = tails, heads
        found = np.full((_KEPT, *np.broadcast_shapes(heads.shape, tails.shape)), np.nan)
        for row, gap in zip(found, self._gaps(relation % count), strict=False):
            apart = self._values[gap.of_tail, tails] - self._values[gap.of_head, heads]
            np.copyto(row, gap.ratios[gap.edges.searchsorted(apart)], where=np.isfinite(apart))
        return found

    def features(self, queries: Queries, candidates: Ids) -> Features:
        ratios = self._ratios(queries.heads[:, None], queries.relation, candidates)
        counts = np.isfinite(ratios).sum(0)
        ratios = np.nan_to_num(ratios)
        mean = ratios.sum(0) / counts.clip(1)
        return {"mean": mean, "max": ratios.max(0), "min": ratios.min(0), "has_values": counts > 0}

    def _shown(self, row: int, entity: int) -> str:
        values = self._values[row]
        sample = pl.Series(evenly(values[np.isfinite(values)], _SAMPLE))
        return as_date(float(values[entity])) if are_dates(sample) else f"{values[entity]:.6g}"

    def reason(self, head: int, relation: int, tail: int) -> str | None:
        ratios = np.nan_to_num(self._ratios(np.array([head]), relation, np.array([tail]))[:, 0])
        if ratios.max() < _TELLING:
            return None
        gap = self._gaps(relation)[ratios.argmax()]
        ends = (head, gap.of_head), (tail, gap.of_tail)
        ours, theirs = (
            f"{self.graph.entities.label(end)} has {self._names.label(row)} {self._shown(row, end)}"
            for end, row in ends
        )
        times = f"{np.exp(ratios.max()):.2g} times as common in this relation as by chance"
        return f"{ours} and {theirs}, a gap that is {times}"


def _gap(of_head: int, of_tail: int, heads: Values, tails: Values) -> Gap:
    is_known = np.isfinite(heads) & np.isfinite(tails)
    heads = heads[is_known]
    tails = tails[is_known]
    real = tails - heads
    random = np.random.default_rng(0)
    shuffled = (tails[random.integers(len(tails), size=(4, len(tails)))] - heads).ravel()
    pooled = np.append(real, shuffled[: len(real)])
    edges = np.unique(np.quantile(pooled, np.arange(1, _BINS) / _BINS))
    seen, expected = (
        np.bincount(edges.searchsorted(apart), minlength=len(edges) + 1) * len(real) / len(apart)
        for apart in (real, shuffled)
    )
    chi_square = np.sum((seen - expected) ** 2 / (1.25 * expected + 1))
    return Gap(of_head, of_tail, edges, np.log((seen + 2) / (expected + 2)), float(chi_square))
