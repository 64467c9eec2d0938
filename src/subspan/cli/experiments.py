"""`subspan sweep` and `subspan report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import subspan
from subspan.cli import options


def sweep(
    grid: Annotated[
        Path,
        Argument(metavar="GRID.toml", help="A configuration with a [grid] or a [search] table."),
    ],
    out: Annotated[
        Path, Option(metavar="FOLDER", help="The sweep's folder to write, or to resume.")
    ],
    jobs: Annotated[
        int | None, Option(metavar="N", help="Runs at a time. Default: one for each core or GPU.")
    ] = None,
    epochs: options.Epochs = None,
    threads: Annotated[
        int | None, Option(help="CPU threads for each run. Default: the cores, divided evenly.")
    ] = None,
    device: options.Device = None,
    assignments: options.Set = None,
    force: Annotated[bool, Option("--force", help="Train every run again.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List how each run stands, and train none.")
    ] = False,
    equal_time: Annotated[
        bool, Option("--equal-time", help="Rank the runs at the training time of the quickest.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Compare configurations. The same command skips finished runs and resumes the rest."""
    from dataclasses import asdict

    from subspan.cli import output, sweeps
    from subspan.runs.settings import merge, parse_assignments

    flags = {"train": {"epochs": epochs, "threads": threads, "device": device}}
    settings = merge(parse_assignments(assignments or ()), flags)
    with output.working(with_meter=False), sweeps.live_table() as on_change:
        result = subspan.sweep(
            grid,
            out,
            jobs=jobs,
            settings=settings,
            force=force,
            dry_run=dry_run,
            equal_time=equal_time,
            on_change=on_change,
        )
    if as_json:
        output.show_json(asdict(result))
    elif dry_run:
        sweeps.show_plan(result)
    else:
        sweeps.show_sweep(result)
    if not dry_run and all(run.status == "failed" for run in result.runs):
        raise subspan.RunError(f"Every run failed. The first: {result.runs[0].detail}")


def report(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A run's folder, or a sweep's.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page. Default: report.html in the folder.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also save a row for each run.")
    ] = None,
    curves: Annotated[
        Path | None, Option(metavar="FILE", help="Also save every logged number.")
    ] = None,
    tensorboard: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write TensorBoard's event files.")
    ] = None,
    ontology: options.Ontology = None,
    equivalent: options.Equivalent = None,
    negatives: options.BothNegatives = None,
    force: options.Replace = False,
    as_json: options.Json = False,
) -> None:
    """Write one self-contained HTML page on a run or a sweep."""
    from subspan.cli import output

    with output.working() as on_progress:
        page = subspan.report(
            folder,
            out,
            csv=csv,
            curves=curves,
            tensorboard=tensorboard,
            ontology=ontology,
            equivalent=equivalent,
            negatives=negatives,
            force=force,
            on_progress=on_progress,
        )
    written = {"report": page, "csv": csv, "curves": curves, "tensorboard": tensorboard}
    if as_json:
        output.show_json({name: path and str(path) for name, path in written.items()})
    else:
        print(f"Wrote {', '.join(str(path) for path in written.values() if path)}.")
