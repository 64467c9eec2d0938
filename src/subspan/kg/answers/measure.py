"""The heavy part of an evaluation, which workers can share and an interruption does not lose."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from subspan.cluster.group import Group
from subspan.kg.answers.assumptions import describe
from subspan.kg.answers.load import TrainedModel, load
from subspan.kg.evaluation import ranker_for
from subspan.kg.evaluation.ranks import Standings
from subspan.kg.graph.graph import Ids
from subspan.kg.vectors.calibration import Calibration
from subspan.kg.vectors.evidence import Numbers
from subspan.runs.resumable import Resumable
from subspan.runs.storage import digest
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, Progress

_FACTS_PER_REPORT = 4096


class Measured(NamedTuple):
    """What an evaluation's report is made from."""

    standings: Standings
    rank_seconds: float
    probability: Numbers
    verdicts: NDArray[np.bool_]
    assumptions: dict[str, object]


class Measuring(NamedTuple):
    """Rank `keys` with `test` among the known facts, and classify `judged`."""

    trained: TrainedModel
    device: str | None
    test: Ids
    keys: Ids
    with_rivals: bool
    judged: Ids
    valid_false: Ids | None
    valid_false_name: str | None

    def run(self, group: Group, on_progress: OnProgress | None) -> Measured:
        """Do this worker's share, and return the whole."""
        trained = load(self.trained, self.device)
        ranker = trained.ranker  # which has sorted the known facts already
        if not np.array_equal(self.test, trained.graph.test):
            ranker = ranker_for(trained.model, replace(trained.graph, test=self.test))
        calibration = trained.calibration(self.valid_false, on_progress)
        standings = Standings.blank(len(self.keys), self.with_rivals)
        odds = np.full(len(self.judged), np.nan)
        inputs = {
            "keys": self.keys,
            "judged": self.judged,
            "known": ranker.graph.known,
            "slopes": calibration.slopes,
        }
        saved = trained.folder.evaluation(
            [trained.weights_sha256, digest(inputs), self.with_rivals]
        )
        if (
            len(
                set(
                    group.gather(
                        trained.weights_sha256 + digest({"keys": self.keys, "judged": self.judged})
                    )
                )
            )
            > 1
        ):
            raise InputError(
                "The workers disagree on the run or on the test facts. Give each the same command and files."
            )
        arrays = {**standings._asdict(), "odds": odds}
        with Resumable(saved if group.leads else None, arrays) as work:
            group.copy_from_leader([torch.from_numpy(array) for array in arrays.values()])
            with work.timing():
                ranker.complete(standings, self.keys, work.saving(on_progress), group)
            _classify(calibration, self.judged, odds, group, work.saving(on_progress))
        assumptions = {
            "negatives": describe(calibration, self.valid_false_name),
            "base_rate": calibration.base_rate,
        }
        verdicts = calibration.verdicts(self.judged, odds)
        return Measured(
            standings, work.seconds, calibration.probabilities(odds), verdicts, assumptions
        )


def _classify(
    calibration: Calibration, keys: Ids, odds: Numbers, group: Group, on_progress: OnProgress
) -> None:
    """Fill in the log-odds that are missing."""
    waiting = np.flatnonzero(np.isnan(odds))
    waiting = waiting[np.argsort(keys[waiting])]  # a fact and its corruption share a query
    for start in range(0, len(waiting), portion := _FACTS_PER_REPORT * group.size):
        rows = waiting[start : start + portion]
        own = rows[group.part(len(rows))]
        odds[rows] = group.concatenate(calibration.judge(keys[own]).odds if len(own) else odds[:0])
        on_progress(Progress("Classifying", start + len(rows), len(waiting)))
