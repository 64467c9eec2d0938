"""Read the files that describe entities: their labels, types, text or numbers, or all of those."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

from subspan.kg.graph import headers, node_table
from subspan.kg.graph.attributes import KINDS, Attributes
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.literals import describe_subjects, is_foreign, lexical, quantities
from subspan.kg.graph.options import SideFiles, Tally, Triples
from subspan.kg.graph.rdf import rdf_format
from subspan.kg.graph.sources import Source, locate, tables_in
from subspan.kg.graph.triples import Reader, describe, is_path, is_paths, open_rows, place
from subspan.runtime import progress
from subspan.runtime.errors import InputError
from subspan.tables.formats import open_table
from subspan.tables.numbers import decimal_mark
from subspan.tables.table import Table
from subspan.tables.workbook import Sheet

log = logging.getLogger(__name__)
_VALUE = "value|val|number"
_ATTRIBUTE = "attribute|attr|property|predicate|relation|key|variable|name"


def read_side_files(options: SideFiles, tally: Tally, found: list[Source]) -> Attributes:
    """Return what the files say, then node tables that were `found` among the facts, then RDF."""
    parts = []
    with ExitStack() as stack:
        for kind in SideFiles.__annotations__:
            for source in _sources(options.get(kind), stack):
                progress.announce(f"Reading {kind}")
                parts.append(_read(source, kind, options, tally))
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
    table = _open(source, kind)
    if not table.width:
        return Attributes()
    rows = _rows(table, source, kind, options, tally)
    if kind == "nodes":
        is_separate = options.get("separate_ids", False)
        return node_table.describe_nodes(table.name, rows.drop(""), is_separate, tally)
    if kind == "numbers":
        return Attributes(numbers=_numbers(rows, source, options, tally))
    key, *values = _id_and_values(table, rows.drop("").columns, kind)
    pairs = pl.concat(rows.select(id=key, value=column) for column in values).drop_nulls()
    pairs = pairs.sort(is_foreign(pl.col("value")), maintain_order=True)
    if kind == "types":
        pairs = pairs.with_columns(node_table.split_types(pl.col("value"))).explode("value")
    return Attributes(**{kind: pairs.with_columns(value=lexical(pl.col("value")))})


def _from_rdf(path: Path, options: Mapping[str, Any]) -> Attributes:
    tally = Tally()
    reader = Reader(path, {"skip_bad_rows": options.get("skip_bad_rows", False)}, tally)
    is_typing = pl.col("relation").str.ends_with("22-rdf-syntax-ns#type")
    types = pl.concat(block.filter(is_typing) for block in reader.facts())
    typed = Attributes(types=types.select(id="head", value="tail"))
    return Attributes.gather([typed, describe_subjects(pl.concat(tally.described))])


def _open(source: Triples, kind: str) -> Table:
    if isinstance(source, Mapping):
        source = [(name, value) for name, value in source.items()]
    if not (
        is_path(source) or isinstance(source, Sheet | pl.LazyFrame) or hasattr(source, "columns")
    ):
        return open_rows(source)
    if kind == "nodes":
        return open_table(source, node_table.has_id_column, min_width=2, has_header=True)
    return open_table(source, _is_header, min_width=3 if kind == "numbers" else 2)


def _is_header(cells: list[str]) -> bool:
    """Both an id's usual name and a value's are needed, since `entity` may well be an id."""
    key = node_table.id_column(cells)
    others = [cell for place, cell in enumerate(cells) if place != key]
    is_valued = any(node_table.role_by_name(cell) or _is(cell, _VALUE) for cell in others)
    return is_valued and (node_table.has_id_column(cells) or _is(cells[key], ".*id"))


def _is(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, headers.word_of(name)) is not None


def _rows(
    table: Table, source: Triples, kind: str, options: Mapping[str, Any], tally: Tally
) -> pl.DataFrame:
    """Return the sound rows under their columns' names, and each one's line under no name."""
    least = 3 if kind == "numbers" else 2
    places = list({name: i for i, name in enumerate(table.names) if name}.values())
    if len(places) < least - (kind == "nodes"):
        columns = "an id, an attribute and a value" if kind == "numbers" else "an id and a value"
        raise InputError(
            f"{describe(source)} has {len(places)} column(s), and --{kind} needs {columns}."
        )
    table.joined = table.nested
    schema = {
        "line": pl.Int64,
        "problem": pl.String,
        **{str(i): pl.String for i in range(len(places))},
    }
    rows = pl.concat([pl.DataFrame(schema=schema), *table.blocks(places)])
    cure = ". Put quotes round a value that holds the separator."
    rows = _without_bad(rows.with_columns(pl.col("problem") + cure), source, options, tally)
    return rows.drop("problem").rename(
        {"line": "", **{str(i): table.names[p] for i, p in enumerate(places)}}
    )


def _without_bad(
    rows: pl.DataFrame, source: Triples, options: Mapping[str, Any], tally: Tally
) -> pl.DataFrame:
    bad = rows.drop_nulls("problem")
    if bad.height:
        problem = f"{place(source, bad['line'][0])}: {bad['problem'][0]}"
        tally.note_bad_rows(bad.height, problem, options.get("skip_bad_rows", False))
    return rows.filter(pl.col("problem").is_null())


def _id_and_values(table: Table, names: list[str], kind: str) -> list[str]:
    """Return the column of ids, and then those named for the kind, or else all the others."""
    key = names[node_table.id_column(names) if table.header else 0]
    others = [name for name in names if name != key]
    return [key, *([name for name in others if node_table.role_by_name(name) == kind] or others)]


def _numbers(
    rows: pl.DataFrame, source: Triples, options: Mapping[str, Any], tally: Tally
) -> pl.DataFrame:
    names = rows.drop("").columns
    key = names[node_table.id_column([n if not _is(n, _ATTRIBUTE) else "" for n in names])]
    others = [name for name in names if name != key]
    value = next((name for name in others if _is(name, _VALUE)), others[1])
    others.remove(value)
    attribute = next((name for name in others if _is(name, _ATTRIBUTE)), others[0])
    rows = rows.select(line="", id=key, attribute=attribute, cell=value)
    cell = pl.col("cell")
    rows = rows.filter(~cell.str.to_lowercase().is_in(["", "na", "n/a", "nan", "null", "none"]))
    rows = rows.with_columns(value=quantities(cell, decimal_mark(rows.select(lexical(cell)))))
    problem = "'" + cell.str.head(50) + "' is not clearly a number or a date. "
    problem += "Write it as 1234.5 or as 2024-12-31, after an id and an attribute."
    rows = rows.with_columns(problem=pl.when(pl.col("value").is_null()).then(problem))
    if rows.height > 1 and rows["problem"][0] and not re.search(r"\d", rows["cell"][0]):
        rows = rows[1:]  # a header in other words
    return (
        _without_bad(rows, source, options, tally).select("id", "attribute", "value").drop_nulls()
    )
