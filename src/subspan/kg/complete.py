"""`subspan kg complete`."""

import logging
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Unpack

import polars as pl

from subspan.kg.families.plan import check, user_settings
from subspan.kg.graph.facts import Ids
from subspan.kg.io.options import ReadOptions, Triples
from subspan.kg.io.read import read_graph
from subspan.kg.queries.suggest import relation_ids, suggest, validate_options
from subspan.kg.queries.top_facts import trust
from subspan.kg.run import TrainedModel, load
from subspan.kg.train import train
from subspan.runs.settings import PathLike
from subspan.runtime import machine
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress, labelled

log = logging.getLogger(__name__)
_FEWEST_HIDDEN = 20


def complete(
    data: Triples,
    *,
    run: PathLike | None = None,
    top: int = 100,
    relation: str | Sequence[str] | None = None,
    preset: str | None = None,
    text_model: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Return the likeliest missing facts of a graph, each with a probability and a reason.

    This reads the facts, trains a blend, and calls `suggest`. It also makes such a list with the
    test facts hidden, and logs how many of them it finds, which says how far to trust the real one.

    Args:
        data: The facts, in any form that `train` takes.
        run: A folder in which to keep the model, for other questions or to resume. By default the
            model is not kept.
        top: How many facts to list.
        relation: List only facts of this relation, or of these.
        preset: `fast` (the default) or `best`.
        text_model, settings, seed, threads, force, on_progress, **reading: As for `train`.

    Returns:
        A table of `head`, `relation`, `tail`, `probability` and `reason`, the likeliest first.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", "knows", f"n{i * k % 101}") for i in range(1, 101) for k in (2, 3)]
        >>> facts += [(tail, "knows", head) for head, _, tail in facts[1:]]
        >>> kg.complete(facts, top=1).row(0)[:3]
        ('n2', 'knows', 'n1')
    """
    # Mistakes show before a large graph is read, or a model trained.
    validate_options(top, 0, None, None)
    given = user_settings(
        None, settings, {"model": "blend", "preset": preset}, seed=seed, threads=threads
    )
    check(given)
    graph = read_graph(data, reading)
    relations = relation_ids(graph, relation)
    with tempfile.TemporaryDirectory() if run is None else nullcontext(run) as folder:
        try:
            train(
                graph,
                folder,
                text_model=text_model,
                settings=given,
                force=force,
                on_progress=on_progress,
            )
        except InputError as error:  # here --out is the list, and the folder has another flag
            raise InputError(re.sub(r"--out\b", "--run", str(error))) from None
        trained = load(folder)
        with machine.using_threads(threads):
            verdict = _how_far_to_trust(trained, relations, labelled(on_progress, "Checking"))
        table = suggest(
            trained, top=top, relation=relation, threads=threads, on_progress=on_progress
        )
    if run is None:
        verdict += " To keep the model for other questions, give --run a folder."
    log.info("%s", verdict, extra={"closing": True})
    return table


def _how_far_to_trust(trained: TrainedModel, relations: Ids, on_progress: OnProgress | None) -> str:
    hidden = sum(len(trained.graph.test.of_relations(relation)) for relation in relations)
    if hidden < _FEWEST_HIDDEN:
        return (
            f"How far to trust this: only {hidden} fact(s) could be hidden as a test, "
            "which is too few to say. Check each line by its reason."
        )
    findings = [
        f"{round(row['precision'] * row['top']):,} of them in its top {row['top']:,} "
        f"(where the probabilities promised {round(row['probability'] * row['top']):,})"
        for row in trust(trained.calibrated(), relations, on_progress)
    ]
    return (
        f"How far to trust this: with {hidden:,} of your facts hidden, the same search found "
        f"{', and '.join(findings) or 'none of them'}. Its other suggestions may be true or false."
    )
