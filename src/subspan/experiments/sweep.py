"""`subspan sweep`. This process only deals out work. Its children load torch, once each."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from subspan.cluster.children import Child, Message, next_message
from subspan.experiments.grid import Grid, read_grid
from subspan.experiments.results import (
    DONE,
    PENDING,
    Sweep,
    SweepFolder,
    SweepRun,
    at_equal_time,
    label,
)
from subspan.runs.settings import PathLike, Table, merge
from subspan.runtime.errors import InputError, RunError
from subspan.runtime.imports import require_extra
from subspan.runtime.machine import is_under_torchrun, usable_cores
from subspan.runtime.progress import Progress

log = logging.getLogger(__name__)
_GRACE = 30  # seconds for an interrupted run to write its checkpoint


def sweep(
    grid: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    jobs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    dry_run: bool = False,
    equal_time: bool = False,
    on_change: Callable[[list[SweepRun]], None] | None = None,
) -> Sweep:
    """Train every run of a grid or a search, side by side, and compare them on validation.

    The same call skips finished runs and resumes partial ones. A run that fails is reported in the
    result, and the others go on. See docs/how-to/sweeps.md for grids.

    Args:
        grid: A TOML file or a dict: a configuration for `subspan.train`, with either a `grid`
            table of values to try or a `search` table of ranges to draw from.
        out: The sweep's folder, which holds a run folder for each run.
        jobs: Runs at a time. By default one for each core, or on CUDA for each GPU.
        settings: Settings that win over the configuration, such as `{"train.epochs": 3}`.
        force: Train every run again.
        dry_run: Only find out how each run stands, and train none.
        equal_time: Compare the runs as they stood after the training time of the quickest.
        on_change: Called with all the runs whenever one of them makes progress.

    Returns:
        The runs, best first, with their means over seeds.

    Raises:
        InputError: If any run's settings are invalid, in which case none is started, or if `out`
            holds something else.
        RunError: If one of the sweep's processes dies as it starts.

    Example:
        >>> import tempfile
        >>> grid = {
        ...     "task": {"name": "regression"},
        ...     "train": {"epochs": 1},
        ...     "grid": {"optimizer.lr": [0.0, 0.02]},
        ... }
        >>> with tempfile.TemporaryDirectory() as out:
        ...     sweep(grid, out, jobs=1).runs[0].settings
        {'optimizer.lr': 0.02}
    """
    wanted = read_grid(grid, settings)
    folder = SweepFolder(Path(out))
    if wanted.space:
        require_extra("optuna", "search", "A [search]")
    if is_under_torchrun():
        raise InputError(
            "A sweep starts its own processes. "
            "To use several machines, run it on each, with the same folder."
        )
    folder.require_ours()
    with ExitStack() as stack:
        dealer = _Dealer(wanted, folder, _places(wanted, 1 if dry_run else jobs), force, stack)
        if not dry_run:
            folder.save_index(dealer.standing())
            dealer.deal(on_change or (lambda _: None))
    result = dealer.standing()
    if any(run.status in DONE and result.metric not in run.valid for run in result.runs):
        log.warning(
            "There is no validation data to choose on, so the runs are in the order of the grid."
        )
    return at_equal_time(result) if equal_time else result


def _places(grid: Grid, jobs: int | None) -> list[Table]:
    """Return the `threads` and `device` of each job, so that together they fit the machine."""
    trains = [merge({"train": {}}, grid.base, cell)["train"] for cell in grid.examples()]
    if (jobs is not None and jobs < 1) or not all(isinstance(train, dict) for train in trains):
        raise InputError("Give `jobs` as 1 or more, and train as a table of settings.")
    asked = [train.get("threads") for train in trains]
    threads = max([1] + [count for count in asked if isinstance(count, int)])
    most = max(1, usable_cores() // threads)
    gpus = 0
    devices = {str(train.get("device")).lower() for train in trains} - {"none", "cpu"}
    if devices == {"cuda"}:
        import torch

        gpus = torch.cuda.device_count()
    if jobs and jobs > most:
        log.warning("The cores allow %d run(s) at a time, and not %d.", most, jobs)
    count = min(jobs or (max(gpus, 1) if devices else most), most, grid.size)
    return [
        {"threads": usable_cores() // count, "device": f"cuda:{i % gpus}" if gpus else None}
        for i in range(count)
    ]


class _Dealer:
    """Keeps a child busy for each of `places`. A run of several workers takes as many places."""

    def __init__(
        self, grid: Grid, folder: SweepFolder, places: list[Table], force: bool, stack: ExitStack
    ) -> None:
        self._grid = grid
        self._folder = folder
        self._force = force
        self._stack = stack
        self._module = "subspan.experiments." + ("search" if grid.space else "cells")
        self._inbox: SimpleQueue[Message] = SimpleQueue()
        self._busy: dict[Child, int] = {}  # with the run of that number
        self._said: set[str] = set()
        self._places = {self._new_child(place): place for place in places}
        self._metric, self._goal, planned = self._ask("plan", force)
        self._runs: list[SweepRun] = [run for run, _ in planned]
        self._workers: list[int] = [workers for _, workers in planned]

    def standing(self) -> Sweep:
        """Return the comparison of the runs, counting once any that a search drew twice."""
        runs = {run.folder or number: run for number, run in reversed(list(enumerate(self._runs)))}
        return Sweep.of(reversed(runs.values()), self._metric, self._goal)

    def deal(self, on_change: Callable[[list[SweepRun]], None]) -> None:
        """Bring every run to its end. Those that another sweep has in hand are waited for last."""
        if self._force and self._grid.space:
            self._ask("forget")
        waiting = deque((i, False) for i, run in enumerate(self._runs) if run.status in PENDING)
        while waiting or self._busy:
            while waiting and self._has_room(waiting[0][0]):
                self._start(*waiting.popleft())
            on_change(list(self._runs))
            child, kind, value = next_message(self._inbox)
            if kind == "told":
                self._hear(child, value)
            elif kind == "returned" and value == "ready":
                continue
            elif child in self._busy:
                number = self._busy.pop(child)
                if kind == "returned" and value is None:
                    self._change(number, status="partial", detail="in another sweep's hands")
                    waiting.append((number, True))
                else:
                    self._finish(number, kind, value)
            if kind == "ended":
                place = self._places.pop(child)
                self._places[self._new_child(place)] = place
        on_change(list(self._runs))

    def _change(self, number: int, **fields: Any) -> None:
        self._runs[number] = replace(self._runs[number], **fields)

    def _has_room(self, number: int) -> bool:
        needed = sum(map(self._width, [number, *self._busy.values()]))
        return not self._busy or needed <= len(self._places)

    def _width(self, number: int) -> int:
        """Return the places that a run takes. On GPUs, one of several workers takes them all."""
        workers = self._workers[number]
        is_on_gpus = any(place["device"] for place in self._places.values())
        return len(self._places) if is_on_gpus and workers > 1 else workers

    def _start(self, number: int, waits: bool) -> None:
        child = next(child for child in self._places if child not in self._busy)
        run = self._runs[number]
        place = dict(self._places[child])
        workers = self._workers[number]
        if workers > 1:
            cores = place["threads"] * min(workers, len(self._places))
            place = {"threads": max(1, cores // workers)}
        train = merge({"train": {}}, self._grid.base, run.settings)["train"]
        place["threads"] = train.get("threads") or place["threads"]
        cell = number if self._grid.space else run.settings
        grid = self._grid._replace(cells=[])  # the child needs only the one cell
        force = self._force and not waits
        child.call(f"{self._module}:attempt", grid, cell, self._folder, place, force, waits)
        self._busy[child] = number
        self._change(number, status="running", detail="")

    def _hear(self, child: Child, value: Any) -> None:
        if isinstance(value, SweepRun):  # a trial has been drawn
            self._runs[self._busy[child]] = value
            self._folder.save_index(self.standing())
        elif isinstance(value, Progress):
            done = f"{value.label.lower()} {value.done / value.total:.0%}" if value.total else ""
            self._change(self._busy[child], detail=", ".join(filter(None, [done, value.detail])))
        else:
            level, note = value
            if child in self._busy and level >= logging.WARNING and note not in self._said:
                note = f"{label(self._runs[self._busy[child]].settings)}: {note}"
            if note not in self._said:  # each child reads the data, and would say the same of it
                self._said.add(note)
                log.log(level, "%s", note)

    def _finish(self, number: int, kind: str, value: Any) -> None:
        if kind == "returned":
            self._runs[number] = value
        else:
            ending = f"Its process ended with code {value}, perhaps for lack of memory."
            self._change(number, status="failed", detail=str(value) if kind == "raised" else ending)
        run = self._runs[number]
        if run.status == "failed":
            log.warning("The run with %s failed. %s", label(run.settings), run.detail)

    def _new_child(self, place: Table) -> Child:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS"), str(place["threads"]))
        child = self._stack.enter_context(Child(self._inbox, limits, _GRACE))
        child.call("subspan.experiments.cells:prepare")
        return child

    def _ask(self, function: str, *arguments: Any) -> Any:
        """Have the first child call a function on the grid and folder, before any run starts."""
        child = next(iter(self._places))
        child.call(f"{self._module}:{function}", self._grid, self._folder, *arguments)
        while True:
            child, kind, value = next_message(self._inbox)
            if kind == "told":
                self._hear(child, value)
            elif kind == "raised":
                raise value
            elif kind == "ended":
                raise RunError(
                    f"A process of the sweep ended as it started, with code {value}. "
                    "Try fewer `jobs`."
                )
            elif value != "ready":
                return value
