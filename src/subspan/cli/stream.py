"""`subspan stream`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import subspan
from subspan.cli import options
from subspan.runtime.files import writing


def _model_flags(
    *,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Judge events by this entity's own history.")
    ] = None,
    alert: Annotated[
        float | None, Option(metavar="SHARE", help="Mark events that are this rare, as in 1e-4.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="RUN", help="A folder that carries the model between files.")
    ] = None,
    frozen: Annotated[
        bool, Option("--frozen", help="Score with the state's model, and learn nothing.")
    ] = False,
    text: Annotated[
        bool, Option("--text", help="The input is log lines, and not a table.")
    ] = False,
    features: Annotated[
        Path | None, Option(metavar="FILE", help="safekit's feature specification.")
    ] = None,
    day: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that gives an event's day.")
    ] = None,
    top: Annotated[int, Option(metavar="N", help="Events to list in the summary.")] = 10,
    per_day: Annotated[bool, Option("--per-day", help="List that many for each day.")] = False,
    header: options.Header = None,
    separator: options.Separator = None,
    assignments: options.Set = None,
    seed: options.Seed = None,
    threads: Annotated[int | None, Option(help="CPU threads. Default: 1.")] = None,
    force: Annotated[bool, Option("--force", help="Start over, replacing the state.")] = False,
) -> None:
    """Declare the flags that go to the library as they are."""


@options.taking(_model_flags)
def stream(
    file: Annotated[str, Argument(metavar="FILE", help="Events, or - for standard input.")],
    out: Annotated[
        Path, Option(metavar="SCORES.csv", help="The scores: .csv, .jsonl, or - to print them.")
    ],
    # What follows the first column of --keep.
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Marks anomalies, to evaluate the scores by.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN...", help="Copy these, and do not model them.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=KIND", help="number, category, time or ignore. Repeatable."),
    ] = None,
    daily_budget: Annotated[
        int, Option(metavar="N", help="Events a day that can be looked into.")
    ] = 100,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Score how surprising each event is, and then learn from it. The same command resumes it."""
    from dataclasses import asdict

    from subspan.cli import output

    if more and not keep:
        raise subspan.InputError(
            f"Give one FILE, and not also {more[0]}. For several in turn, use --state."
        )
    kinds = options.by_column(kind, "kind", "port=category")
    is_printed = str(out) == "-"
    if is_printed and as_json:
        raise subspan.InputError("--json and --out - both print. Write the scores to a file.")
    results = sys.stdout
    # Scores that are printed take the place of the progress bar, which would break their lines.
    with output.working(not is_printed) as on_progress, redirect_stdout(results), writing(out):
        kept = [*(keep or ()), *(more or ())]
        result = subspan.stream(
            file,
            out,
            label=label,
            keep=kept,
            kinds=kinds,
            daily_budget=daily_budget,
            on_progress=None if is_printed else on_progress,
            **flags,
        )
    if as_json:
        output.show_json(asdict(result))
        return
    with redirect_stdout(sys.stderr if is_printed else results):
        _show(result, "Standard output" if is_printed else str(out), daily_budget)


def _show(result: "subspan.StreamResult", out: str, daily_budget: int) -> None:
    from subspan.cli import output

    summary = f"{out} holds the scores of {result.rows:,} event(s)."
    if result.alerts is not None:
        summary += f" {result.alerts:,} raised an alert."
    if result.top:
        print(summary, "The most surprising:")
        output.show_table(list(result.top[0]), ([*map(_brief, row.values())] for row in result.top))
    else:
        print(summary)
    if result.auc is not None:
        print(
            f"{result.positives:,} are labelled anomalies. AUC {result.auc:.4f}, average precision "
            f"{result.average_precision:.4f}, "
            f"recall {result.recall_in_budget:.1%} within {daily_budget:,} a day."
        )
    elif result.positives is not None:
        print(
            f"{result.positives:,} are labelled anomalies. "
            "Judging the scores needs both those and normal events."
        )


def _brief(cell: Any) -> Any:
    if isinstance(cell, str) and len(cell) > 80:
        return "…" + cell[-79:]
    return "" if cell is None else cell
