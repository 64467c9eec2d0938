"""Read a saved list of decisions, and apply it to a graph."""

import logging
from dataclasses import replace
from pathlib import Path

import polars as pl

from subspan.kg.graph.graph import Graph
from subspan.kg.graph.same import Pair, is_same_as
from subspan.kg.io import numbers
from subspan.kg.io.decided import Decided, decided_pairs, facts_among, ids_in, with_decided_numbers
from subspan.kg.io.decisions import ACCEPT, REJECT
from subspan.kg.io.listings import holds_decisions
from subspan.kg.io.options import ReadReport
from subspan.kg.io.roles import PARTS
from subspan.kg.io.triples import Reader, Triples, describe, is_path, place
from subspan.runtime.errors import InputError

log = logging.getLogger(__name__)
_NO_ROWS = pl.Schema(dict.fromkeys([*PARTS, "decision", "reviewer"], pl.String)).to_frame()


def read_decisions(source: Triples) -> pl.DataFrame:
    """Return the `head`, `relation`, `tail`, `decision` and `reviewer` of each decided fact."""
    source = Path(source) if is_path(source) else source
    reader = Reader(source, {}, ReadReport(), first_three=True, names_only=True, as_written=True)
    if not (blocks := [block for block in reader.rows() if block.height]):
        return _NO_ROWS
    rows = pl.concat(blocks)
    if reader.others is not None and "decision" in reader.others:
        others = reader.others.select(pl.col("^(decision|reviewer)$").cast(pl.String), line="")
        rows = rows.join(others, on="line", how="left", maintain_order="left")
    elif reader.roles is None and holds_decisions(source):  # RDF denies the rejected facts
        rows = rows.with_columns(
            decision=pl.when("is_false").then(pl.lit(REJECT)).otherwise(pl.lit(ACCEPT))
        )
    else:
        raise InputError(
            f"{describe(source)} is no list of decisions. Give a download of the review page, "
            "or give plain facts with `accept` or `reject`."
        )
    is_clear = pl.col("decision").is_in([ACCEPT, REJECT]).fill_null(False)
    unclear = pl.when(~is_clear).then(pl.lit("the decision is unclear. Write accept or reject."))
    for line, problem in rows.select("line", pl.coalesce("problem", unclear)).drop_nulls().rows():
        raise InputError(f"{place(source, line)}: {problem}")
    rows = pl.concat([_NO_ROWS, rows], how="diagonal").select(_NO_ROWS.columns)
    return rows.unique(PARTS, keep="last", maintain_order=True)


def are_named(graph: Graph, rows: pl.DataFrame) -> pl.Series:
    """Say of each decision whether the graph has its names, and warn of the others."""
    head, relation, tail = ids_in(graph, rows) >= 0
    is_pair = pl.Series(map(is_same_as, rows["relation"]), dtype=pl.Boolean).to_numpy()
    is_named = pl.Series(numbers.are_numbers(graph, rows) | (head & tail & (relation | is_pair)))
    if count := (~is_named).sum():
        message = "%s decision(s) have names that this graph lacks, and are not used. The first: %s"
        log.warning(message, f"{count:,}", " ".join(rows.filter(~is_named).row(0)[:3]))
    return is_named


def with_decisions(graph: Graph, rows: pl.DataFrame) -> tuple[Graph, list[Pair]]:
    """Apply decisions on facts and numbers. Also return the accepted pairs, to be merged."""
    rows = rows.filter(are_named(graph, rows)).with_columns(retracted=False)
    counts = (f"{rows.filter(decision=kind).height:,}" for kind in (ACCEPT, REJECT))
    log.info("Applying decisions: %s accepted, and %s rejected.", *counts)
    facts = facts_among(rows, graph)
    decided = Decided.of(facts, ids_in(graph, facts), graph)
    false_test = graph.false_test and graph.false_test.without(decided.accepted)
    graph = replace(decided.applied_to(graph), false_test=false_test)
    return with_decided_numbers(graph, rows), decided_pairs(rows, graph)[0]
