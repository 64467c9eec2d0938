"""How good a run's model is, in figures that the page can put into words."""

import itertools
from typing import Any

import numpy as np

from subspan.kg.queries.top_facts import hidden_among_suggestions
from subspan.kg.run import TrainedModel
from subspan.runtime.progress import OnProgress

_ENDS = (0, 25, 50, 100, 200, 400, 700, 1000)  # of the stretches of a list


def quality(trained: TrainedModel, on_progress: OnProgress) -> dict[str, Any]:
    """Return the test's metrics, and stated beside observed for a search with its facts hidden."""
    graph = trained.graph
    result = trained.folder.result() or {}
    stretches = []
    if graph.test:
        relations = np.arange(len(graph.relations))
        stated, observed = hidden_among_suggestions(trained.calibrated(), relations, on_progress)
        stretches = [
            {
                "first": start + 1,
                "last": min(end, len(stated)),
                "stated": float(stated[start:end].mean()),
                "observed": float(observed[start:end].mean()),
            }
            for start, end in itertools.pairwise(_ENDS)
            if start < len(stated)
        ]
    return {
        "hidden": len(graph.test),
        "test": result.get("test", {}),
        "baseline": result.get("baseline", {}),
        "stretches": stretches,
    }
