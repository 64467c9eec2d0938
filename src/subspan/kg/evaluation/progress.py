"""How a review is going: what the reviewer accepts, and what is left."""

from typing import Any

import numpy as np

from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.graph.facts import groups
from subspan.kg.queries.pool import Pool
from subspan.kg.queries.top_facts import Scope
from subspan.kg.run import Run
from subspan.runtime.progress import OnProgress

_RECENT = 100
_FEWEST = 5  # decisions on a relation, for it to be listed
_LISTED = 8


def whole_pool(run: Run) -> Pool:
    """Return the search of all relations."""
    return Pool(run, Scope(np.arange(len(run.graph.relations))), 0)


def review_progress(run: Run, on_progress: OnProgress | None = None) -> dict[str, Any]:
    """Return the counts of decisions on suggestions, and how many true facts are probably left."""
    graph = run.graph
    _, left = whole_pool(run).undecided(on_progress)
    examples = run.reviewed().examples
    is_single = examples.weights == 1
    is_accepted = examples.is_accepted[is_single]
    recent = is_accepted[-_RECENT:]
    by_relation = groups(examples.facts[is_single].relation).items()
    learned = [
        {
            "what": graph.relations.label(relation),
            "accepted": int(is_accepted[rows].sum()),
            "decided": len(rows),
        }
        for relation, rows in sorted(by_relation, key=lambda each: -len(each[1]))[:_LISTED]
        if len(rows) >= _FEWEST
    ]
    return {
        "decided": len(examples.facts),
        "recent": {"decided": len(recent), "accepted": int(recent.sum())},
        "expected_left": float(sigmoid(left.logits).sum()),
        "learned": learned,
    }
