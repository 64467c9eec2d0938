"""Read rows that hold names, give each name an id, and index the facts."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.graph.dates import UNDATED, Dates
from subspan.kg.graph.facts import Facts, Ids, index_of, require_fit
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import NameFile, Names, composed
from subspan.kg.io import checks, denials, time_column
from subspan.kg.io.database.reader import DatabaseReader, options_for_files
from subspan.kg.io.listings import holds_decisions, is_decisions_header
from subspan.kg.io.options import ReadOptions, ReadReport
from subspan.kg.io.roles import PARTS
from subspan.kg.io.row_ids import OwnIds, with_rows_apart
from subspan.kg.io.sources import Source
from subspan.kg.io.triples import Reader, describe
from subspan.kg.io.wide import wide_schema
from subspan.runs import arrays
from subspan.runtime import machine, progress
from subspan.runtime.errors import InputError, listed
from subspan.tables.databases import Database
from subspan.tables.escapes import GUARD, unguarded

log = logging.getLogger(__name__)
_BYTES_PER_ROW = 50
_NO_CODES = np.zeros((0, 4), np.uint32)


class Spill(NamedTuple):
    """When to move rows to the scratch folder, so that a graph of any size can be read."""

    after: int
    """How many rows are kept in memory first."""
    is_on_spark: bool = False
    """Whether Spark's executors share the scratch folder, and so can read a DataFrame into it."""


class _Rows(NamedTuple):
    """The rows of one source. Names are Polars categoricals, so each is stored once."""

    first: pl.DataFrame
    rest: arrays.Array
    """The category codes of the rows that were spilled to disk, in the columns of `first`."""

    def codes(self) -> Iterator[arrays.Array]:
        yield from map(_codes_of, self.first.iter_slices(arrays.BLOCK))
        yield from arrays.blocks(self.rest)


def read_named(
    sources: Sequence[Source],
    options: ReadOptions,
    report: ReadReport,
    earlier: Graph | None,
    spill: Spill | None = None,
    own: OwnIds | None = None,
) -> Graph:
    """Build a graph from sources whose rows hold names, unlike OpenKE's ids."""
    for_files = options_for_files(options, sources)
    readers = [
        DatabaseReader(each.data, options, report, earlier.schema if earlier else None)
        if isinstance(each.data, Database)
        else Reader(each.data, for_files, report, each.is_false, each.relation)
        for each in sources
    ]
    is_dated = options.get("time") is not None
    parts = _read_rows(sources, readers, spill, is_dated)
    tables = [rows.first for rows in parts]
    if is_dated:
        time_column.require_column(sources, readers, report)
        are_skipped = options.get("skip_bad_rows", False)
        tables = time_column.with_seconds(tables, readers, are_skipped, report)
    tables = _checked(tables, readers, options, report, earlier)
    on_disk = any(len(rows.rest) for rows in parts)
    if own and not on_disk:
        tables = with_rows_apart(tables, sources, readers, own)
    parts = [rows._replace(first=table) for rows, table in zip(parts, tables, strict=True)]
    parts = _without_guards(parts, sources, readers, earlier)
    progress.announce("Numbering the names")
    entities, entity_ids = _number(_used(parts, "head", "tail"))
    relations, relation_ids = _number(_used(parts, "relation"))
    # A wide table's relations are its columns, and must keep their names.
    fixed: Sequence[str] = earlier.relations if earlier else []
    fixed = fixed if options.get("subject") is None else relations.to_list()
    if exact := [rows for rows, reader in zip(parts, readers, strict=True) if reader.is_own]:
        fixed = [*fixed, *_used(exact, "relation")]
    relations, stated_ids, is_denial = denials.without_negated(relations, fixed)
    counts = len(entities), len(relations)
    require_fit(*counts)
    names = Names("entity", NameFile.write(entities) if on_disk else entities.to_list())
    if len(parts) > 1 and not spill:
        stated = (rows for rows, each in zip(parts, sources, strict=True) if not each.is_false)
        used = (_used([rows], "head", "tail").to_physical().to_numpy() for rows in stated)
        report.sources = [entities.gather(entity_ids[codes]) for codes in used]
    del entities
    progress.announce("Indexing")

    def are_false(codes: arrays.Array) -> arrays.Array:
        return codes[:, 3].astype(np.bool_) | is_denial[relation_ids[codes[:, 1]]]

    def facts_in(codes: arrays.Array, is_false: bool) -> Facts:
        head, relation, tail, _ = codes[are_false(codes) == is_false].T
        relation = stated_ids[relation_ids[relation]]
        return Facts.of(entity_ids[head], relation, entity_ids[tail], *counts)

    def facts_of(splits: Sequence[str], is_false: bool) -> Iterator[Facts]:
        yield facts_in(_NO_CODES, is_false)
        for source, rows in zip(sources, parts, strict=True):
            if source.split in splits:
                for codes in rows.codes():
                    facts = facts_in(codes, is_false)
                    report.rows += 0 if is_false else len(facts)
                    yield facts

    train = index_of(facts_of(["train"], False), on_disk)
    valid, test = (index_of(facts_of([split], False), on_disk=False) for split in SPLITS[1:])
    false, false_test = (index_of(facts_of(some, True), False) for some in (SPLITS, ["test"]))
    graph = Graph(names, Names("relation", relations.to_list()), train, valid, test)
    if is_dated:
        dated = pl.concat(tables)
        true = dated.filter(~are_false(_codes_of(dated)))
        dates = Dates.earliest([(facts_in(_codes_of(true), False), true["time"].to_numpy())])
        if true.height and not earlier and (true["time"] == UNDATED).all():
            raise InputError("The column `time` is empty. Name another, or leave `time` out.")
        graph = replace(graph, dates=dates if true.height else None)
    graph = replace(graph, false=false, false_test=false_test)
    stating = [reader for reader, each in zip(readers, sources, strict=True) if not each.is_false]
    for reader in stating:
        if isinstance(reader, DatabaseReader):
            return replace(graph, schema=reader.schema).with_attributes(reader.take_attributes())
    return replace(graph, schema=wide_schema(stating, options))


def _read_rows(
    sources: Sequence[Source], readers: Sequence[Reader], spill: Spill | None, is_dated: bool
) -> list[_Rows]:
    entity, relation = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    schema = pl.Schema(
        {"head": entity, "relation": relation, "tail": entity, "is_false": pl.Boolean()}
    )
    if is_dated:
        schema.update(time=pl.String(), line=pl.Int64())
    max_rows = spill.after if spill else machine.memory_bytes() // _BYTES_PER_ROW
    count = 0
    parts = []
    for source, reader in zip(sources, readers, strict=True):
        blocks = (block.cast(schema) for block in reader.facts())
        first = [schema.to_frame()]
        rest = _NO_CODES
        for block in blocks:
            first.append(block)
            count += block.height
            if count > max_rows and not spill:
                raise InputError(
                    f"{describe(source.data)} has more rows than the {max_rows:,} that fit in "
                    "memory. Give a part. `kg train` takes any number, without `time`."
                )
            must_spill = count > max_rows and not source.is_false
            if must_spill and (more := next(blocks, None)) is not None:
                rest = arrays.joined(map(_codes_of, itertools.chain([more], blocks)), on_disk=True)
        table = pl.concat(first)
        if source.is_false:  # if it marks some rows as false, use only those
            names = reader.roles.names if reader.roles else []
            is_decisions = is_decisions_header(names) or holds_decisions(source.data)
            is_marked = is_decisions or table["is_false"].any()
            table = table.filter("is_false") if is_marked else table
            table = table.with_columns(is_false=True)
        parts.append(_Rows(table, rest))
    return parts


def _without_guards(
    parts: list[_Rows], sources: Sequence[Source], readers: Sequence[Reader], earlier: Graph | None
) -> list[_Rows]:
    """In false facts that were cut from a saved list, read `'@bob` as the graph's `@bob`."""
    stated = [rows for rows, each in zip(parts, sources, strict=True) if not each.is_false]
    parts = list(parts)
    for number, (source, reader) in enumerate(zip(sources, readers, strict=True)):
        table = parts[number].first
        for part in PARTS if source.is_false and not reader.is_own else ():
            names = pl.col(part).cast(pl.String)
            if not table.select(names.str.contains(GUARD).any()).item():
                continue
            is_relation = part == "relation"
            columns = [part] if is_relation else ["head", "tail"]
            known = _used(stated, *columns).to_list() if stated else []
            known += (earlier.relations if is_relation else earlier.entities) if earlier else []
            is_guarded = ~names.is_in(known) & unguarded(names).is_in(known)
            names = pl.when(is_guarded).then(unguarded(names)).otherwise(names)
            table = table.with_columns(names.cast(table.schema[part]))
        parts[number] = parts[number]._replace(first=table)
    return parts


def _codes_of(block: pl.DataFrame) -> arrays.Array:
    return block.select(pl.col(*PARTS, "is_false").to_physical().cast(pl.UInt32)).to_numpy()


def _checked(
    tables: list[pl.DataFrame],
    readers: Sequence[Reader],
    options: ReadOptions,
    report: ReadReport,
    earlier: Graph | None,
) -> list[pl.DataFrame]:
    """Check the rows in memory for signs of a misread table, and drop undetected headers."""
    progress.announce("Checking the columns")
    everything = pl.concat(tables)
    for number, reader in enumerate(readers):
        rows = tables[number]
        is_pairs = reader.roles and reader.roles.relation
        if is_pairs or not (earlier and rows.height and rows["relation"][0] in earlier.relations):
            rows = tables[number] = checks.without_header(reader, rows, everything, report)
        checks.warn_of_odd_columns(reader, rows, report)
        if not rows.height and reader.roles and len(readers) > 1:
            note = "it holds only a header, which does not apply to the other files."
            report.say(describe(reader.source), f"{note} If it should, join them into one.")
    pairs = [each.roles.relation for each in readers if each.roles and each.roles.relation]
    if pairs and options.get("as_relation") is None:
        log.info("Lists of pairs take their own names as their relations: %s.", listed(pairs))
    return tables


def _used(parts: Sequence[_Rows], *columns: str) -> pl.Series:
    """Return the distinct categories in these columns."""
    schema = parts[0].first.schema
    places = [schema.names().index(column) for column in columns]
    is_used = np.zeros(0, np.bool_)
    for rows in parts:
        for block in rows.codes():
            codes = block[:, places]
            is_used = np.pad(is_used, (0, max(int(codes.max(initial=0)) + 1 - len(is_used), 0)))
            is_used[codes] = True
    return pl.Series(np.flatnonzero(is_used), dtype=pl.UInt32).cat.to(schema[columns[0]])


def _number(used: pl.Series) -> tuple[pl.Series, Ids]:
    """Return the sorted names, and an array that maps each category code to its name's id.

    Names that differ only in surrounding whitespace or in Unicode composition are merged.
    """
    table = pl.DataFrame({"name": used.cast(pl.String), "code": used.to_physical()}).sort("name")
    codes = table["code"].to_numpy()
    ids = np.zeros(int(codes.max(initial=0)) + 1, np.int64)
    names = table["name"]
    is_plain = pl.col("name") == composed(pl.col("name"))
    if all(block.select(is_plain.all()).item() for block in table.iter_slices(arrays.BLOCK)):
        ids[codes] = np.arange(len(codes))
        return names, ids
    plain = pl.select(composed(pl.lit(names))).to_series()
    merged = plain.zip_with(plain.is_duplicated(), names)
    names = merged.unique().sort()
    ids[codes] = names.search_sorted(merged).to_numpy()
    ReadReport.note_merged(len(merged) - len(names))
    return names, ids
