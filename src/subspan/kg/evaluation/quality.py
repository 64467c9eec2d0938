"""How far a list of suggestions can be trusted: what it expects, and a trial with facts hidden."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from subspan.cluster.group import ALONE, Group
from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.evaluation.progress import review_progress
from subspan.kg.graph.facts import FactIndex, Flags, Ids, Numbers
from subspan.kg.graph.graph import SPLITS
from subspan.kg.matching.twins import NO_TWINS, Twins
from subspan.kg.predictor import Predictor
from subspan.kg.queries.pool import AIM, Pool
from subspan.kg.queries.top_facts import Scope
from subspan.kg.run import Run
from subspan.runtime.progress import OnProgress

_TOPS = (100, 1000)
_ENOUGH_DECISIONS = 30
_STRETCH_ENDS = (0, 25, 50, 100, 200, 400, 700, 1000)


class Trial(NamedTuple):
    """The top suggestions of a search that did not know some facts, best first."""

    probabilities: Numbers
    is_test_fact: Flags

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        hidden: FactIndex,
        relations: Ids,
        on_progress: OnProgress | None,
        twins: Twins = NO_TWINS,
        group: Group = ALONE,
    ) -> "Trial":
        """Search those relations for `hidden` facts, which must not be among the evidence.

        A fact that is known of one of the `twins` is neither suggested nor counted for another.
        """
        graph = predictor.graph
        if not hidden:
            return cls(np.empty(0), np.empty(0, np.bool_))
        splits: dict[str, Any] = {
            split: getattr(graph, split).without(hidden) for split in SPLITS[1:]
        }
        predictor = predictor.with_known(replace(graph, **splits))
        depth = twins.with_spare(2 * max(_TOPS))
        found, *_ = Scope(relations).search(predictor, depth, AIM, on_progress, group)  # sync
        found = found.apart_from(twins, predictor.graph)
        if graph.known.holds(hidden).all():  # they were held out, which not every fact could be
            found = found.at(graph.can_be_held_out[np.array(found.facts.ids()[::2])].all(0))
        facts, logits = found.best(max(_TOPS))
        return cls(sigmoid(logits), twins.merged(hidden).index().holds(twins.merged(facts)))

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


def trial_of(run: Run, relations: Ids, on_progress: OnProgress | None) -> Trial:
    """Return the trial on a run's own test facts. The run keeps it."""

    twins = run.twins(on_progress, with_decisions=False)

    def search() -> list[list[Any]]:
        predictor = run.undecided("train", on_progress).for_trial()
        # False facts that are kept for the test are hidden too.
        predictor = predictor.with_known(replace(run.graph, false=run.graph.false_valid))
        hidden = run.graph.test
        trial = Trial.of(predictor, hidden, relations, on_progress, twins, run.group)  # sync
        return [column.tolist() for column in trial]

    is_usual = len(relations) in (1, len(run.graph.relations))
    probabilities, is_test_fact = run.cached(["trial", relations.tolist()], search, is_usual)
    return Trial(np.array(probabilities), np.array(is_test_fact, np.bool_))


def count_hidden(run: Run, relations: Ids) -> int:
    """Count the test facts of some relations that the trial can find."""
    test = run.graph.test
    others = run.graph.facts.without(test)
    hidden = test[~run.twins(with_decisions=False).are_repeats(test, others)]
    return int(np.isin(hidden.relation, relations).sum())


def quality_of(
    run: Run, on_progress: OnProgress | None = None, relations: Ids | None = None
) -> dict[str, Any]:
    """Return the figures of `TrainedModel.quality`, for some relations or for all."""
    graph = run.graph
    if relations is None:
        relations = np.arange(len(graph.relations))
    trial = trial_of(run, relations, on_progress)
    suggestions = trial.tops()
    for row in suggestions:
        row["found"] = round(row["precision"] * row["top"])
        row["expected"] = round(row["probability"] * row["top"])
    _, best = Pool(run, Scope(relations), max(_TOPS)).best(on_progress)
    listed = sigmoid(best.logits)
    review = review_progress(run, on_progress) if run.decisions.standing().height else None
    result = run.folder.result() or {}
    return {
        "review": review if review and review["recent"]["decided"] >= _ENOUGH_DECISIONS else None,
        "list": [
            {"top": len(listed[:top]), "expected": float(listed[:top].sum())} for top in _TOPS
        ],
        "hidden": count_hidden(run, relations),
        "suggestions": suggestions,
        "test": result.get("test", {}),
        "baseline": result.get("baseline", {}),
        "stretches": trial.stretches(),
    }
