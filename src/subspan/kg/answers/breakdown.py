"""An evaluation's figures: for all test facts, for each category of relation, and for each relation."""

from typing import Any, NamedTuple

import numpy as np

from subspan.engine.task import Metrics
from subspan.kg.answers.hierarchy import ERRORS
from subspan.kg.evaluation import classification
from subspan.kg.evaluation.classification import groups
from subspan.kg.evaluation.metrics import categories, summarize
from subspan.kg.evaluation.ranks import SETTINGS, Ranks
from subspan.kg.graph.graph import Graph, Ids
from subspan.kg.vectors.evidence import Flags, Numbers


class Ranked(NamedTuple):
    """Facts and inverses, with their ranks and, given an ontology, their kinds of error."""

    keys: Ids
    ranks: Ranks
    kinds: Ids | None


class Classified(NamedTuple):
    """True and false facts, with what the model made of them."""

    keys: Ids
    probability: Numbers
    verdict: Flags
    truth: Flags


def breakdown(graph: Graph, ranked: Ranked, classified: Classified) -> dict[str, Any]:
    """Return the `ranking` and `classification` of a report, and those of its `categories` and `relations`."""
    asks_head = ranked.keys >= len(graph.relations) * len(graph.entities) ** 2

    def metrics(rows: Ids, column: int) -> Metrics:
        found = summarize(ranked.ranks[rows, column])
        kinds = ranked.kinds
        return (
            found
            if kinds is None
            else found | {e: float(np.mean(kinds[rows, column] == i)) for i, e in enumerate(ERRORS)}
        )

    def figures(rows: Ids, judged: Ids) -> dict[str, Any]:
        heads = rows[asks_head[rows]]
        tails = rows[~asks_head[rows]]
        sides = {
            "head": heads,
            "tail": tails,
            "both": rows if len(heads) and len(tails) else rows[:0],
        }
        _, probability, verdict, truth = classified
        return {
            "ranking": {
                setting: {side: metrics(own, column) for side, own in sides.items() if len(own)}
                for column, setting in enumerate(SETTINGS)
            },
            "classification": classification.summarize(
                probability[judged], verdict[judged], truth[judged]
            ),
        }

    def by_label(labels: Ids) -> dict[int, dict[str, Any]]:
        rows, judged = (
            groups(labels[graph.relations_of(part.keys)]) for part in (ranked, classified)
        )
        return {label: figures(own, judged[label]) for label, own in rows.items()}

    category = categories(graph)
    names, numbers = np.unique(category, return_inverse=True)
    return figures(np.arange(len(ranked.keys)), np.arange(len(classified.keys))) | {
        "categories": {str(names[i]): own for i, own in by_label(numbers).items()},
        "relations": {
            graph.relations[i]: {"category": category[i], **own}
            for i, own in by_label(np.arange(len(category))).items()
        },
    }
