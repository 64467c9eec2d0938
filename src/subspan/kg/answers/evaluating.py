"""`subspan kg evaluate`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from subspan import hardware
from subspan.engine.resumable import Resumable
from subspan.engine.storage import digest
from subspan.errors import InputError, suggest
from subspan.kg.answers import plotting
from subspan.kg.answers.assumptions import describe, read_negatives
from subspan.kg.answers.breakdown import Classified, Ranked, breakdown
from subspan.kg.answers.hierarchy import kinds_of_error, warn_of_gaps
from subspan.kg.evaluation import classification, ranker_for
from subspan.kg.evaluation.calibration import Calibration
from subspan.kg.evaluation.corruptions import corruptions
from subspan.kg.evaluation.evidence import Numbers
from subspan.kg.evaluation.figures import baseline_ranks, summarize, warn_unless_above
from subspan.kg.evaluation.ranker import FILTERED, Ranker, Standings
from subspan.kg.graph.graph import Ids, is_among
from subspan.kg.graph.ontology import read_ontology
from subspan.kg.graph.triples import Triples
from subspan.kg.rows import keys_in
from subspan.kg.trained import Run, TrainedModel, load
from subspan.progress import OnProgress, Progress
from subspan.settings import PathLike

log = logging.getLogger(__name__)
SIDES = ("head", "tail", "both")
_FACTS_PER_REPORT = 4096


def evaluate(
    run: Run,
    *,
    test: Triples | None = None,
    relation: str | None = None,
    side: str = "both",
    ontology: Triples | None = None,
    equivalent: Triples | None = None,
    negatives: tuple[Triples, Triples] | None = None,
    plot: PathLike | None = None,
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Rank and classify the run's test facts, or those in `test`, and return what `--json` prints.

    `relation` and `side` narrow what is ranked. `ontology` and `equivalent` are files, lists of files or tables
    of pairs, and sort errors into kinds. `negatives` are false facts for validation and for the test. `plot` is
    a picture to draw the ROC in. An interrupted call resumes. docs/evaluating.md explains the keys.
    """
    if side not in SIDES:
        raise InputError(f"Unknown side {side!r}. {suggest(side, SIDES)}")
    if negatives is not None and not (isinstance(negatives, tuple | list) and len(negatives) == 2):
        raise InputError("Give two tables of negatives: one for the validation facts, and one for the test facts.")
    if plot is not None:
        plotting.prepare(Path(plot))
    trained = load(run, device)
    facts, ranker = _test_facts(trained, test)
    graph, hierarchy = ranker.graph, read_ontology(trained.graph, ontology, equivalent)
    valid_false, false = (read_negatives(trained, source) for source in negatives or (None, None))
    false = corruptions(graph, facts, seed=3) if false is None else false[~is_among(false, facts)]
    if valid_false is not None and (shared := int(is_among(false, valid_false).sum())):
        log.warning("%s test negative(s) are validation negatives too, which flatters the scores.", f"{shared:,}")
    if relation is not None:
        facts, false = (keys[graph.relations_of(keys) == trained.relations.id(relation)] for keys in (facts, false))
        if not len(facts):
            raise InputError(f"No test fact has the relation {relation!r}. Choose another, or give some with --test.")
    if 2 * len(false) < len(facts):
        log.warning(
            "There are %d negative(s) to %d facts, so accuracy and precision say little.", len(false), len(facts)
        )
    tails, heads = np.split(graph.with_inverses(facts), 2)
    keys, judged = np.concatenate([tails] * (side != "head") + [heads] * (side != "tail")), np.append(facts, false)
    if hierarchy:
        warn_of_gaps(hierarchy, graph, keys)

    with hardware.using_threads(threads):
        calibration = trained.calibration(valid_false, on_progress)
        standings, odds = Standings.blank(len(keys), hierarchy is not None), np.full(len(judged), np.nan)
        inputs = digest({"keys": keys, "judged": judged, "known": graph.known, "slopes": calibration.slopes})
        saved = trained.folder.evaluation([trained.weights_sha256, inputs, hierarchy is None])
        with Resumable(saved, {**standings._asdict(), "odds": odds}) as work:
            with work.timing():
                ranker.complete(standings, keys, work.saving(on_progress))
            _classify(calibration, judged, odds, work.saving(on_progress))

    kinds = kinds_of_error(hierarchy, keys % len(graph.entities), standings) if hierarchy else None
    probability, truth = calibration.probabilities(odds), np.arange(len(judged)) < len(facts)
    classified = Classified(judged, probability, calibration.verdicts(judged, odds), truth)
    filtered, baseline = standings.ranks[:, FILTERED], summarize(baseline_ranks(graph, keys))
    warn_unless_above(summarize(filtered), baseline)
    report = breakdown(graph, Ranked(keys, standings.ranks, kinds), classified) | {
        "seen_entities": summarize(filtered[graph.is_seen(keys)]),
        "baseline": baseline,
        "types_from": "training facts" if graph.given_types is None else "type_constrain.txt",
        "rank_seconds": work.seconds,
        "probabilities": {
            "negatives": describe(calibration, negatives[0] if negatives else None),
            "base_rate": calibration.base_rate,
            "tested": {"true": len(facts), "false": len(false)},
            "roc": classification.roc(probability, truth),
            "reliability": classification.reliability(probability, truth),
        },
    }
    if plot is not None:
        plotting.draw(report, Path(plot))
    return report


def _test_facts(trained: TrainedModel, source: Triples | None) -> tuple[Ids, Ranker]:
    """Return the facts to test, and a ranker that counts them among the known ones."""
    graph = trained.graph
    if source is None:
        if not len(graph.test):
            raise InputError("This run has no test facts. Give some with --test, or train on more facts.")
        return graph.test, trained.ranker
    facts = keys_in(trained, source)
    for split, name in ((graph.train, "training"), (graph.valid, "validation")):
        if leaked := int(is_among(facts, split).sum()):
            log.warning("%s test fact(s) are also %s facts, which flatters the scores.", f"{leaked:,}", name)
    return facts, ranker_for(trained.model, replace(graph, test=np.union1d(graph.test, facts)))


def _classify(calibration: Calibration, keys: Ids, odds: Numbers, on_progress: OnProgress) -> None:
    """Fill in the log-odds that are missing."""
    waiting = np.flatnonzero(np.isnan(odds))
    waiting = waiting[np.argsort(keys[waiting])]  # a fact and its corruption share a query
    for start in range(0, len(waiting), _FACTS_PER_REPORT):
        rows = waiting[start : start + _FACTS_PER_REPORT]
        odds[rows] = calibration.judge(keys[rows]).odds
        on_progress(Progress("Classifying", start + len(rows), len(waiting)))
