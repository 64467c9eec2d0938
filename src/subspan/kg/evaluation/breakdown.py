"""An evaluation's metrics: for all test facts, for each category of relation, for each relation."""

from typing import Any, NamedTuple

import numpy as np

from subspan.kg.calibration import classification
from subspan.kg.evaluation.hierarchy import ERRORS
from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers, groups
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.kernels import SETTINGS, Ranks
from subspan.kg.ranking.metrics import Metrics, categories, summarize


class Ranked(NamedTuple):
    """Facts and inverses, with their ranks and, given an ontology, their kinds of error."""

    facts: Facts
    ranks: Ranks
    kinds: Ids | None


class Classified(NamedTuple):
    """True and false facts, with the model's probabilities and verdicts."""

    facts: Facts
    probability: Numbers
    verdict: Flags
    truth: Flags


def breakdown(graph: Graph, ranked: Ranked, classified: Classified, side: str) -> dict[str, Any]:
    """Return `ranking` and `classification`: overall, and within `categories` and `relations`."""
    asks_head = ranked.facts.relation >= len(graph.relations)
    _, probability, verdict, truth = classified

    def ranking(rows: Ids, column: int) -> Metrics:
        found = summarize(ranked.ranks[rows, column])
        if ranked.kinds is not None:
            kinds = ranked.kinds[rows, column]
            found |= {error: float(np.mean(kinds == i)) for i, error in enumerate(ERRORS)}
        return found

    def metrics(rows: Ids, cases: Ids) -> dict[str, Any]:
        sides = {"head": rows[asks_head[rows]], "tail": rows[~asks_head[rows]]}
        sides = {end: some for end, some in sides.items() if len(some)}
        if side == "both":
            sides["both"] = rows
        return {
            "ranking": {
                setting: {end: ranking(some, column) for end, some in sides.items()}
                for column, setting in enumerate(SETTINGS)
            },
            "classification": classification.summarize(
                probability[cases], verdict[cases], truth[cases]
            ),
        }

    def by_label(labels: Ids) -> dict[int, dict[str, Any]]:
        cases = groups(labels[classified.facts.relation])
        by_rows = groups(labels[ranked.facts.forward_relation])
        return {label: metrics(rows, cases[label]) for label, rows in by_rows.items()}

    category = categories(graph)
    names, numbers = np.unique(category, return_inverse=True)
    return metrics(np.arange(len(ranked.facts)), np.arange(len(classified.facts))) | {
        "categories": {str(names[i]): found for i, found in by_label(numbers).items()},
        "relations": {
            graph.relations[i]: {"category": category[i], **found}
            | ({"label": graph.relations.label(i)} if graph.relations.labels else {})
            for i, found in by_label(np.arange(len(category))).items()
        },
    }
