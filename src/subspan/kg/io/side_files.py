"""Read the files that describe entities: their labels, types, text or numbers, or all of those."""

import itertools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from subspan.kg.graph.attributes import KINDS, Attributes
from subspan.kg.graph.graph import Graph
from subspan.kg.io import node_table
from subspan.kg.io.literals import describe_subjects
from subspan.kg.io.options import SideFiles, Tally, Triples
from subspan.kg.io.rdf import rdf_format
from subspan.kg.io.side_table import SideTable, is_header
from subspan.kg.io.sources import Source, locate, tables_in
from subspan.kg.io.triples import Reader, describe, is_path, is_paths, open_rows
from subspan.runtime import progress
from subspan.runtime.errors import InputError
from subspan.tables.formats import open_table
from subspan.tables.frames import MemoryTable
from subspan.tables.table import Table
from subspan.tables.text import text_chunks
from subspan.tables.workbook import Sheet

log = logging.getLogger(__name__)


def read_side_files(options: SideFiles, tally: Tally, found: list[Source]) -> Attributes:
    """Return what the files say, then node tables that were `found` among the facts, then RDF."""
    parts = []
    with ExitStack() as stack:
        for kind in SideFiles.__annotations__:
            for source in _sources(options.get(kind), stack):
                progress.announce(f"Reading {kind}")
                parts.append(_read(source, kind, options, tally))
                if not parts[-1]:
                    log.warning("%s holds no %s.", describe(source), kind)
        parts += [_read(source.data, "nodes", options, tally) for source in found]
    if tally.described:
        parts.append(describe_subjects(pl.concat(tally.described)))
    return Attributes.gather(parts) if parts else Attributes()


def is_node_table(source: Source) -> bool:
    """Say whether one of a graph's files is its node table, by its name or by Neo4j's header."""
    data = source.data
    if not (isinstance(data, Sheet) or (is_path(data) and not rdf_format(data))):
        return False
    name = data.title if isinstance(data, Sheet) else data.name
    is_named = re.search(r"(?i)(?<![a-z])(nodes?|vertices|entities)(?![a-z])", name)
    try:
        header = open_table(data, node_table.has_id_column, min_width=2).header or []
    except InputError:  # which is for the reader of facts to explain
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
        for names in (graph.relations, graph.declared.names):
            others = others.join(names.matched(others), on="id", how="anti")
        counts[kind] = {"entities": len(matched), "unmatched": others.height}
        note = f"{kind.capitalize()} for {len(matched):,} of {len(graph.entities):,} entities."
        if not len(matched) and not others.height:  # they are of relations or types
            continue
        if others.height:
            note += f" {others.height:,} row(s) match no entity, such as {others['id'][0]!r}."
        if others.height == rows.height and graph.entities:
            log.warning("%s Ids must be written as in the facts: %r.", note, graph.entities[0])
        else:
            log.info("%s", note)
    return counts


def _sources(data: Triples, stack: ExitStack) -> Iterator[Triples]:
    if is_path(data) or is_paths(data):
        paths = [data] if is_path(data) else list(data)
        for path in paths:
            # A bare word would be taken for a benchmark's name.
            yield from tables_in(locate(path if str(path) == "-" else Path(path).absolute(), stack))
    elif data is not None:
        yield data


def _read(source: Triples, kind: str, options: Mapping[str, Any], tally: Tally) -> Attributes:
    if is_path(source) and rdf_format(source):
        found = _from_rdf(source, options)
        return found if kind not in KINDS else Attributes(**{kind: getattr(found, kind)})
    opened = _open(source, kind)
    if not opened.width:
        return Attributes()
    table = SideTable(opened, tally, options.get("skip_bad_rows", False))
    if kind == "nodes":
        is_separate = options.get("separate_ids", False)
        return node_table.describe_nodes(table.name, table.rows, is_separate, tally)
    return table.numbers() if kind == "numbers" else table.words(kind)


def _from_rdf(path: Path, options: Mapping[str, Any]) -> Attributes:
    tally = Tally()
    reader = Reader(path, {"skip_bad_rows": options.get("skip_bad_rows", False)}, tally)
    is_typing = pl.col("relation").str.ends_with("22-rdf-syntax-ns#type")
    types = pl.concat(block.filter(is_typing) for block in reader.facts())
    typed = Attributes(types=types.select(id="head", value="tail"))
    return Attributes.gather([typed, describe_subjects(pl.concat(tally.described))])


def _open(source: Triples, kind: str) -> Table:
    if is_path(source):
        source = _json_by_id(source) or source
    if isinstance(source, Mapping):
        return open_rows(list(itertools.starmap(_row_of, source.items())))
    is_frame = isinstance(source, pl.LazyFrame) or hasattr(source, "columns")
    if not (is_frame or is_path(source) or isinstance(source, Sheet)):
        return open_rows(source)
    if kind == "nodes":
        return open_table(source, node_table.has_id_column, min_width=2, has_header=True)
    table = open_table(source, partial(is_header, kind=kind), min_width=2)
    if table.separator == " " and kind in ("labels", "text"):  # then only the first blank counts
        lines = open_table(source, lambda _: False, separator="\t").blocks([0])
        cells = pl.concat(lines)["0"][bool(table.header) :].str.splitn(" ", 2)
        return MemoryTable(None, cells.struct.unnest().get_columns())
    return table


def _json_by_id(path: Path) -> dict[str, Any] | None:
    """Return a file's one JSON object, if its keys are ids and not the names of columns."""
    if ".json" not in path.suffixes:
        return None
    with suppress(ValueError, RecursionError):  # it may have an object on each line
        found = json.loads("".join(text_chunks(path)))
        return (
            found if isinstance(found, dict) and not node_table.has_id_column(list(found)) else None
        )
    return None


def _row_of(name: Any, value: Any) -> dict[str, Any]:
    cells = value if isinstance(value, Mapping) else {"value": value}
    joined = {key: "|".join(map(str, c)) if isinstance(c, list) else c for key, c in cells.items()}
    return joined | {"id": name}
