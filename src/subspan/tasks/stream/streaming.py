"""`subspan stream`."""

import itertools
import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import torch

from subspan import clock, hardware, saving, seeds
from subspan.arriving import is_pipe
from subspan.engine.folder import RunFolder
from subspan.engine.trainer import Trainer
from subspan.errors import DamagedFile, InputError
from subspan.optim.catalogue import require_trusted
from subspan.progress import OnProgress
from subspan.settings import PathLike, Table, merge, over_defaults
from subspan.tasks.stream.autoencoder import Autoencoder
from subspan.tasks.stream.columns import Column
from subspan.tasks.stream.language import LanguageModel
from subspan.tasks.stream.layout import Choices, Layout
from subspan.tasks.stream.reading import read_events
from subspan.tasks.stream.scores import FORMATS, Scores
from subspan.tasks.stream.settings import WARM_UP, StreamRunSettings, defaults
from subspan.tasks.stream.summary import Summary
from subspan.tasks.stream.task import Input, StreamTask

log = logging.getLogger(__name__)
_MOST_LISTED = 10_000
_MOST_BAD_AT_FIRST = 10_000


@dataclass(frozen=True)
class StreamResult:
    """What was found in one input. The fields are the keys that `--json` prints."""

    rows: int
    malformed: int
    """Rows among them that got an empty score."""
    top: list[Table]
    """The most surprising events, as rows of the scores file."""
    columns: dict[str, str]
    """The kind of each column that the model sees."""
    seconds: float
    """From file to file, in this call."""
    positives: int | None = None
    """Given a label, the anomalies. The next three also need both those and normal events."""
    auc: float | None = None
    average_precision: float | None = None
    recall_in_budget: float | None = None
    """The share of the anomalies that are among the `daily_budget` highest scores of their day."""


def stream(
    source: Any,
    out: PathLike,
    *,
    label: str | int | None = None,
    keep: Sequence[str] = (),
    state: PathLike | None = None,
    frozen: bool = False,
    text: bool = False,
    kinds: Mapping[str, str] | None = None,
    features: PathLike | None = None,
    day: str | None = None,
    top: int = 10,
    per_day: bool = False,
    daily_budget: int = 100,
    header: bool | None = None,
    separator: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    force: bool = False,
    on_progress: OnProgress | None = None,
) -> StreamResult:
    """Score each event of a file, of `-` or of a DataFrame by how surprising it is, and then learn from it.

    The scores go to `out`, as CSV or JSON Lines. The run folder `state` carries the model from one input to the next,
    and `frozen` only reads it. The same call resumes an interrupted file. docs/streams.md explains the rest.
    """
    began, out, keep = clock.now(), Path(out), [keep] if isinstance(keep, str) else list(map(str, keep))
    if not (0 <= top <= _MOST_LISTED and 1 <= daily_budget <= _MOST_LISTED):
        raise InputError(f"Give --top from 0 and --daily-budget from 1, both up to {_MOST_LISTED:,}.")
    file = Path(source) if isinstance(source, str | os.PathLike) and not is_pipe(Path(source)) else None
    saving.format_of(out, FORMATS)
    saving.make_way(out, [file, features and Path(features), Path(state or out, "metrics.jsonl")])  # type: ignore[list-item]
    given = merge(settings, {"task.text": text or None, "train": {"seed": seed, "threads": threads}})
    choices = Choices(
        None if label is None else str(label), keep, day, kinds or {}, Path(features) if features else None
    )
    options = json.dumps([choices, top, per_day, daily_budget, header, separator, out.suffix], default=str)
    folder = RunFolder(Path(state) if state else out.with_name(out.name + ".run"), "--state")
    if not state and folder.exists():  # it serves only to resume the very same call
        force |= not file or folder.description()["data"].get("call") != _call(file, options, given)
    earlier = _earlier(folder, frozen, state is not None) if frozen or not force else None
    chosen = _settings(given, earlier)

    names = {name.casefold() for name in (choices.label or "", *keep, *choices.kinds) if name}
    events = read_events(source, chosen.task.text, names, header, separator)
    if not events.names:  # an empty input, in which no column could be found
        choices, earlier = Choices(None, (), None, {}, None), None
    events = (layout := Layout(events, choices, chosen.task)).events
    with (
        closing(Scores(out, events.source, layout.passed(), Summary(top, per_day, daily_budget))) as scores,
        hardware.using_threads(chosen.train.threads),
        torch.random.fork_rng(devices=[]),
        seeds.seeded(chosen.train.seed),
    ):
        if earlier:
            stored, blocks = [Column.parse(own) for own in earlier["data"].get("columns", ())], events.blocks
            columns = [] if chosen.task.text else layout.require(stored)
        else:
            sample, blocks = _warm_up(events.blocks, len(events.names), scores if not file else None)
            stored = columns = layout.choose(sample) if sample.height else []
        _announce(columns)
        scores.passed = layout.passed(columns)
        if columns or chosen.task.text:
            model = (
                LanguageModel(chosen.task)
                if chosen.task.text
                else Autoencoder(columns, events.names, events.separator, chosen.task)
            )
            task = StreamTask(model, Input(blocks, file, options), scores, chosen, on_progress)
            data = {
                "columns": [own.model_dump() for own in stored],
                "call": not state and file and _call(file, options, given),
            }
            _score(task, folder) if frozen else _learn(task, chosen, folder, data, force)
        elif sample.height:
            raise InputError("No column is left to model. Keep or ignore fewer.")
        else:
            _write_unscored(scores, sample.clear() if not file else pl.concat([sample, *blocks]))
        _write_unscored(scores, _no_events(len(events.names)))  # so that even an empty input has its file
    if not state:
        shutil.rmtree(folder.path, ignore_errors=True) if folder.exists() else None
    found = scores.summary.result(bool(layout.label))
    if found["malformed"]:
        log.warning(
            "%s malformed row(s) have an empty score. Their column `problem` says why.", f"{found['malformed']:,}"
        )
    return StreamResult(**found, columns={own.name: own.kind for own in columns}, seconds=clock.now() - began)


def _call(file: Path, options: str, given: Table) -> str:
    return json.dumps([file.name, file.stat().st_size, file.stat().st_mtime_ns, options, given], default=str)


def _earlier(folder: RunFolder, frozen: bool, is_named: bool) -> Table | None:
    """Return the description of the run that is to go on, if there is one."""
    if frozen and not is_named:
        raise InputError("--frozen needs a model. Name one with --state.")
    if not (frozen or folder.exists()):
        folder.require_ours()
        return None
    if (description := folder.description())["kind"] != StreamTask.kind:
        raise InputError(f"{folder.path} is not a stream's state. Choose another --state.")
    return description


def _settings(given: Table, earlier: Table | None) -> StreamRunSettings:
    if earlier:
        require_trusted(earlier["settings"].get("optimizer", {}), given)
    is_text = isinstance(given.get("task"), dict) and bool(given["task"].get("text"))
    usual = merge(earlier["settings"]) if earlier else defaults(is_text)
    return StreamRunSettings.parse(merge(over_defaults(usual, given), {"train.epochs": sys.maxsize}))


def _warm_up(
    blocks: Iterator[pl.DataFrame], width: int, live: Scores | None
) -> tuple[pl.DataFrame, Iterator[pl.DataFrame]]:
    """Return the first sound rows, and all the blocks. Their score is known to be 0, so `live` need not wait for it."""
    held = _no_events(width)
    for block in blocks:
        held = pl.concat([held, block], how="diagonal")
        if held["problem"].null_count() >= WARM_UP:
            break
        if held.height > _MOST_BAD_AT_FIRST:
            raise InputError(
                f"Nearly every row is malformed, with {held['problem'].drop_nulls()[0]}. Check --separator."
            )
        if live and block.height:
            _write_unscored(live, block)
    return held.filter(pl.col("problem").is_null()).head(WARM_UP), itertools.chain([held], blocks)


def _no_events(width: int) -> pl.DataFrame:
    return pl.DataFrame(schema={"line": pl.Int64, "problem": pl.String} | {str(i): pl.String for i in range(width)})


def _write_unscored(scores: Scores, events: pl.DataFrame) -> None:
    zeros = events.select(pl.when(pl.col("problem").is_null()).then(0.0)).to_series()
    scores.write(events, zeros, zeros.clear(events.height))


def _announce(columns: list[Column]) -> None:
    for kind in dict.fromkeys(column.kind for column in columns):
        names = [repr(column.name)[1:-1] for column in columns if column.kind == kind]
        more = f" and {len(names) - 20:,} more, which --json lists" * (len(names) > 20)
        log.info("Columns of the kind %s: %s%s.", kind, ", ".join(names[:20]), more)


def _learn(task: StreamTask, settings: StreamRunSettings, folder: RunFolder, data: Table, force: bool) -> None:
    trainer = Trainer(task, settings, folder, None, None)
    with folder.claim(task.kind, settings, {}, data, force):
        trainer.run(force)


def _score(task: StreamTask, folder: RunFolder) -> None:
    if not (checkpoint := folder.load_checkpoint()) or not checkpoint["task"]["learned"]:
        raise InputError(
            f"The model in {folder.path} has learned nothing yet. Give it {WARM_UP} rows or more, unfrozen."
        )
    try:
        task.model.load_state_dict(checkpoint["model"])
    except RuntimeError:
        raise DamagedFile(
            f"The model in {folder.path} does not fit these settings. Leave out --set and --text."
        ) from None
    task.learned = checkpoint["task"]["learned"]
    task.score_only()
