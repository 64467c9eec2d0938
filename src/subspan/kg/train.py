"""Train a model of a graph, in a run folder."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from subspan.cluster.group import Group, T
from subspan.cluster.launch import launch
from subspan.cluster.placement import Work
from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result
from subspan.kg.families.auto import DEFAULT_BUDGET, choose
from subspan.kg.families.plan import (
    check,
    is_auto,
    needed_bytes,
    resolve,
    sized_to_fit,
    user_settings,
)
from subspan.kg.families.registry import family_of
from subspan.kg.graph.graph import Graph
from subspan.kg.io.decided import applicable
from subspan.kg.io.decisions import Decisions
from subspan.kg.io.numbering import Spill
from subspan.kg.io.ontology import with_ontology
from subspan.kg.io.options import ReadOptions, Tables
from subspan.kg.io.read import as_begun, read_graph
from subspan.kg.job import Job
from subspan.kg.members.embeddings.partitions.memory import require_partitions_for
from subspan.kg.precompile import precompiling
from subspan.kg.ranking.metrics import warn_unless_above
from subspan.runs import scratch
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table, merge
from subspan.runtime import machine, progress
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

_BYTES_PER_ROW = 100  # of a graph in memory
_ROWS_IF_BOUNDED = 2**20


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
    on_epoch: OnEpoch | None = None,
    **reading: Unpack[ReadOptions],
) -> Result:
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
    with precompiling(given), prepared(data, out, given, ontology, reading, force) as run:
        return run.launch(partial(run.train, on_epoch=on_epoch), on_progress)


class PreparedRun(NamedTuple):
    """A graph that has been read, and how to train on it. Each worker gets a copy."""

    graph: Graph
    given: Table
    folder: RunFolder
    force: bool
    reading_seconds: float

    def launch(self, work: Work[T], on_progress: OnProgress | None) -> T:
        """Call `work` on the workers that the settings ask for."""
        placement = check(self.given).train
        needed = needed_bytes(self.graph, self.given) if placement.spark else 0
        return launch(work, placement, on_progress, self.folder.path, needed)

    def train(
        self, group: Group, on_progress: OnProgress | None, on_epoch: OnEpoch | None = None
    ) -> Result:
        """Train, or resume. This is a collective call."""
        graph, given, folder, force, reading_seconds = self
        job = Job(folder, group, force, on_progress, on_epoch)
        defaults = _resumable(job.recorded_defaults(), given, folder)  # sync
        if is_auto(given) and not defaults:
            start = time.perf_counter() - reading_seconds
            defaults = choose(graph.in_memory(), given, start, group, on_progress)
        defaults = defaults or sized_to_fit(graph, given, group)  # sync
        settings = resolve(given, defaults)
        with scratch.inside(folder.path):
            placed = graph.on_disk() if settings.task.is_partitioned else graph.in_memory()
            result = family_of(given).train(placed, settings, defaults, job)  # sync
        if force and group.leads:  # the decisions of the run that was replaced are still there
            applicable(Decisions(folder.decisions).standing(), graph)
        warn_unless_above(result.test, result.baseline)
        return result


@contextmanager
def prepared(
    data: Tables,
    out: PathLike,
    given: Table,
    ontology: Tables | None,
    reading: ReadOptions,
    force: bool,
) -> Iterator[PreparedRun]:
    """Check the settings and read the graph. What reading puts on disk lasts for the block."""
    began = time.perf_counter()
    chosen = check(given)  # first, because reading can take minutes
    placement = chosen.train
    placement.check_device()
    is_bounded = chosen.task.is_partitioned or chosen.task.memory is not None
    if is_bounded and is_auto(given):
        raise InputError(
            '`model="auto"` does not work with `partitions` or `memory`. Name a model.'
        )
    if chosen.task.is_partitioned:
        require_partitions_for(chosen.task.partitions, placement.workers or 1)
    folder = RunFolder(Path(out))
    folder.require_ours()
    if steps := family_of(given).steps:
        progress.plan(["Reading", *steps])
    with scratch.inside(folder.path):
        rows = _ROWS_IF_BOUNDED if is_bounded else machine.memory_bytes() // _BYTES_PER_ROW
        graph = read_graph(data, reading, Spill(rows, placement.spark is not None))
        graph = with_ontology(graph, ontology)
        reading_seconds = time.perf_counter() - began
        graph = graph if force else as_begun(graph, folder)
        graph = graph.on_disk() if is_bounded else graph
        yield PreparedRun(graph, given, folder, force, reading_seconds)


def _resumable(recorded: Table, given: Table, folder: RunFolder) -> Table:
    """Return the defaults that the run in a folder began with, if `given` asks for that run."""
    if not recorded:
        return {}
    chosen = check(given)
    if is_auto(given):
        if recorded.get("choice", {}).get("budget") != (chosen.train.budget or DEFAULT_BUDGET):
            raise InputError(
                f'{folder.path} holds a run that `model="auto"` did not plan for this budget. '
                "Choose another folder, or start over with `force=True`."
            )
        return recorded
    if "choice" in recorded:
        raise InputError(
            f'{folder.path} was started with `model="auto"`. Give that again, or another folder.'
        )
    task = recorded.get("task", {})
    is_same = (task.get("model"), task.get("preset")) == (chosen.task.model, chosen.task.preset)
    return recorded if is_same else {}
