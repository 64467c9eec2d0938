"""`subspan kg decide`."""

import logging

import polars as pl

from subspan.kg.answers.load import Run, TrainedModel, load
from subspan.kg.answers.rows import NoRows, facts_in
from subspan.kg.answers.tables import Answers
from subspan.kg.graph.decisions import DECISIONS, UNDO
from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.triples import Triples, describe
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)


def decide(
    run: Run,
    *,
    accept: Triples | None = None,
    reject: Triples | None = None,
    undo: Triples | None = None,
) -> pl.DataFrame:
    """Record which facts are true and which are false, and return all decisions so far.

    A decided fact is not suggested or doubted again. The model changes only with `update`, which
    takes the accepted facts in, and keeps the rejected ones as false facts. This may be called
    while the run is being served.

    Args:
        run: The run's folder, or what `load` returned.
        accept: True facts: a file, a DataFrame or rows of (head, relation, tail).
        reject: False facts. They may be suggestions, or facts of the graph.
        undo: Facts whose decisions are taken back.

    Returns:
        A table of `head`, `relation`, `tail`, `decision` and `time`, the earliest first.

    Raises:
        InputError: A row is bad, or a fact is in two of the tables. Then nothing is recorded.

    Example:
        >>> from subspan import kg
        >>> _ = kg.train([("a", "r", "b"), ("b", "r", "c")], "runs/tiny", epochs=1)
        >>> kg.decide("runs/tiny", reject=[("c", "r", "a")]).row(0)[:4]
        ('c', 'r', 'a', 'reject')
    """
    trained = load(run)
    graph = trained.graph
    given = zip(DECISIONS, (accept, reject, undo), strict=True)
    facts = {kind: _read(graph, source, kind) for kind, source in given if source is not None}
    everything = Facts.join([graph.train[:0], *facts.values()])
    if len(everything.index()) < len(everything):
        (fact, *_) = graph.named(everything).filter(pl.struct(pl.all()).is_duplicated()).rows()
        raise InputError(f"{' '.join(fact)} has two decisions. Leave it in one table.")
    if everything:
        rows = [(*row, kind) for kind, some in facts.items() for row in graph.named(some).rows()]
        trained.decisions.record(rows)
        log.info(
            "Recorded: %s.", ", ".join(f"{len(some):,} to {kind}" for kind, some in facts.items())
        )
    return decisions_of(trained)


def _read(graph: Graph, source: Triples, kind: str) -> FactIndex:
    try:
        stated, marked = facts_in(graph, source)
    except NoRows:  # a day without such decisions
        return graph.train.sample(0)
    if marked and kind != UNDO and (stated or kind == "accept"):
        raise InputError(
            f"{describe(source)} marks {len(marked):,} of its rows as false, so it is unclear "
            f"which to {kind}. Keep only those rows, without the column that marks them."
        )
    return (stated + marked).index()


def decisions_of(trained: TrainedModel) -> pl.DataFrame:
    """Return the decisions that stand, with labels if the graph has any."""
    graph = trained.graph
    rows = trained.decisions.standing()
    labels = []
    if graph.entities.labels or graph.relations.labels:
        kinds = {"head": graph.entities, "relation": graph.relations, "tail": graph.entities}
        for part, names in kinds.items():
            pairs = zip(names.ids(rows[part]).tolist(), rows[part], strict=True)
            found = [names.labels.get(number, name) for number, name in pairs]
            labels.append(pl.Series(f"{part}_label", found, pl.String))
    return Answers(rows.select("head", "relation", "tail", *labels, "decision", "time"))
