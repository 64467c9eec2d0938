"""Read Spark DataFrames of facts with Spark jobs, so that the driver never holds all rows.

The executors parse the rows, number the names, and drop duplicate facts. They write Parquet files
to the scratch folder. The driver streams those files into a graph on disk.
"""

import functools
import itertools
import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import polars as pl

from subspan.cluster.spark_session import explained
from subspan.cluster.stored import not_shared
from subspan.kg.graph.facts import FactIndex, Facts, index_of, require_fit
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import NameFile, Names, composed
from subspan.kg.io.denials import without_negated
from subspan.kg.io.options import ReadOptions, ReadReport
from subspan.kg.io.roles import PARTS
from subspan.kg.io.sources import Source
from subspan.kg.io.triples import Reader
from subspan.runs import arrays, scratch
from subspan.runtime import progress
from subspan.tables.frames import BatchedTable

_SAMPLE = 10_000  # rows that decide the roles of the columns
_ROWS = "head string, relation string, tail string, is_false boolean, problem string"
_INCOMPLETE = "incomplete"  # the problem of a row that only stands for a fact that was left out


def read_on_spark(sources: Sequence[Source], options: ReadOptions, report: ReadReport) -> Graph:
    """Return the same graph that one machine would read from these rows."""
    folder = scratch.folder() / uuid.uuid4().hex
    try:
        with explained():
            return _Jobs(folder, options, report).graph(sources)
    finally:
        rmtree(folder, ignore_errors=True)


class _Jobs:
    def __init__(self, folder: Path, options: ReadOptions, report: ReadReport) -> None:
        self._folder = folder
        self._options = options
        self._report = report

    def graph(self, sources: Sequence[Source]) -> Graph:
        progress.announce("Reading on Spark")
        parts = [self._rows(number, source) for number, source in enumerate(sources)]
        rows = functools.reduce(lambda one, other: one.union(other), parts)
        progress.announce("Numbering the names on Spark")
        ends = rows.select("head").union(rows.select("tail"))
        entity_ids = self._number("entities", ends)
        relation_ids = self._number("relations", rows.select("relation"))
        entities = Names("entity", NameFile.write(self._names("entities")))
        written = pl.Series(list(self._names("relations")), dtype=pl.String)
        fixed = [] if self._options.get("subject") is None else written.to_list()
        stated, stated_ids, is_denial = without_negated(written, fixed)
        is_stated = ~rows["is_false"] & ~rows["relation"].isin(written.filter(is_denial).to_list())
        self._report.rows += rows.filter(is_stated).count()
        relations = Names("relation", stated.to_list())
        counts = len(entities), len(relations)
        require_fit(*counts)
        progress.announce("Indexing on Spark")
        for part, ids in zip(PARTS, (entity_ids, relation_ids, entity_ids), strict=True):
            named = rows.withColumnRenamed(part, "name").join(ids, "name")
            rows = named.drop("name").withColumnRenamed("id", part)
        self._written("facts", rows.distinct())

        def index(splits: Sequence[str], is_false: bool) -> FactIndex:
            denies = pl.col("is_false") | pl.col("relation").is_in(
                np.flatnonzero(is_denial).tolist()
            )
            wanted = self._scan("facts").filter(pl.col("split").is_in(splits), denies == is_false)
            blocks = wanted.select(PARTS).collect_batches(chunk_size=arrays.BLOCK)
            ids = itertools.chain([np.zeros((3, 0), np.int64)], (b.to_numpy().T for b in blocks))
            facts = (
                Facts.of(head, stated_ids[relation], tail, *counts) for head, relation, tail in ids
            )
            return index_of(facts, on_disk=splits == ["train"])

        train, valid, test = (index([split], False) for split in SPLITS)
        false = index(SPLITS, True)
        false_test = index(["test"], True)
        return Graph(entities, relations, train, valid, test, false=false, false_test=false_test)

    def _rows(self, number: int, source: Source) -> Any:
        """Return a source's valid rows, as `head`, `relation`, `tail`, `is_false` and `split`."""
        from pyspark.sql.functions import lit

        header = source.data.columns
        frame = source.data.toDF(*map(str, range(len(header))))
        self._written(f"sample-{number}", frame.limit(_SAMPLE))
        sample = self._scan(f"sample-{number}").collect()
        reader = functools.partial(
            Reader,
            options=self._options,
            first_three=source.is_false,
            file_relation=source.relation,
        )
        incomplete = self._report.incomplete
        list(reader(BatchedTable(header, sample, ()), report=self._report).rows())  # logs the roles
        parse = functools.partial(_parse, reader, header, sample)
        rows = self._written(f"rows-{number}", frame.mapInArrow(parse, _ROWS))
        self._report.incomplete = incomplete + rows.filter(rows["problem"] == _INCOMPLETE).count()
        bad = rows.filter(rows["problem"] != _INCOMPLETE)
        if count := bad.count():
            first = f"A row of the table: {bad.first().problem}"
            self._report.note_bad_rows(count, first, self._options.get("skip_bad_rows", False))
        rows = rows.filter("problem is null").drop("problem").withColumn("split", lit(source.split))
        if not source.is_false:
            return rows
        marked = rows.filter("is_false")  # if it marks some rows as false, use only those
        return rows.withColumn("is_false", lit(True)) if marked.isEmpty() else marked

    def _number(self, kind: str, column: Any) -> Any:
        """Write the distinct names in order, and return a table of each `name` and its `id`."""
        names = column.toDF("name").distinct().mapInArrow(_with_plain, "name string, plain string")
        spelling = "if(count(*) over (partition by plain) > 1, plain, name) as spelt"
        spelt = self._written(f"{kind}-spelt", names.selectExpr("name", spelling))
        ordered = self._written(kind, spelt.select("spelt").distinct().orderBy("spelt"))
        # A name's id is its row number in its file, plus the sizes of all earlier files.
        files = self._files(kind)
        sizes = [
            pl.scan_parquet(file, glob=False).select(pl.len()).collect().item() for file in files
        ]
        firsts = itertools.accumulate(sizes, initial=0)
        pairs = ", ".join(f"'{file.name}', {first}L" for file, first in zip(files, firsts))  # noqa: B905
        number = f"map({pairs})[_metadata.file_name] + _metadata.row_index as id"
        self._report.note_merged(spelt.count() - sum(sizes))
        return spelt.join(ordered.selectExpr("spelt", number), "spelt").select("name", "id")

    def _names(self, kind: str) -> Iterator[str]:
        for block in self._scan(kind).collect_batches(chunk_size=arrays.BLOCK):
            yield from block.to_series()

    def _written(self, name: str, frame: Any) -> Any:
        """Write a DataFrame to Parquet, which runs its job, and return a DataFrame of the files."""
        place = f"file:{self._folder / name}"
        frame.write.parquet(place)
        if not self._files(name):  # even an empty table has a file
            raise not_shared(self._folder.parents[2], "An executor")
        return frame.sparkSession.read.parquet(re.sub(r"[][{}*?]", r"\\\g<0>", place))

    def _files(self, name: str) -> list[Path]:
        files = (self._folder / name).glob("part-*.parquet")
        return sorted(files, key=lambda file: int(file.name.split("-")[1]))

    def _scan(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(self._files(name), glob=False, hive_partitioning=False)


def _parse(reader: Any, header: list[str], sample: pl.DataFrame, batches: Any) -> Iterator[Any]:
    """Parse Arrow batches on an executor. The sample is read first, so all agree on the roles."""
    table = BatchedTable(header, sample, map(pl.DataFrame, batches))
    report = ReadReport()
    blocks = (block.drop("line") for block in reader(table, report=report).rows())
    first = next(blocks, None)
    report.incomplete = 0
    for block in blocks:
        yield from _as_batches(block)
    if first is not None and report.incomplete:
        yield from _as_batches(
            first.clear(report.incomplete).with_columns(problem=pl.lit(_INCOMPLETE))
        )


def _with_plain(batches: Any) -> Iterator[Any]:
    for block in map(pl.DataFrame, batches):
        yield from _as_batches(block.with_columns(plain=composed(pl.col("name"))))


def _as_batches(block: pl.DataFrame) -> Any:
    import pyarrow as pa

    kinds = {pl.String: pa.string(), pl.Boolean: pa.bool_()}
    schema = pa.schema((name, kinds[kind.base_type()]) for name, kind in block.schema.items())
    return block.to_arrow().cast(schema).to_batches()
