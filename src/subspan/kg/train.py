"""Train a model of a graph, in a run folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from subspan.cluster.launch import start_followers
from subspan.kg.families.given import placement_in, user_settings
from subspan.kg.io.options import ReadOptions, Tables
from subspan.kg.precompile import precompiling
from subspan.runs.settings import PathLike, merge
from subspan.runtime.progress import OnProgress

if TYPE_CHECKING:
    from subspan.engine.hooks import OnEpoch
    from subspan.engine.run import Result


def train(
    data: Tables,
    out: PathLike,
    *,
    model: str | None = None,
    preset: str | None = None,
    text_model: str | Path | None = None,
    ontology: Tables | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    spark: Any = None,
    budget: float | str | None = None,
    partitions: int | None = None,
    memory: int | str | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: "OnEpoch | None" = None,
    **reading: Unpack[ReadOptions],
) -> "Result":
    """Train a model of a graph, test it, and leave a run folder that answers questions.

    The same call resumes an interrupted run, and ends with the same weights as an unbroken one.
    Named arguments win over `settings`, which win over `config`, which wins over the preset.

    Args:
        data: The facts: files, a glob, or - for standard input. Those are split for you. A folder
            of train, valid and test, an OpenKE folder, or a benchmark's name keeps its splits.
            A database is a SQLite file or a SQLAlchemy URL.
            In Python, also rows, a DataFrame (Spark's too), or a mapping of splits to any of those.
        out: The run folder to write or to resume.
        model: transe (the default), transh, transr, transd, distmult, complex or rotate for
            embeddings, and auto to choose among them within `budget`. blend gives the best answers,
            and rules is a blend without embeddings.
        preset: fast (the default), best or openke. It sizes every setting to the graph.
        text_model: A sentence encoder through which a blend reads the entities' text: its name on
            the model hub, or its folder. It needs the extra "text".
        ontology: A class hierarchy: files, or a table of (child, parent). A blend uses it as
            evidence, and no ancestor of a known answer is suggested.
        config: A TOML file of settings.
        settings: Settings by key, such as `settings={"task.dim": 64}`. See docs/settings.md.
        epochs: Passes over the training facts, at most.
        seed: Decides every random draw. By default 0.
        threads: CPU threads for each worker. By default all cores. Results do not depend on it.
        device: cpu (the default), cuda, cuda:N or mps.
        workers: Processes that divide the work among them. By default 1.
        spark: A Spark master, on whose executors the workers run. In Python, also a session.
        budget: Stop after this much time: seconds, or text such as 5m.
        partitions: Keep the graph and its embeddings on disk, and train on two of this many parts
            of the entities at a time. By default only if they do not fit in memory.
        memory: What each worker may use: bytes, or text such as 2GB. It chooses `partitions`.
        force: Start over, replacing the run in the folder.
        on_progress: Called with a `Progress` as the work advances.
        on_epoch: Called with an `Epoch` before the first epoch and after each.
        **reading: How to read a table, and the files that describe entities, as for `read`.

    Returns:
        How the run ended, with filtered ranking metrics. For `auto` it is an `AutoResult`.

    Raises:
        InputError: The data or a setting is bad, or `out` holds a different run.
        RunError: Training diverged, or a worker was lost.

    Example:
        >>> from subspan import kg
        >>> facts = [(f"n{i}", f"plus{k}", f"n{i + k}") for i in range(50) for k in (1, 2, 3)]
        >>> result = kg.train(facts, "runs/line", epochs=30)
        >>> result.test["mrr"] > result.baseline["mrr"]
        True
    """
    given = user_settings(
        config,
        merge(settings, {"blend.text_model": str(text_model)} if text_model else None),
        {"model": model, "preset": preset, "partitions": partitions, "memory": memory},
        epochs=epochs,
        seed=seed,
        threads=threads,
        device=device,
        workers=workers,
        spark=spark,
        budget=budget,
    )
    with (
        precompiling(given),
        start_followers(placement_in(given), "subspan.kg.prepare") as followers,
    ):
        from subspan.kg.prepare import prepared  # loads torch, while those processes start

        with prepared(data, out, given, ontology, reading, force) as run:
            return run.launch(partial(run.train, on_epoch=on_epoch), on_progress, followers)
