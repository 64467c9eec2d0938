"""Telling true facts from false ones: thresholds, and the metrics that say how well it went."""

import numpy as np

from subspan.kg.graph.facts import Flags, Ids, Numbers, groups
from subspan.kg.ranking.metrics import Metrics

# With fewer examples, a relation's own threshold does worse on new facts than the common one.
_THIN = 50
_BINS = 10
_POINTS = 200


def best_threshold(values: Numbers, truth: Flags) -> float:
    """Return the cut at which `values > cut` best agrees with `truth`. Ties go towards 0."""
    levels, level_of = np.unique(values, return_inverse=True)
    if not len(levels):
        return 0.0
    # What is gained by calling the lowest levels false.
    gains = np.cumsum(np.bincount(level_of + 1, np.where(truth, -1, 1)))
    edges = np.concatenate([[levels[0] - 2], levels, [levels[-1] + 2]])
    cuts = ((edges[:-1] + edges[1:]) / 2)[gains == gains.max()]
    return float(cuts[np.abs(cuts).argmin()])


def thresholds(values: Numbers, truth: Flags, relation: Ids, relations: int) -> Numbers:
    """Return each relation's best threshold, or the common one if it has too little to go by."""
    found = np.full(relations, best_threshold(values, truth))
    for number, rows in groups(relation).items():
        if len(rows) >= _THIN and 0 < truth[rows].sum() < len(rows):
            found[number] = best_threshold(values[rows], truth[rows])
    return found


def summarize(probability: Numbers, verdict: Flags, truth: Flags) -> Metrics:
    """Return the metrics of a classification. An undefined one, as AUC with one class, is NaN."""
    hits = int((verdict & truth).sum())
    (false_rate, true_rate) = _rates(probability, truth)
    gaps = (
        row["facts"] * abs(row["probability"] - row["true"])
        for row in reliability(probability, truth)
    )
    return {
        "accuracy": _share((verdict == truth).sum(), len(truth)),
        "precision": _share(hits, verdict.sum()),
        "recall": _share(hits, truth.sum()),
        "f1": _share(2 * hits, verdict.sum() + truth.sum()),
        "auc": float(np.trapezoid(true_rate, false_rate)),
        "ece": _share(sum(gaps), len(truth)),
    }


def roc(probability: Numbers, truth: Flags) -> list[list[float]]:
    """Return evenly spaced points of the ROC curve, as false and true positive rates."""
    if truth.all() or not truth.any():
        return []
    points = np.stack(_rates(probability, truth), 1)
    places = np.unique(np.linspace(0, len(points) - 1, _POINTS).round().astype(int))
    return [point.tolist() for point in points[places]]


def reliability(probability: Numbers, truth: Flags) -> list[Metrics]:
    """Return for each tenth of the scale its `facts`, their mean `probability` and share `true`."""
    bins = groups(np.minimum((probability * _BINS).astype(np.int64), _BINS - 1))
    return [
        {
            "probability": float(probability[rows].mean()),
            "true": float(truth[rows].mean()),
            "facts": len(rows),
        }
        for rows in bins.values()
    ]


def _rates(values: Numbers, truth: Flags) -> list[Numbers]:
    """Return the false and true positive rates, as a threshold falls past each distinct value."""
    levels, level_of = np.unique(-values, return_inverse=True)
    counts = [
        np.bincount(level_of[kind] + 1, minlength=len(levels) + 1).cumsum()
        for kind in (~truth, truth)
    ]
    return [count / (count[-1] or np.nan) for count in counts]


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
