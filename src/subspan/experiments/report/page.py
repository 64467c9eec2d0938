"""Fill in the page. Jinja escapes every value, so names stay text."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import polars as pl
from markupsafe import Markup

from subspan.experiments.grid import SEED
from subspan.experiments.report.charts import Line, chart, colour
from subspan.experiments.results import (
    SPLITS,
    Sweep,
    SweepRun,
    as_named_rows,
    as_text,
    label,
    seedless,
)
from subspan.experiments.tabulate import name_of
from subspan.runs.folder import RunFolder
from subspan.runs.settings import Table, flatten
from subspan.runtime.version import __version__

_RUNS_DRAWN = 100
_RANKING = ("mrr", "mr", "hits@1", "hits@3", "hits@10", "queries")
_ERRORS = ("generalisation", "specialisation", "misclassification")


class Sheet(NamedTuple):
    """A sortable table. `groups` links each row to its lines in the charts."""

    title: str
    header: list[str]
    rows: list[list[Any]]
    groups: list[int] | None = None


def render(title: str, sweep: Sweep, points: pl.DataFrame, evaluation: Table | None) -> str:
    """Return the page."""
    by_run = {key[0]: rows for key, rows in points.partition_by("run", as_dict=True).items()}
    places = [group["settings"] for group in sweep.groups]
    groups = [places.index(seedless(run.settings)) for run in sweep.runs]
    drawn = [
        (by_run[name_of(run)], group)
        for run, group in zip(sweep.runs, groups, strict=True)
        if name_of(run) in by_run
    ]
    best = sweep.runs[0] if sweep.runs else SweepRun({}, "new", "")
    searched = next(
        (run for run in sweep.runs if _has(by_run.get(name_of(run)), "outer.gain.check")), best
    )
    sections: dict[str, list[Any]] = {
        "Comparison" if len(sweep.runs) > 1 else "Result": _comparison(sweep, groups),
        "Curves": _curves(sweep.metric, drawn[:_RUNS_DRAWN]),
        "Rounds" + _of(searched): _rounds(by_run.get(name_of(searched), points.clear())),
        "The graph" + _of(best): _graph(evaluation) if evaluation else [],
    }
    folder = RunFolder(Path(best.folder))
    settings = flatten(folder.description()["settings"]) if best.folder and folder.exists() else {}
    rows = [[key, as_text(value)] for key, value in settings.items() if value is not None]
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    return template.render(
        title=title,
        sweep=sweep,
        sections={name: [*filter(None, parts)] for name, parts in sections.items() if any(parts)},
        settings=Sheet("", ["setting", "value"], rows),
        as_text=as_text,
        colour=colour,
        runs_drawn=_RUNS_DRAWN,
        version=__version__,
    )


def _of(run: SweepRun) -> str:
    return f" with {label(run.settings)}" if run.settings else ""


def _has(points: pl.DataFrame | None, metric: str) -> bool:
    return points is not None and metric in points["metric"]


def _means(sweep: Sweep, keys: list[str]) -> Sheet:
    header = [*keys, "runs", "done", f"valid {sweep.metric}", "±", f"test {sweep.metric}", "±"]
    rows = [
        [*map(group["settings"].get, keys), group["runs"], group["done"]]
        + [figure for split in SPLITS for figure in group[split].values()]
        for group in sweep.groups
    ]
    return Sheet("Mean and standard deviation over seeds", header, rows, list(range(len(rows))))


def _comparison(sweep: Sweep, groups: list[int]) -> list[Sheet]:
    keys = list(dict.fromkeys(key for run in sweep.runs for key in run.settings))
    metrics = dict.fromkeys(
        (split, name)
        for split in SPLITS
        for run in sweep.runs
        for name in getattr(run, split)
        if name != "queries" and (split == "test" or name == sweep.metric)
    )
    header = [*keys, *map(" ".join, metrics), "training s", "status", "run"]
    rows = [
        [
            *map(run.settings.get, keys),
            *(getattr(run, split).get(name) for split, name in metrics),
            run.train_seconds or None,
            f"{run.status} {run.detail}".strip(),
            name_of(run),
        ]
        for run in sweep.runs
    ]
    each = Sheet("Each run", header, rows, groups)
    if len(sweep.groups) == len(sweep.runs):
        return [each]
    return [_means(sweep, [key for key in keys if key != SEED]), each]


def _line(
    points: pl.DataFrame, metric: str, against: str, group: int = 0, legend: str = ""
) -> Line:
    finite = points.filter(pl.col("value").is_finite(), metric=metric)
    return Line(finite[against].to_list(), finite["value"].to_list(), group, legend)


def _curves(metric: str, drawn: list[tuple[pl.DataFrame, int]]) -> list[Markup]:
    axes = {"step": "steps", "seconds": "wall time of training, s"}
    shown = {f"valid.{metric}": f"validation {metric}", "train.epoch_loss": "training loss"}
    if not any(_has(points, "train.epoch_loss") for points, _ in drawn):
        shown = {"step.loss": "training loss"}
        del axes["seconds"]
    return [
        chart(
            f"{name} against {axis}".capitalize(),
            axis,
            name,
            [_line(points, key, against, group) for points, group in drawn],
        )
        for key, name in shown.items()
        for against, axis in axes.items()
    ]


def _rounds(points: pl.DataFrame) -> list[Markup]:
    metrics = points["metric"].unique(maintain_order=True)

    def draw(title: str, y_label: str, prefix: str) -> Markup:
        lines = [
            _line(points, name, "step", i, name.removeprefix(prefix))
            for i, name in enumerate(metrics.filter(metrics.str.starts_with(prefix)))
        ]
        return chart(title, "steps", y_label, lines)

    return [
        draw("Coefficients of the directions", "α, mean over tensors", "outer.alpha."),
        draw("Gain of the correction, on each batch", "share gained", "outer.gain."),
        draw("Each worker's loss", "loss", "outer.loss."),
    ]


def _graph(found: Table) -> list[Any]:
    ranked = as_named_rows(found["ranking"])
    compared = {"this model": ranked["filtered, both"], "baseline: by frequency": found["baseline"]}
    classified = found["classification"]
    curves = found["probabilities"]
    missing = found["missing"]
    diagonal = Line([0, 1], [0, 1], is_reference=True)
    roc = Line([x for x, _ in curves["roc"]], [y for _, y in curves["roc"]], label="model")
    bins = curves["reliability"]
    stated = Line(
        [row["probability"] for row in bins], [row["true"] for row in bins], label="model"
    )
    relations = [
        [
            name,
            relation["category"],
            *map(relation["ranking"]["filtered"]["both"].get, _RANKING),
            relation["classification"]["auc"],
        ]
        for name, relation in found["relations"].items()
    ]
    errors = [
        [name, *map(metrics.get, ("hits@1", *_ERRORS))]
        for name, metrics in ranked.items()
        if _ERRORS[0] in metrics
    ]
    return [
        Sheet(
            "Filtered ranking of the test facts",
            ["", *_RANKING],
            [[n, *map(m.get, _RANKING)] for n, m in compared.items()],
        ),
        chart(
            f"ROC, AUC {classified['auc']:.3f}",
            "false facts accepted",
            "true facts accepted",
            [roc, diagonal],
        ),
        chart(
            f"Calibration, error {classified['ece']:.3f}",
            "stated probability",
            "share true",
            [stated, diagonal],
        ),
        Sheet("Top answers against the ontology", ["setting", "right", *_ERRORS], errors)
        if errors
        else None,
        Sheet("By relation", ["relation", "category", *_RANKING, "auc"], relations),
        Sheet("Some likely missing facts", missing.columns, list(map(list, missing.rows())))
        if missing.height
        else None,
    ]
