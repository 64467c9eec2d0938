"""`subspan report`: a run or a sweep as one page that needs no network, as tables, and for TensorBoard."""

from pathlib import Path
from typing import Any

from subspan.experiments import tabulate
from subspan.experiments.results import DONE, Sweep
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.runtime.imports import require_extra
from subspan.runtime.progress import OnProgress
from subspan.tables import save


def report(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    csv: PathLike | None = None,
    curves: PathLike | None = None,
    tensorboard: PathLike | None = None,
    ontology: Any = None,
    equivalent: Any = None,
    negatives: tuple[Any, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Path:
    """Write a page on a run or a sweep to `out`, by default `report.html` in its folder, and return its path.

    `csv` and `curves` are files for the tables of `subspan.results` and `subspan.curves`, and `tensorboard` is a folder
    for event files. A graph's run, or a sweep's best, is evaluated, with the other arguments as for `kg.evaluate`.
    """
    require_extra("matplotlib", "report", "A report")
    if tensorboard:
        require_extra("tensorboard", "report", "Writing event files")
    from subspan.experiments.report.events import write_events
    from subspan.experiments.report.page import render

    sweep = tabulate.load(folder)
    page = Path(out or Path(folder, "report.html"))
    save.format_of(page, ["html", "htm"])
    own = [Path(folder, "sweep.json"), *RunFolder(Path(folder)).files()]
    points = tabulate.curves(folder)
    tables = [(Path(csv), tabulate.results(folder))] if csv else []
    tables += [(Path(curves), points)] if curves else []
    if len({save.format_of(path) and path.resolve() for path, _ in tables}) < len(tables):
        raise InputError("--csv and --curves name one file. Give each its own.")
    for path in (page, *(path for path, _ in tables)):
        save.make_way(path, own)
    evaluation = _evaluate(
        sweep,
        ontology=ontology,
        equivalent=equivalent,
        negatives=negatives,
        on_progress=on_progress,
    )
    with files.replacing(page) as temporary:
        temporary.write_text(
            render(Path(folder).resolve().name, sweep, points, evaluation), "utf-8", "replace"
        )
    for path, table in tables:
        save.save_table(table, path)
    if tensorboard:
        write_events(sweep, points, Path(tensorboard))
    return page


def _evaluate(sweep: Sweep, **options: Any) -> Table | None:
    best = next((run for run in sweep.runs if run.status in DONE), None)
    if not (best and best.test and RunFolder(Path(best.folder)).description()["kind"] == "kg"):
        return None
    from subspan import kg

    return kg.evaluate(best.folder, **options)
