"""Record a reviewer's decisions."""

import logging
import secrets

import polars as pl

from subspan.kg.graph.facts import FactIndex
from subspan.kg.graph.graph import Graph
from subspan.kg.io.answers import Answers
from subspan.kg.io.decisions import ACCEPT, REJECT, UNDO
from subspan.kg.io.roles import PARTS
from subspan.kg.io.rows import NoRows, facts_in, look_up, read_rows
from subspan.kg.io.triples import Triples, describe
from subspan.kg.run import Run, RunLike, open_run
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)


def decide(
    run: RunLike,
    *,
    accept: Triples | None = None,
    reject: Triples | None = None,
    undo: Triples | None = None,
    reviewer: str | None = None,
    group: bool = False,
) -> pl.DataFrame:
    """Record which facts are true and which are false, and return all decisions so far.

    A decided fact is not listed again by `suggest` or `audit`, and counts as evidence at once. The
    weights change only with `update`, which takes the accepted facts in, and keeps the rejected
    ones as false facts. This may be called while the run is being served.

    Args:
        run: The run's folder. In Python, also a model.
        accept: A file of facts that are true. In Python, also a DataFrame or rows.
        reject: Facts that are false. They may be suggestions, or facts of the graph.
        undo: Facts whose decisions are taken back.
        reviewer: The name of who decided, which is stored with the decisions.
        group: The facts were decided together, and not checked one by one.

    Returns:
        A table of `head`, `relation`, `tail`, `decision`, `time` and `reviewer`, the earliest
        first.

    Raises:
        InputError: A row is bad, or a fact is in two of the tables. Then nothing is recorded.

    Example:
        >>> from subspan import kg
        >>> _ = kg.train([("a", "r", "b"), ("b", "r", "c")], "runs/tiny", epochs=1)
        >>> kg.decide("runs/tiny", reject=[("c", "r", "a")]).row(0)[:4]
        ('c', 'r', 'a', 'reject')
    """
    trained = open_run(run)
    graph = trained.graph
    tables = {
        ACCEPT: graph.named(_read(graph, accept, ACCEPT)),
        REJECT: graph.named(_read(graph, reject, REJECT)),
        UNDO: _read_undone(trained, undo),
    }
    rows = pl.concat(table.with_columns(decision=pl.lit(kind)) for kind, table in tables.items())
    for fact in rows.filter(pl.struct(PARTS).is_duplicated()).select(PARTS).head(1).rows():
        raise InputError(f"{' '.join(fact)} has two decisions. Leave it in one table.")
    if rows.height:
        group_id = secrets.token_hex(8) if group else None
        trained.decisions.record((*row, reviewer, group_id) for row in rows.iter_rows())
        counts = (f"{table.height:,} to {kind}" for kind, table in tables.items() if table.height)
        log.info("Recorded: %s.", ", ".join(counts))
    return decisions_of(trained)


def _read_undone(trained: Run, source: Triples | None) -> pl.DataFrame:
    """A decision can be undone even if its names have since left the graph."""
    graph = trained.graph
    try:
        rows = read_rows(graph, source, names_only=True) if source is not None else None
    except NoRows:
        rows = None
    if rows is None:
        return graph.named(graph.train[:0])
    standing = trained.decisions.standing().select(PARTS)
    found = [standing.join(rows, on=PARTS, how="semi")]
    if (others := rows.join(standing, on=PARTS, how="anti")).height:
        _, head, relation, tail, _, problems = look_up(graph, others, source)
        if problems:
            raise InputError("\n".join(problems))
        found.append(graph.named(graph.facts_of(head, relation, tail)))
    return pl.concat(found).unique(maintain_order=True)


def _read(graph: Graph, source: Triples | None, kind: str) -> FactIndex:
    if source is None:
        return graph.train.sample(0)
    try:
        stated, marked = facts_in(graph, source)
    except NoRows:  # a day without such decisions
        return graph.train.sample(0)
    if marked and (stated or kind == ACCEPT):
        raise InputError(
            f"{describe(source)} marks {len(marked):,} of its rows as false, so it is unclear "
            f"which to {kind}. Keep only those rows, without the column that marks them."
        )
    return (stated + marked).index()


def decisions_of(trained: Run) -> pl.DataFrame:
    """Return the decisions that stand, with labels if the graph has any."""
    return as_listed(trained.graph, trained.decisions.standing())


def as_listed(graph: Graph, rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows of `Decisions.standing` with the columns that `decide` returns."""
    labels = []
    if graph.entities.labels or graph.relations.labels:
        kinds = {"head": graph.entities, "relation": graph.relations, "tail": graph.entities}
        for part, names in kinds.items():
            pairs = zip(names.ids(rows[part]).tolist(), rows[part], strict=True)
            found = [names.labels.get(number, name) for number, name in pairs]
            labels.append(pl.Series(f"{part}_label", found, pl.String))
    time = pl.col("time").str.replace(r"\.\d+", "")
    return Answers(rows.select(*PARTS, *labels, "decision", time, "reviewer"))
