"""The audit. Each fact is judged by the others, and never by itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from subspan.kg.audit import findings
from subspan.kg.audit.counted import judge
from subspan.kg.audit.numbers import judge_numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.io.answers import Answers
from subspan.kg.io.decided import is_decided
from subspan.kg.io.numbers import relations_named
from subspan.kg.io.options import ReadOptions, Tables, Triples, names_in
from subspan.kg.io.read import read_graph
from subspan.kg.queries.probability import check_base_rate, read_negatives
from subspan.kg.queries.reasons import MAX_REASONS
from subspan.kg.queries.search import Search
from subspan.kg.run import FINDINGS, Run, run_in
from subspan.runs.settings import merge
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

MAX_FOLDS = 20
_FOLDS = 5
_STORED = 1000  # findings at least, for the review page
_DOUBTFUL = 0.8
_WORTH_A_LOOK = 0.95
_FEWEST_FACTS = 20


def audit(
    data: Tables,
    *,
    top: int | None = None,
    relation: str | Sequence[str] | None = None,
    max_probability: float | None = None,
    preset: Literal["fast", "best"] = "fast",
    folds: int | None = None,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Return the facts and numbers that are likeliest to be wrong, the least probable first.

    Each is compared with what all the others lead one to expect, which needs no training. A run
    keeps the list for the page of `serve`, and its decided facts are left out.

    Args:
        data: The facts, as for training, or a run's folder. In Python, also a model.
        top: How many findings to list. 0 lists all. By default it is all that are probably wrong,
            or up to 100 doubtful ones if that is more.
        relation: List only findings in this relation or column, or in these.
        max_probability: List only facts that are at most this likely to be true. By default
            0.8, or 0.95 if you give `top`.
        preset: best also trains a model without each of several folds of the facts, and lets it
            judge that fold. That takes many times as long.
        folds: How many such models to train, from 2 to 20. It implies the preset best, which has 5.
        negatives: False facts that show what the graph's errors are like. By default the audit
            plants errors of several kinds in a copy, and learns from those.
        base_rate: The share of the graph's facts that you expect to be true. By default it is
            estimated.
        settings: Changes to the run's settings, for the folds' models.
        threads, device, on_progress, **reading: As for `train`.

    Returns:
        A table of `head`, `relation`, `tail`, `probability`, its logit as `score`, `known`, and
        `checked`, which is false if the head is in no other fact. `replacement_head`,
        `replacement_tail` and `replacement_probability` give what was probably meant, if the
        evidence names it. The `reason` says what speaks against the fact.

    Example:
        >>> from subspan import kg
        >>> shops = [{"id": n, "zip": n % 20, "city": f"Town {n % 20 // 2}"} for n in range(200)]
        >>> shops[7]["city"] = "Twon 3"
        >>> found = kg.audit(shops, subject="id")
        >>> found.select("head", "relation", "tail", "replacement_tail").row(0)
        ('7', 'city', 'Twon 3', 'Town 3')
    """
    check_base_rate(base_rate)
    Search(top or 0)
    if max_probability is None:
        max_probability = {None: _DOUBTFUL, 0: 1.0}.get(top, _WORTH_A_LOOK)
    if not 0 <= max_probability <= 1:
        raise InputError(f"`max_probability` is {max_probability}. Give one from 0 to 1.")
    if preset not in ("fast", "best"):
        raise InputError(f"The audit has no preset {preset!r}. Give fast or best.")
    if folds is not None and not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"folds is {folds}. Give a number from 2 to {MAX_FOLDS}.")
    run = None if isinstance(data, Graph) else run_in(data, reading)
    graph = (run.graph if run else read_graph(data, reading)).in_memory()
    if len(graph.facts) < _FEWEST_FACTS:
        raise InputError(f"{len(graph.facts)} fact(s) are too few to check each other. Give more.")
    wanted = relations_named(graph, names_in("relation", relation))
    false = read_negatives(graph, negatives)

    with machine.using_threads(threads):
        verdicts = judge(graph, false, base_rate, on_progress)
        if preset == "best" or folds or settings:
            from subspan.kg.audit.folds import judged_again  # it needs torch

            given = merge(settings, {"train": {"threads": threads, "device": device}})
            options = folds or _FOLDS, given, false, base_rate, on_progress
            verdicts = judged_again(verdicts, run or graph, *options)
    with np.errstate(divide="ignore"):
        least = float(np.log(max_probability) - np.log1p(-max_probability))
    rows = np.argsort(verdicts.logits, kind="stable")
    rows = rows[verdicts.logits[rows] <= least]
    numbers = judge_numbers(graph, least)
    if top is None:
        top = max(100, int(np.sum(verdicts.logits < 0) + np.sum(numbers["logit"].to_numpy() < 0)))

    def listed(relations: set[str], count: int) -> pl.DataFrame:
        ids = [number for number, name in enumerate(graph.relations) if name in relations]
        some = rows[np.isin(graph.facts.relation[rows], ids)] if relations else rows
        others = numbers.filter(pl.col("relation").is_in(relations) | (not relations))
        parts = findings.of_facts(graph, verdicts, some[: count or None], on_progress)
        return findings.merged(parts, findings.of_numbers(graph, others))[: count or None]

    if not run:
        return Answers(listed(wanted, top))
    return Answers(_undecided(run, listed, wanted, top))


def _undecided(
    run: Run, listed: Callable[[set[str], int], pl.DataFrame], wanted: set[str], top: int
) -> pl.DataFrame:
    """Keep the findings of all relations in the run, and return those that were asked for."""
    decisions = run.decisions.standing()
    count = top and max(top, _STORED) + decisions.height
    table = listed(set(), count)
    stored = findings.decidable(run.graph, table[: MAX_REASONS + decisions.height])
    run.store(FINDINGS, stored.to_dicts())
    table = listed(wanted, count) if wanted else table
    return table.filter(~is_decided(decisions, run.graph, table))[: top or None]
