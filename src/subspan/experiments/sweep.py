"""`subspan sweep`. This process only deals out work and never loads torch; each child loads it once."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from subspan.cluster.children import Child, Message
from subspan.experiments.grid import Grid, read_grid
from subspan.experiments.results import DONE, Sweep, SweepFolder, SweepRun, label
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
    on_change: Callable[[list[SweepRun]], None] | None = None,
) -> Sweep:
    """Train every run of a grid or a search into the folder `out`, `jobs` at a time, and compare them.

    The same call skips finished runs and resumes partial ones, unless `force` starts them over. `settings` win over
    the grid's configuration. `dry_run` only says how each run stands. `on_change` is given all runs whenever one moves.
    """
    wanted = read_grid(grid, settings)
    folder = SweepFolder(Path(out))
    if wanted.space:
        require_extra("optuna", "search", "A [search]")
    if is_under_torchrun():
        raise InputError(
            "A sweep starts its own processes. To use several machines, run it on each, with one --out."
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
    return result


def _places(grid: Grid, jobs: int | None) -> list[Table]:
    """Return the `threads` and `device` of each job, so that together they fit the machine."""
    trains = [merge({"train": {}}, grid.base, cell)["train"] for cell in grid.examples()]
    if (jobs is not None and jobs < 1) or not all(isinstance(train, dict) for train in trains):
        raise InputError("Give --jobs as 1 or more, and train as a table of settings.")
    threads = max(
        (own for train in trains if isinstance(own := train.get("threads"), int)), default=1
    )
    most = max(1, usable_cores() // max(threads, 1))
    gpus = 0
    if devices := {str(train.get("device")).lower() for train in trains} - {"none", "cpu"}:
        import torch

        gpus = torch.cuda.device_count() if devices == {"cuda"} else 0
    if jobs and jobs > most:
        log.warning("The cores allow %d run(s) at a time, and not %d.", most, jobs)
    count = min(jobs or (max(gpus, 1) if devices else most), most, grid.size)
    return [
        {"threads": usable_cores() // count, "device": f"cuda:{i % gpus}" if gpus else None}
        for i in range(count)
    ]


class _Dealer:
    """Has a child for each of `places`, and keeps them busy. A run of several workers takes as many places."""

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
        self._metric, self._goal, planned = self._ask("plan", grid, folder.path, force)
        self._runs: list[SweepRun] = [run for run, _ in planned]
        self._workers: list[int] = [workers for _, workers in planned]

    def standing(self) -> Sweep:
        """Return the comparison of the runs. A search may draw one run twice."""
        runs = {run.folder or number: run for number, run in reversed(list(enumerate(self._runs)))}
        return Sweep.of(reversed(runs.values()), self._metric, self._goal)

    def deal(self, on_change: Callable[[list[SweepRun]], None]) -> None:
        """Bring every run to its end. Those that another sweep has in hand are waited for last."""
        if self._force and self._grid.space:
            self._ask("forget", self._grid, self._folder.path)
        waiting = deque(
            (number, False)
            for number, run in enumerate(self._runs)
            if run.status in ("new", "partial")
        )
        while waiting or self._busy:
            while waiting and self._has_room(waiting[0][0]):
                self._start(*waiting.popleft())
            on_change(list(self._runs))
            child, kind, value = self._inbox.get()
            if kind == "told":
                self._hear(child, value)
            elif kind == "returned" and value == "ready":
                continue
            elif (
                (number := self._busy.pop(child, None)) is not None
                and kind == "returned"
                and value is None
            ):
                self._runs[number] = replace(
                    self._runs[number], status="partial", detail="in another sweep's hands"
                )
                waiting.append((number, True))
            elif number is not None:
                self._finish(number, kind, value)
            if kind == "ended":
                place = self._places.pop(child)
                self._places[self._new_child(place)] = place
        on_change(list(self._runs))

    def _has_room(self, number: int) -> bool:
        return not self._busy or sum(map(self._width, [number, *self._busy.values()])) <= len(
            self._places
        )

    def _width(self, number: int) -> int:
        is_on_gpus = any(place["device"] for place in self._places.values())
        return (
            len(self._places) if is_on_gpus and self._workers[number] > 1 else self._workers[number]
        )

    def _start(self, number: int, waits: bool) -> None:
        child = next(child for child in self._places if child not in self._busy)
        run = self._runs[number]
        place = dict(self._places[child])
        workers = self._workers[number]
        if workers > 1:
            place = {
                "threads": max(1, place["threads"] * min(workers, len(self._places)) // workers)
            }
        own = merge({"train": {}}, self._grid.base, run.settings)["train"]
        place["threads"] = own.get("threads") or place["threads"]
        cell = number if self._grid.space else run.settings
        grid = self._grid._replace(cells=[])  # the child needs only its own
        child.call(
            f"{self._module}:attempt",
            grid,
            cell,
            self._folder.path,
            place,
            self._force and not waits,
            waits,
        )
        self._busy[child] = number
        self._runs[number] = replace(run, status="running", detail="")

    def _hear(self, child: Child, value: Any) -> None:
        if isinstance(value, SweepRun):  # a trial has been drawn
            self._runs[self._busy[child]] = value
            self._folder.save_index(self.standing())
        elif isinstance(value, Progress):
            share = f"{value.label.lower()} {value.done / value.total:.0%}" if value.total else ""
            detail = ", ".join(filter(None, [share, value.detail]))
            self._runs[self._busy[child]] = replace(self._runs[self._busy[child]], detail=detail)
        else:
            level, note = value
            if child in self._busy and level >= logging.WARNING and note not in self._said:
                note = f"{label(self._runs[self._busy[child]].settings)}: {note}"
            if note not in self._said:  # each child reads the data, and would say the same of it
                self._said.add(note)
                log.log(level, "%s", note)

    def _finish(self, number: int, kind: str, value: Any) -> None:
        if kind != "returned":
            ending = f"Its process ended with code {value}, perhaps for lack of memory."
            value = replace(
                self._runs[number],
                status="failed",
                detail=str(value) if kind == "raised" else ending,
            )
        self._runs[number] = value
        if value.status == "failed":
            log.warning("The run with %s failed. %s", label(value.settings), value.detail)

    def _new_child(self, place: Table) -> Child:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS"), str(place["threads"]))
        child = self._stack.enter_context(Child(self._inbox, limits, _GRACE))
        child.call("subspan.experiments.cells:prepare")
        return child

    def _ask(self, function: str, *arguments: Any) -> Any:
        """Have the first child call a function, before any run is dealt out."""
        next(iter(self._places)).call(f"{self._module}:{function}", *arguments)
        while True:
            child, kind, value = self._inbox.get()
            if kind == "told":
                self._hear(child, value)
            elif kind == "raised":
                raise value
            elif kind == "ended":
                raise RunError(
                    f"A process of the sweep ended as it started, with code {value}. Try fewer --jobs."
                )
            elif value != "ready":
                return value
