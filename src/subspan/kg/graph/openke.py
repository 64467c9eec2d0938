"""OpenKE folders: names with ids, and facts as `head tail relation` ids."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from subspan.errors import InputError
from subspan.kg.graph.graph import SPLITS, Graph, Ids, distinct, is_among, pack, require_fit, unpack
from subspan.text import text_blocks

log = logging.getLogger(__name__)


class _Names:
    """The names of an id file, in order of id. Gaps between ids are closed."""

    def __init__(self, path: Path, in_its_place: Sequence[str] | None = None) -> None:
        """Read the file. If it is missing and there are names `in_its_place`, number those from 0."""
        self.path = path
        if in_its_place is not None and not path.exists():
            log.info("There is no %s, so ids count through the run's own names, from 0.", path)
            self.names, self._ids = list(in_its_place), np.arange(len(in_its_place))
            return
        parts = pl.col("text").str.extract_groups(r"^(?<name>.*?)\s+(?<id>\d{1,18})$")
        rows = pl.concat(_counted_lines(path)).with_columns(parts=parts).unnest("parts")
        _refuse(path, rows.filter(pl.col("id").is_null()), "expected a name, a tab and a whole number")
        rows = rows.with_columns(pl.col("id").cast(pl.Int64)).unique(["name", "id"], keep="first", maintain_order=True)
        for column in ("name", "id"):
            _refuse(path, rows.filter(~pl.col(column).is_first_distinct()), f"an earlier line has this {column} too")
        rows = rows.sort("id")
        self.names, self._ids = rows["name"].to_list(), rows["id"].to_numpy()

    def places(self, ids: Ids, path: Path, lines: Ids) -> Ids:
        """Return the place of each id among the names. `ids[i]` stands on `lines[i]` of `path`."""
        for bad in np.flatnonzero(~is_among(ids, self._ids))[:1]:
            raise InputError(
                f"{path}, line {lines[bad]}: no name in {self.path.name} has the id {ids[bad]}. "
                "Add it there, or correct this line. OpenKE's order is head, tail, relation."
            )
        return np.searchsorted(self._ids, ids)


def is_openke(folder: Path) -> bool:
    """Say whether a folder has OpenKE's layout."""
    return _file(folder, "train2id").exists()


def read_openke(folder: Path) -> tuple[Graph, int]:
    """Return the graph in an OpenKE folder, and the number of rows of facts that it was read from."""
    entities, relations = _Names(_file(folder, "entity2id")), _Names(_file(folder, "relation2id"))
    require_fit(len(entities.names), len(relations.names))
    splits = [_read_facts(_file(folder, f"{split}2id"), entities, relations)[0].copy() for split in SPLITS]
    types = _file(folder, "type_constrain")
    train, valid, test = map(distinct, splits)
    allowed = _read_types(types, entities, relations) if types.exists() else None
    classes = _file(folder, "ontology_constrain")
    links = _read_links(classes, entities) if classes.exists() else None
    return Graph(entities.names, relations.names, train, valid, test, allowed, links), sum(map(len, splits))


def holds_ids(path: Path) -> bool:
    """Say whether a file is named like one of OpenKE's files of facts."""
    return bool(re.fullmatch(r"(train|valid|test|batch|batchValid|batchTest)2id\.txt(\.gz)?", path.name))


def read_named_facts(path: Path, entities: Sequence[str], relations: Sequence[str]) -> pl.DataFrame:
    """Return one file's facts as `read_rows` would. The id files beside it give the names, or else the arguments."""
    of_entities = _Names(_file(path.parent, "entity2id"), entities)
    of_relations = _Names(_file(path.parent, "relation2id"), relations)
    keys, lines = _read_facts(path, of_entities, of_relations, missing_ok=False)
    ids = unpack(keys, len(of_entities.names))
    names = (pl.Series(vocabulary.names, dtype=pl.String) for vocabulary in (of_entities, of_relations, of_entities))
    head, relation, tail = (column.gather(i) for column, i in zip(names, ids, strict=True))
    return pl.DataFrame({"line": lines, "head": head, "relation": relation, "tail": tail}).with_columns(problem=None)


def has_class_lists(path: Path) -> bool:
    """Say whether a file opens like `ontology_constrain.txt`: two lines to a class, of its id, a count and ids."""
    lines = [line.split() for line in next(text_blocks(path), (1, ""))[1].split("\n", 20)[:20] if line.strip()]
    lines = lines[1:] if lines and len(lines[0]) == 1 else lines
    are_lists = all(line[0].isdecimal() and line[1:2] == [str(len(line) - 2)] for line in lines)
    return len(lines) > 1 and are_lists and lines[0][0] == lines[1][0]


def read_class_lists(path: Path, entities: Sequence[str]) -> list[tuple[str, str]]:
    """Return each class in such a file with each of its ancestors, named as by `read_named_facts`."""
    vocabulary = _Names(_file(path.parent, "entity2id"), entities)
    lower, upper = np.divmod(_read_links(path, vocabulary), len(vocabulary.names))
    return [(vocabulary.names[a], vocabulary.names[b]) for a, b in zip(lower, upper, strict=True)]


def _file(folder: Path, stem: str) -> Path:
    plain, zipped = folder / f"{stem}.txt", folder / f"{stem}.txt.gz"
    return zipped if zipped.exists() and not plain.exists() else plain


def _read_facts(path: Path, entities: _Names, relations: _Names, missing_ok: bool = True) -> tuple[Ids, Ids]:
    """Return the keys in a file, and their lines."""
    found = [np.empty((2, 0), np.int64)]
    for rows in () if missing_ok and not path.exists() else _counted_lines(path):
        rows = _with_numbers(path, rows)
        _refuse(path, rows.filter(pl.col("numbers").list.len() != 3), "expected three ids: head, tail, relation")
        ids, lines = rows["numbers"].list.to_array(3).to_numpy().reshape(-1, 3), rows["line"].to_numpy()
        head, tail = (entities.places(ids[:, i], path, lines) for i in (0, 1))
        found.append(np.stack([pack(head, relations.places(ids[:, 2], path, lines), tail, len(entities.names)), lines]))
    keys, lines = np.concatenate(found, 1)
    return keys, lines


def _read_types(path: Path, entities: _Names, relations: _Names) -> Ids:
    heads, tails = _read_lists(path, relations, entities, "relation", "heads, then tails")
    size = len(entities.names)
    sides = [side.get(r) for side in (tails, heads) for r in range(len(relations.names))]  # heads answer the inverse
    return distinct(np.concatenate([r * size + (np.arange(size) if s is None else s) for r, s in enumerate(sides)]))


def _read_links(path: Path, entities: _Names) -> Ids:
    above, below = _read_lists(path, entities, entities, "class", "ancestors, then descendants")
    size = len(entities.names)
    links = [*(own * size + ids for own, ids in above.items()), *(ids * size + own for own, ids in below.items())]
    return distinct(np.concatenate([np.empty(0, np.int64), *links]))


def _read_lists(path: Path, owners: _Names, entities: _Names, owner: str, order: str) -> list[dict[int, Ids]]:
    """Read a file in which each relation or class has two lines. Return its first list of entities, and its second."""
    first: dict[int, Ids] = {}
    second: dict[int, Ids] = {}
    rows = _with_numbers(path, pl.concat(_counted_lines(path, lines_each=2)))
    _refuse(path, rows.filter(pl.col("numbers").list.len() < 2), f"expected a {owner}, a count and entity ids")
    for line, numbers in zip(rows["line"], rows["numbers"], strict=True):
        ids, lines = numbers.to_numpy(), np.full(len(numbers), line)
        own = int(owners.places(ids[:1], path, lines)[0])
        if own in second:
            raise InputError(f"{path}, line {line}: a third line for this {owner}. Give {order}.")
        if ids[1] != len(ids) - 2:
            log.warning(
                "%s, line %d: the count is %d, but %d ids follow. Using those.", path, line, ids[1], len(ids) - 2
            )
        (second if own in first else first)[own] = entities.places(ids[2:], path, lines)
    return [first, second]


def _counted_lines(path: Path, lines_each: int = 1) -> Iterator[pl.DataFrame]:
    """Yield blocks of the lines that are not blank, less the count that may open the file."""
    yield pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
    stated, seen = None, 0
    for first, text in text_blocks(path):
        rows = pl.read_lines(text.encode(), name="text", row_index_name="line", row_index_offset=first)
        rows = rows.select(
            pl.col("line").cast(pl.Int64), pl.col("text").str.strip_chars().str.strip_chars("\x1a\ufeff")
        )
        rows = rows.filter(pl.col("text") != "")
        if not seen and stated is None and rows.height and rows["text"].head(1).str.contains(r"^[0-9]{1,18}$")[0]:
            stated, rows = int(rows["text"][0]), rows.slice(1)
        seen += rows.height
        yield rows
    if stated is not None and stated * lines_each != seen:
        log.warning("%s opens with the count %d, but %d lines follow. Using those.", path, stated, seen)


def _with_numbers(path: Path, rows: pl.DataFrame) -> pl.DataFrame:
    fields = pl.col("text").str.extract_all(r"\S+")
    rows = rows.with_columns(numbers=fields.cast(pl.List(pl.Int64), strict=False))
    bad = pl.col("numbers").list.drop_nulls().list.len() != pl.col("numbers").list.len()
    _refuse(path, rows.filter(bad), "expected only whole numbers, separated by spaces or tabs")
    return rows


def _refuse(path: Path, bad: pl.DataFrame, problem: str) -> None:
    if bad.height:
        raise InputError(f"{path}, line {bad['line'][0]}: {problem} ({bad['text'][0][:80]!r}). Correct or remove it.")
