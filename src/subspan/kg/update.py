"""`subspan kg update`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from subspan.cluster.group import Group
from subspan.cluster.launch import launch
from subspan.engine.epoch import OnEpoch
from subspan.engine.run import Result, run_task
from subspan.kg.answers.load import Run, TrainedModel, load
from subspan.kg.answers.rows import NoRows, keys_in
from subspan.kg.graph.change import Change, grow
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.read import read_facts
from subspan.kg.graph.triples import ReadOptions, Triples
from subspan.kg.vectors.memory import device_with_room
from subspan.kg.vectors.settings import UpdateRunSettings
from subspan.kg.vectors.update.presets import recipe
from subspan.kg.vectors.update.report import UpdateResult
from subspan.kg.vectors.update.task import UpdateTask
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table, merge, over_defaults, read_toml
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_FIXED = (
    "model",
    "preset",
    "dim",
    "relation_dim",
    "norm",
    "normalize",
    "inverses",
)  # they say what the vectors mean


def update(
    run: Run,
    new: Triples | None = None,
    *,
    out: PathLike,
    retract: Triples | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    spark: Any = None,
    budget: float | str | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    **reading: Unpack[ReadOptions],
) -> UpdateResult:
    """Take the facts in `new` into a run's model and those in `retract` out of it, and write that to the folder `out`.

    `new` has any form that `train` takes, or is a folder of OpenKEonSpark's batch files. The earlier run is left
    as it is. Settings are as for `train`, over those of the run. The same call resumes an interrupted update.
    """
    if new is None and retract is None:
        raise InputError("Give new facts, facts to retract with --retract, or both.")
    flags = {"epochs": epochs, "seed": seed, "threads": threads, "device": device, "budget": budget}
    flags |= {"workers": workers, "spark": spark}
    given = merge(read_toml(Path(config)) if config else None, settings, {"train": flags})
    earlier = load(run)
    folder = RunFolder(Path(out))
    if folder.path.exists() and folder.path.samefile(earlier.folder.path):
        raise InputError(
            f"{out} is the run to be updated, which stays as it is. Give --out a new folder."
        )
    origin = earlier.origin(given)
    chosen = UpdateRunSettings.parse(
        over_defaults(origin, given)
    )  # a mistake shows before a large graph is read
    for key in _FIXED:
        if getattr(chosen.task, key) != getattr(earlier.model.settings, key):
            raise InputError(f"An update cannot change task.{key}. Train from the start for that.")

    given = merge(
        given, {"train.spark": chosen.train.spark}
    )  # a session cannot travel, but its master's name can
    chosen.train.check_device()
    change = _read_change(earlier, new, retract, reading)

    def work(group: Group, on_progress: OnProgress | None) -> Result:
        stored: Table = group.lead(
            lambda: folder.description()["defaults"] if folder.exists() and not force else {}
        )
        defaults = (
            stored
            if "update" in stored
            else recipe(origin, chosen, earlier.graph, change, group.size)
        )
        nothing_to_learn = (
            None if len(change.train) or len(change.retracted) else {"train.epochs": 0}
        )
        resolved = UpdateRunSettings.parse(
            merge(over_defaults(defaults["update"], given), nothing_to_learn)
        )
        place = device_with_room(change.graph, resolved, group)
        task = UpdateTask(load(earlier, str(place)), change, resolved, place, group, on_progress)
        return run_task(
            task,
            resolved,
            out,
            kind=UpdateResult,
            defaults=defaults,
            force=force,
            on_progress=on_progress,
            on_epoch=on_epoch,
        )

    result = launch(work, chosen.train, on_progress)
    assert isinstance(result, UpdateResult)
    if result.reason == "budget":
        log.warning(
            "The budget ended before the new facts were learned. Run this again with a larger one, to finish."
        )
    return result


def _read_change(
    earlier: TrainedModel, new: Triples | None, retract: Triples | None, reading: ReadOptions
) -> Change:
    none = earlier.graph.train[:0]
    try:
        unwanted = none if retract is None else keys_in(earlier, retract, reading)
    except NoRows:  # a day without retractions
        unwanted = none
    offered = (
        Graph([], [], none, none, none)
        if new is None
        else read_facts(new, reading, earlier.graph)[0]
    )
    change = grow(earlier.graph, offered, unwanted)
    if not len(change.graph.train):
        raise InputError("No training fact would be left. Retract fewer.")
    if change.known_already:
        log.info("%s of the new facts are known already.", f"{change.known_already:,}")
    if absent := len(unwanted) - len(change.retracted):
        log.warning("%s fact(s) to retract are not in the graph.", f"{absent:,}")
    return change
