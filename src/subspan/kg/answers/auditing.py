"""`subspan kg audit`. A model believes what it trained on, so each fact is judged by one that did without it."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from subspan import hardware
from subspan.engine.run import run_task
from subspan.errors import InputError
from subspan.kg.answers.assumptions import announce, check_base_rate, read_negatives
from subspan.kg.answers.rows import named
from subspan.kg.answers.searching import Search, best_tails
from subspan.kg.evaluation import ranker_for
from subspan.kg.evaluation.calibration import Calibration
from subspan.kg.evaluation.evidence import Numbers, survey
from subspan.kg.evaluation.figures import is_seen
from subspan.kg.graph.graph import Graph, Ids, is_among, pack, unpack
from subspan.kg.graph.triples import Triples
from subspan.kg.memory import require_memory
from subspan.kg.settings import GraphRunSettings
from subspan.kg.task import GraphTask
from subspan.kg.trained import Run, TrainedModel, load
from subspan.progress import OnProgress, labelled
from subspan.settings import merge

log = logging.getLogger(__name__)
MAX_FOLDS = 20


def audit(
    run: Run,
    *,
    top: int = 100,
    folds: int = 5,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
) -> pl.DataFrame:
    """Return the `top` facts of the graph that are likeliest to be wrong, the most doubtful first. 0 lists all.

    This trains `folds` models, with the run's settings under any `settings`, and keeps them in its folder.
    The columns are head, relation, tail, score, probability and known; and the replacement_head,
    replacement_tail and replacement_probability of a likelier fact, if there is one.
    """
    check_base_rate(base_rate)
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"folds is {folds}. Give a number from 2 to {MAX_FOLDS}.")
    search, trained = Search(top), load(run)
    graph, false = trained.graph, read_negatives(trained, negatives)
    chosen = trained.settings(merge(settings, {"train": {"threads": threads, "device": device}}))
    parts = deal(graph, folds)
    if not all(len(part) and len(np.setdiff1d(graph.train, part, assume_unique=True)) for part in parts):
        raise InputError(f"{len(graph.train):,} training facts are too few for {folds} folds. Give more facts.")
    tables, unjudged = [], 0
    with hardware.using_threads(threads):
        require_memory(graph, chosen, hardware.find_device(chosen.train.device))
        for number, facts in enumerate(parts, 1):
            progress = labelled(on_progress, f"Fold {number} of {folds}")
            calibration = _train_without(trained, facts, chosen, false, progress)
            scores, odds = calibration.judge(facts, progress)
            # What is said of a name only here has nothing to be checked against.
            is_alone = ~is_seen(calibration.ranker.graph, facts)
            odds[is_alone] = math.log(calibration.base_rate / (1 - calibration.base_rate))
            unjudged += int(is_alone.sum())
            worst = search.best(-odds)
            columns = {
                **named(trained, facts[worst]),
                "score": scores[0, worst],
                "probability": calibration.probabilities(odds[worst], base_rate),
                "known": np.ones(len(worst), np.bool_),
            }
            better, better_odds = _replacements(calibration, facts[worst], np.where(is_alone, np.inf, odds)[worst])
            names = named(trained, better)
            found = {"head": names["head"], "tail": names["tail"]}
            found["probability"] = pl.Series(calibration.probabilities(better_odds, base_rate))
            exists = pl.Series(better != facts[worst])
            replaced = {f"replacement_{key}": pl.when(exists).then(column) for key, column in found.items()}
            tables.append(pl.DataFrame(columns).with_columns(**replaced))
    announce(calibration, negatives, base_rate)
    if unjudged:
        log.info("%s fact(s) have a name too rare to check, and get the base rate.", f"{unjudged:,}")
    return pl.concat(tables).sort("probability", maintain_order=True).slice(0, min(top, 2**31) or None)


def deal(graph: Graph, folds: int) -> list[Ids]:
    """Cut the facts of all splits into folds. Those of a rare entity are dealt in turn, so every model knows it."""
    facts = graph.known[: len(graph.known) // 2]
    facts = facts[np.random.default_rng(0).permutation(len(facts))]
    head, _, tail = unpack(facts, len(graph.entities))
    degree = np.bincount(graph.known % len(graph.entities), minlength=len(graph.entities))
    facts = facts[np.argsort(np.where(degree[head] <= degree[tail], head, tail), kind="stable")]
    return [np.sort(facts[fold::folds]) for fold in range(folds)]


def _train_without(
    trained: TrainedModel, facts: Ids, settings: GraphRunSettings, negatives: Ids | None, on_progress: OnProgress | None
) -> Calibration:
    """Train a model that never sees `facts`, unless that is done already, and calibrate it."""
    whole = trained.graph
    graph = replace(whole, train=whole.train[~is_among(whole.train, facts)], test=facts[:0])
    task = GraphTask(graph, settings, hardware.find_device(settings.train.device))
    identity = [settings.model_dump(mode="json", exclude={"train": {"threads", "device"}}), graph.fingerprint()]
    run_task(task, settings, trained.folder.side_run(identity), on_progress=on_progress)
    # The facts that it did without are still no negatives, and no replacements.
    ranker = ranker_for(task.model, replace(graph, test=np.union1d(whole.test, facts)))
    return Calibration(ranker, whole.valid if len(whole.valid) else facts, negatives, on_progress)


def _replacements(calibration: Calibration, facts: Ids, own_odds: Numbers) -> tuple[Ids, Numbers]:
    """Return a likelier fact with another head or tail, and its log-odds. Where there is none, the fact stays.

    Of the two ends, the one whose best answer stands out more is replaced. That corrects a wrong birthplace,
    where the other would only name someone else who was born there.
    """
    ranker, graph = calibration.ranker, calibration.ranker.graph
    head, relation, tail = unpack(np.concatenate([facts, graph.inverses(facts)]), len(graph.entities))
    best = best_tails(ranker, head, relation, Search(top=1))
    tail = np.array([found[0] if len(found) else own for found, own in zip(best, tail, strict=True)], np.int64)
    scores, context = survey(ranker, pack(head, relation, tail, len(graph.entities)))
    share = np.minimum(scores * ranker.model.settings.sharpness - context.open_total, 0).reshape(2, -1)

    (old_head, old_tail), (new_tail, new_head) = head.reshape(2, -1), tail.reshape(2, -1)
    heads, tails = np.stack([old_head, new_head]), np.stack([new_tail, old_tail])
    options = pack(heads, relation[: len(facts)], tails, len(graph.entities))
    odds = calibration.judge(options.ravel()).odds.reshape(2, -1)
    is_likelier = (odds > own_odds) & (options != facts)
    chosen = np.where(is_likelier, share - np.logaddexp(0, -odds), -np.inf).argmax(0), np.arange(len(facts))
    return np.where(is_likelier[chosen], options[chosen], facts), odds[chosen]
