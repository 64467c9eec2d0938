"""Take new facts, retractions and decisions into a trained model."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from subspan.cluster.group import Group
from subspan.cluster.launch import launch
from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result
from subspan.kg.families.given import user_settings
from subspan.kg.families.plan import origin_of
from subspan.kg.graph.change import Change, grow, then
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.merge import difference, regrouped, with_originals_of, with_retractions
from subspan.kg.graph.same import SAME_AS, Grouping, Pair, grouped
from subspan.kg.io.decided import (
    applicable,
    decided_among,
    decided_pairs,
    graph_of,
    with_decided_numbers,
)
from subspan.kg.io.decisions import ACCEPT, REJECT, Decisions, marked
from subspan.kg.io.ontology import with_ontology
from subspan.kg.io.options import OTHER_FILES, ReadOptions, ReadReport, Tables, Triples
from subspan.kg.io.read import as_begun, read_facts
from subspan.kg.io.rows import NoRows, retractions_in
from subspan.kg.io.same import known_pairs, merged, read_pairs
from subspan.kg.io.side_files import report_matches
from subspan.kg.job import Job, Update
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.results import UpdateResult
from subspan.kg.run import RunLike, open_run
from subspan.runs import scratch
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, over_defaults
from subspan.runtime.errors import InputError
from subspan.runtime.machine import is_follower
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
# These say what the embeddings mean.
_FIXED = ("model", "preset", "dim", "relation_dim", "norm", "normalize", "inverses")


def update(
    run: RunLike,
    new: Tables | None = None,
    *,
    out: PathLike,
    retract: Triples | None = None,
    ontology: Tables | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    spark: Any = None,
    budget: float | str | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    **reading: Unpack[ReadOptions],
) -> UpdateResult:
    """Take new facts into a run's model and retracted ones out, without starting over.

    The model starts from the earlier weights and optimizer state. It trains on the new facts beside
    a sample of old ones, so that those are not forgotten. The earlier run is left as it is, and the
    same call resumes an interrupted update. A blend's embeddings are updated in that way, and then
    its rules and its reranker are learned again. Settings default to the earlier run's.

    The run's accepted facts are added too, and its rejected ones become false facts. All decisions
    pass to the new run. Accepted pairs of names are merged, as are those in `same`. A rejected pair
    is separated again, and each name gets its own facts and attributes back. An accepted number
    replaces the stored one, and a rejected one is removed.

    Args:
        run: The folder of the run to start from. In Python, also a model.
        new: New facts, in any form that training takes, or a folder of OpenKEonSpark's batch files.
            They may bring new entities and relations. Labels, types, text and numbers are kept, and
            new ones replace those of the same id. A fact that is marked as false is retracted, and
            kept as a negative.
        out: The folder for the updated run.
        retract: Facts that no longer hold. A fact that is among the new ones too is retracted.
        ontology: More of the class hierarchy. A class's new parents replace its old ones.
        config, settings, epochs, seed, threads, device, workers, spark, budget, force, on_progress,
            on_epoch, **reading: As for `train`.

    Returns:
        How the update ended, with the metrics before it and after.

    Raises:
        InputError: A fact to retract has an unknown name, or a setting would change what the
            embeddings mean, as `task.dim` would.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train(facts, "runs/monday", epochs=5)
        >>> kg.update("runs/monday", [("n52", "plus1", "n53")], out="runs/tuesday").added
        {'entities': 1, 'relations': 0, 'train': 1, 'valid': 0, 'test': 0}
    """
    others = [reading.get(kind) for kind in OTHER_FILES]
    is_given = any(each is not None for each in (new, retract, ontology, *others))
    given = user_settings(
        config,
        settings,
        {},
        epochs=epochs,
        seed=seed,
        threads=threads,
        device=device,
        workers=workers,
        spark=spark,
        budget=budget,
    )
    earlier = open_run(run)
    decisions = earlier.decisions.standing()
    has_new_pairs = set(_grouping(earlier.graph, decisions).used) != set(_pairs_of(earlier.graph))
    has_new_numbers = with_decided_numbers(earlier.graph, decisions) is not earlier.graph
    has_new_facts = earlier.reviewed().graph is not earlier.graph
    if not (is_given or has_new_pairs or has_new_numbers or has_new_facts):
        applicable(decisions, earlier.graph)  # to say why they do not count
        raise InputError(
            "Give new facts, retractions (`retract`), false facts (`false`), or a file that "
            "describes entities, such as `labels`. Or first make decisions, with `kg decide`."
        )
    folder = RunFolder(Path(out))
    if folder.path.exists() and folder.path.samefile(earlier.folder.path):
        raise InputError(
            f"{out} is the run to be updated, which stays as it is. Give `out` a new folder."
        )
    folder.require_ours()
    origin = origin_of(earlier.folder, given)
    # The settings are checked first, because reading can take minutes.
    chosen = earlier.family.parse(over_defaults(origin, given), is_update=True)
    _require_same_model(earlier.settings, chosen.task)
    chosen.train.check_device()

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        start = earlier.folder, earlier.predictor, earlier.weights_sha256
        job = Job(folder, group, force, on_progress, on_epoch)
        with scratch.inside(folder.path):
            return earlier.family.update(Update(*start, change, origin, given), job)

    with scratch.inside(folder.path):
        same = read_pairs(reading, ReadReport())
        # Names are separated first and merged last, so that a change reaches the name that it has.
        graph = _without_rejected_merges(earlier.graph, decisions)
        change = _read_change(graph, new, retract, reading)
        retracted = _retracted_names(change, decisions)
        change = _with_decisions(change, marked(applicable(decisions, change.graph), retracted))
        change = _with_merges(earlier.graph, change, decisions, known_pairs(change.graph, same))
        change = change._replace(graph=with_decided_numbers(change.graph, decisions))
        change = change._replace(graph=with_ontology(change.graph, ontology))
        if not change.graph.train:
            raise InputError("No training fact would be left. Retract fewer.")
        change = change if force else change._replace(graph=as_begun(change.graph, folder))
        result = launch(work, chosen.train, on_progress, folder.path)
    assert isinstance(result, UpdateResult)
    if not is_follower():
        earlier.feedback.pass_on(decisions, folder)
        Decisions(folder.decisions).inherit(earlier.decisions, retracted)
    if result.reason == "budget":
        log.warning(
            "The budget ended before the new facts were learned. "
            "Run this again with a larger one, to finish."
        )
    return result


def _require_same_model(earlier: GraphSettings, chosen: GraphSettings) -> None:
    for key in _FIXED:
        if getattr(chosen, key) != getattr(earlier, key):
            raise InputError(f"An update cannot change task.{key}. Train from the start for that.")
    if chosen.is_partitioned != earlier.is_partitioned:
        raise InputError(
            "An update cannot add partitions or drop them. Train from the start for that."
        )


def _read_change(
    graph: Graph, new: Tables | None, retract: Triples | None, reading: ReadOptions
) -> Change:
    unwanted = graph.train.sample(0)
    written = graph.named(unwanted)
    with suppress(NoRows):  # a day without retractions
        if retract is not None:
            unwanted, written = retractions_in(graph, retract, reading)
    offered, _ = read_facts([] if new is None else new, reading, graph)
    recorded = with_retractions(with_originals_of(graph, offered), written)
    change = grow(recorded, offered, unwanted)
    report_matches(offered.attributes, change.graph)
    for old, names in (
        (graph.entities, change.graph.entities),
        (graph.relations, change.graph.relations),
    ):
        if labels := [name for name in names[len(old) :] if old.with_label(name)]:
            message = "%s new name(s) are labels of known ones, such as %r. New facts must use ids."
            log.warning(message, f"{len(labels):,}", labels[0])
    if change.known_already:
        log.info("%s of the new facts are known already.", f"{change.known_already:,}")
    if absent := len(unwanted.without(graph.known)):
        log.warning("%s fact(s) to retract are not in the graph.", f"{absent:,}")
    return change


def _retracted_names(change: Change, decisions: pl.DataFrame) -> pl.DataFrame:
    """Return the retracted facts, also as the decisions on them are written."""
    graph = change.graph
    decided = decided_among(decisions, graph, change.retracted)
    return pl.concat([graph.named(change.retracted), decided])


def _graph_of(decisions: pl.DataFrame) -> Graph:
    accepted = decisions.filter(decision=ACCEPT, retracted=False)
    return graph_of(accepted[:, :3], decisions.filter(decision=REJECT)[:, :3])


def _with_decisions(change: Change, decisions: pl.DataFrame) -> Change:
    """Add accepted facts to training, and deny rejected ones, even if the new facts state them."""
    if not decisions.height:
        return change
    decided = _graph_of(decisions)
    message = "Decisions: %s accepted and %s rejected fact(s)."
    log.info(message, f"{len(decided.train):,}", f"{len(decided.false or ()):,}")
    graph = with_originals_of(change.graph, decided)
    return then(change, grow(graph, decided, graph.train.sample(0), splitting=False))


def _pairs_of(graph: Graph) -> list[Pair]:
    return graph.originals.pairs if graph.originals else []


def _grouping(graph: Graph, decisions: pl.DataFrame, given: Sequence[Pair] = ()) -> Grouping:
    """Group names by all pairs. A rejection wins, then the latest accepted pair, then the files."""
    accepted, rejected = decided_pairs(decisions, graph)
    apart = set(rejected)
    pairs = (pair for pair in (*accepted, *_pairs_of(graph), *given) if pair not in apart)
    return grouped(pairs, rejected)


def _without_rejected_merges(graph: Graph, decisions: pl.DataFrame) -> Graph:
    """Return the graph without the merges that decisions have reversed."""
    pairs = _pairs_of(graph)
    used = set(_grouping(graph, decisions).used)
    kept = [pair for pair in pairs if pair in used]
    return graph if kept == pairs else regrouped(graph, grouped(kept), graph)


def _with_merges(
    earlier: Graph, change: Change, decisions: pl.DataFrame, given: Sequence[Pair]
) -> Change:
    """Merge the accepted and the `given` pairs."""
    grouping = _grouping(change.graph, decisions, [*_pairs_of(earlier), *given])
    if grouping.left_out:
        log.warning(
            "%s pair(s) are not merged, because they would join names that are rejected as a pair. "
            "The first: %s. To merge it, accept it again, or undo that rejection.",
            f"{len(grouping.left_out):,}",
            f" {SAME_AS} ".join(grouping.left_out[0]),
        )
    if not (grouping.groups or earlier.originals):
        return change
    return difference(earlier, merged(change.graph, grouping, earlier), change.known_already)
