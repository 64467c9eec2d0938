"""`subspan kg audit`. A model believes what it trained on, so each fact is judged by one that did without it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from subspan.cluster import devices
from subspan.cluster.launch import Placement
from subspan.engine.run import run_task
from subspan.kg.answers.assumptions import announce, check_base_rate, read_negatives
from subspan.kg.answers.load import Run, TrainedModel, load
from subspan.kg.answers.rows import named
from subspan.kg.answers.search import Search, best_tails
from subspan.kg.evaluation import ranker_for
from subspan.kg.graph.graph import Graph, Ids, pack, unpack
from subspan.kg.graph.triples import Triples
from subspan.kg.vectors.calibration import Calibration
from subspan.kg.vectors.evidence import Numbers
from subspan.kg.vectors.memory import require_memory
from subspan.kg.vectors.settings import GraphRunSettings
from subspan.kg.vectors.task import GraphTask
from subspan.runs.folder import RunFolder
from subspan.runs.settings import merge, over_defaults
from subspan.runtime import files, machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, labelled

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
    The columns are head, relation, tail, score, probability, known and checked; and the replacement_head,
    replacement_tail and replacement_probability of a likelier fact, if there is one.
    """
    check_base_rate(base_rate)
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"folds is {folds}. Give a number from 2 to {MAX_FOLDS}.")
    search = Search(top)
    trained = load(run)
    graph = trained.graph
    false = read_negatives(trained, negatives)
    given = merge(settings, {"train": {"threads": threads, "device": device}})
    chosen = GraphRunSettings.parse(over_defaults(trained.origin(given), given))
    parts = deal(graph, folds)
    if not all(
        len(part) and len(np.setdiff1d(graph.train, part, assume_unique=True)) for part in parts
    ):
        raise InputError(
            f"{len(graph.train):,} training facts are too few for {folds} folds. Give more facts."
        )
    tables = []
    unjudged = 0
    with machine.using_threads(threads):
        require_memory(graph, chosen, devices.find_device(chosen.train.device))
        for number, facts in enumerate(parts, 1):
            progress = labelled(on_progress, f"Fold {number} of {folds}")
            calibration = _train_without(trained, facts, chosen, false, progress)
            scores, odds = calibration.judge(facts, progress)
            # What is said of a name only here has nothing to be checked against, so it is as likely as any fact.
            is_alone = ~calibration.ranker.graph.is_seen(facts)
            odds[is_alone] = 0 if is_alone.all() else np.median(odds[~is_alone])
            unjudged += int(is_alone.sum())
            worst = search.best(-odds)
            columns = {
                **named(trained, facts[worst]),
                "score": scores[0, worst],
                "probability": calibration.probabilities(odds[worst], base_rate),
                "known": np.ones(len(worst), np.bool_),
                "checked": ~is_alone[worst],
            }
            better, better_odds = _replacements(
                calibration, facts[worst], np.where(is_alone, np.inf, odds)[worst]
            )
            names = named(trained, better)
            found = {"head": names["head"], "tail": names["tail"]}
            found["probability"] = pl.Series(calibration.probabilities(better_odds, base_rate))
            exists = pl.Series(better != facts[worst])
            replaced = {
                f"replacement_{key}": pl.when(exists).then(column) for key, column in found.items()
            }
            tables.append(pl.DataFrame(columns).with_columns(**replaced))
    announce(calibration, negatives, base_rate)
    if unjudged:
        log.info(
            "%s fact(s) have a name too rare to check, and get the median probability.",
            f"{unjudged:,}",
        )
    return (
        pl.concat(tables).sort("probability", maintain_order=True).slice(0, min(top, 2**31) or None)
    )


def deal(graph: Graph, folds: int) -> list[Ids]:
    """Cut the facts of all splits into folds. Those of a rare entity are dealt in turn, so every model knows it."""
    facts = np.random.default_rng(0).permutation(graph.facts)
    head, _, tail = unpack(facts, len(graph.entities))
    degree = np.bincount(graph.known % len(graph.entities), minlength=len(graph.entities))
    facts = facts[np.argsort(np.where(degree[head] <= degree[tail], head, tail), kind="stable")]
    return [np.sort(facts[fold::folds]) for fold in range(folds)]


def _train_without(
    trained: TrainedModel,
    facts: Ids,
    settings: GraphRunSettings,
    negatives: Ids | None,
    on_progress: OnProgress | None,
) -> Calibration:
    """Train a model that never sees `facts`, unless that is done already, and calibrate it."""
    whole = trained.graph
    graph = replace(
        whole, train=np.setdiff1d(np.union1d(whole.train, whole.test), facts), test=facts[:0]
    )
    identity = [
        settings.model_dump(mode="json", exclude={"train": set(Placement.model_fields)}),
        graph.fingerprint(),
    ]
    out = trained.folder.side_run(identity)
    if RunFolder(out).result():
        model = load(out, settings.train.device).model
    else:
        task = GraphTask(graph, settings, devices.find_device(settings.train.device))
        run_task(task, settings, out if files.can_write(out) else None, on_progress=on_progress)
        model = task.model
    # The facts that it did without are still no negatives, and no replacements.
    ranker = ranker_for(model, replace(graph, test=facts))
    return Calibration(ranker, whole.valid if len(whole.valid) else facts, negatives, on_progress)


def _replacements(calibration: Calibration, facts: Ids, own_odds: Numbers) -> tuple[Ids, Numbers]:
    """Return a likelier fact with another head or tail, and its log-odds. Where there is none, the fact stays.

    The end with fewer possible values is replaced, unless only the other gives a fact that passes. That corrects
    a wrong birthplace, where the other would only name someone else who was born there.
    """
    graph = calibration.ranker.graph
    head, relation, tail = unpack(
        np.concatenate([facts, graph.inverses(facts)]), len(graph.entities)
    )
    best = best_tails(calibration.ranker, head, relation, Search(top=2))
    new = [
        next((e for e in found if e != given), old)
        for found, given, old in zip(best, head, tail, strict=True)
    ]
    (old_head, old_tail) = head.reshape(2, -1)
    (new_tail, new_head) = np.array(new, np.int64).reshape(2, -1)
    heads = np.stack([old_head, new_head])
    tails = np.stack([new_tail, old_tail])
    options = pack(heads, relation[: len(facts)], tails, len(graph.entities))

    odds = calibration.judge(options.ravel()).odds.reshape(2, -1)
    is_likelier = (odds > own_odds) & (options != facts)
    values = np.diff(graph.types[1])[relation].reshape(2, -1)
    merit = is_likelier * (1 + 2 * calibration.verdicts(options, odds) + (values <= values[::-1]))
    chosen = merit.argmax(0), np.arange(len(facts))
    return np.where(is_likelier[chosen], options[chosen], facts), odds[chosen]
