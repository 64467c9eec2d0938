"""Read the files that describe entities: labels, types, text, numbers and node tables."""

import itertools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import polars as pl
from pyoxigraph import QueryResultsFormat

from subspan.kg.graph.attributes import KINDS, Attributes
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.kg.io import node_table
from subspan.kg.io.graph_formats import detect_format, read_statements
from subspan.kg.io.literals import describe_subjects
from subspan.kg.io.network_roles import node_attributes
from subspan.kg.io.networks import NetworkFormat, read_network
from subspan.kg.io.options import ReadReport, SideFiles, Triples
from subspan.kg.io.side_table import SideTable, is_header
from subspan.kg.io.sources import Source, locate, refuse_urls, tables_in
from subspan.kg.io.sparql import open_results
from subspan.kg.io.triples import describe, is_path, is_paths, is_rows, open_rows
from subspan.runtime import progress
from subspan.runtime.errors import InputError
from subspan.tables.formats import open_table, paths_among
from subspan.tables.frames import MemoryTable
from subspan.tables.json_lists import inner_list
from subspan.tables.table import Table
from subspan.tables.workbook import Sheet

log = logging.getLogger(__name__)


def read_side_files(options: SideFiles, report: ReadReport, found: list[Source]) -> Attributes:
    """Read attributes from the options' files, the node tables `found`, and RDF literals.

    Where several give a label for one id, the first in that order wins.
    """
    parts = []
    with ExitStack() as stack:
        for kind in SideFiles.__annotations__:
            for source in tables_given(options.get(kind), stack):
                progress.announce(f"Reading {kind}")
                parts.append(_read(source, kind, options, report))
                if not parts[-1]:
                    log.warning("%s holds no %s.", describe(source), kind)
        parts += [_read(source.data, "nodes", options, report) for source in found]
    parts += report.nodes
    is_separate = bool(options.get("separate_ids"))
    parts += [node_table.describe_nodes(*rows, is_separate, report) for rows in report.node_rows]
    if report.described:
        parts.append(describe_subjects(pl.concat(report.described)))
    return Attributes.gather(parts) if parts else Attributes()


def with_ids_of(attributes: Attributes, entities: Names) -> Attributes:
    """Give the attributes of `7.0` to `7`, or the reverse, if only that one is an entity."""
    if not attributes:
        return attributes
    name = pl.col("id")
    numbers = attributes.ids.to_frame().filter(name.str.contains(r"^(.*:)?-?\d+(\.0)?$"))
    unknown = numbers.join(entities.matched(numbers), on="id", how="anti")
    twin = pl.when(name.str.ends_with(".0")).then(name.str.head(-2)).otherwise(name + ".0")
    found = entities.matched(unknown.select(id=twin, written=name))
    return attributes.united(dict(found["written", "id"].rows())) if found.height else attributes


def is_node_table(source: Source) -> bool:
    """Say whether one of a graph's files is its node table, by its name or by Neo4j's header."""
    data = source.data
    syntax, text = detect_format(data)
    if syntax or not (isinstance(data, Sheet) or is_path(data)):
        return False
    name = data.title if isinstance(data, Sheet) else data.name
    is_named = re.search(r"(?i)(?<![a-z])(nodes?|vertices|entities)(?![a-z])", name)
    try:
        header = open_table(data, node_table.has_id_column, min_width=2, chunks=text).header or []
    except InputError:  # the reader of facts will report it
        return False
    return node_table.is_neo4j(header) or bool(is_named and node_table.has_id_column(header))


def report_matches(attributes: Attributes, graph: Graph) -> dict[str, dict[str, int]]:
    """Count and log how many entities each kind describes, and the rows that match no name."""
    counts = {}
    for kind, rows in attributes.tables().items():
        if not rows.height:
            continue
        matched = graph.entities.matched(rows)["id"].unique()
        others = rows.filter(~pl.col("id").is_in(matched.implode()))
        for names in (graph.relations, graph.declared.names, graph.entities.alias_names):
            others = others.join(names.matched(others), on="id", how="anti")
        counts[kind] = {"entities": len(matched), "unmatched": others.height}
        total = graph.entities.used_count
        note = f"{kind.capitalize()} for {len(matched):,} of {total:,} entities."
        if not len(matched) and not others.height:  # every row describes a relation or a type
            continue
        if len(matched) and graph.schema and graph.schema.dialect:  # some rows are in no fact
            continue
        if others.height:
            note += f" {others.height:,} row(s) match no entity, such as {others['id'][0]!r}."
        if others.height == rows.height and graph.entities:
            log.warning("%s Ids must be written as in the facts: %r.", note, graph.entities[0])
        else:
            log.info("%s", note)
    return counts


def tables_given(data: Triples, stack: ExitStack) -> Iterator[Triples]:
    """Yield each file, sheet or table that an option was given."""
    refuse_urls(data)
    if is_path(data) or is_paths(data):
        for path in paths_among([data]):
            # The path is made absolute, or a bare word would be taken for a benchmark's name.
            found = locate(path if str(path) == "-" else path.absolute(), stack)
            yield from (table for table, _ in tables_in(found, None))
    elif data is not None:
        yield data


def _read(source: Triples, kind: str, options: Mapping[str, Any], report: ReadReport) -> Attributes:
    skip_bad_rows = options.get("skip_bad_rows", False)
    syntax, text = detect_format(source)
    if syntax and not isinstance(syntax, QueryResultsFormat):
        if isinstance(syntax, NetworkFormat):
            found = node_attributes(describe(source), read_network(source, syntax, text), report)
        else:
            found = _from_rdf(read_statements(source, syntax, text, skip_bad_rows))
        return found if kind not in KINDS else Attributes(**{kind: getattr(found, kind)})
    opened = open_results(source, syntax, text) if syntax else _open(source, kind, text)
    if not opened.width:
        return Attributes()
    table = SideTable(opened, report, skip_bad_rows)
    if kind == "nodes":
        is_separate = options.get("separate_ids", False)
        return node_table.describe_nodes(table.name, table.rows, is_separate, report)
    return table.numbers() if kind == "numbers" else table.words(kind)


def _from_rdf(blocks: Iterator[pl.DataFrame]) -> Attributes:
    is_literal = pl.col("is_literal")
    is_type = pl.col("relation").str.ends_with("22-rdf-syntax-ns#type")
    columns = "head", "relation", "tail", "is_literal"
    rows = pl.concat(
        block.filter(is_literal | is_type, ~pl.col("is_false")).select(columns) for block in blocks
    )
    types = Attributes(types=rows.filter(~is_literal).select(id="head", value="tail"))
    return Attributes.gather([types, describe_subjects(rows.filter(is_literal))])


def _open(source: Triples, kind: str, text: Iterator[str]) -> Table:
    if is_path(source) and ".json" in source.suffixes:
        text, copy = itertools.tee(text)
        source = _json_by_id("".join(copy)) or source
    if isinstance(source, Mapping):
        return open_rows(list(itertools.starmap(_row_of, source.items())))
    if is_rows(source):
        return open_rows(source)
    if kind == "nodes":
        has_ids = node_table.has_id_column
        return open_table(source, has_ids, min_width=2, has_header=True, chunks=text)
    table = open_table(source, partial(is_header, kind=kind), min_width=2, chunks=text)
    if table.separator == " " and kind in ("labels", "text"):  # then only the first blank counts
        lines = open_table(source, lambda _: False, separator="\t").blocks([0])
        cells = pl.concat(lines)["0"][bool(table.header) :].str.splitn(" ", 2)
        return MemoryTable(None, cells.struct.unnest().get_columns())
    return table


def _json_by_id(text: str) -> dict[str, Any] | None:
    """Parse text that is one JSON object whose keys are ids. Return None for any other text."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):  # it may be JSON Lines
        return None
    if (inner := inner_list(text)) and inner.key in found:  # the rows are that list
        return None
    return found if isinstance(found, dict) and not node_table.has_id_column(list(found)) else None


def _row_of(name: Any, value: Any) -> dict[str, Any]:
    cells = value if isinstance(value, Mapping) else {"value": value}
    joined = {key: "|".join(map(str, c)) if isinstance(c, list) else c for key, c in cells.items()}
    return joined | {"id": name}
