"""From whatever the user has to a Graph."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from subspan.kg.graph.downloads import BENCHMARKS, fetch
from subspan.kg.graph.facts import FactIndex, Facts, Ids, require_fit
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.names import Names
from subspan.kg.graph.openke import holds_ids, is_batch, is_openke, read_batch, read_openke
from subspan.kg.graph.split import hold_out
from subspan.kg.graph.triples import ReadOptions, Tally, Triples, describe, is_path, read_triples
from subspan.runtime import machine
from subspan.runtime.errors import InputError, suggest

log = logging.getLogger(__name__)
_FILE_NAMES = {
    "train": "train|training",
    "valid": "valid|validation|val|dev",
    "test": "test|testing",
}
_SUFFIXES = "txt|tsv|csv|tab|parquet|jsonl|ndjson|json|nt|nq|ttl|trig|rdf|owl|xml"
_BYTES_PER_ROW = 50


def read_graph(data: Triples, options: ReadOptions | None = None) -> Graph:
    """Read a graph to train on. Training facts that come with no other split are split here."""
    if isinstance(data, Graph):  # a sweep reads it once for all its runs
        return data
    graph, _ = read_facts(data, options or {})
    if not graph.train:
        raise InputError(
            f"{describe(data)} holds no training facts. Give rows of head, relation and tail."
        )
    if not graph.valid and not graph.test:
        train, valid, test = hold_out(graph.train)
        if not test:
            log.warning(
                "Too few facts share their names to hold any out, so the model cannot be tested."
            )
        return replace(graph, train=train, valid=valid, test=test)
    for split in ("valid", "test"):
        warn_of_leak(getattr(graph, split), split, graph.train, "training")
    return graph


def warn_of_leak(held_out: Facts, split: str, used: FactIndex, use: str) -> None:
    """Say so if facts that should be held out have been put to another use."""
    if leaked := int(used.holds(held_out).sum()):
        message = "%s %s fact(s) are also %s facts, which flatters the scores."
        log.warning(message, f"{leaked:,}", split, use)


def read_facts(
    data: Triples, options: ReadOptions, earlier: Graph | None = None
) -> tuple[Graph, Tally]:
    """Read one table, a folder or mapping of splits, an OpenKE folder or a benchmark.

    `earlier` is the graph that these facts are to join. Only then are OpenKEonSpark's batch files
    read. Whatever is left out is counted, and said in the log.
    """
    for unknown in options.keys() - ReadOptions.__annotations__.keys():
        raise InputError(
            f"Unknown argument {unknown!r}. {suggest(unknown, ReadOptions.__annotations__)}"
        )
    tally = Tally()
    path = _locate(data) if is_path(data) else None
    if path and is_batch(path) and (earlier or not is_openke(path)):
        graph, tally.rows = read_batch(path, earlier)
    elif path and is_openke(path):
        graph, tally.rows = read_openke(path)
    elif path and holds_ids(path):
        raise InputError(f"{data} is one file of an OpenKE folder, and holds ids. Give the folder.")
    else:
        sources = data if isinstance(data, Mapping) else {"train": data}
        if path and path.is_dir():
            sources = _find_files(path)
        if ("train" not in sources and not earlier) or sources.keys() - set(SPLITS):
            raise InputError(
                f"The splits are {list(sources)}. Name them train and, optionally, valid and test."
            )
        graph = _read_named(sources, options, tally, earlier)
    repeats = tally.rows - sum(len(getattr(graph, split)) for split in SPLITS)
    literals = "statement(s) with a literal are left out. --keep-literals makes entities of them"
    notes = {
        "repeated row(s) count once": repeats,
        literals: tally.literals,
        "title, comment or repeated header row(s) are left out": tally.titles,
    }
    for note, count in notes.items():
        if count:
            log.info("%s %s.", f"{count:,}", note)
    if tally.bad_rows:
        log.warning(
            "%s bad row(s) are left out. The first: %s", f"{tally.bad_rows:,}", tally.first_bad_row
        )
    return graph, tally


def _locate(data: Triples) -> Path:
    """Return the path that `data` names: its own, or failing that a benchmark's."""
    path = Path(data)
    name = str(data).lower()
    if path.exists() or name == "-" or path.suffix or len(path.parts) != 1:
        return path
    if name not in BENCHMARKS:
        raise InputError(
            f"{data} does not exist, and is no benchmark's name. {suggest(name, BENCHMARKS)}"
        )
    return fetch(name)


def _find_files(folder: Path) -> dict[str, Path]:
    found = {}
    for split, words in _FILE_NAMES.items():
        pattern = re.compile(rf"([^.].*[-_.])?({words})(\.({_SUFFIXES}))?(\.gz)?", re.IGNORECASE)
        paths = sorted(
            path for path in folder.iterdir() if pattern.fullmatch(path.name) and path.is_file()
        )
        plain = [path for path in paths if path.name.partition(".")[0].lower() in words.split("|")]
        paths = plain or paths
        if len(paths) > 1:
            raise InputError(
                f"{folder} has several {split} files: {', '.join(p.name for p in paths)}. Keep one."
            )
        if paths:
            found[split] = paths[0]
    if "train" not in found:
        raise InputError(
            f"{folder} has no file named train, such as train.tsv or train2id.txt. "
            "Give a folder that does, or one file of facts."
        )
    return found


def _read_named(
    sources: Mapping[str, Triples], options: ReadOptions, tally: Tally, earlier: Graph | None
) -> Graph:
    # Each name is stored once, as it is read; its id is its place among the sorted names.
    entity, relation = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    schema = pl.Schema({"head": entity, "relation": relation, "tail": entity})
    blocks = {split: [schema.to_frame()] for split in SPLITS}
    most = machine.memory_bytes() // _BYTES_PER_ROW
    for split, source in sources.items():
        for block in read_triples(source, options, tally):
            blocks[split].append(block.cast(schema))
            if tally.rows > most:
                raise InputError(
                    f"{describe(source)} has more rows than the {most:,} that fit in memory. "
                    "Give a part."
                )
    tables = {split: pl.concat(blocks.pop(split)) for split in SPLITS}
    _require_no_header(tally, tables.values(), earlier.relations if earlier else ())
    ends = [table[role] for table in tables.values() for role in ("head", "tail")]
    entities, entity_ids = _number("entity", ends)
    relations, relation_ids = _number("relation", [table["relation"] for table in tables.values()])
    counts = len(entities), len(relations)
    require_fit(*counts)

    def facts_in(block: pl.DataFrame) -> Facts:
        head, relation, tail = (column.to_physical().to_numpy() for column in block)
        return Facts.of(entity_ids[head], relation_ids[relation], entity_ids[tail], *counts)

    train, valid, test = (
        Facts.join(map(facts_in, [table.clear(), *table.iter_slices(2**20)])).index()
        for table in tables.values()
    )
    return Graph(entities, relations, train, valid, test)


def _number(kind: str, columns: list[pl.Series]) -> tuple[Names, Ids]:
    """Return the sorted names in categorical columns, and each category's place among them."""
    used = pl.concat([column.unique() for column in columns]).unique()
    table = pl.DataFrame({"name": used.cast(pl.String), "code": used.to_physical()}).sort("name")
    codes = table["code"].to_numpy()
    ids = np.zeros(int(codes.max(initial=0)) + 1, np.int64)
    ids[codes] = np.arange(len(codes))
    return Names(kind, table["name"].to_list()), ids


def _require_no_header(
    tally: Tally, tables: Iterable[pl.DataFrame], known_relations: Collection[str]
) -> None:
    """Refuse a first row that looks like a header of unusual words: no other row has its names."""
    rows = pl.concat(tables)
    for where, cells in tally.first_rows:
        head, relation, tail = cells
        are_words = all(re.fullmatch(r"[^\W\d].{0,50}", cell or "") for cell in cells)
        if relation in known_relations or not are_words:
            continue
        others = rows.filter(
            (pl.col("head") != head) | (pl.col("relation") != relation) | (pl.col("tail") != tail)
        )
        has_its_name = pl.any_horizontal(
            pl.col("head", "tail").is_in([head, tail]), pl.col("relation") == relation
        )
        is_odd = others.height >= 4 and 5 * others["relation"].is_unique().sum() <= others.height
        if is_odd and not others.select(has_its_name.any()).item():
            raise InputError(
                f"{where}: {', '.join(cells)} shares no name with any other row, so it may be a "
                "header or a title. Say --header to skip it, or --no-header if it is a fact."
            )
