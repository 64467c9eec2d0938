"""Train the audit's models. Each does without one fold of the facts, and then judges that fold."""

from dataclasses import replace

import numpy as np

from subspan.cluster.group import Group
from subspan.cluster.launch import Placement
from subspan.kg.families.plan import origin_of, parse
from subspan.kg.graph.facts import FactIndex
from subspan.kg.graph.graph import Graph
from subspan.kg.job import Job
from subspan.kg.predictor import Predictor
from subspan.kg.run import Run
from subspan.runs import scratch
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, over_defaults
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress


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
    run: Run, fold: FactIndex, given: Table, on_progress: OnProgress | None
) -> Predictor:
    """Return a model that never saw the fold. The run keeps it, for later audits."""
    settings = parse(over_defaults(origin_of(run.folder, given), given))
    whole = run.graph
    graph = replace(whole, train=whole.train.union(whole.test).without(fold), test=fold.sample(0))
    placeless = settings.model_dump(mode="json", exclude={"train": set(Placement.model_fields)})
    out = run.folder.side_run([placeless, graph.fingerprint()])
    if not RunFolder(out).result():
        out = out if files.can_write(out) else scratch.folder() / out.name
        job = Job(RunFolder(out), Group(), on_progress=on_progress, is_tested=False)
        run.family.train(graph, settings, {}, job)
    # The fold's facts count as known, so that none serves as a negative or as a replacement.
    return Run(out, settings.train.device).predictor.with_known(replace(graph, test=fold))
