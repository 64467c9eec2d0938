"""The audit. A model believes what it trained on, so each fact is judged by one that did not."""

import logging
from collections.abc import Mapping
from typing import Any

import polars as pl

from subspan.kg.audit.findings import FINDINGS, STORED, findings_of, ranked
from subspan.kg.io.answers import Answers
from subspan.kg.io.triples import Triples
from subspan.kg.queries.probability import check_base_rate, read_negatives
from subspan.kg.queries.reasons import MAX_REASONS
from subspan.kg.queries.search import Search
from subspan.kg.run import RunLike, open_run
from subspan.runs.settings import merge
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, labelled

log = logging.getLogger(__name__)
MAX_FOLDS = 20


def audit(
    run: RunLike,
    *,
    top: int = 100,
    folds: int = 5,
    negatives: Triples | None = None,
    base_rate: float | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | None = None,
    device: str | None = None,
    on_progress: OnProgress | None = None,
) -> pl.DataFrame:
    """Return the facts of the graph that are likeliest to be wrong, the least probable first.

    The facts are divided into folds, and each fold is scored by a model trained without it.
    Those models stay in the run's folder, so a second audit trains nothing. The list is kept
    there too, for the page of `serve`. Decided facts are left out.

    Args:
        run: The run's folder. In Python, also a model.
        top: How many facts to list. 0 lists all.
        folds: How many models to train, from 2 to 20.
        negatives: False facts that show what the graph's errors are like. By default an error is
            taken to be a true fact with one end replaced.
        base_rate: The share of the graph's facts that you expect to be true. By default it is
            estimated.
        settings: Changes to the run's settings, for the folds' models.
        threads, device, on_progress: As for `train`.

    Returns:
        A table of `head`, `relation`, `tail`, `score`, `probability`, `known` and `checked`, which
        is false for a fact with a name that is in no other. `replacement_head`, `replacement_tail`
        and `replacement_probability` give the fact that was probably meant, if there is one. The
        `reason` says what speaks against the fact.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> _ = kg.train([*facts, ("n3", "plus1", "n40")], "runs/typo", epochs=30)
        >>> ("n3", "plus1", "n40") in kg.audit("runs/typo", top=10)[:, :3].rows()
        True
    """
    check_base_rate(base_rate)
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"folds is {folds}. Give a number from 2 to {MAX_FOLDS}.")
    Search(top)
    trained = open_run(run)
    from subspan.kg.audit.folds import split_into_folds, trained_without  # it needs torch

    false = read_negatives(trained.graph, negatives)
    given = merge(settings, {"train": {"threads": threads, "device": device}})
    parts = split_into_folds(trained.graph, folds)
    decided = trained.decisions.standing()[:, :3]
    findings = []
    unchecked = 0
    with machine.using_threads(threads):
        for number, facts in enumerate(parts, 1):
            progress = labelled(on_progress, f"Fold {number} of {folds}")
            predictor = trained_without(trained, facts, given, progress)
            search = Search(top and max(top, STORED) + len(decided), on_progress=progress)
            findings.append(findings_of(predictor, facts, false, search))
            unchecked += int((~predictor.graph.is_seen(facts)).sum())
    table, base_rate = ranked(findings, base_rate)
    log.info(
        "Probabilities assume that %.4g%% of the graph's facts are true (`base_rate`), "
        "and the rest like %s (`negatives`).",
        100 * base_rate,
        "typed corruptions" if negatives is None else "the given negatives",
    )
    if unchecked:
        message = "%s fact(s) have a name too rare to check, and get the median probability."
        log.info(message, f"{unchecked:,}")
    trained.store(
        FINDINGS, table.head(max(min(top, MAX_REASONS), STORED) + len(decided)).to_dicts()
    )
    table = table.join(decided, on=decided.columns, how="anti", maintain_order="left")
    return Answers(table.slice(0, min(top, 2**31) or None))
