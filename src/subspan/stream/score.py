"""`subspan stream`."""

import itertools
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table, merge
from subspan.runtime import clock, machine, seeds
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress
from subspan.stream.autoencoder import Autoencoder
from subspan.stream.columns import Column
from subspan.stream.language import LanguageModel
from subspan.stream.layout import Choices, Layout
from subspan.stream.model import EventModel
from subspan.stream.read import read_events
from subspan.stream.scores import FORMATS, Scores
from subspan.stream.settings import WARM_UP
from subspan.stream.state import State
from subspan.stream.summary import Summary
from subspan.stream.task import Input, StreamTask
from subspan.tables import save
from subspan.tables.live import is_pipe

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
    began = clock.now()
    out = Path(out)
    keep = [keep] if isinstance(keep, str) else list(map(str, keep))
    if not (0 <= top <= _MOST_LISTED and 1 <= daily_budget <= _MOST_LISTED):
        raise InputError(
            f"Give --top from 0 and --daily-budget from 1, both up to {_MOST_LISTED:,}."
        )
    file = (
        Path(source)
        if isinstance(source, str | os.PathLike) and not is_pipe(Path(source))
        else None
    )
    specification, folder = (Path(path) if path else None for path in (features, state))
    save.format_of(out, FORMATS)
    save.make_way(out, [file, specification, folder and RunFolder(folder).metrics])
    given = merge(
        settings, {"task.text": text or None, "train": {"seed": seed, "threads": threads}}
    )
    choices = Choices(None if label is None else str(label), keep, day, kinds or {}, specification)
    options = json.dumps(
        [choices, top, per_day, daily_budget, header, separator, out.suffix], default=str
    )
    call = (
        {"changed": file.stat().st_mtime_ns, "options": options, **given}
        if file and file.exists()
        else None
    )
    kept = State(folder, out, call, given, frozen, force)

    named = {name.casefold() for name in (choices.label, *keep, *choices.kinds) if name}
    events = read_events(source, kept.settings.task.text, named, header, separator)
    layout = Layout(
        events, choices if events.names else Choices(None, (), None, {}, None), kept.settings.task
    )
    with (
        closing(
            Scores(out, events.source, layout.passed(), Summary(top, per_day, daily_budget))
        ) as scores,
        machine.using_threads(kept.settings.train.threads),
        seeds.forked(),
        seeds.seeded(kept.settings.train.seed),
    ):
        model, columns, blocks = _prepare(layout, kept, None if file else scores)
        scores.passed = layout.passed(columns)
        if model:
            task = StreamTask(
                model, Input(blocks, file, options), scores, kept.settings, on_progress
            )
            kept.score(task) if frozen else kept.learn(task, columns)
        for block in blocks if file and not model else ():
            _write_unscored(scores, block)
        _write_unscored(
            scores, _no_events(len(layout.events.names))
        )  # so that even an empty input has its file
    found = scores.summary.result(bool(layout.label))
    if found["malformed"]:
        log.warning(
            "%s malformed row(s) have no score. The column `problem` says why.",
            f"{found['malformed']:,}",
        )
    return StreamResult(
        **found, columns={own.name: own.kind for own in columns}, seconds=clock.now() - began
    )


def _prepare(
    layout: Layout, state: State, live: Scores | None
) -> tuple[EventModel | None, list[Column], Iterator[pl.DataFrame]]:
    """Return a model, or None if the input has no sound row; the model's columns; and all the input's blocks."""
    events = layout.events
    settings = state.settings.task
    if state.columns is not None and events.names:
        columns = [] if settings.text else layout.require(state.columns)
        blocks = events.blocks
    else:
        sample, blocks = _warm_up(events.blocks, len(events.names), live)
        if not sample.height:
            return None, [], blocks
        columns = layout.choose(sample)
    _announce(columns)
    model = (
        LanguageModel(settings)
        if settings.text
        else Autoencoder(columns, events.names, events.separator, settings)
    )
    return model, columns, blocks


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
    return pl.DataFrame(
        schema={"line": pl.Int64, "problem": pl.String} | {str(i): pl.String for i in range(width)}
    )


def _write_unscored(scores: Scores, events: pl.DataFrame) -> None:
    zeros = events.select(pl.when(pl.col("problem").is_null()).then(0.0)).to_series()
    scores.write(events, zeros, lambda: zeros.clear(events.height))
    scores.wait()


def _announce(columns: list[Column]) -> None:
    for kind in dict.fromkeys(column.kind for column in columns):
        names = [repr(column.name)[1:-1] for column in columns if column.kind == kind]
        more = f" and {len(names) - 20:,} more, which --json lists" * (len(names) > 20)
        log.info("Columns of the kind %s: %s%s.", kind, ", ".join(names[:20]), more)
