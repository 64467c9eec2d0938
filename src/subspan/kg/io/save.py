"""Save a table of answers: as a table, as RDF or as Cypher."""

import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import polars as pl

from subspan.kg.graph.graph import Graph
from subspan.kg.io.cypher import as_cypher
from subspan.kg.io.listings import holds_answers
from subspan.kg.io.numbers import are_numbers
from subspan.kg.io.roles import PARTS
from subspan.kg.io.statements import as_rdf
from subspan.runs import outputs
from subspan.runtime import files
from subspan.tables import save

log = logging.getLogger(__name__)
GRAPH_FORMATS = ("nt", "ttl", "cypher")


def prepare(
    path: Path,
    inputs: Iterable[Path | None],
    force: bool,
    more_formats: Iterable[str] = GRAPH_FORMATS,
    scored: Path | None = None,
) -> str:
    """Return an output's format. Refuse one that could not be written, before the work."""
    kind = save.format_of(path, (*save.FORMATS, *more_formats))
    outputs.make_way(path, partial(holds_answers, scored=scored), inputs, force)
    return kind


def save_answers(
    table: pl.DataFrame, path: Path, graph: Graph | None = None, node_key: str | None = None
) -> int:
    """Write answers in the format that the suffix names, and return how many that is.

    The `graph` shows which rows are numbers, and how Neo4j finds its nodes.
    """
    kind = save.format_of(path, (*save.FORMATS, *GRAPH_FORMATS))
    if kind not in GRAPH_FORMATS:
        save.save_table(table, path)
        if kind in ("csv", "tsv"):
            _warn_of_control_characters(table, path)
        return table.height
    if "verdict" in table.columns:
        log.info("%s states its facts, so it gets only those whose verdict is yes.", path.name)
        table = table.filter("verdict")
    if "known_false" in table.columns:
        table = table.filter(~pl.col("known_false"))
    numbers = are_numbers(graph, table) if graph else [False] * table.height
    is_number = pl.Series(numbers, dtype=pl.Boolean)
    if kind == "cypher":
        if count := is_number.sum():
            log.warning(
                "%s row(s) are numbers, not relationships. They are left out.", f"{count:,}"
            )
        table = table.filter(~is_number)
        text = as_cypher(table, graph, node_key)
    else:
        text = as_rdf(table, is_number)
    with files.replacing(path) as temporary:
        temporary.write_bytes(text.encode())
    return table.height


def _warn_of_control_characters(table: pl.DataFrame, path: Path) -> None:
    """Reading delimited text turns a carriage return into a line feed, and refuses a NUL."""
    names = (table[part].cast(pl.String) for part in PARTS if part in table)
    if any(column.str.contains(r"[\r\x00]").any() for column in names):
        log.warning(
            "A name in %s holds a carriage return or a NUL, so subspan cannot read it back. "
            "For that, save the list as Parquet or JSON.",
            path.name,
        )
