"""The heavy part of an evaluation, which workers can divide and an interruption does not lose."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from subspan.cluster.group import Group
from subspan.kg.calibration.claims import Calibration
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor import Predictor
from subspan.kg.ranking.kernels import RankCounts
from subspan.kg.ranking.ranker import Limited, Ranker
from subspan.kg.ranking.ranks import rank_remaining
from subspan.kg.run import Run, open_run
from subspan.runs.resumable import Resumable
from subspan.runs.storage import digest
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, Progress

_FACTS_PER_REPORT = 4096


class Measured(NamedTuple):
    """What an evaluation's report is made from."""

    rank_counts: RankCounts
    rank_seconds: float
    logits: Numbers
    calibration: Calibration


class Measurement(NamedTuple):
    """Computes filtered ranks for `ranked`, and logits for `classified`."""

    trained: Run
    device: str | None
    test: FactIndex
    """All test facts, which the filter counts as known."""
    ranked: Facts
    with_competitors: bool
    classified: Facts
    valid_negatives: Facts | None
    among: Ids | None
    """The only entities that compete."""
    other: Graph | None
    """The graph of these facts, if it is not the run's."""
    evidence: FactIndex | None
    """The facts that ranking draws on, with their inverses, if not those of training."""

    def predictor(self, trained: Run) -> Predictor:
        """Return the model that is measured, with the training facts as its evidence."""
        predictor = trained.predictor
        return (
            predictor.for_graph(self.other, self.other.directed_train) if self.other else predictor
        )

    def run(self, group: Group, on_progress: OnProgress | None) -> Measured:
        """Do this worker's part, and return the whole."""
        trained = open_run(self.trained, self.device)
        calibration = trained.calibration(self.valid_negatives, on_progress)
        predictor = self.predictor(trained)
        graph = predictor.graph
        if len(self.test) > len(graph.test):
            graph = replace(graph, test=self.test)
        ranker: Ranker = predictor.with_known(graph)
        if self.evidence is not None:
            ranker = predictor.for_graph(graph, self.evidence)
        question = {"ranked": self.ranked.to_array(), "classified": self.classified.to_array()}
        if self.among is not None:
            ranker = Limited(ranker, self.among)
            question["among"] = self.among
        asked = digest(question | (self.other.to_state() if self.other else {}))
        if len(set(group.gather(trained.weights_sha256 + asked))) > 1:  # sync
            raise InputError(
                "The workers disagree on the run or on the test facts. "
                "Give each the same command and files."
            )
        given = digest({"test": self.test.to_array(), "weights": calibration.weights})
        path = trained.folder.evaluation(
            [trained.weights_sha256, asked, given, self.with_competitors, len(self.evidence or ())]
        )
        rank_counts = RankCounts.blank(len(self.ranked), self.with_competitors)
        logits = np.full(len(self.classified), np.nan)
        arrays = {**rank_counts._asdict(), "odds": logits}
        with Resumable(path if group.leads else None, arrays) as work:
            group.copy_from_leader(arrays.values())  # sync
            with work.timing():
                rank_remaining(ranker, self.ranked, rank_counts, work.saving(on_progress), group)
            _classify(
                predictor, calibration, self.classified, logits, group, work.saving(on_progress)
            )
        return Measured(rank_counts, work.seconds, logits, calibration)


def _classify(
    predictor: Predictor,
    calibration: Calibration,
    facts: Facts,
    logits: Numbers,
    group: Group,
    on_progress: OnProgress,
) -> None:
    """Fill in the logits that are missing."""
    waiting = np.flatnonzero(np.isnan(logits))
    waiting = waiting[facts[waiting].order()]  # so that a fact and its corruption share a query
    size = _FACTS_PER_REPORT * group.size
    for start in range(0, len(waiting), size):
        rows = waiting[start : start + size]
        mine = facts[rows[group.part(len(rows))]]
        logits[rows] = group.concatenate(predictor.assess_claims(mine, calibration).logits)  # sync
        on_progress(Progress("Classifying", start + len(rows), len(waiting)))
