"""`subspan stream`."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from subspan.runs import outputs
from subspan.runs.settings import PathLike, Table, merge
from subspan.runtime import clock, machine, seeds
from subspan.runtime.errors import InputError
from subspan.runtime.forks import require_unforked
from subspan.runtime.progress import OnProgress
from subspan.stream.choose import Scorer, new_scorer
from subspan.stream.columns import Column
from subspan.stream.layout import Choices, Layout
from subspan.stream.rarity import Rarity
from subspan.stream.read import Events, read_events
from subspan.stream.scores_file import FORMATS, STDOUT, Scores, holds_scores
from subspan.stream.settings import WARM_UP
from subspan.stream.state import State
from subspan.stream.summary import Summary
from subspan.stream.task import StreamTask
from subspan.tables import save
from subspan.tables.formats import is_path
from subspan.tables.packed import is_pipe

log = logging.getLogger(__name__)
_MOST_LISTED = 10_000
_MOST_BAD_AT_FIRST = 10_000
_FEW_BAD = 5
_CURES = "For a table, check `separator` and `kinds`. For a log, give `text=True`."
_LEAST_ALERT = 1e-6


@dataclass(frozen=True)
class StreamResult:
    """What `stream` found in one input. The fields are the keys that `--json` prints.

    The scores of all events are in the scores file. This holds the counts, the highest scores and,
    given a label, how well the scores rank the anomalies.

    Example:
        >>> import tempfile
        >>> lines = ["- session opened"] * 99 + ["alert kernel panic"]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = stream(lines, f"{folder}/scores.csv", text=True, label=1)
        >>> result.rows, result.positives, result.top[0]["text"]
        (100, 1, 'kernel panic')
    """

    rows: int
    """The events that were read."""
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
    alerts: int | None = None
    """Given `alert`, the events that were that rare."""


def stream(
    source: Any,
    out: PathLike,
    *,
    label: str | int | None = None,
    keep: Sequence[str] = (),
    by: str | int | None = None,
    alert: float | None = None,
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
    """Score each event by how surprising it is, and then learn from it.

    Several detectors judge each event before they have seen it. Numbers are set against similar
    rows, categories are counted alone and in pairs, and log lines are reduced to templates. One
    pass is made, in bounded memory, and the same call resumes an interrupted file.
    docs/how-to/streams.md has the details.

    Args:
        source: A path, `-` for standard input, a Polars or pandas DataFrame, or a list of lines.
        out: The scores file, `.csv` or `.jsonl`. It gets a row for each event. It may replace
            earlier scores and nothing else. A pipe that continues a `state` adds to them. `-` is
            CSV on standard output.
        label: The column that marks anomalies, by name or by position from 1. It is only used to
            measure the scores. For text, 1 takes each line's first word.
        keep: Columns to copy into the scores file and hide from the model, such as ids.
        by: The column of an entity, such as a user. Each event is then judged by that entity's own
            history, and by everyone's while the entity is new.
        alert: Mark the events whose `rarity` is at most this, such as 1e-4.
        state: A run folder that carries the model from one input to the next.
        frozen: Score with the model in `state`, and learn nothing.
        text: Model lines of text, and not a table's rows.
        kinds: `number`, `category`, `time` or `ignore`, for columns whose kind is not to be
            inferred.
        features: A feature specification of safekit's, which then gives the kinds.
        day: The column that gives each event's day.
        top: How many of the most surprising events the result lists.
        per_day: List that many for each day.
        daily_budget: How many events of a day can be looked into, for `recall_in_budget`.
        header: Whether the first row is a header. By default it is if it holds no number.
        separator: What separates cells. By default it is inferred.
        settings: Settings by their dotted names, such as `{"task.window": 5000}`.
        seed: Seeds the detectors' samples and first weights.
        threads: The threads that torch may use. The default is one.
        force: Discard the model in `state`.
        on_progress: Is called after each block of events.

    Returns:
        The counts and the most surprising events, and with a label also the ranking metrics.

    Example:
        >>> import tempfile
        >>> import polars as pl
        >>> events = pl.DataFrame({"id": range(100), "bytes": [500, 510, 490, 505] * 25})
        >>> events[80, "bytes"] = 9000
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = stream(events, f"{folder}/scores.csv", keep=["id"])
        >>> result.top[0]["id"], result.top[0]["contributors"]
        ('80', 'bytes')
    """
    require_unforked()
    began = clock.now()
    out = Path(out)
    keep = [keep] if isinstance(keep, str) else list(map(str, keep))
    if not (0 <= top <= _MOST_LISTED and 1 <= daily_budget <= _MOST_LISTED):
        raise InputError(
            f"Give `top` from 0 and `daily_budget` from 1, both up to {_MOST_LISTED:,}."
        )
    if alert is not None and not _LEAST_ALERT <= alert < 1:
        raise InputError(
            f"`alert` is a share of the events, from {_LEAST_ALERT:g} to under 1. Try 1e-4."
        )
    file = Path(source) if is_path(source) and not is_pipe(Path(source)) else None
    specification, folder = (Path(path) if path else None for path in (features, state))
    if out != STDOUT:
        save.format_of(out, FORMATS)
        outputs.make_way(out, holds_scores, [file, specification])
    task_keys = {"text": text or None, "by": None if by is None else str(by)}
    given = merge(settings, {"task": task_keys, "train": {"seed": seed, "threads": threads}})
    choices = Choices(None if label is None else str(label), keep, day, kinds or {}, specification)
    shaping = [choices, top, per_day, daily_budget, header, separator, out.suffix]
    options = json.dumps([*shaping, alert] if alert else shaping, default=str)
    call = None
    if file and file.exists():
        call = {"changed": file.stat().st_mtime_ns, "options": options, **given}
    summary = Summary(top, per_day, daily_budget)
    with ExitStack() as stack:
        # Standard output has no place beside it for checkpoints, and cannot be resumed anyway.
        beside = Path(stack.enter_context(TemporaryDirectory()), "scores") if out == STDOUT else out
        kept = State(folder, beside, call, given, frozen, force, alert)
        model = kept.settings.task
        names = choices.label, model.by, *keep, *choices.kinds
        named = {name.casefold() for name in names if name}
        events = read_events(source, model.text, named, header, separator)
        if not events.names:  # an empty input has none of the columns that were named
            choices = Choices()
            model = model.model_copy(update={"by": None})
        layout = Layout(events, choices, model)
        scores = Scores(out, events.source, layout.passed(), summary, Rarity(model.window), alert)
        stack.enter_context(closing(scores))
        stack.enter_context(machine.using_threads(kept.settings.train.threads))
        stack.enter_context(seeds.forked())
        stack.enter_context(seeds.seeded(kept.settings.train.seed))
        is_piped = is_path(source) and not file
        scores.logs_alerts = bool(alert) and is_piped
        # What came through a pipe cannot be scored again, so its scores are never replaced.
        if is_piped and kept.columns is not None and not frozen:
            scores.append(has_rows=bool(events.names))
        if alert and kept.columns is None:
            log.info("No event can be that rare before %s are scored.", f"{round(1 / alert):,}")
        scorer, columns, blocks = _prepare(layout, kept, None if file else scores)
        scores.passed = layout.passed(columns)
        if scorer:
            task = StreamTask(scorer, blocks, file, options, scores, kept.settings, on_progress)
            if frozen:
                kept.score(task)
            else:
                kept.learn(task, columns)
        elif file:
            for block in blocks:
                _write_unscored(scores, block)
        _write_unscored(scores, _no_events(layout.events))  # even an empty input has its file
    found = summary.result(bool(layout.label))
    if 2 * found["malformed"] > found["rows"]:
        raise InputError(
            f"{found['malformed']:,} of {found['rows']:,} rows are malformed, and have no score. "
            f"The column 'problem' in {out} says why. {_CURES}"
        )
    if found["malformed"]:
        log.warning(
            "%s malformed row(s) have no score. The column 'problem' says why.",
            f"{found['malformed']:,}",
        )
    modelled: dict[str, str] = {column.name: column.kind for column in columns}
    alerts = summary.alerts if alert else None
    return StreamResult(**found, columns=modelled, seconds=clock.now() - began, alerts=alerts)


def _prepare(
    layout: Layout, state: State, live: Scores | None
) -> tuple[Scorer | None, list[Column], Iterator[pl.DataFrame]]:
    """Return a scorer (None if no row is sound), its columns, and all the input's blocks."""
    events = layout.events
    if state.columns is not None and events.names:
        columns = [] if state.settings.task.text else layout.require(state.columns)
        blocks = events.blocks
    else:
        sample, blocks = _warm_up(events, live)
        if not sample.height:
            return None, [], blocks
        columns = layout.choose(sample)
        state.choose_detectors(columns)
    _announce(columns)
    blocks = (layout.completed(block, columns) for block in blocks)
    return new_scorer(columns, events, state.settings), columns, blocks


def _warm_up(events: Events, live: Scores | None) -> tuple[pl.DataFrame, Iterator[pl.DataFrame]]:
    """Return the first sound rows, and all the blocks. `live` gets their scores of 0 at once."""
    held = _no_events(events)
    for block in events.blocks:
        held = pl.concat([held, block], how="diagonal")
        # Words are no cells, so they differ in number from line to line.
        if events.separator == " " and held["problem"].count() > max(held.height / 5, _FEW_BAD):
            raise InputError(
                f"The lines of {events.source} have different numbers of words, so it is no table. "
                "For a log, give `text=True`."
            )
        if held["problem"].null_count() >= WARM_UP:
            break
        if held.height > _MOST_BAD_AT_FIRST:
            raise InputError(
                f"Nearly every row is malformed, with {held['problem'].drop_nulls()[0]}. {_CURES}"
            )
        if live and block.height:
            _write_unscored(live, block)
    return held.filter(pl.col("problem").is_null()).head(WARM_UP), itertools.chain(
        [held], events.blocks
    )


def _no_events(events: Events) -> pl.DataFrame:
    keys = ["problem", *map(str, range(len(events.names)))]
    return pl.DataFrame(schema={"line": pl.Int64, **dict.fromkeys(keys, pl.String)})


def _write_unscored(scores: Scores, events: pl.DataFrame) -> None:
    zeros = events.select(pl.when(pl.col("problem").is_null()).then(0.0)).to_series()
    scores.write(events, zeros, lambda: zeros.clear(events.height))
    scores.wait()


def _announce(columns: list[Column]) -> None:
    for kind in dict.fromkeys(column.kind for column in columns):
        names = [repr(column.name)[1:-1] for column in columns if column.kind == kind]
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        log.info("Columns of the kind %s: %s%s.", kind, ", ".join(names[:20]), more)
