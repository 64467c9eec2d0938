"""From whatever the user has to a Graph."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from subspan.errors import InputError
from subspan.kg.graph.graph import SPLITS, Graph, Ids, distinct, is_among, pack, require_fit
from subspan.kg.graph.openke import holds_ids, is_openke, read_openke
from subspan.kg.graph.splitting import hold_out
from subspan.kg.graph.triples import Triples, is_path, read_triples

log = logging.getLogger(__name__)
_FILE_NAMES = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing"}


def read_graph(data: Triples) -> Graph:
    """Read one table of facts, a folder or mapping of train, valid and test tables, or an OpenKE folder.

    Training facts that come with neither of the other splits are split here.
    """
    is_folder = is_path(data) and Path(data).is_dir()
    if is_path(data) and not is_folder and holds_ids(Path(data)):
        raise InputError(f"{data} is one file of an OpenKE folder, and holds ids. Give the folder.")
    if is_folder and is_openke(Path(data)):
        graph, rows = read_openke(Path(data))
    else:
        sources = _find_files(Path(data)) if is_folder else data if isinstance(data, Mapping) else {"train": data}
        if "train" not in sources or sources.keys() - set(SPLITS):
            raise InputError(f"The splits are {list(sources)}. Name them train and, optionally, valid and test.")
        graph, rows = _read_named(sources)
    if not len(graph.train):
        where = data if is_path(data) else "The table"
        raise InputError(f"{where} holds no training facts. Give rows of head, relation and tail.")
    if repeats := rows - sum(len(getattr(graph, split)) for split in SPLITS):
        log.info("%s repeated row(s) count once.", f"{repeats:,}")
    if not len(graph.valid) and not len(graph.test):
        train, valid, test = hold_out(graph.train, len(graph.entities), len(graph.relations))
        if not len(test):
            log.warning("Too few facts share their names to hold any out, so the model cannot be tested.")
        return replace(graph, train=train, valid=valid, test=test)
    for split in ("valid", "test"):
        if leaked := int(is_among(getattr(graph, split), graph.train).sum()):
            log.warning("%s %s fact(s) are also training facts, which flatters the scores.", f"{leaked:,}", split)
    return graph


def _find_files(folder: Path) -> dict[str, Path]:
    found = {}
    for split, words in _FILE_NAMES.items():
        pattern = re.compile(rf"([^.].*[-_.])?({words})(\.(txt|tsv|csv|tab))?(\.gz)?", re.IGNORECASE)
        paths = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name) and path.is_file())
        paths = [path for path in paths if path.name.partition(".")[0].lower() in words.split("|")] or paths
        if len(paths) > 1:
            raise InputError(f"{folder} has several {split} files: {', '.join(p.name for p in paths)}. Keep one.")
        if paths:
            found[split] = paths[0]
    if "train" not in found:
        raise InputError(
            f"{folder} has no train.txt, train.tsv, train.csv or train2id.txt. "
            "Give a folder that does, or one file of facts."
        )
    return found


def _read_named(sources: Mapping[str, Triples]) -> tuple[Graph, int]:
    # Each name is stored once, as it is read; its id is its place among the sorted names.
    entity, relation = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    schema = pl.Schema({"head": entity, "relation": relation, "tail": entity})
    tables = {split: schema.to_frame() for split in SPLITS}
    for split, source in sources.items():
        tables[split] = pl.concat([tables[split], *(block.drop("line").cast(schema) for block in read_triples(source))])
    entities, entity_ids = _vocabulary([table[role] for table in tables.values() for role in ("head", "tail")])
    relations, relation_ids = _vocabulary([table["relation"] for table in tables.values()])
    require_fit(len(entities), len(relations))

    def keys_of(table: pl.DataFrame) -> Ids:
        keys = np.empty(table.height, np.int64)
        for start in range(0, table.height, 2**20):
            head, kind, tail = (column.to_physical().to_numpy() for column in table.slice(start, 2**20))
            keys[start : start + 2**20] = pack(entity_ids[head], relation_ids[kind], entity_ids[tail], len(entities))
        return keys

    train, valid, test = (keys_of(tables[split]) for split in SPLITS)
    if len(train) > 1:
        _warn_of_header(tables["train"])
    return Graph(entities, relations, distinct(train), distinct(valid), distinct(test)), len(train) + len(valid) + len(
        test
    )


def _vocabulary(columns: list[pl.Series]) -> tuple[list[str], Ids]:
    """Return the sorted names in categorical columns, and each category's place among them."""
    used = pl.concat([column.unique() for column in columns]).unique()
    table = pl.DataFrame({"name": used.cast(pl.String), "code": used.to_physical()}).sort("name")
    codes = table["code"].to_numpy()
    ids = np.zeros(int(codes.max(initial=0)) + 1, np.int64)
    ids[codes] = np.arange(len(codes))
    return table["name"].to_list(), ids


def _warn_of_header(table: pl.DataFrame) -> None:
    head, relation, tail = first = table.row(0)
    shares_a_name = pl.any_horizontal(pl.col("head", "tail").is_in([head, tail]), pl.col("relation") == relation)
    if table.height > 20 and table.filter(shares_a_name).height == 1:
        log.warning(
            "The first row, %s, shares no name with any other. It is read as a fact; "
            "if it is a header, call the columns head, relation and tail.",
            first,
        )
