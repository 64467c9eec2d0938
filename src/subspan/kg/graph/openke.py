"""OpenKE folders: names with ids, and facts as `head tail relation` ids."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from subspan.errors import InputError
from subspan.kg.graph.graph import SPLITS, Graph, Ids, distinct, is_among, pack, require_fit
from subspan.text import text_blocks

log = logging.getLogger(__name__)


class _Names:
    """The names of an id file, in order of id. Gaps between ids are closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        parts = pl.col("text").str.extract_groups(r"^(?<name>.*?)\s+(?<id>\d{1,18})$")
        rows = pl.concat(_counted_lines(path)).with_columns(parts=parts).unnest("parts")
        _refuse(path, rows.filter(pl.col("id").is_null()), "expected a name, a tab and a whole number")
        rows = rows.with_columns(pl.col("id").cast(pl.Int64)).unique(["name", "id"], keep="first", maintain_order=True)
        for column in ("name", "id"):
            _refuse(path, rows.filter(~pl.col(column).is_first_distinct()), f"an earlier line has this {column} too")
        rows = rows.sort("id")
        self.names: list[str] = rows["name"].to_list()
        self._ids: Ids = rows["id"].to_numpy()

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
    splits = [_read_facts(_file(folder, f"{split}2id"), entities, relations) for split in SPLITS]
    types = _file(folder, "type_constrain")
    train, valid, test = map(distinct, splits)
    allowed = _read_types(types, entities, relations) if types.exists() else None
    return Graph(entities.names, relations.names, train, valid, test, allowed), sum(map(len, splits))


def _file(folder: Path, stem: str) -> Path:
    plain, zipped = folder / f"{stem}.txt", folder / f"{stem}.txt.gz"
    return zipped if zipped.exists() and not plain.exists() else plain


def _read_facts(path: Path, entities: _Names, relations: _Names) -> Ids:
    keys = [np.empty(0, np.int64)]
    for rows in _counted_lines(path) if path.exists() else ():
        rows = _with_numbers(path, rows)
        _refuse(path, rows.filter(pl.col("numbers").list.len() != 3), "expected three ids: head, tail, relation")
        ids, lines = rows["numbers"].list.to_array(3).to_numpy().reshape(-1, 3), rows["line"].to_numpy()
        head, tail = (entities.places(ids[:, i], path, lines) for i in (0, 1))
        keys.append(pack(head, relations.places(ids[:, 2], path, lines), tail, len(entities.names)))
    return np.concatenate(keys)


def _read_types(path: Path, entities: _Names, relations: _Names) -> Ids:
    size, count = len(entities.names), len(relations.names)
    allowed: dict[int, Ids] = {}
    rows = _with_numbers(path, pl.concat(_counted_lines(path, lines_each=2)))
    _refuse(path, rows.filter(pl.col("numbers").list.len() < 2), "expected a relation, a count and entity ids")
    for line, numbers in zip(rows["line"], rows["numbers"], strict=True):
        ids, lines = numbers.to_numpy(), np.full(len(numbers), line)
        relation = int(relations.places(ids[:1], path, lines)[0])
        if relation in allowed:
            raise InputError(f"{path}, line {line}: a third line for this relation. Give heads, then tails.")
        if ids[1] != len(ids) - 2:
            log.warning(
                "%s, line %d: the count is %d, but %d ids follow. Using those.", path, line, ids[1], len(ids) - 2
            )
        # Heads come first, and they are the inverse's answers.
        allowed[relation if relation + count in allowed else relation + count] = entities.places(ids[2:], path, lines)
    unconstrained = np.arange(size)
    return distinct(np.concatenate([r * size + allowed.get(r, unconstrained) for r in range(2 * count)]))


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
