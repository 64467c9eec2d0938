"""Read OpenKE folders. They list names with ids, and facts as `head tail relation` ids."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from subspan.kg.graph.facts import FactIndex, Facts, Ids, locate, require_fit
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.names import Names
from subspan.kg.graph.types import Types
from subspan.runtime.errors import InputError
from subspan.tables.text import text_blocks

log = logging.getLogger(__name__)
SPLIT_FILES = ("train2id", "valid2id", "test2id")
BATCH_FILES = ("batch2id", "batchValid2id", "batchTest2id")
_NO_IDS = np.empty(0, np.int64)


class _IdFile:
    """Names in order of their OpenKE ids. Gaps between ids are closed."""

    def __init__(
        self, folder: Path, kind: str, earlier: Graph | None = None, with_batch: bool = False
    ) -> None:
        """Read the names of `kind`: entity or relation. Add those of `earlier` if the ids agree."""
        self.path = _file(folder, f"{kind}2id")
        inherited = _ids_of(earlier, kind) if earlier else None
        if inherited is None and earlier and not self.path.exists():
            raise InputError(
                f"{self.path} is missing, and this run has no OpenKE ids of its own. "
                "Put that file there."
            )
        rows = _read_names(self.path) if inherited is None or self.path.exists() else inherited
        if inherited is not None:
            both = pl.concat([rows, inherited], how="diagonal").unique(["name", "id"])
            if both["name"].is_unique().all() and both["id"].is_unique().all():
                rows = both
        batch = _file(folder, "batchEntity2id")
        if with_batch and batch.exists():
            rows = pl.concat([rows, _read_names(batch)], how="diagonal")
            rows = _each_once(batch, rows, "the graph")
        self.names = Names(kind, rows.sort("id")["name"].to_list())
        self.ids: Ids = rows["id"].sort().to_numpy(writable=True)

    def places(self, ids: Ids, path: Path, lines: Ids) -> Ids:
        """Map OpenKE ids to our ids. `ids[i]` is on line `lines[i]` of `path`, for messages."""
        if len(ids) and 0 <= ids.min() <= ids.max() < len(self.ids) == self.ids[-1] + 1:
            return ids  # no gaps, as is usual
        places, is_found = locate(ids, self.ids)
        if not is_found.all():
            bad = is_found.argmin()
            is_batch = path.name.startswith("batch")
            order = ", and batches must come in their order" if is_batch else ""
            raise InputError(
                f"{path}, line {lines[bad]}: no name in {self.path.name} has the id {ids[bad]}. "
                "Add it there, or correct this line. "
                f"OpenKE's order is head, tail, relation{order}."
            )
        return places


def _ids_of(graph: Graph, kind: str) -> pl.DataFrame | None:
    """Return a table of `name` and OpenKE `id`, or None if the graph has no such ids."""
    names = graph.entities if kind == "entity" else graph.relations
    ids = graph.entity_ids if kind == "entity" else graph.relation_ids
    if ids is None:
        return None
    return pl.DataFrame({"name": list(names), "id": ids}).filter(pl.col("id") >= 0)


def _read_names(path: Path) -> pl.DataFrame:
    parts = pl.col("text").str.extract_groups(r"^(?<name>.*?)\s+(?<id>[0-9]{1,18})$")
    rows = pl.concat(_counted_lines(path)).with_columns(parts=parts).unnest("parts")
    _refuse(path, rows.filter(pl.col("id").is_null()), "expected a name, a tab and a whole number")
    return _each_once(path, rows.cast({"id": pl.Int64}), "an earlier line")


def _each_once(path: Path, rows: pl.DataFrame, other: str) -> pl.DataFrame:
    rows = rows.unique(["name", "id"], keep="first", maintain_order=True)
    for column in ("name", "id"):
        repeated = rows.filter(~pl.col(column).is_first_distinct())
        _refuse(path, repeated, f"{other} has this {column} too")
    return rows


def is_openke(folder: Path) -> bool:
    """Say whether a folder has OpenKE's layout."""
    return _file(folder, "train2id").exists()


def is_batch(folder: Path) -> bool:
    """Say whether a folder has OpenKEonSpark's files of new facts."""
    return _file(folder, BATCH_FILES[0]).exists()


def holds_ids(path: Path) -> bool:
    """Say whether a file is named like one of OpenKE's files of facts."""
    return bool(re.fullmatch(r".+2id\.txt(\.gz)?", path.name))


def read_openke(folder: Path) -> tuple[Graph, int]:
    """Return the graph in an OpenKE folder, and how many rows of facts it was read from."""
    if is_batch(folder):
        log.info("The batch files in %s are for `kg update`, and are not read here.", folder)
    return _read_folder(folder, SPLIT_FILES, _IdFile(folder, "entity"), _IdFile(folder, "relation"))


def read_batch(folder: Path, earlier: Graph | None) -> tuple[Graph, int]:
    """Like `read_openke`, for the batch files, whose ids continue those of `earlier`."""
    if earlier is None and not _file(folder, "entity2id").exists():
        raise InputError(
            f"{folder} holds a batch, whose ids continue an earlier graph's. "
            "Give it to `kg update`."
        )
    entities = _IdFile(folder, "entity", earlier, with_batch=True)
    return _read_folder(folder, BATCH_FILES, entities, _IdFile(folder, "relation", earlier))


def _read_folder(
    folder: Path, stems: Sequence[str], entities: _IdFile, relations: _IdFile
) -> tuple[Graph, int]:
    require_fit(len(entities.names), len(relations.names))
    paths = [_file(folder, stem) for stem in stems]
    splits = [_read_facts(path, entities, relations, is_optional=True)[0] for path in paths]
    train, valid, test = (facts.index() for facts in splits)
    types = _file(folder, "type_constrain")
    classes = _file(folder, "ontology_constrain")
    graph = Graph(
        entities.names,
        relations.names,
        train,
        valid,
        test,
        _read_types(types, entities, relations) if types.exists() else None,
        _read_links(classes, entities) if classes.exists() else None,
        entities.ids,
        relations.ids,
    )
    return graph, sum(map(len, splits))


def read_named_facts(path: Path, earlier: Graph) -> pl.DataFrame:
    """Read a file of ids like `Reader.rows`. Names come from its folder or from `earlier`."""
    entities = _IdFile(path.parent, "entity", earlier, with_batch=True)
    relations = _IdFile(path.parent, "relation", earlier)
    facts, lines = _read_facts(path, entities, relations)
    head, relation, tail = facts.ids()
    return pl.select(
        line=lines,
        head=entities.names.of(head),
        relation=relations.names.of(relation),
        tail=entities.names.of(tail),
    ).with_columns(is_false=False, problem=None)


def read_class_lists(path: Path, earlier: Graph) -> list[tuple[str, str]]:
    """Return the (class, ancestor) names in a file like `ontology_constrain.txt`."""
    entities = _IdFile(path.parent, "entity", earlier, with_batch=True)
    lower, _, upper = _read_links(path, entities).ids()
    return list(zip(entities.names.of(lower), entities.names.of(upper), strict=True))


def _file(folder: Path, stem: str) -> Path:
    plain = folder / f"{stem}.txt"
    zipped = folder / f"{stem}.txt.gz"
    return zipped if zipped.exists() and not plain.exists() else plain


def _read_facts(
    path: Path, entities: _IdFile, relations: _IdFile, is_optional: bool = False
) -> tuple[Facts, Ids]:
    """Return the facts in a file, and their lines."""
    found = [Facts.of(_NO_IDS, 0, 0, len(entities.names), len(relations.names))]
    all_lines = [_NO_IDS]
    for rows in _counted_lines(path) if path.exists() or not is_optional else ():
        rows = _with_numbers(path, rows)
        bad = rows.filter(pl.col("numbers").list.len() != 3)
        _refuse(path, bad, "expected three ids: head, tail, relation")
        ids = rows["numbers"].list.to_array(3).to_numpy().reshape(-1, 3)
        lines = rows["line"].to_numpy()
        head, tail = (entities.places(ids[:, i], path, lines) for i in (0, 1))
        found.append(found[0].like(head, relations.places(ids[:, 2], path, lines), tail))
        all_lines.append(lines)
    return Facts.join(found), np.concatenate(all_lines)


def _read_types(path: Path, entities: _IdFile, relations: _IdFile) -> Types:
    heads, tails = _read_lists(path, relations, entities, "relation", "heads, then tails")
    counts = len(entities.names), len(relations.names)
    everyone = np.arange(counts[0])
    # The heads of a relation are the tails of its inverse.
    sides = [side.get(r, everyone) for side in (tails, heads) for r in range(counts[1])]
    return Types.of(*_pairs(dict(enumerate(sides))), *counts)


def _read_links(path: Path, entities: _IdFile) -> FactIndex:
    above, below = _read_lists(path, entities, entities, "class", "ancestors, then descendants")
    lower, upper = np.hstack([_pairs(above), _pairs(below)[::-1]])
    return Facts.of(lower, 0, upper, len(entities.names), 1).index()


def _pairs(lists: dict[int, Ids]) -> tuple[Ids, Ids]:
    """Flatten a dictionary of lists into an array of keys and an array of values."""
    owners = np.repeat(np.array(list(lists), np.int64), [len(ids) for ids in lists.values()])
    return owners, np.concatenate([_NO_IDS, *lists.values()])


def _read_lists(
    path: Path, owners: _IdFile, entities: _IdFile, kind: str, order: str
) -> tuple[dict[int, Ids], dict[int, Ids]]:
    """Read a file with two lines for each relation or class. Return the first and second lists."""
    first: dict[int, Ids] = {}
    second: dict[int, Ids] = {}
    rows = _with_numbers(path, pl.concat(_counted_lines(path, lines_each=2)))
    bad = rows.filter(pl.col("numbers").list.len() < 2)
    _refuse(path, bad, f"expected a {kind}, a count and entity ids")
    for line, numbers in zip(rows["line"], rows["numbers"], strict=True):
        ids = numbers.to_numpy()
        lines = np.full(len(numbers), line)
        owner = int(owners.places(ids[:1], path, lines)[0])
        if owner in second:
            raise InputError(f"{path}, line {line}: a third line for this {kind}. Give {order}.")
        if ids[1] != len(ids) - 2:
            message = "%s, line %d: the count is %d, but %d ids follow. Using those."
            log.warning(message, path, line, ids[1], len(ids) - 2)
        lists = second if owner in first else first
        lists[owner] = entities.places(ids[2:], path, lines)
    return first, second


def _counted_lines(path: Path, lines_each: int = 1) -> Iterator[pl.DataFrame]:
    """Yield blocks of non-blank lines. If the file starts with a count, check it and drop it."""
    yield pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
    stated = None
    seen = 0
    for first, text in text_blocks(path):
        rows = pl.read_lines(text.encode(), name="text").with_row_index("line", first)
        stripped = pl.col("text").str.strip_chars().str.strip_chars("\x1a\ufeff")
        rows = rows.select(pl.col("line").cast(pl.Int64), stripped).filter(pl.col("text") != "")
        is_first = rows.height and not seen and stated is None
        if is_first and re.fullmatch("[0-9]{1,18}", rows["text"][0]):
            stated = int(rows["text"][0])
            rows = rows.slice(1)
        seen += rows.height
        yield rows
    if stated is not None and stated * lines_each != seen:
        message = "%s opens with the count %d, but %d lines follow. Using those."
        log.warning(message, path, stated, seen)


def _with_numbers(path: Path, rows: pl.DataFrame) -> pl.DataFrame:
    fields = pl.col("text").str.extract_all(r"\S+")
    rows = rows.with_columns(numbers=fields.cast(pl.List(pl.Int64), strict=False))
    bad = pl.col("numbers").list.drop_nulls().list.len() != pl.col("numbers").list.len()
    _refuse(path, rows.filter(bad), "expected only whole numbers, separated by spaces or tabs")
    return rows


def _refuse(path: Path, bad: pl.DataFrame, problem: str) -> None:
    if bad.height:
        line, text = bad.select("line", "text").row(0)
        raise InputError(f"{path}, line {line}: {problem} ({text[:80]!r}). Correct or remove it.")
