"""`subspan kg inspect` and `subspan kg split`: what is done with a graph before training."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from subspan.kg.evaluation.metrics import categories
from subspan.kg.graph import write
from subspan.kg.graph.graph import SPLITS, Graph, Ids, is_among
from subspan.kg.graph.names import Vocabulary
from subspan.kg.graph.ontology import read_ontology
from subspan.kg.graph.read import read_facts
from subspan.kg.graph.split import cut, hold_out
from subspan.kg.graph.triples import ReadOptions, Triples, describe
from subspan.kg.vectors import memory
from subspan.kg.vectors.presets import recipe
from subspan.kg.vectors.settings import GraphRunSettings
from subspan.runs.settings import PathLike
from subspan.runtime.errors import InputError, suggest

log = logging.getLogger(__name__)
FORMATS = ("tsv", "openke")
MAX_BATCHES = 1000


def read(data: Triples, **reading: Unpack[ReadOptions]) -> pl.DataFrame:
    """Return the distinct facts of all splits as they are read, sorted, as head, relation and tail."""
    graph, _ = read_facts(data, reading)
    return write.as_table(graph, graph.facts).sort(pl.all())


def inspect(data: Triples, **reading: Unpack[ReadOptions]) -> dict[str, Any]:
    """Describe a graph, and return what `--json` prints. docs/reading.md explains the keys."""
    graph, tally = read_facts(data, reading)
    category = categories(graph)
    counts = np.bincount(graph.relations_of(graph.facts), minlength=len(graph.relations))
    settings = GraphRunSettings.parse(recipe("fast", "transe", graph)) if len(graph.train) else None
    return {
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "triples": len(graph.facts),
        "duplicates": tally.rows - len(graph.facts),
        "skipped": tally.literals + tally.bad_rows,
        "left_out": {
            "literals": tally.literals,
            "bad_rows": tally.bad_rows,
            "titles": tally.titles,
        },
        "splits": {split: len(getattr(graph, split)) for split in SPLITS},
        "leakage": {
            split: _leakage(graph, split)
            for split in ("valid", "test")
            if len(getattr(graph, split))
        },
        "categories": dict(sorted(Counter(category).items())),
        "by_relation": {
            graph.relations[r]: {"triples": int(counts[r]), "category": category[r]}
            for r in np.argsort(-counts, kind="stable")
        },
        "memory_bytes": sum(memory.estimate(graph, settings).values()) if settings else 0,
    }


def _leakage(graph: Graph, split: str) -> dict[str, int]:
    keys = getattr(graph, split)
    pairs = len(graph.entities) ** 2
    found = {
        "in_train": is_among(keys, graph.train),
        "in_valid": is_among(keys, graph.valid) & (split == "test"),
        "reversed_in_train": is_among(graph.inverses(keys) % pairs, np.sort(graph.train % pairs)),
        "unseen": ~graph.is_seen(keys),
    }
    return {name: int(flags.sum()) for name, flags in found.items()}


def split(
    data: Triples,
    out: PathLike,
    *,
    batches: int | None = None,
    target: str | Sequence[str] | None = None,
    valid: float | None = None,
    test: float | None = None,
    seed: int = 0,
    format: str = "tsv",
    ontology: Triples | None = None,
    equivalent: Triples | None = None,
    **reading: Unpack[ReadOptions],
) -> list[dict[str, Any]]:
    """Split a graph's facts afresh into the new folder `out`, and return each batch's `folder` and counts.

    `valid` and `test` are the shares to hold out, of the `target` relations if there are any. With `batches`,
    that many successive parts go into the folders 0, 1 and so on. `format` is tsv or openke.
    """
    path = Path(out)
    _check(path, batches, (valid, test), format, ontology or equivalent)
    graph, _ = read_facts(data, reading)
    if len(graph.facts) < (batches or 1):
        raise InputError(
            f"{describe(data)} holds {len(graph.facts)} fact(s), too few to split. Give more."
        )
    names = [target] if isinstance(target, str) else target or ()
    targets = {Vocabulary("relation", graph.relations).id(name) for name in names}
    parts = []
    trained = graph.train[:0]
    for keys in cut(graph.facts, batches or 1, seed):
        parts.append(hold_out(graph, keys, seed, (valid, test), targets, trained))
        trained = np.concatenate([trained, parts[-1][0]])
    _require_held(
        graph, np.concatenate([keys for part in parts for keys in part[1:]]), targets, (valid, test)
    )
    hierarchy = read_ontology(graph, ontology, equivalent)

    places = [""] if batches is None else [str(number) for number in range(batches)]
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.resolve().parent))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    try:  # the folder appears whole or not at all
        folders = {
            scratch / "split" / place: part for place, part in zip(places, parts, strict=True)
        }
        for folder in folders:
            folder.mkdir(parents=True)
        write.write_tsv(graph, folders) if format == "tsv" else write.write_openke(
            graph, folders, hierarchy
        )
        if path.exists():
            for entry in (scratch / "split").iterdir():
                shutil.move(entry, path)
        else:
            (scratch / "split").rename(path)
    finally:
        shutil.rmtree(scratch)
    return [
        {"folder": str(path / place), **dict(zip(SPLITS, map(len, part), strict=True))}
        for place, part in zip(places, parts, strict=True)
    ]


def _check(
    path: Path, batches: int | None, shares: Sequence[float | None], kind: str, ontology: Triples
) -> None:
    if kind not in FORMATS:
        raise InputError(f"Unknown format {kind!r}. {suggest(kind, FORMATS)}")
    if batches is not None and not 1 <= batches <= MAX_BATCHES:
        raise InputError(f"batches is {batches}. Give a number from 1 to {MAX_BATCHES:,}.")
    if not (all((share or 0) >= 0 for share in shares) and sum(share or 0 for share in shares) < 1):
        raise InputError(
            "--valid and --test are shares of the facts, such as 0.1. Together they must be under 1."
        )
    if ontology is not None and kind != "openke":
        raise InputError("Only OpenKE's folders have an ontology file. Add --format openke.")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(
            f"{path} exists and is not an empty folder. Remove it, or choose another --out."
        )


def _require_held(
    graph: Graph, held: Ids, targets: set[int], shares: Sequence[float | None]
) -> None:
    """Explain why less was held out than was asked for."""
    size = len(graph.entities)
    relations = graph.relations_of(graph.facts)
    for relation in (
        sorted(targets - set(graph.relations_of(held).tolist()))
        if any(s != 0 for s in shares)
        else ()
    ):
        is_lone = np.bincount(graph.known % size, minlength=size) == 1
        keys = graph.facts[relations == relation]
        ends = [
            end
            for end, ids in (("tails", keys % size), ("heads", keys // size % size))
            if is_lone[ids].all()
        ]
        cause = f"each of its {ends[0]} occurs in no other fact, so a model could never learn of it"
        cause = (
            cause if ends else f"too few of its {len(keys)} fact(s) have names that occur elsewhere"
        )
        raise InputError(
            f"No fact of {graph.relations[relation]!r} can be held out: {cause}. "
            "Add facts about those entities, or choose another --target."
        )
    wanted = sum(share or 0 for share in shares) * (
        np.isin(relations, list(targets)).sum() if targets else len(relations)
    )
    if len(held) < 0.9 * wanted or (not len(held) and None in shares):
        log.warning(
            "Only %s fact(s) could be held out, since every name must stay in training.",
            f"{len(held):,}",
        )
