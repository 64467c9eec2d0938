"""`subspan kg evaluate`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from subspan.cluster.launch import Placement, launch
from subspan.kg.answers.assumptions import name_of, read_negatives
from subspan.kg.answers.breakdown import Classified, Ranked, breakdown
from subspan.kg.answers.hierarchy import kinds_of_error, warn_of_gaps
from subspan.kg.answers.load import Run, TrainedModel, load
from subspan.kg.answers.measure import Measuring
from subspan.kg.answers.plot import draw, prepare
from subspan.kg.answers.rows import keys_in
from subspan.kg.evaluation import classification
from subspan.kg.evaluation.metrics import baseline_ranks, summarize, warn_unless_above
from subspan.kg.evaluation.negatives import corruptions
from subspan.kg.evaluation.ranks import FILTERED
from subspan.kg.graph.graph import Graph, Ids, is_among
from subspan.kg.graph.ontology import read_ontology
from subspan.kg.graph.triples import Triples
from subspan.runs.settings import PathLike
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.machine import is_follower
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
SIDES = ("head", "tail", "both")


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
    workers: int | None = None,
    spark: Any = None,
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
        raise InputError(
            "Give two tables of negatives: one for the validation facts, and one for the test facts."
        )
    if plot is not None:
        prepare(Path(plot))
    placement = Placement.parse(
        {"threads": threads, "device": device, "workers": workers, "spark": spark}
    )
    placement.check_device()
    trained = load(run)
    facts, graph = _test_facts(trained, test)
    hierarchy = read_ontology(trained.graph, ontology, equivalent)
    valid_false, false = (read_negatives(trained, source) for source in negatives or (None, None))
    false = corruptions(graph, facts, seed=3) if false is None else false[~is_among(false, facts)]
    if valid_false is not None and (shared := int(is_among(false, valid_false).sum())):
        log.warning(
            "%s test negative(s) are validation negatives too, which flatters the scores.",
            f"{shared:,}",
        )
    if relation is not None:
        facts, false = (
            keys[graph.relations_of(keys) == trained.relations.id(relation)]
            for keys in (facts, false)
        )
        if not len(facts):
            raise InputError(
                f"No test fact has the relation {relation!r}. Choose another, or give some with --test."
            )
    if 2 * len(false) < len(facts):
        log.warning(
            "There are %d negative(s) to %d facts, so accuracy and precision say little.",
            len(false),
            len(facts),
        )
    tails, heads = np.split(graph.with_inverses(facts), 2)
    keys = np.concatenate([tails] * (side != "head") + [heads] * (side != "tail"))
    judged = np.append(facts, false)
    if hierarchy:
        warn_of_gaps(hierarchy, graph, keys)

    name = name_of(negatives[0] if negatives else None)
    job = Measuring(
        trained, device, graph.test, keys, hierarchy is not None, judged, valid_false, name
    )
    standings, seconds, probability, verdicts, assumptions = launch(job.run, placement, on_progress)

    kinds = kinds_of_error(hierarchy, keys % len(graph.entities), standings) if hierarchy else None
    truth = np.arange(len(judged)) < len(facts)
    classified = Classified(judged, probability, verdicts, truth)
    filtered = standings.ranks[:, FILTERED]
    baseline = summarize(baseline_ranks(graph, keys))
    warn_unless_above(summarize(filtered), baseline)
    report = breakdown(graph, Ranked(keys, standings.ranks, kinds), classified) | {
        "seen_entities": summarize(filtered[graph.is_seen(keys)]),
        "baseline": baseline,
        "types_from": "training facts" if graph.given_types is None else "type_constrain.txt",
        "rank_seconds": seconds,
        "probabilities": {
            **assumptions,
            "tested": {"true": len(facts), "false": len(false)},
            "roc": classification.roc(probability, truth),
            "reliability": classification.reliability(probability, truth),
        },
    }
    if plot is not None and not is_follower():
        draw(report, Path(plot))
    return report


def _test_facts(trained: TrainedModel, source: Triples | None) -> tuple[Ids, Graph]:
    """Return the facts to test, and a graph that counts them among the known ones."""
    graph = trained.graph
    if source is None:
        if not len(graph.test):
            raise InputError(
                "This run has no test facts. Give some with --test, or train on more facts."
            )
        return graph.test, graph
    facts = keys_in(trained, source)
    for split, name in ((graph.train, "training"), (graph.valid, "validation")):
        if leaked := int(is_among(facts, split).sum()):
            log.warning(
                "%s test fact(s) are also %s facts, which flatters the scores.", f"{leaked:,}", name
            )
    return facts, replace(graph, test=np.union1d(graph.test, facts))
