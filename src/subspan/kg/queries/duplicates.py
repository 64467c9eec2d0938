"""List the pairs of names that are probably one entity."""

import logging
from collections.abc import Sequence
from typing import Unpack

import numpy as np
import polars as pl

from subspan.kg.graph.facts import Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.io.answers import Answers
from subspan.kg.io.options import ReadOptions, Tables
from subspan.kg.io.read import read_facts
from subspan.kg.matching.finder import UNDECIDED, DecidedPairs, Finder
from subspan.kg.run import run_in
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_MOST_SOURCES = 63  # each takes a bit


def duplicates(
    data: Tables,
    *,
    top: int = 0,
    min_probability: float = 0.5,
    one_to_one: bool = False,
    threads: int | None = None,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Return the pairs of names that are probably one entity, with probabilities and reasons.

    It compares names, labels, text, numbers and facts, and needs no examples. A group of n names is
    listed as n − 1 pairs. To merge them, give the list as `same` wherever a graph is read.

    Args:
        data: The facts, as for training, or a run's folder. A run's decisions on pairs correct the
            list, and those pairs are left out. In Python, also a model.
        top: How many pairs to list. 0 lists all.
        min_probability: List only pairs that are at least this likely. None is below 0.018.
        one_to_one: Each file or table is a source with no duplicates of its own.
        threads, on_progress, **reading: As for `train`.

    Returns:
        A table of `head`, `relation`, `tail`, `probability` and `reason`, the likeliest first. The
        relation is always `same_as`.

    Example:
        >>> from subspan import kg
        >>> facts = [("Ada Lovelace", "born_in", "London"), ("ada_lovelace", "wrote", "Notes")]
        >>> facts += [("ada_lovelace", "born_in", "London"), ("Alan Turing", "born_in", "London")]
        >>> pairs = kg.duplicates(facts)
        >>> pairs.select("head", "tail", "reason").rows()
        [('Ada Lovelace', 'ada_lovelace', 'same name; same born_in')]
        >>> kg.read(facts, same=pairs).height
        3
    """
    if top < 0:
        raise InputError(f"`top` is {top:,}. Give a number of pairs, or 0 for all.")
    if not 0 <= min_probability <= 1:
        raise InputError(f"The least probability is {min_probability}. Give one from 0 to 1.")
    if run := run_in(data, {**reading, "one_to_one": one_to_one}):
        finder = run.finder
        decided = DecidedPairs.of(run.decisions.standing(), run.graph)
    else:
        graph, report = read_facts(data, reading, one_to_one=one_to_one)
        if not graph.facts:
            raise InputError("The data holds no facts. Give rows of head, relation and tail.")
        finder = Finder(graph, _source_bits(graph, report.sources) if one_to_one else None)
        decided = UNDECIDED
    with machine.using_threads(threads):
        table = finder.listed(decided, top, min_probability, on_progress)
    if not finder.has_names:
        log.warning("All names are ids, which cannot be compared. Give `labels` or `text`.")
    if count := len(decided.keys):
        log.info("%s decided pair(s) are left out. `kg decide` lists them.", f"{count:,}")
    return Answers(table)


def _source_bits(graph: Graph, sources: Sequence[pl.Series]) -> Ids:
    if not 2 <= len(sources) <= _MOST_SOURCES:
        raise InputError(
            f"`one_to_one=True` needs a file for each source, from 2 to {_MOST_SOURCES} of them. "
            f"The data has {max(len(sources), 1):,}."
        )
    bits = np.zeros(len(graph.entities), np.int64)
    for number, names in enumerate(sources):
        bits[graph.entities.ids(names)] |= 1 << number
    return bits
