"""Write a graph as train, valid and test files."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from subspan.kg.graph.facts import Facts
from subspan.kg.graph.graph import SPLITS, Graph
from subspan.kg.graph.split import cut, hold_out, hold_out_latest
from subspan.kg.io.ontology import read_ontology
from subspan.kg.io.options import ReadOptions, Tables, Triples, names_in
from subspan.kg.io.read import read_facts
from subspan.kg.io.triples import describe
from subspan.kg.io.write import write_openke, write_tsv
from subspan.runs.settings import PathLike
from subspan.runtime import files
from subspan.runtime.errors import InputError, suggest

log = logging.getLogger(__name__)
FORMATS = ("tsv", "openke")
MAX_BATCHES = 1000


def split(
    data: Tables,
    out: PathLike,
    *,
    batches: int | None = None,
    target: str | Sequence[str] | None = None,
    valid: float | None = None,
    test: float | None = None,
    seed: int = 0,
    format: str = "tsv",
    ontology: Tables | None = None,
    equivalent: Triples | None = None,
    **reading: Unpack[ReadOptions],
) -> list[dict[str, Any]]:
    """Split a graph's facts afresh into train, valid and test, with every name left in training.

    Args:
        data: The facts, in any form that training takes. Their splits are pooled.
        out: A new or empty folder to write.
        batches: Cut the graph into this many successive parts, in the folders 0, 1 and so on.
            With `time`, they are in order of time.
        target: Hold out facts of these relations alone.
        valid: The share to hold out for validation. By default 5%, or up to 10% of a small graph.
        test: The share to hold out for the test, with the same default.
        seed: Decides which facts are held out.
        format: tsv, or openke for OpenKEonSpark's files.
        ontology: A class hierarchy to write with OpenKEonSpark's files.
        equivalent: Pairs of equivalent classes, to write with it.
        **reading: How to read a table, as for `read`.

    Returns:
        For each batch, its `folder` and its counts of `train`, `valid` and `test` facts.

    Example:
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> split(facts, "line", valid=0.1, test=0.2)
        [{'folder': 'line', 'train': 105, 'valid': 15, 'test': 30}]
    """
    path = Path(out)
    shares = valid, test
    _check(path, batches, shares, format, ontology or equivalent)
    graph, _ = read_facts(data, reading)
    if len(graph.facts) < (batches or 1):
        raise InputError(
            f"{describe(data)} holds {len(graph.facts)} fact(s), too few to split. Give more."
        )
    targets = {graph.relations.id(name) for name in names_in("target", target)}
    dates = graph.dates
    parts = []
    trained = graph.train[:0]
    for facts in cut(graph.facts, batches or 1, seed, dates):
        by_time = dates and hold_out_latest(facts, dates, seed, shares, targets, trained)
        parts.append(by_time or hold_out(facts, seed, shares, targets, trained))
        trained += parts[-1][0]
    _require_held(graph, Facts.join(held for part in parts for held in part[1:]), targets, shares)
    if graph.false and format == "openke":
        log.warning("OpenKE's files cannot hold the false facts, so those are left out.")
    if graph.attributes:
        log.warning("Only facts are written. Give training the files that describe the entities.")
    hierarchy = read_ontology(graph, ontology, equivalent)

    places = [""] if batches is None else [str(number) for number in range(batches)]
    try:
        scratch = path.resolve().with_name(f".{path.resolve().name}{files.PARTIAL}")
        shutil.rmtree(scratch, ignore_errors=True)  # as a kill leaves it
        scratch.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    try:  # the folder appears whole or not at all
        whole = scratch / "split"
        folders = {whole / place: part for place, part in zip(places, parts, strict=True)}
        for folder in folders:
            folder.mkdir(parents=True)
        if format == "tsv":
            write_tsv(graph, folders, seed)
        else:
            write_openke(graph, folders, hierarchy)
        if path.exists():
            for entry in whole.iterdir():
                shutil.move(entry, path)
        else:
            whole.rename(path)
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
    given = [share or 0 for share in shares]
    if not (min(given) >= 0 and sum(given) < 1):
        raise InputError(
            "`valid` and `test` are shares of the facts, such as 0.1. "
            "Together they must be under 1."
        )
    if ontology is not None and kind != "openke":
        raise InputError('Only the OpenKE format has an ontology file. Add `format="openke"`.')
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(
            f"{path} exists and is not an empty folder. Remove it, or choose another folder."
        )


def _require_held(
    graph: Graph, held: Facts, targets: set[int], shares: Sequence[float | None]
) -> None:
    """Explain why less was held out than was asked for."""
    missed = targets - set(held.relation.tolist())
    if missed and any(share != 0 for share in shares):
        facts = graph.facts.of_relations(min(missed))
        head, _, tail = facts.ids()
        is_lone = graph.degrees(graph.facts) == 1
        cause = f"too few of its {len(facts)} fact(s) have names that occur elsewhere"
        for end, ids in (("heads", head), ("tails", tail)):
            if is_lone[ids].all():
                cause = (
                    f"each of its {end} occurs in no other fact, so a model could never learn of it"
                )
        raise InputError(
            f"No fact of {graph.relations[min(missed)]!r} can be held out: {cause}. "
            "Add facts about those entities, or choose another `target`."
        )
    eligible = np.isin(graph.facts.relation, list(targets)).sum() if targets else len(graph.facts)
    if len(held) < 0.9 * eligible * sum(filter(None, shares)) or (not held and None in shares):
        message = "Only %s fact(s) could be held out, since every name must stay in training."
        log.warning(message, f"{len(held):,}")
