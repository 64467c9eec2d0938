"""`subspan kg export`, and the nearest entities: a model's vectors, for use elsewhere."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

from subspan.kg.answers.load import Run, TrainedModel, load
from subspan.kg.answers.search import Search
from subspan.kg.vectors import metrics
from subspan.kg.vectors.export import ENTITIES, recipe, tables
from subspan.runs.settings import PathLike
from subspan.runtime import files
from subspan.runtime.errors import InputError, suggest
from subspan.tables import save

FORMATS = ("parquet", "tsv", "npz", "json")
_NUMBERS_PER_BLOCK = 2**22
_MOST_NPZ_CHARACTERS = 2**29


def export(run: Run, out: PathLike, *, format: str | None = None) -> dict[str, Any]:
    """Write a model's names and vectors, and return the recipe that turns them into scores.

    `format` is parquet, tsv, npz or json, by default the suffix of `out`. The last two hold everything in one
    file. Otherwise `out` holds the entities, and the other tables and the recipe are written beside it.
    """
    path = Path(out)
    kind = save.format_of(path, FORMATS) if format is None else format.lower()
    if kind not in FORMATS:
        raise InputError(f"Unknown format {format!r}. {suggest(kind, FORMATS)}")
    if path.is_dir() or str(out).endswith(("/", os.sep)):
        path /= f"vectors.{kind}"
    if path.suffix.lower()[1:] in {*FORMATS, *save.FORMATS} - {kind}:
        raise InputError(f"{path} is named for another format than {kind}. End it with .{kind}.")
    trained = load(run)
    arrays = tables(trained.model)
    described = recipe(trained.model)
    paths = dict.fromkeys((*arrays, "recipe"), path)
    if kind in ("parquet", "tsv"):
        stem = path.stem if path.suffix.lower() == f".{kind}" else path.name
        paths = {name: path.with_name(f"{stem}.{name}.{kind}") for name in arrays}
        paths |= {ENTITIES: path, "recipe": path.with_name(f"{stem}.recipe.json")}
    for target in set(paths.values()):
        save.make_way(target, trained.folder.files())
    described["files"] = {name: target.name for name, target in paths.items()}

    names = {"entities": trained.graph.entities, "relations": trained.graph.relations}
    if kind == "npz":
        if max(len(own) * max(map(len, own)) for own in names.values()) > _MOST_NPZ_CHARACTERS:
            raise InputError(
                "NPZ pads all names to the longest, and these would take over 2 GB. Choose Parquet."
            )
        with files.replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, recipe=json.dumps(described), **names, **arrays)
    elif kind == "json":
        _write_json(path, {"recipe": described, **names}, arrays)
    else:
        for name, array in arrays.items():
            table = pl.DataFrame(
                {
                    "name": names["entities" if name.startswith("ent") else "relations"],
                    "vector": array,
                }
            )
            save.save_table(table if kind == "parquet" else _spread(table), paths[name], kind)
        files.write_json(paths["recipe"], described)
    return described


def _spread(table: pl.DataFrame) -> pl.DataFrame:
    """Give each number of the vectors its own column."""
    numbers = table["vector"].to_numpy()
    return pl.DataFrame(
        numbers, [f"v{i}" for i in range(numbers.shape[1])], orient="row"
    ).insert_column(0, table["name"])


def _write_json(path: Path, plain: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write a row at a time, since all numbers as Python objects would take many times their memory."""
    with files.replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(json.dumps(plain)[:-1])
        for name, array in arrays.items():
            file.write(f',\n"{name}": [')
            for start in range(0, len(array), step := max(1, _NUMBERS_PER_BLOCK // array.shape[1])):
                rows = (
                    pl.Series(array[start : start + step]).cast(pl.List(pl.String)).list.join(",")
                )
                file.write(",\n" * bool(start) + "[" + "],\n[".join(rows) + "]")
            file.write("]")
        file.write("}\n")


def nearest(run: Run, entity: str, *, top: int = 10) -> pl.DataFrame:
    """Return the `top` other entities whose vectors are nearest to that of `entity`, as name and similarity.

    Similarity is the cosine for DistMult and ComplEx, and otherwise minus the model's distance. 0 lists all.
    """
    search = Search(top)
    trained = load(run)
    own = trained.entities.id(entity)
    others = np.delete(trained.ranker.everyone, own)
    similarity = np.delete(_similarities(trained, own).numpy(), own)
    best = search.best(similarity)
    return pl.DataFrame(
        {"name": trained.entities.names(others[best]), "similarity": similarity[best]}
    )


def _similarities(trained: TrainedModel, entity: int) -> Tensor:
    model = trained.model
    vectors = model.entities[:, : model.settings.dim * (1 + model.is_complex)]

    def points(rows: Tensor) -> Tensor:
        by_angle = model.metric is metrics.dot or model.settings.normalize
        return (
            functional.normalize(rows.cpu().double(), dim=-1) if by_angle else rows.cpu().double()
        )

    blocks = vectors.split(max(1, _NUMBERS_PER_BLOCK // vectors.shape[1]))
    return torch.cat(
        [model.metric(points(vectors[entity, None]), points(block))[0] for block in blocks]
    )
