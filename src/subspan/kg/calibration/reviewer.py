"""Correct a model's logits by a reviewer's decisions.

A model's misses come in families: a whole relation may be wrong, or every fact about one head. So a
logistic regression gives each family a shift, with the model's own logit as a fixed offset. It is
fitted anew from the decisions that stand, so that it depends on nothing else.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.implied import is_implied

# The deviation of the prior on each kind of family's shift. All but the first two are per relation.
_DEVIATIONS = {
    "all": 0.5,
    "head": 1.0,
    "relation": 1.0,
    "tail": 1.0,
    "known_tails": 0.7,
    "known_heads": 0.7,
    "head_degree": 0.7,
    "implied": 1.0,
}
_SLOPE_DEVIATION = 0.3
# A prior's variance is halved at this many decisions, so that the first few move little.
_FEW = 4
_FEW_FOR_SLOPE = 20
_MISTAKES = 0.03  # the share of decisions that are taken to be slips
_SWEEPS = 15


class Families:
    """Names the families of facts, by a graph that no decision has changed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._degrees = sum(graph.degrees(block) for block in graph.facts.blocks())

    def of(self, facts: Facts) -> Ids:
        """Return a key [kind, fact] for each kind. Keys mean the same after an update."""
        graph = self._graph
        head, relation, tail = facts.ids()
        # An entity that was only assumed has no facts here.
        is_known = np.maximum(head, tail) < len(graph.entities)
        ends = np.where(is_known, [head, tail], 0)
        within_relation = {
            "relation": 0,
            "tail": tail,
            "known_tails": _magnitude(graph.known.count_answers(ends[0], relation)),
            "known_heads": _magnitude(graph.known.count_answers(ends[1], graph.inverse(relation)))
            // 2,
            "head_degree": _magnitude(np.take(self._degrees, ends[0])),
            "implied": is_implied(graph, graph.facts_of(ends[0], relation, ends[1])),
        }
        keys = {"all": 0 * head, "head": head}
        for kind, values in within_relation.items():
            keys[kind] = relation * 2**40 + (values if kind == "tail" else values * is_known)
        return np.array([keys[kind] for kind in _DEVIATIONS], np.int64)


def _magnitude(counts: Ids) -> Ids:
    magnitudes: Ids = np.log2(counts + 1).astype(np.int64)
    return magnitudes


class Correction(NamedTuple):
    """What the decisions have taught."""

    slope: float
    """How much of a logit is added to it. It is negative if the model is too sure."""
    keys: list[Ids]
    """For each kind, the sorted keys of the families that have a decision."""
    shifts: list[Numbers]

    @classmethod
    def fit(
        cls,
        families: Ids,
        logits: Numbers,
        is_accepted: Flags,
        weights: Numbers,
        deviations: Iterable[float] = _DEVIATIONS.values(),
    ) -> Self:
        """Fit to decisions, by Newton steps on one kind of family at a time."""
        keys, members = zip(*(np.unique(row, return_inverse=True) for row in families), strict=True)
        counts = [np.bincount(member, weights) for member in members]
        precisions = [(1 + _FEW / n) / sd**2 for n, sd in zip(counts, deviations, strict=True)]
        slope_precision = (1 + _FEW_FOR_SLOPE / weights.sum()) / _SLOPE_DEVIATION**2
        shifts = [np.zeros(len(each)) for each in keys]
        slope = 0.0
        inputs = _bounded(logits)
        fitted = logits.astype(np.float64)
        # How much likelier each decision is if its fact is true than if it is false.
        said = ((1 - _MISTAKES) / _MISTAKES) ** np.where(is_accepted, 1, -1)

        def derivatives() -> tuple[Numbers, Numbers]:
            odds = np.exp(fitted.clip(-30, 30))
            chance = odds / (1 + odds)
            posterior = odds * said / (1 + odds * said)
            return weights * (posterior - chance), weights * chance * (1 - chance)

        for _ in range(_SWEEPS):
            first, second = derivatives()
            gradient = np.sum(first * inputs) - slope_precision * slope
            change = float(gradient / (np.sum(second * inputs**2) + slope_precision))
            slope += change
            fitted += change * inputs
            for member, precision, shift in zip(members, precisions, shifts, strict=True):
                first, second = derivatives()
                gradients = np.bincount(member, first) - precision * shift
                step = (gradients / (np.bincount(member, second) + precision)).clip(-1, 1)
                shift += step
                fitted += step[member]
        return cls(slope, list(keys), list(shifts))

    def applied_to(self, families: Ids, logits: Numbers) -> Numbers:
        """Return the corrected logits of facts in those families."""
        corrected: Numbers = logits + self.slope * _bounded(logits)
        for row, keys, shifts in zip(families, self.keys, self.shifts, strict=True):
            places, has_decision = locate(row, keys)
            corrected[has_decision] += shifts[places[has_decision]]
        return corrected


def _bounded(logits: Numbers) -> Numbers:
    """Limit the slope to the logits that reviewers see. Absurd facts must not rise with it."""
    return logits.astype(np.float64).clip(-6, 3)
