"""How far a list of suggestions can be trusted: the same search, with the test facts hidden."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from subspan.kg.graph.facts import Flags, Ids, Numbers
from subspan.kg.predictor import Predictor
from subspan.kg.queries.search import Search
from subspan.kg.queries.top_facts import likeliest, queries_to_search
from subspan.kg.run import Run
from subspan.runtime.progress import OnProgress

_TOPS = (100, 1000)
_STRETCH_ENDS = (0, 25, 50, 100, 200, 400, 700, 1000)


class Trial(NamedTuple):
    """The top suggestions of a search that did not know the test facts, best first."""

    probabilities: Numbers
    is_test_fact: Flags

    @classmethod
    def of(cls, predictor: Predictor, relations: Ids, on_progress: OnProgress | None) -> "Trial":
        """Search those relations."""
        graph = predictor.graph
        if not graph.test:
            return cls(np.empty(0), np.empty(0, np.bool_))
        predictor = predictor.with_known(replace(graph, test=graph.test.sample(0)))
        queries, *_ = queries_to_search(predictor, relations, None, on_progress)
        excluded = predictor.graph.known, graph.false_valid.with_inverses()
        search = Search(max(_TOPS), on_progress=on_progress)
        facts, logits = likeliest(predictor, queries, excluded, search)
        return cls(predictor.calibration.probabilities(logits), graph.test.holds(facts))

    def tops(self) -> list[dict[str, float]]:
        """Return the mean probability of the top suggestions, and the share that are test facts."""
        return [
            {
                "top": len(self.probabilities[:top]),
                "probability": float(self.probabilities[:top].mean()),
                "precision": float(self.is_test_fact[:top].mean()),
            }
            for top in _TOPS
            if len(self.probabilities)
        ]

    def stretches(self) -> list[dict[str, float]]:
        """Return the same two figures for successive parts of the list."""
        return [
            {
                "first": start + 1,
                "last": min(end, len(self.probabilities)),
                "stated": float(self.probabilities[start:end].mean()),
                "observed": float(self.is_test_fact[start:end].mean()),
            }
            for start, end in itertools.pairwise(_STRETCH_ENDS)
            if start < len(self.probabilities)
        ]


def quality_of(
    run: Run, on_progress: OnProgress | None = None, relations: Ids | None = None
) -> dict[str, Any]:
    """Return the figures of `TrainedModel.quality`, for some relations or for all."""
    graph = run.graph
    if relations is None:
        relations = np.arange(len(graph.relations))
    trial = Trial.of(run.calibrated(), relations, on_progress)
    suggestions = trial.tops()
    for row in suggestions:
        row["found"] = round(row["precision"] * row["top"])
        row["expected"] = round(row["probability"] * row["top"])
    result = run.folder.result() or {}
    return {
        "hidden": int(np.isin(graph.test.relation, relations).sum()),
        "suggestions": suggestions,
        "test": result.get("test", {}),
        "baseline": result.get("baseline", {}),
        "stretches": trial.stretches(),
    }
