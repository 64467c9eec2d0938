"""From a file of facts to its missing facts, in one call."""

import gc
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from subspan.cluster.group import Group
from subspan.cluster.launch import start_followers
from subspan.cluster.stored import sync_require_shared
from subspan.kg.evaluation.quality import Trial, count_hidden, trial_of
from subspan.kg.families.given import placement_in, user_settings
from subspan.kg.families.registry import family_of
from subspan.kg.graph.facts import Numbers
from subspan.kg.group_run import GroupRun
from subspan.kg.io.options import ReadOptions, Tables
from subspan.kg.model import folder_for
from subspan.kg.precompile import precompiling
from subspan.kg.queries.suggest import relation_ids, suggest, validate_options
from subspan.runs.settings import PathLike, merge
from subspan.runtime import progress
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_FEWEST_HIDDEN = 20
_NOTHING_MISSING = 0.05  # a list whose probabilities are all below this
_FEWEST_DUPLICATES = 5
_MANY_DUPLICATES = 0.005  # of the entities
_DUPLICATES = (
    "About %s names seem to be duplicates of others. Facts that only repeat a duplicate's are left "
    "out of this list and of the trial. For better answers, list the pairs with `kg duplicates`, "
    "and merge them with `same`."
)
_UNCHECKED = (
    "The graph is too large to check for duplicates in this memory. If it has some, the list may "
    "repeat their facts, and the trial is too easy."
)


def complete(
    data: Tables,
    *,
    run: PathLike | None = None,
    top: int = 100,
    relation: str | Sequence[str] | None = None,
    implied: bool = True,
    ontology: Tables | None = None,
    preset: str | None = None,
    text_model: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    workers: int | None = None,
    spark: Any = None,
    memory: int | str | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    **reading: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Return the likeliest missing facts of a graph, each with a probability and a reason.

    This is `fit` and then `suggest`. It also logs how far to trust the list, with the figures of
    the model's `quality`. Under torchrun, every worker returns the list.

    Args:
        data: As for `train`.
        run: A folder in which to keep the model, for other questions or to resume. By default the
            model is not kept. On several machines it is needed, and all of them must see it.
        top, relation, implied: As for `suggest`.
        ontology: As for `train`.
        preset: fast (the default) or best.
        workers, spark: As for `train`.
        memory: What each worker may use: bytes, or text such as 2GB. A graph that needs more is
            kept on disk.
        text_model, settings, seed, threads, force, on_progress, **reading: As for `train`.

    Returns:
        A table of `head`, `relation`, `tail`, `probability`, `reason` and `implied`, the likeliest
        first.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", "knows", f"n{i * k % 101}") for i in range(1, 101) for k in (2, 3)]
        >>> facts += [(tail, "knows", head) for head, _, tail in facts[1:]]
        >>> kg.complete(facts, top=1).row(0)[:3]
        ('n2', 'knows', 'n1')
    """
    # The options are checked first, because reading and training can take minutes.
    validate_options(top)
    given = user_settings(
        None,
        merge(settings, {"blend.text_model": str(text_model)} if text_model else None),
        {"model": "blend", "preset": preset, "memory": memory},
        seed=seed,
        threads=threads,
        workers=workers,
        spark=spark,
    )
    placement = placement_in(given)
    master = placement.spark
    if run is None and master and not master.startswith("local"):
        raise InputError(
            "Spark's executors cannot see this machine's temporary folder. Give `run` a folder "
            "that every machine mounts at the same path, such as one on NFS."
        )
    progress.plan(["Reading", *family_of(given).steps, "Finding missing facts"])

    def work(group: Group, on_progress: OnProgress | None) -> tuple[pl.DataFrame, list[str]]:
        sync_require_shared(training.folder.path, group)
        training.train(group, on_progress)  # sync
        gc.collect()  # training's indexes hold cycles, and the run is about to build its own
        model = GroupRun(training.folder.path, group)
        trial = trial_of(model, relations, progress.labelled(on_progress, "Trial"))  # sync
        progress.announce("Finding missing facts")
        table = suggest(
            model, top=top, relation=relation, implied=implied, on_progress=on_progress
        )  # sync
        hidden = count_hidden(model, relations)  # sync
        is_dated = training.graph.time_cut is not None
        notes = [_how_far_to_trust(table["probability"].to_numpy(), trial, hidden, is_dated)]
        twins = len(model.twins().entities)  # sync
        if twins >= max(_FEWEST_DUPLICATES, _MANY_DUPLICATES * len(model.graph.entities)):
            notes.append(_DUPLICATES % f"{twins:,}")
        if model.graph.train.is_on_disk:
            notes.append(_UNCHECKED)
        return table, notes

    out, temporary = folder_for(run)
    modules = __name__, "subspan.kg.prepare", "subspan.kg.blend.stages"  # what `work` needs
    with (
        temporary or nullcontext(),
        precompiling(given),
        start_followers(placement, *modules) as followers,
    ):
        from subspan.kg.prepare import prepared  # loads torch, while those processes start

        with prepared(data, out, given, ontology, reading, force) as training:
            relations = relation_ids(training.graph, relation)
            table, notes = training.launch(work, on_progress, followers)
    if run is None:
        notes[0] += " To keep the model for other questions, give `run` a folder."
    for note in notes:
        log.info("%s", note, extra={"closing": True})
    return table


def _how_far_to_trust(probabilities: Numbers, trial: Trial, hidden: int, is_dated: bool) -> str:
    if not len(probabilities):
        return "Nothing seems to be missing."
    highest = probabilities.max()
    if highest < _NOTHING_MISSING:
        return f"Nothing seems to be missing: no fact has a probability above {highest:.1g}."
    expected = probabilities.sum()
    count = f"{expected:,.0f}" if expected >= 2 else f"{expected:.1f}"
    share = f"{count} of these {len(probabilities):,}"
    lead = f"How far to trust this: about {share} facts are expected to be true."
    if hidden < _FEWEST_HIDDEN:
        few = f"Only {hidden} fact(s) could be hidden to test that, which is too few."
        none = "No fact could be hidden to test that."
        return f"{lead} {few if hidden else none} Check each line by its reason."
    findings = [
        f"{row['precision'] * row['top']:,.0f} of them in its top {row['top']:,} "
        f"(it expected {row['probability'] * row['top']:,.0f})"
        for row in trial.tops()
    ]
    which = f"your {hidden:,} latest facts" if is_dated else f"{hidden:,} of your facts"
    return (
        f"{lead} In a separate trial with {which} hidden, the same search found "
        f"{', and '.join(findings) or 'none of them'}. Facts that are really missing can be harder "
        "to find than hidden ones, so review them before you add them."
    )
