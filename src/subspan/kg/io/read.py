"""Read any supported input into a `Graph`."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import polars as pl

from subspan.kg.graph.attributes import KINDS, Attributes
from subspan.kg.graph.change import with_false
from subspan.kg.graph.facts import FactIndex, Facts
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.same import grouped
from subspan.kg.graph.split import hold_out, hold_out_false, hold_out_latest
from subspan.kg.io.decision_files import read_decisions, with_decisions
from subspan.kg.io.decisions import REJECT
from subspan.kg.io.listings import holds_decisions
from subspan.kg.io.node_keys import find_node_keys
from subspan.kg.io.numbering import Spill, read_named
from subspan.kg.io.openke import is_batch, is_openke, read_batch, read_openke
from subspan.kg.io.options import OTHER_FILES, ReadOptions, ReadReport, require_known
from subspan.kg.io.roles import PARTS
from subspan.kg.io.row_ids import OwnIds
from subspan.kg.io.same import known_pairs, merged, read_pairs
from subspan.kg.io.side_files import is_node_table, read_side_files, report_matches, with_ids_of
from subspan.kg.io.sources import (
    Source,
    false_sources,
    files_of,
    find_sources,
    locate,
    without_urls,
)
from subspan.kg.io.spark import read_on_spark
from subspan.kg.io.triples import Triples, describe
from subspan.runs.folder import RunFolder
from subspan.runtime.errors import InputError
from subspan.runtime.forks import require_unforked
from subspan.tables.formats import paths_among
from subspan.tables.frames import is_spark_frame

log = logging.getLogger(__name__)


def read_graph(
    data: Triples, options: ReadOptions | None = None, spill: Spill | None = None
) -> Graph:
    """Read a graph for training. Hold out validation and test facts if it has neither."""
    if isinstance(data, Graph):  # a sweep reads it once for all its runs
        return data
    graph, _ = read_facts(data, options or {}, spill=spill)
    if not graph.train:
        raise InputError(
            f"{describe(data)} holds no training facts. Give rows of head, relation and tail."
        )
    if not graph.valid and not graph.test:
        by_time = graph.dates and hold_out_latest(graph.train, graph.dates)
        train, valid, test = by_time or hold_out(graph.train)
        if not test:
            log.warning(
                "Too few facts share their names to hold any out, so the model cannot be tested."
            )
        graph = replace(graph, train=train, valid=valid, test=test, is_split_given=False)
        graph = graph if by_time else replace(graph, dates=None)
    else:
        _warn_if_dated(graph)
        graph = replace(graph, dates=None)
        for split in ("valid", "test"):
            warn_of_leak(getattr(graph, split), split, graph.train, "training")
    if graph.false and not graph.false_test:
        graph = replace(graph, false_test=hold_out_false(graph.false, len(graph.test)))
    return graph


def _warn_if_dated(graph: Graph) -> None:
    if graph.dates and (graph.valid or graph.test):
        log.warning(
            "The data is already split, so `time` does not choose the held-out facts. To hold out "
            "the latest, give all facts as one table, or run `kg split` with `time`."
        )


def as_begun(graph: Graph, folder: RunFolder) -> Graph:
    """Drop the graph's attributes if the run in `folder` was started without any."""
    if not (graph.attributes and folder.exists()) or folder.description()["data"].keys() & KINDS:
        return graph
    log.warning(
        "%s was begun without labels, types, text or numbers, so they are not used. "
        "Set `force=True` to start over with them.",
        folder.path,
    )
    return graph.with_attributes(Attributes())


def warn_of_leak(held_out: Facts, split: str, used: FactIndex, use: str) -> None:
    """Warn if some `held_out` facts are also in `used`."""
    if leaked := int(used.holds(held_out).sum()):
        message = "%s %s fact(s) are also %s facts, which flatters the scores."
        log.warning(message, f"{leaked:,}", split, use)


def read_facts(
    data: Triples,
    options: ReadOptions,
    earlier: Graph | None = None,
    spill: Spill | None = None,
    one_to_one: bool = False,
) -> tuple[Graph, ReadReport]:
    """Read tables, a folder or mapping of splits, an OpenKE folder or a benchmark.

    `earlier` is the graph that these facts will be added to. OpenKEonSpark's batch files need it.
    With it, `same` is left to the caller, because a pair may have a name from each graph.
    `one_to_one` says that each file is a source of its own.
    Skipped rows are counted in the returned tally, and logged.
    """
    require_unforked()
    require_known(options)
    report = ReadReport()
    same = read_pairs({} if earlier else options, report)
    with ExitStack() as stack:
        files, urls = without_urls(data)
        found = locate(files, stack)
        false = false_sources(options.get("false"), options.get("sheet"), stack)
        nodes: list[Source] = []
        decided: list[pl.DataFrame] = []
        if not urls and isinstance(found, Path) and (is_batch(found) or is_openke(found)):
            if options.get("time") is not None:
                raise InputError(f"{found} is an OpenKE folder, with no dates. Leave `time` out.")
            is_new = is_batch(found) and (earlier or not is_openke(found))
            graph, report.rows = read_batch(found, earlier) if is_new else read_openke(found)
            if false:
                graph = with_false(graph, read_named(false, options, report, earlier))
        else:
            given = [options.get(kind) for kind in OTHER_FILES]
            others = files_of(paths_among(given))
            sources = urls
            if found is not None or not urls:
                sources = urls + find_sources(found, options.get("sheet"), stack, others)
            nodes = list(filter(is_node_table, sources)) if len(sources) > 1 else []
            sources = [each for each in sources if not any(each is table for table in nodes)]
            if not (earlier or any(source.split == "train" for source in sources)):
                raise InputError(
                    f"The splits are {sorted({source.split for source in sources})}. "
                    "Name them train and, optionally, valid and test."
                )
            sources += false
            if not earlier:
                sources, decided = _without_decisions(sources)
            if spill and options.get("time") is not None:
                if spill.is_on_spark:
                    log.info(
                        "With `time`, the driver reads all rows, and Spark's executors do not."
                    )
                spill = None
            if spill and spill.is_on_spark and all(is_spark_frame(each.data) for each in sources):
                graph = read_on_spark(sources, options, report)
            else:
                own = OwnIds(options.get("separate_ids", False), one_to_one, same)
                graph = read_named(sources, options, report, earlier, spill, own)
        attributes = with_ids_of(read_side_files(options, report, nodes), graph.entities)
        attributes = with_ids_of(attributes, earlier.entities) if earlier else attributes
    report.log(repeats=report.rows - _count_facts(graph))
    graph = graph.with_attributes(graph.attributes.updated(attributes))
    if node_keys := find_node_keys(report.columns):
        graph = replace(graph, node_keys=node_keys)
    if earlier:
        _warn_if_dated(graph)
    else:
        report.attributes = report_matches(graph.attributes, graph)
    graph = _without_denied(graph, report)
    report.rows -= _count_facts(graph)
    pairs = known_pairs(graph, same)
    if decided:
        rows = pl.concat(decided).unique(PARTS, keep="last", maintain_order=True)
        graph, accepted = with_decisions(graph, rows)
        pairs += accepted
    if pairs:
        graph = merged(graph, grouped(pairs))
    report.rows += _count_facts(graph)
    return graph, report


def _without_decisions(sources: list[Source]) -> tuple[list[Source], list[pl.DataFrame]]:
    """Set aside the lists of decisions, unless there are no other facts for them to apply to."""
    others = [each for each in sources if len(sources) < 2 or not holds_decisions(each.data)]
    if all(each.is_false for each in others):
        return sources, []
    lists = (each for each in sources if not any(each is other for other in others))
    is_rejected = pl.col("decision") == REJECT
    return others, [read_decisions(s.data).filter(is_rejected | (not s.is_false)) for s in lists]


def _count_facts(graph: Graph) -> int:
    return sum(len(getattr(graph, split)) for split in SPLITS)


def _without_denied(graph: Graph, report: ReadReport) -> Graph:
    """Remove the facts that are both stated and denied. The denial wins."""
    if not graph.false:
        return graph
    log.info(
        "%s fact(s) are known to be false. They are kept as negatives, and never suggested.",
        f"{len(graph.false):,}",
    )
    disputed = graph.false.select(graph.facts.holds(graph.false))
    if disputed:
        message = "%s fact(s) are both stated and denied, and are taken to be false. The first: %s"
        log.warning(message, f"{len(disputed):,}", " ".join(graph.named(disputed[:1]).row(0)))
        report.rows -= len(disputed)
    return replace(graph, **{split: getattr(graph, split).without(disputed) for split in SPLITS})
