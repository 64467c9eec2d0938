"""`subspan report`: a run or a sweep as one offline page, as tables, and for TensorBoard."""

from pathlib import Path
from typing import Any

from subspan.experiments import tabulate
from subspan.experiments.results import DONE, Sweep
from subspan.runs import outputs
from subspan.runs.folder import RunFolder
from subspan.runs.settings import PathLike, Table
from subspan.runtime import files
from subspan.runtime.errors import InputError
from subspan.runtime.imports import require_extra
from subspan.runtime.progress import OnProgress
from subspan.tables import save
from subspan.tables.formats import paths_among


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
    force: bool = False,
    on_progress: OnProgress | None = None,
) -> Path:
    """Write one self-contained HTML page on a run or a sweep, finished or not.

    The page compares the runs and draws their curves. For a graph's run, or the best of a sweep's,
    it also shows an evaluation on the test facts, and some missing facts with their reasons.
    This needs the `report` extra.

    Args:
        folder: A run's folder, or a sweep's.
        out: The page to write. By default `report.html` in the folder.
        csv: Also save the table of `subspan.results` here, in the format that the suffix names.
        curves: Likewise for the table of `subspan.curves`.
        tensorboard: Also write TensorBoard's event files into this folder.
        ontology: A class hierarchy for a graph's evaluation, as for `kg.evaluate`.
        equivalent: Pairs of equivalent classes, as for `kg.evaluate`.
        negatives: False facts for validation and for the test, as for `kg.evaluate`.
        force: Replace files that are not from an earlier report.
        on_progress: Called with a `Progress` while a graph is evaluated.

    Returns:
        The path of the page.

    Raises:
        InputError: If the folder holds no run or sweep, an output cannot be written or would
            replace another file, or the extra is not installed.

    Example:
        >>> import tempfile, subspan
        >>> with tempfile.TemporaryDirectory() as run:
        ...     result = subspan.train({"task": "regression"}, run, epochs=1)
        ...     report(run).name
        'report.html'
    """
    require_extra("matplotlib", "report", "A report")
    if tensorboard:
        require_extra("tensorboard", "report", "Writing event files")
    from subspan.experiments.report.events import write_events
    from subspan.experiments.report.page import render

    sweep = tabulate.load(folder)
    page = Path(out or Path(folder, "report.html"))
    save.format_of(page, ["html", "htm"])
    protected = [Path(folder, "sweep.json"), *RunFolder(Path(folder)).files()]
    protected += paths_among([ontology, equivalent, negatives])
    points = tabulate.curves(folder)
    tables = []
    if csv:
        tables.append((Path(csv), tabulate.results(folder)))
    if curves:
        tables.append((Path(curves), points))
    paths = [path for path, _ in tables]
    for path in paths:
        save.format_of(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("`csv` and `curves` name one file. Give each its own.")
    outputs.make_way(page, _is_page, protected, force)
    for path in paths:
        outputs.make_way(path, _is_table, protected, force)
    evaluation = _evaluate(
        sweep,
        ontology=ontology,
        equivalent=equivalent,
        negatives=negatives,
        on_progress=on_progress,
    )
    html = render(Path(folder).resolve().name, sweep, points, evaluation)
    with files.replacing(page) as temporary:
        temporary.write_text(html, "utf-8", "replace")
    for path, table in tables:
        save.save_table(table, path)
    if tensorboard:
        write_events(sweep, points, Path(tensorboard))
    return page


def _is_page(path: Path) -> bool:
    return " · subspan</title>".encode() in outputs.opening_of(path)


def _is_table(path: Path) -> bool:
    columns = outputs.columns_of(path)
    is_curves = columns == ["run", "step", "epoch", "seconds", "metric", "value"]
    return is_curves or (columns[:1] == ["run"] and {"status", "folder"} <= set(columns))


def _evaluate(sweep: Sweep, **options: Any) -> Table | None:
    best = next((run for run in sweep.runs if run.status in DONE), None)
    if not (best and best.test and RunFolder(Path(best.folder)).description()["kind"] == "kg"):
        return None
    from subspan import kg
    from subspan.kg.io.answers import with_labels_merged

    run = kg.load(best.folder)
    missing = kg.suggest(run, top=20, max_queries=5000, on_progress=options["on_progress"])
    missing = missing.drop("implied")  # the reason shows that
    return kg.evaluate(run, **options) | {"missing": with_labels_merged(missing)}
