"""OpenKE folders: names with ids, and facts as `head tail relation` ids."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from subspan.kg.graph.graph import SPLITS, Graph, Ids, distinct, locate, pack, require_fit, unpack
from subspan.runtime.errors import InputError
from subspan.tables.text import text_blocks

log = logging.getLogger(__name__)
BATCH_FILES = ("batch2id", "batchValid2id", "batchTest2id")


class _Names:
    """Names in order of their OpenKE ids. Gaps between ids are closed."""

    def __init__(
        self, folder: Path, kind: str, earlier: Graph | None = None, with_batch: bool = False
    ) -> None:
        """Read the names of an `entity` or `relation`. An `earlier` graph's serve too, if it has the same ids."""
        self.path = _file(folder, f"{kind}2id")
        inherited = earlier.openke_ids(kind) if earlier else None
        if inherited is None and earlier and not self.path.exists():
            raise InputError(
                f"{self.path} is missing, and this run has no OpenKE ids of its own. Put that file there."
            )
        tables = [_read_names(self.path)] if inherited is None or self.path.exists() else []
        if inherited is not None:
            both = pl.concat([*tables, inherited], how="diagonal").unique(["name", "id"])
            tables = (
                [both]
                if both["name"].is_unique().all() and both["id"].is_unique().all()
                else tables
            )
        rows = tables[0]
        if with_batch and (batch := _file(folder, "batchEntity2id")).exists():
            rows = _each_once(
                batch, pl.concat([rows, _read_names(batch)], how="diagonal"), "the graph"
            )
        self.names: list[str] = rows.sort("id")["name"].to_list()
        self.ids: Ids = rows["id"].sort().to_numpy(writable=True)

    def places(self, ids: Ids, path: Path, lines: Ids) -> Ids:
        """Return the place of each id among the names. `ids[i]` stands on `lines[i]` of `path`."""
        places, is_found = locate(ids, self.ids)
        for bad in np.flatnonzero(~is_found)[:1]:
            raise InputError(
                f"{path}, line {lines[bad]}: no name in {self.path.name} has the id {ids[bad]}. "
                "Add it there, or correct this line. OpenKE's order is head, tail, relation"
                + (
                    ", and batches must come in their order."
                    if path.name.startswith("batch")
                    else "."
                )
            )
        return places


def _read_names(path: Path) -> pl.DataFrame:
    parts = pl.col("text").str.extract_groups(r"^(?<name>.*?)\s+(?<id>[0-9]{1,18})$")
    rows = pl.concat(_counted_lines(path)).with_columns(parts=parts).unnest("parts")
    _refuse(path, rows.filter(pl.col("id").is_null()), "expected a name, a tab and a whole number")
    return _each_once(path, rows.cast({"id": pl.Int64}), "an earlier line")


def _each_once(path: Path, rows: pl.DataFrame, other: str) -> pl.DataFrame:
    rows = rows.unique(["name", "id"], keep="first", maintain_order=True)
    for column in ("name", "id"):
        _refuse(
            path, rows.filter(~pl.col(column).is_first_distinct()), f"{other} has this {column} too"
        )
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
    """Return the graph in an OpenKE folder, and the number of rows of facts that it was read from."""
    if is_batch(folder):
        log.info("The batch files in %s are for `kg update`, and are not read here.", folder)
    return _read_folder(
        folder,
        [f"{split}2id" for split in SPLITS],
        _Names(folder, "entity"),
        _Names(folder, "relation"),
    )


def read_batch(folder: Path, earlier: Graph | None) -> tuple[Graph, int]:
    """Like `read_openke`, for the batch files, whose ids continue those of `earlier`."""
    if earlier is None and not _file(folder, "entity2id").exists():
        raise InputError(
            f"{folder} holds a batch, whose ids continue an earlier graph's. Give it to `kg update`."
        )
    entities = _Names(folder, "entity", earlier, with_batch=True)
    relations = _Names(folder, "relation", earlier)
    return _read_folder(folder, BATCH_FILES, entities, relations)


def _read_folder(
    folder: Path, stems: Sequence[str], entities: _Names, relations: _Names
) -> tuple[Graph, int]:
    require_fit(len(entities.names), len(relations.names))
    paths = [_file(folder, stem) for stem in stems]
    none = np.empty(0, np.int64)
    splits = [
        _read_facts(path, entities, relations)[0].copy() if path.exists() else none
        for path in paths
    ]
    train, valid, test = map(distinct, splits)
    types = _file(folder, "type_constrain")
    classes = _file(folder, "ontology_constrain")
    allowed = _read_types(types, entities, relations) if types.exists() else None
    links = _read_links(classes, entities) if classes.exists() else None
    graph = Graph(
        entities.names,
        relations.names,
        train,
        valid,
        test,
        allowed,
        links,
        entities.ids,
        relations.ids,
    )
    return graph, sum(map(len, splits))


def read_named_facts(path: Path, earlier: Graph) -> pl.DataFrame:
    """Return one file's facts as `read_rows` would. The id files beside it give the names, or else `earlier`."""
    entities = _Names(path.parent, "entity", earlier, True)
    relations = _Names(path.parent, "relation", earlier)
    keys, lines = _read_facts(path, entities, relations)
    names = (
        pl.Series(vocabulary.names, dtype=pl.String)
        for vocabulary in (entities, relations, entities)
    )
    head, relation, tail = (
        column.gather(i) for column, i in zip(names, unpack(keys, len(entities.names)), strict=True)
    )
    return pl.DataFrame(
        {"line": lines, "head": head, "relation": relation, "tail": tail}
    ).with_columns(problem=None)


def has_class_lists(path: Path) -> bool:
    """Say whether a file opens like `ontology_constrain.txt`: two lines to a class, of its id, a count and ids."""
    lines = [
        line.split()
        for line in next(text_blocks(path), (1, ""))[1].split("\n", 20)[:20]
        if line.strip()
    ]
    lines = lines[1:] if lines and len(lines[0]) == 1 else lines
    are_lists = all(line[0].isdecimal() and line[1:2] == [str(len(line) - 2)] for line in lines)
    return len(lines) > 1 and are_lists and lines[0][0] == lines[1][0]


def read_class_lists(path: Path, earlier: Graph) -> list[tuple[str, str]]:
    """Return each class in such a file with each of its ancestors, named as by `read_named_facts`."""
    vocabulary = _Names(path.parent, "entity", earlier, with_batch=True)
    lower, upper = np.divmod(_read_links(path, vocabulary), len(vocabulary.names))
    return [(vocabulary.names[a], vocabulary.names[b]) for a, b in zip(lower, upper, strict=True)]


def _file(folder: Path, stem: str) -> Path:
    plain = folder / f"{stem}.txt"
    zipped = folder / f"{stem}.txt.gz"
    return zipped if zipped.exists() and not plain.exists() else plain


def _read_facts(path: Path, entities: _Names, relations: _Names) -> tuple[Ids, Ids]:
    """Return the keys in a file, and their lines."""
    found = [np.empty((2, 0), np.int64)]
    for rows in _counted_lines(path):
        rows = _with_numbers(path, rows)
        _refuse(
            path,
            rows.filter(pl.col("numbers").list.len() != 3),
            "expected three ids: head, tail, relation",
        )
        ids = rows["numbers"].list.to_array(3).to_numpy().reshape(-1, 3)
        lines = rows["line"].to_numpy()
        head, tail = (entities.places(ids[:, i], path, lines) for i in (0, 1))
        found.append(
            np.stack(
                [
                    pack(head, relations.places(ids[:, 2], path, lines), tail, len(entities.names)),
                    lines,
                ]
            )
        )
    keys, lines = np.concatenate(found, 1)
    return keys, lines


def _read_types(path: Path, entities: _Names, relations: _Names) -> Ids:
    heads, tails = _read_lists(path, relations, entities, "relation", "heads, then tails")
    size = len(entities.names)
    sides = [
        side.get(r) for side in (tails, heads) for r in range(len(relations.names))
    ]  # heads answer the inverse
    return distinct(
        np.concatenate(
            [r * size + (np.arange(size) if s is None else s) for r, s in enumerate(sides)]
        )
    )


def _read_links(path: Path, entities: _Names) -> Ids:
    above, below = _read_lists(path, entities, entities, "class", "ancestors, then descendants")
    size = len(entities.names)
    links = [
        *(own * size + ids for own, ids in above.items()),
        *(ids * size + own for own, ids in below.items()),
    ]
    return distinct(np.concatenate([np.empty(0, np.int64), *links]))


def _read_lists(
    path: Path, owners: _Names, entities: _Names, owner: str, order: str
) -> list[dict[int, Ids]]:
    """Read a file in which each relation or class has two lines. Return its first list of entities, and its second."""
    first: dict[int, Ids] = {}
    second: dict[int, Ids] = {}
    rows = _with_numbers(path, pl.concat(_counted_lines(path, lines_each=2)))
    _refuse(
        path,
        rows.filter(pl.col("numbers").list.len() < 2),
        f"expected a {owner}, a count and entity ids",
    )
    for line, numbers in zip(rows["line"], rows["numbers"], strict=True):
        ids = numbers.to_numpy()
        lines = np.full(len(numbers), line)
        own = int(owners.places(ids[:1], path, lines)[0])
        if own in second:
            raise InputError(f"{path}, line {line}: a third line for this {owner}. Give {order}.")
        if ids[1] != len(ids) - 2:
            log.warning(
                "%s, line %d: the count is %d, but %d ids follow. Using those.",
                path,
                line,
                ids[1],
                len(ids) - 2,
            )
        (second if own in first else first)[own] = entities.places(ids[2:], path, lines)
    return [first, second]


def _counted_lines(path: Path, lines_each: int = 1) -> Iterator[pl.DataFrame]:
    """Yield blocks of the lines that are not blank, less the count that may open the file."""
    yield pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
    stated = None
    seen = 0
    for first, text in text_blocks(path):
        rows = pl.read_lines(
            text.encode(), name="text", row_index_name="line", row_index_offset=first
        )
        rows = rows.select(
            pl.col("line").cast(pl.Int64),
            pl.col("text").str.strip_chars().str.strip_chars("\x1a\ufeff"),
        )
        rows = rows.filter(pl.col("text") != "")
        if (
            not seen
            and stated is None
            and rows.height
            and rows["text"].head(1).str.contains(r"^[0-9]{1,18}$")[0]
        ):
            stated = int(rows["text"][0])
            rows = rows.slice(1)
        seen += rows.height
        yield rows
    if stated is not None and stated * lines_each != seen:
        log.warning(
            "%s opens with the count %d, but %d lines follow. Using those.", path, stated, seen
        )


def _with_numbers(path: Path, rows: pl.DataFrame) -> pl.DataFrame:
    fields = pl.col("text").str.extract_all(r"\S+")
    rows = rows.with_columns(numbers=fields.cast(pl.List(pl.Int64), strict=False))
    bad = pl.col("numbers").list.drop_nulls().list.len() != pl.col("numbers").list.len()
    _refuse(path, rows.filter(bad), "expected only whole numbers, separated by spaces or tabs")
    return rows


def _refuse(path: Path, bad: pl.DataFrame, problem: str) -> None:
    if bad.height:
        raise InputError(
            f"{path}, line {bad['line'][0]}: {problem} ({bad['text'][0][:80]!r}). Correct or remove it."
        )
