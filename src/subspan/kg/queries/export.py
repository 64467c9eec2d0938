"""A model's embeddings for use elsewhere: as files, and as nearest neighbours."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from subspan.compiled.rows import Floats
from subspan.kg.graph.names import Names
from subspan.kg.queries.explain import rule_table
from subspan.kg.queries.search import Search
from subspan.kg.run import RunLike, open_run
from subspan.runs import arrays, outputs
from subspan.runs.settings import PathLike
from subspan.runtime import files
from subspan.runtime.errors import InputError, suggest
from subspan.tables import save

FORMATS = ("parquet", "tsv", "npz", "json")
_RECIPE = re.compile(rb'\{("recipe": \{|\s+)"model": "\w+",\s+"(width": \d+,\s+"metric|files)"')
_NUMBERS_PER_BLOCK = 2**22
_MOST_NPZ_CHARACTERS = 2**29


def export(
    run: RunLike, out: PathLike, *, format: str | None = None, force: bool = False
) -> dict[str, Any]:
    """Write a model's names and vectors, for a vector index or for other code.

    A blend gives the vectors of its ComplEx, and its rules as one more table.

    Args:
        run: The run's folder. In Python, also a model.
        out: The file to write. In npz and json it holds everything. In parquet and tsv it holds
            the entities, and the other tables and the recipe are written beside it.
        format: parquet, tsv, npz or json. By default the suffix of `out`.
        force: Replace files that are not an earlier export.

    Returns:
        The recipe: the `metric`, NumPy expressions for an entity's `point`, a `query` and their
        `score`, and the `files` that were written.

    Example:
        >>> from subspan import kg
        >>> _ = kg.train([("a", "r", "b"), ("b", "r", "c")], "runs/tiny", epochs=1)
        >>> recipe = kg.export("runs/tiny", "vectors.npz")
        >>> recipe["query"], recipe["metric"]
        ('point(h) + rel_embeddings[r]', 'l1')
    """
    path = Path(out)
    kind = save.format_of(path, FORMATS) if format is None else format.lower()
    if kind not in FORMATS:
        raise InputError(f"Unknown format {format!r}. {suggest(kind, FORMATS)}")
    if path.is_dir() or str(out).endswith(("/", os.sep)):
        path /= f"vectors.{kind}"
    if path.suffix.lower()[1:] in {*FORMATS, *save.FORMATS} - {kind}:
        raise InputError(f"{path} is named for another format than {kind}. End it with .{kind}.")
    trained = open_run(run)
    tables, recipe = trained.predictor.export()
    rules = rule_table(trained, np.arange(len(trained.graph.relations)))
    contents = [*tables] if rules is None else [*tables, "rules"]
    paths = dict.fromkeys((*contents, "recipe"), path)
    if kind in ("parquet", "tsv"):
        stem = path.stem if path.suffix.lower() == f".{kind}" else path.name
        _, *others = contents
        paths |= {name: path.with_name(f"{stem}.{name}.{kind}") for name in others}
        paths["recipe"] = path.with_name(f"{stem}.recipe.json")
    for target in set(paths.values()):
        outputs.make_way(target, _is_export, trained.folder.files(), force)
    recipe["files"] = {name: target.name for name, target in paths.items()}

    entities = trained.graph.entities
    if len(entities.unused):
        used = entities.used
        tables |= {name: rows[used] for name, rows in tables.items() if name.startswith("ent")}
        entities = Names(entities.kind, entities.of(used))
    names = {"entities": entities, "relations": trained.graph.relations}
    if kind == "npz":
        lists = {} if rules is None else {f"rules_{c.name}": c.to_list() for c in rules}
        _write_npz(path, recipe, names, tables | lists)
    elif kind == "json":
        records = {} if rules is None else {"rules": rules.to_dicts()}
        _write_json(path, recipe, names, records, tables)
    else:
        if rules is not None:
            save.save_table(rules, paths["rules"], kind)
        for name, rows in tables.items():
            labels = names["entities" if name.startswith("ent") else "relations"]
            save.save_blocks(_blocks(labels, rows, kind), paths[name], kind)
        files.write_json(paths["recipe"], recipe)
    return recipe


def _blocks(names: Names, table: Floats, kind: str) -> Iterator[pl.DataFrame]:
    remaining = iter(names)
    columns = [f"v{i}" for i in range(table.shape[1])]
    for rows in _in_blocks(table):
        numbers = {"vector": rows} if kind == "parquet" else dict(zip(columns, rows.T, strict=True))
        labels = pl.Series(list(itertools.islice(remaining, len(rows))), dtype=pl.String)
        yield pl.DataFrame({"name": labels, **numbers})


def _in_blocks(table: Floats) -> Iterator[Floats]:
    return map(np.array, arrays.blocks(table, max(1, _NUMBERS_PER_BLOCK // table.shape[1])))


def _is_export(path: Path) -> bool:
    opening = outputs.opening_of(path)
    if opening.startswith(b"PK"):
        return opening[30:].startswith(b"recipe.npy")
    if opening.startswith(b"{"):  # everything, or the recipe alone
        return _RECIPE.match(opening) is not None
    columns = outputs.columns_of(path)
    spread = ["name", *(f"v{i}" for i in range(max(len(columns) - 1, 1)))]
    return columns in (["name", "vector"], spread, ["relation", "rule", "confidence", "support"])


def _write_npz(
    path: Path, recipe: dict[str, Any], names: dict[str, Any], tables: dict[str, Any]
) -> None:
    if max(len(some) * max(map(len, some)) for some in names.values()) > _MOST_NPZ_CHARACTERS:
        raise InputError(
            "NPZ pads all names to the longest, and these would take over 2 GB. Choose Parquet."
        )
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        lists = {kind: list(some) for kind, some in names.items()}
        np.savez(file, allow_pickle=False, recipe=json.dumps(recipe), **lists, **tables)


def _write_json(
    path: Path,
    recipe: dict[str, Any],
    names: dict[str, Names],
    records: dict[str, Any],
    tables: dict[str, Floats],
) -> None:
    """Write in blocks, since all numbers as Python objects would take many times their memory."""
    with files.replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(json.dumps({"recipe": recipe})[:-1])
        for kind, some in names.items():
            file.write(f', "{kind}": ')
            file.writelines(text.tobytes().decode() for text in arrays.blocks(some.to_array()))
        for kind, rows in records.items():
            file.write(f', "{kind}": {json.dumps(rows)}')
        for name, table in tables.items():
            file.write(f',\n"{name}": [')
            for number, block in enumerate(_in_blocks(table)):
                cells = pl.Series(block).cast(pl.List(pl.String))
                file.write(",\n[" if number else "[")
                file.write("],\n[".join(cells.list.join(",")) + "]")
            file.write("]")
        file.write("}\n")


def nearest(run: RunLike, entity: str, *, top: int = 10) -> pl.DataFrame:
    """Return the other entities whose vectors are most like one entity's.

    Args:
        run: The run's folder. In Python, also a model.
        entity: The entity's name.
        top: How many to list. 0 lists all.

    Returns:
        A table of `name` and `similarity`, the most similar first. That is the cosine for DistMult
        and ComplEx, and otherwise minus the model's distance. With labels, `label` follows.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train(facts, "runs/line", epochs=30)
        >>> sorted(kg.nearest("runs/line", "n20", top=2)["name"])
        ['n19', 'n21']
    """
    search = Search(top)
    predictor = open_run(run).predictor
    names = predictor.graph.entities
    asked = names.id(entity)
    others = np.delete(predictor.everyone, np.append(names.unused, asked))
    similarity = predictor.similarities(asked, others)
    best = search.best(similarity)
    table = pl.DataFrame({"name": names.of(others[best]), "similarity": similarity[best]})
    return table.with_columns(label=names.labels_of(others[best])) if names.labels else table
