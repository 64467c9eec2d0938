"""The heavy part of an evaluation, which workers can divide and an interruption does not lose."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from subspan.cluster.group import Group
from subspan.kg.answers.load import TrainedModel, load
from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.predictor.calibration import Calibration, Numbers
from subspan.kg.predictor.kernels import Standings
from subspan.kg.predictor.predictor import Predictor
from subspan.kg.predictor.ranks import rank_remaining
from subspan.runs.resumable import Resumable
from subspan.runs.storage import digest
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, Progress

_FACTS_PER_REPORT = 4096


class Measured(NamedTuple):
    """What an evaluation's report is made from."""

    standings: Standings
    rank_seconds: float
    odds: Numbers
    calibration: Calibration


class Measurement(NamedTuple):
    """Rank some facts, with `test` among the known ones, and classify others."""

    trained: TrainedModel
    device: str | None
    test: FactIndex
    ranked: Facts
    with_rivals: bool
    classified: Facts
    valid_negatives: Facts | None

    def run(self, group: Group, on_progress: OnProgress | None) -> Measured:
        """Do this worker's part, and return the whole."""
        trained = load(self.trained, self.device)
        predictor = ranker = trained.calibrated(self.valid_negatives, on_progress)
        if len(self.test) > len(trained.graph.test):
            ranker = predictor.on(replace(trained.graph, test=self.test))
        asked = digest({"ranked": self.ranked.to_array(), "classified": self.classified.to_array()})
        if len(set(group.gather(trained.weights_sha256 + asked))) > 1:  # sync
            raise InputError(
                "The workers disagree on the run or on the test facts. "
                "Give each the same command and files."
            )
        given = digest({"test": self.test.to_array(), "weights": predictor.calibration.weights})
        path = trained.folder.evaluation([trained.weights_sha256, asked, given, self.with_rivals])
        standings = Standings.blank(len(self.ranked), self.with_rivals)
        odds = np.full(len(self.classified), np.nan)
        arrays = {**standings._asdict(), "odds": odds}
        with Resumable(path if group.leads else None, arrays) as work:
            group.copy_from_leader(arrays.values())  # sync
            with work.timing():
                rank_remaining(ranker, self.ranked, standings, work.saving(on_progress), group)
            _classify(predictor, self.classified, odds, group, work.saving(on_progress))
        return Measured(standings, work.seconds, odds, predictor.calibration)


def _classify(
    predictor: Predictor, facts: Facts, odds: Numbers, group: Group, on_progress: OnProgress
) -> None:
    """Fill in the log-odds that are missing."""
    waiting = np.flatnonzero(np.isnan(odds))
    waiting = waiting[facts[waiting].order()]  # a fact and its corruption have one query
    size = _FACTS_PER_REPORT * group.size
    for start in range(0, len(waiting), size):
        rows = waiting[start : start + size]
        mine = facts[rows[group.part(len(rows))]]
        odds[rows] = group.concatenate(predictor.assess(mine).odds)  # sync
        on_progress(Progress("Classifying", start + len(rows), len(waiting)))
