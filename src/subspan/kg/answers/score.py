"""`subspan kg score`."""

import logging

import polars as pl

from subspan.kg.answers.assumptions import (
    announce,
    check_base_rate,
    read_negatives,
    warn_of_untrained,
)
from subspan.kg.answers.load import Run, load
from subspan.kg.answers.rows import look_up, named
from subspan.kg.graph.graph import is_among, pack
from subspan.kg.graph.triples import Triples
from subspan.runtime import machine
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)


def score(
    run: Run,
    triples: Triples,
    *,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
) -> pl.DataFrame:
    """Judge the triples in a file, DataFrame or list of rows, and return a row for each, in their order.

    The columns are head, relation, tail, score, probability, verdict and known. If some rows are bad,
    `BadRows` is raised, with the answers to the others.
    """
    check_base_rate(base_rate)
    trained = load(run, device)
    rows = look_up(trained, triples)
    graph = trained.graph
    keys = pack(rows.head, rows.relation, rows.tail, len(graph.entities))
    with machine.using_threads(threads):
        calibration = trained.calibration(read_negatives(trained, negatives), on_progress)
        scores, odds = calibration.judge(keys, on_progress)
    announce(calibration, negatives, base_rate)
    warn_of_untrained(trained, keys)
    if learned := int(is_among(keys, graph.train).sum()):
        log.info(
            "The model trained on %s of these, so it believes them. `kg audit` checks those.",
            f"{learned:,}",
        )
    columns = {
        **named(trained, keys),
        "score": scores[0],
        "probability": calibration.probabilities(odds, base_rate),
        "verdict": calibration.verdicts(keys, odds, base_rate),
        "known": is_among(keys, graph.known),
    }
    return rows.answered_by(pl.DataFrame(columns))
