"""The audit's preset best. Each of several models does without one fold, and then judges it."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from subspan.cluster.group import Group
from subspan.kg.audit.counted import NAMED, Verdicts
from subspan.kg.audit.errors import judge
from subspan.kg.calibration.audit import chances, estimate_rates
from subspan.kg.families.plan import origin_of, parse, planned
from subspan.kg.families.registry import family_of
from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.job import Job
from subspan.kg.predictor import Predictor
from subspan.kg.run import Run
from subspan.runs import scratch
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, merge, over_defaults
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, labelled


def judged_again(
    verdicts: Verdicts,
    source: Run | Graph,
    count: int,
    given: Table,
    negatives: Facts | None,
    base_rate: float | None,
    on_progress: OnProgress | None,
) -> Verdicts:
    """Combine the verdicts of the counts with those of `count` models."""
    graph = source.graph if isinstance(source, Run) else source
    parts = split_into_folds(graph, count)
    found = []
    for number, facts in enumerate(parts, 1):
        progress = labelled(on_progress, f"Fold {number} of {count}")
        predictor = trained_without(source, facts, given, progress)
        found.append((judge(predictor, facts, negatives, progress), predictor.graph.is_seen(facts)))
    rates = estimate_rates(np.hstack([ratios.plain for ratios, _ in found]))
    if base_rate:
        rates = rates * (1 - base_rate) / rates.sum()
    order = Facts.join(parts).order()
    replaced, added = chances(np.hstack([ratios.ratios for ratios, _ in found]), rates)[:, order]
    is_seen = np.hstack([is_seen for _, is_seen in found])[order]
    wrong = (replaced + added).clip(1e-9, 1 - 1e-9)
    logits = (verdicts.logits + np.log((1 - wrong) / wrong)) / 2
    shares = np.hstack([ratios.share for ratios, _ in found])[order] * replaced / wrong
    heads, _, tails = Facts.join(ratios.replacement for ratios, _ in found)[order].ids()
    side = heads != graph.facts.ids()[0]
    # Where the counts name a replacement, their reason is about that one.
    is_used = is_seen & (verdicts.meant_share < NAMED) & (shares > verdicts.meant_share)
    return verdicts._replace(
        logits=np.where(is_seen, logits, verdicts.logits),
        side=np.where(is_used, side, verdicts.side),
        meant=np.where(is_used, np.where(side, heads, tails), verdicts.meant),
        meant_share=np.where(is_used, shares, verdicts.meant_share),
        is_typo=verdicts.is_typo & ~is_used,
    )


def split_into_folds(graph: Graph, count: int) -> list[FactIndex]:
    """Divide all facts. A rare entity's go to different folds, so that every model knows it."""
    facts = graph.facts[np.random.default_rng(0).permutation(len(graph.facts))]
    head, _, tail = facts.ids()
    degree = graph.degrees(facts)
    facts = facts[np.argsort(np.where(degree[head] <= degree[tail], head, tail), kind="stable")]
    folds = [facts[fold::count].index() for fold in range(count)]
    if not all(fold and graph.train.without(fold) for fold in folds):
        raise InputError(
            f"{len(graph.train):,} training facts are too few for {count} folds. Give more facts."
        )
    return folds


def trained_without(
    source: Run | Graph, fold: FactIndex, given: Table, on_progress: OnProgress | None
) -> Predictor:
    """Return a model that never saw the fold: like the run's, which keeps it, or else a blend."""
    whole = source.graph if isinstance(source, Run) else source
    graph = replace(whole, train=whole.train.union(whole.test).without(fold), test=fold.sample(0))
    if isinstance(source, Run):
        table = over_defaults(origin_of(source.folder, given), given)
        settings = parse(table)
        out = source.folder.side_run("kg", settings, graph.fingerprint())
    else:
        table = merge({"task.model": "blend"}, given)
        settings = planned(graph, table, 1)
        out = Path(tempfile.mkdtemp(dir=scratch.folder()))
    if not RunFolder(out).result():
        out = out if files.can_write(out) else scratch.folder() / out.name
        job = Job(RunFolder(out), Group(), on_progress=on_progress, is_tested=False)
        family_of(table).train(graph, settings, {}, job)
    # The fold's facts count as known, so that none serves as a negative or as a replacement.
    return Run(out, settings.train.device).predictor.with_known(replace(graph, test=fold))
