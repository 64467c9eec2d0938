"""Measure a model on test facts."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from subspan.cluster.launch import Placement, launch
from subspan.kg.calibration import classification
from subspan.kg.calibration.negatives import corruptions
from subspan.kg.evaluation.breakdown import Classified, Ranked, breakdown
from subspan.kg.evaluation.hierarchy import kinds_of_error, warn_of_gaps
from subspan.kg.evaluation.measure import Measurement
from subspan.kg.evaluation.plot import draw, prepare
from subspan.kg.evaluation.quality import Trial
from subspan.kg.graph.change import with_relations
from subspan.kg.graph.facts import FactIndex, Facts, Ids, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.io.ontology import read_ontology
from subspan.kg.io.options import ReadOptions, Tables, require_known
from subspan.kg.io.read import read_facts, read_graph, warn_of_leak
from subspan.kg.io.rows import facts_to_test
from subspan.kg.io.triples import Triples, describe
from subspan.kg.queries.candidates import chosen_entities, read_candidates
from subspan.kg.queries.probability import describe_negatives, read_negatives
from subspan.kg.queries.suggest import relation_ids
from subspan.kg.ranking.kernels import FILTERED
from subspan.kg.ranking.metrics import baseline_ranks, summarize, warn_unless_above
from subspan.kg.run import EVIDENCE, Run, RunLike, open_run
from subspan.runs.settings import PathLike
from subspan.runtime.errors import InputError, suggest
from subspan.runtime.machine import is_follower, using_threads
from subspan.runtime.progress import OnProgress
from subspan.tables.formats import paths_among

log = logging.getLogger(__name__)
SIDES = ("head", "tail", "both")


def evaluate(
    run: RunLike,
    *,
    test: Triples | None = None,
    graph: Tables | None = None,
    type: str | Sequence[str] | None = None,
    candidates: Triples | None = None,
    relation: str | Sequence[str] | None = None,
    side: Literal["head", "tail", "both"] = "both",
    evidence: Literal["all", "train"] = "all",
    ontology: Tables | None = None,
    equivalent: Triples | None = None,
    negatives: tuple[Triples, Triples] | None = None,
    plot: PathLike | None = None,
    force: bool = False,
    threads: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    spark: Any = None,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Measure a model on test facts, by ranking and by classification.

    Each fact's head and tail are ranked among all entities: raw, and filtered, which leaves out the
    query's other known answers. MRR is the mean of 1 / rank. Each fact is also classified, beside
    as many false ones. An interrupted call resumes.

    Args:
        run: The run's folder. In Python, also a model.
        test: Facts to test in place of the run's own, such as those that were added later. Facts
            with an unknown name are counted, and left out.
        graph: Another graph with the same relations. A run of rules answers that graph's test facts
            from its training facts, and nothing is fitted to it.
        type: Rank only entities with this declared type, or with any of these. A query whose answer
            is not one of them is left out.
        candidates: Rank only these entities, in the same way.
        relation: Test only the facts of this relation, or of these.
        side: The end of each fact to rank.
        evidence: What the model draws on, to rank facts that the run never had: all of the run's
            facts, or only those of train. Its own test facts are always ranked from those of train.
        ontology: A class hierarchy, by which wrong answers are sorted into kinds of error: files,
            or a table of (child, parent).
        equivalent: Pairs of equivalent classes.
        negatives: Two tables of false facts, for validation and for the test. By default they are
            those that the data marked, or else true facts with one end replaced.
        plot: A .png, .svg or .pdf file, in which to draw the ROC and the calibration.
        force: Let the plot replace a file that is not an earlier plot.
        threads, device, workers, spark, on_progress: As for `train`.
        **reading: How to read `graph`, and the files that describe its entities, as for `read`.

    Returns:
        What `subspan kg evaluate --json` prints. docs/how-to/evaluate.md explains the keys.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> result = kg.train(facts, "runs/line", epochs=5)
        >>> kg.evaluate("runs/line")["ranking"]["filtered"]["both"] == result.test
        True
    """
    if side not in SIDES:
        raise InputError(f"Unknown side {side!r}. {suggest(side, SIDES)}")
    if evidence not in EVIDENCE:
        raise InputError(f"Unknown evidence {evidence!r}. {suggest(evidence, EVIDENCE)}")
    if negatives is not None and not (isinstance(negatives, tuple | list) and len(negatives) == 2):
        raise InputError(
            "Give two tables of negatives: "
            "one for the validation facts, and one for the test facts."
        )
    if plot is not None:
        prepare(
            Path(plot),
            paths_among([test, graph, candidates, ontology, equivalent, negatives]),
            force,
        )
    placement = Placement.parse(
        {"threads": threads, "device": device, "workers": workers, "spark": spark}
    )
    placement.check_device()
    trained = open_run(run)
    other = _other_graph(trained, graph, reading, is_whole=test is not None)
    if other and negatives:
        raise InputError("Nothing is fitted to `graph`, so give its false facts with `false`.")
    facts, known_false, unknown = _test_facts(other or trained.graph, test)
    graph = other or trained.graph
    # Facts that the run never had are a backtest. Its own held-out facts then count as known.
    is_backtest = not other and not graph.known.holds(facts).all()
    hidden = facts.without(graph.train)
    drawn_on = None
    if is_backtest and evidence == "all":
        drawn_on = graph.known.without(hidden.with_inverses())
    if test is not None:
        graph = replace(graph, test=graph.test.union(facts))
    among = chosen_entities(graph, read_candidates(graph, candidates), type)
    hierarchy = read_ontology(other or trained.graph, ontology, equivalent)
    sources = negatives or (None, None)
    valid_false, test_false = (read_negatives(trained.graph, source) for source in sources)
    false = (
        _negatives(graph, facts, known_false) if test_false is None else test_false.without(facts)
    )
    if valid_false and (repeated := int(valid_false.holds(false).sum())):
        message = "%s test negative(s) are validation negatives too, which flatters the scores."
        log.warning(message, f"{repeated:,}")
    relations = relation_ids(graph, relation)
    if relation is not None:
        facts = facts[np.isin(facts.relation, relations)].index()
        false = false[np.isin(false.relation, relations)]
        if not facts:
            raise InputError(
                f"No test fact has the relation {relation!r}. "
                "Choose another, or give some with `test`."
            )
    if 2 * len(false) < len(facts):
        message = "There are %d negative(s) to %d facts, so accuracy and precision say little."
        log.warning(message, len(false), len(facts))
    ranked: Facts = {
        "tail": facts,
        "head": facts.inverses().index(),
        "both": facts.with_inverses(),
    }[side]
    if among is not None:
        ranked = _answered_among(ranked, among)
    cases = facts + false
    if hierarchy:
        warn_of_gaps(hierarchy, graph, ranked)

    job = Measurement(
        trained,
        device,
        graph.test,
        ranked,
        bool(hierarchy),
        cases,
        valid_false,
        among,
        other,
        drawn_on,
    )
    rank_counts, seconds, logits, calibration = launch(job.run, placement, on_progress)

    kinds = kinds_of_error(hierarchy, ranked.tail, rank_counts) if hierarchy else None
    truth = np.arange(len(cases)) < len(facts)
    probability = calibration.probabilities(logits, calibration.base_rate)
    verdicts = calibration.verdicts(cases, logits, calibration.base_rate)
    classified = Classified(cases, probability, verdicts, truth)
    filtered = rank_counts.ranks[:, FILTERED]
    baseline = summarize(baseline_ranks(graph, ranked, among))
    if baseline["mrr"] < 1:  # among very few candidates, nothing could be better
        warn_unless_above(summarize(filtered), baseline)
    report = breakdown(graph, Ranked(ranked, rank_counts.ranks, kinds), classified, side) | {
        "seen_entities": summarize(filtered[graph.is_seen(ranked)]),
        "baseline": baseline,
        "types_from": "type_constrain.txt" if graph.given_types else "training facts",
        "unknown_names": unknown,
        "rank_seconds": seconds,
        "probabilities": {
            "negatives": describe_negatives(calibration, sources[0]),
            "base_rate": calibration.base_rate,
            "tested": {"true": len(facts), "false": len(false)},
            "known_false": int(known_false.holds(false).sum()),
            "roc": classification.roc(probability, truth),
            "reliability": classification.reliability(probability, truth),
        },
    }
    if among is not None:
        report["candidates"] = len(among)
    if is_backtest or trained.family.tests_suggestions:
        with using_threads(threads):
            predictor = trained.undecided("train", on_progress)
            if other:
                predictor = predictor.for_graph(other, other.directed_train)
            if drawn_on is not None:
                predictor = predictor.for_graph(trained.graph, drawn_on)
            if not is_backtest:
                seen = predictor.graph
                predictor = predictor.for_trial().with_known(replace(seen, false=seen.false_valid))
            report["suggestions"] = Trial.of(predictor, hidden, relations, on_progress).tops()
    if plot is not None and not is_follower():
        draw(report, Path(plot))
    return report


def _other_graph(
    trained: Run, data: Triples | None, reading: ReadOptions, is_whole: bool
) -> Graph | None:
    """Read the option `graph`. Its facts are split, unless it has splits or `is_whole`."""
    if data is None:
        require_known(reading)
        for key in (key for key, value in reading.items() if value):
            raise InputError(f"`{key}` is for reading `graph`. Leave it out.")
        return None
    if not trained.family.is_inductive:
        raise InputError(
            f"{trained.folder.path} has embeddings, which say nothing of another graph's entities. "
            'Train with `model="rules"`, or take that graph in with `kg update`.'
        )
    other = read_facts(data, reading)[0] if is_whole else read_graph(data, reading)
    if not (other.train and (other.test or is_whole)):
        raise InputError(f"{describe(data)} needs training facts and test facts. Give it both.")
    for kind, rows in trained.graph.attributes.tables().items():
        if rows.height and not getattr(other.attributes, kind).height:
            log.warning(
                "The run was trained with %s, and that graph has none. See `%s`.", kind, kind
            )
    return with_relations(other, trained.graph.relations)


def _answered_among(ranked: Facts, among: Ids) -> Facts:
    kept = ranked[locate(ranked.tail, among)[1]]
    if not kept:
        raise InputError("No test fact has an answer among those entities. Choose others.")
    if len(kept) < len(ranked):
        message = "%s of %s queries have an answer that is not among them, and are left out."
        log.info(message, f"{len(ranked) - len(kept):,}", f"{len(ranked):,}")
    return kept


def _test_facts(graph: Graph, source: Triples | None) -> tuple[FactIndex, FactIndex, int]:
    """Return the true and the false facts to test, and how many others have an unknown name."""
    if source is None:
        if not graph.test:
            raise InputError(
                "This run has no test facts. Give some with `test`, or train on more facts."
            )
        return graph.test, graph.false_test or graph.test.sample(0), 0
    facts, false, unknown = facts_to_test(graph, source)
    if not facts:
        raise InputError("All the facts to test are marked as false. Give some that are true.")
    warn_of_leak(facts, "test", graph.train, "training")
    warn_of_leak(facts, "test", graph.valid, "validation")
    return facts, false, unknown


def _negatives(graph: Graph, facts: FactIndex, known_false: FactIndex) -> Facts:
    """Return the facts known to be false. If they are few, corruptions make up the number."""
    if 2 * len(known_false) >= len(facts):
        return known_false
    return known_false + corruptions(graph, facts.sample(len(facts) - len(known_false)), seed=3)
