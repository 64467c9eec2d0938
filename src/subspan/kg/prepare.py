"""Check the settings and read the graph, and then train on it wherever the workers are."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from subspan.cluster.followers import Followers
from subspan.cluster.group import Group, T
from subspan.cluster.launch import launch
from subspan.cluster.placement import Work
from subspan.engine.hooks import OnEpoch
from subspan.engine.run import Result
from subspan.kg.families.auto import DEFAULT_BUDGET, choose
from subspan.kg.families.plan import check, is_auto, needed_bytes, resolve, sized_to_fit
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
from subspan.kg.ranking.metrics import warn_unless_above
from subspan.runs import scratch
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table
from subspan.runtime import machine, progress
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

_BYTES_PER_ROW = 100  # of a graph in memory
_ROWS_IF_BOUNDED = 2**20


class PreparedRun(NamedTuple):
    """A graph that has been read, and how to train on it. Each worker gets a copy."""

    graph: Graph
    given: Table
    folder: RunFolder
    force: bool
    reading_seconds: float

    def launch(self, work: Work[T], on_progress: OnProgress | None, followers: Followers) -> T:
        """Call `work` on the workers that the settings ask for."""
        placement = check(self.given).train
        needed = needed_bytes(self.graph, self.given) if placement.spark else 0
        return launch(work, placement, on_progress, self.folder.path, needed, followers)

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
