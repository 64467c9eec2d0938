"""Record a reviewer's decisions."""

import logging
import secrets

import polars as pl

from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.kg.io import numbers
from subspan.kg.io.answers import Answers
from subspan.kg.io.decided import decided_among, ids_in, is_decided, pairs_in
from subspan.kg.io.decision_files import are_named, read_decisions
from subspan.kg.io.decisions import ACCEPT, REJECT, UNDO
from subspan.kg.io.roles import PARTS
from subspan.kg.io.rows import NoRows, listed_problems, look_up, read_rows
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
    restore: Triples | None = None,
    reviewer: str | None = None,
    group: bool = False,
) -> pl.DataFrame:
    """Record which facts are true and which are false, and return all decisions so far.

    A decided fact is not listed again by `suggest` or `audit`, and counts as evidence at once. The
    weights change only with `update`, which takes the accepted facts in, and keeps the rejected
    ones as false facts. This may be called while the run is being served.

    A row whose relation is `same_as` decides whether two names are one entity. `update` merges the
    accepted pairs, and separates the rejected ones again. A row whose relation is a number
    attribute decides that number. `update` sets an accepted one, and removes a rejected one.

    Args:
        run: The run's folder. In Python, also a model.
        accept: A file of facts that are true. In Python, also a DataFrame or rows.
        reject: Facts that are false. They may be suggestions, or facts of the graph.
        undo: Facts whose decisions are taken back.
        restore: A saved list of decisions, such as the review page's download. Each row keeps its
            decision and its reviewer.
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
    sources = {ACCEPT: accept, REJECT: reject, UNDO: undo}
    tables = {kind: _read(trained, source, kind) for kind, source in sources.items()}
    parts = [_as_decisions(table, kind, reviewer) for kind, table in tables.items()]
    rows = pl.concat(parts if restore is None else [_restored(trained, restore, reviewer), *parts])
    for fact in rows.filter(pl.struct(PARTS).is_duplicated()).select(PARTS).head(1).rows():
        raise InputError(f"{' '.join(fact)} has two decisions. Leave it in one table.")
    if rows.height:
        group_id = secrets.token_hex(8) if group else None
        trained.decisions.record((*row, group_id) for row in rows.iter_rows())
        counts = (f"{n:,} to {kind}" for kind in sources if (n := (rows["decision"] == kind).sum()))
        log.info("Recorded: %s.", ", ".join(counts))
    return decisions_of(trained)


def _as_decisions(facts: pl.DataFrame, kind: str, reviewer: str | None) -> pl.DataFrame:
    return facts.with_columns(decision=pl.lit(kind), reviewer=pl.lit(reviewer, pl.String))


def _restored(trained: Run, source: Triples, reviewer: str | None) -> pl.DataFrame:
    """Return the rows of a saved list. A run also keeps decisions on names that it lacks."""
    rows = read_decisions(source)
    if rows.height and not are_named(trained.graph, rows).any():
        raise InputError(
            f"No decision in {describe(source)} has this graph's names. Give its own run."
        )
    return rows.with_columns(pl.col("reviewer").replace("", None).fill_null(pl.lit(reviewer)))


def _read(trained: Run, source: Triples | None, kind: str) -> pl.DataFrame:
    """Return the distinct facts, numbers and pairs of a table, as they are stored."""
    graph = trained.graph
    found = [graph.named(graph.train[:0])]
    if source is None:
        return found[0]
    try:
        rows = read_rows(graph, source, names_only=kind == UNDO)
    except NoRows:  # a day without such decisions
        return found[0]
    marked = rows["is_false"].sum()
    if marked and kind != UNDO and (marked < rows.height or kind == ACCEPT):
        raise InputError(
            f"{describe(source)} marks {marked:,} of its rows as false, so it is unclear "
            f"which to {kind}. Keep only those rows, without the column that marks them. "
            "If it is a saved list of decisions, give it with `restore`."
        )
    standing = trained.decisions.standing().select(PARTS)
    if kind == UNDO:  # a decision can be undone even if its names have since left the graph
        unnamed = standing.filter(ids_in(graph, standing).min(0, initial=0) < 0)
        found.append(unnamed.join(rows, on=PARTS, how="semi"))
        rows = rows.join(unnamed, on=PARTS, how="anti", maintain_order="left")

    is_number = numbers.are_numbers(graph, rows) & rows["problem"].is_null().to_numpy()
    found.append(numbers.checked(graph, rows.filter(is_number)))
    if kind == UNDO:  # it may have been decided under a name that is now an alias
        decided = standing.filter(numbers.are_numbers(graph, standing))
        found.append(decided.filter(is_decided(found[-1], graph, decided)))
    rows = rows.filter(~is_number)

    sound = rows.select(pl.when(pl.col("problem").is_null()).then(pl.col(PARTS)).fill_null(""))
    pairs = pairs_in(graph, sound.rows())
    found.append(pl.DataFrame(list(filter(None, pairs)), standing.schema, orient="row"))
    rows = rows.filter(pl.Series([pair is None for pair in pairs], dtype=pl.Boolean))
    if rows.height:
        _, head, relation, tail, _, problems = look_up(graph, rows, source)
        if problems:
            raise InputError(listed_problems(problems))
        facts = graph.facts_of(head, relation, tail).index()
        found.append(graph.named(facts))
        if kind == UNDO:  # it may have been decided under a name that is now an alias
            found.append(decided_among(standing, graph, facts))
    return pl.concat(found).unique(maintain_order=True)


def decisions_of(trained: Run) -> pl.DataFrame:
    """Return the decisions that stand, with labels if the graph has any."""
    return as_listed(trained.graph, trained.decisions.standing())


def as_listed(graph: Graph, rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows of `Decisions.standing` with the columns that `decide` returns."""
    labels = _labels_of(graph, rows) if graph.entities.labels or graph.relations.labels else []
    time = pl.col("time").str.replace(r"\.\d+", "")
    return Answers(rows.select(*PARTS, *labels, "decision", time, "reviewer"))


def _labels_of(graph: Graph, rows: pl.DataFrame) -> list[pl.Expr]:
    def labels(names: Names, part: str) -> pl.Expr:
        return pl.lit(pl.Series(names.labels_by_name(rows[part]), dtype=pl.String))

    if_number = pl.when(pl.Series(numbers.are_numbers(graph, rows)))
    attribute = labels(numbers.attribute_names(graph), "relation")
    relation = if_number.then(attribute).otherwise(labels(graph.relations, "relation"))
    # A number may be spelled like the id of an entity, whose label it must not get.
    tail = if_number.then("tail").otherwise(labels(graph.entities, "tail"))
    head = labels(graph.entities, "head")
    return [head.alias("head_label"), relation.alias("relation_label"), tail.alias("tail_label")]
