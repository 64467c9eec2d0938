"""Fill in the page. Jinja escapes every value, so names stay text."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import polars as pl
from markupsafe import Markup

from subspan.experiments.grid import SEED
from subspan.experiments.report.charts import Line, chart, colour
from subspan.experiments.results import Sweep, SweepRun, as_text, label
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
    groups = [
        places.index({k: v for k, v in run.settings.items() if k != SEED}) for run in sweep.runs
    ]
    drawn = [
        (by_run[name_of(run)], group)
        for run, group in zip(sweep.runs, groups, strict=True)
        if name_of(run) in by_run
    ]
    best = sweep.runs[0] if sweep.runs else SweepRun({}, "new", "")
    searched = next(
        (run for run in sweep.runs if _has(by_run.get(name_of(run)), "outer.gain.check")), best
    )
    sections = {
        "Comparison" if len(sweep.runs) > 1 else "Result": _comparison(sweep, groups),
        "Curves": _curves(sweep.metric, drawn[:_RUNS_DRAWN]),
        "Rounds" + _of(searched): _rounds(by_run.get(name_of(searched), points.clear())),
        "The graph" + _of(best): _graph(evaluation) if evaluation else [],
    }
    folder = RunFolder(Path(best.folder))
    settings = flatten(folder.description()["settings"]) if best.folder and folder.exists() else {}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    return templates.get_template("page.html").render(
        title=title,
        sweep=sweep,
        sections={
            name: [part for part in parts if part] for name, parts in sections.items() if any(parts)
        },
        settings=Sheet(
            "",
            ["setting", "value"],
            [[k, as_text(v)] for k, v in settings.items() if v is not None],
        ),
        as_text=as_text,
        colour=colour,
        runs_drawn=_RUNS_DRAWN,
        version=__version__,
    )


def _of(run: SweepRun) -> str:
    return f" with {label(run.settings)}" if run.settings else ""


def _has(points: pl.DataFrame | None, metric: str) -> bool:
    return points is not None and metric in points["metric"]


def _comparison(sweep: Sweep, groups: list[int]) -> list[Any]:
    keys = list(dict.fromkeys(key for run in sweep.runs for key in run.settings))
    shared = [key for key in keys if key != SEED]
    figures = [(split, figure) for split in ("valid", "test") for figure in ("mean", "std")]
    means = Sheet(
        "Mean and standard deviation over seeds",
        [
            *shared,
            "runs",
            "done",
            *(f"{split} {sweep.metric}" if f == "mean" else "±" for split, f in figures),
        ],
        [
            [*map(g["settings"].get, shared), g["runs"], g["done"], *(g[s][f] for s, f in figures)]
            for g in sweep.groups
        ],
        list(range(len(sweep.groups))),
    )
    metrics = list(
        dict.fromkeys(
            (s, name) for s in ("valid", "test") for r in sweep.runs for name in getattr(r, s)
        )
    )
    metrics = [
        (split, name)
        for split, name in metrics
        if name != "queries" and (split == "test" or name == sweep.metric)
    ]
    rows = [
        [
            *map(run.settings.get, keys),
            *(getattr(run, s).get(name) for s, name in metrics),
            run.train_seconds or None,
            f"{run.status} {run.detail}".strip(),
            name_of(run),
        ]
        for run in sweep.runs
    ]
    each = Sheet(
        "Each run", [*keys, *map(" ".join, metrics), "training s", "status", "run"], rows, groups
    )
    return [means if len(sweep.groups) < len(sweep.runs) else None, each]


def _line(
    points: pl.DataFrame, metric: str, against: str, group: int = 0, legend: str = ""
) -> Line:
    own = points.filter(pl.col("value").is_finite(), metric=metric)
    return Line(own[against].to_list(), own["value"].to_list(), group, legend)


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
            [_line(own, key, against, group) for own, group in drawn],
        )
        for key, name in shown.items()
        for against, axis in axes.items()
    ]


def _rounds(points: pl.DataFrame) -> list[Markup]:
    def lines(prefix: str) -> list[Line]:
        names = points.filter(pl.col("metric").str.starts_with(prefix))["metric"].unique(
            maintain_order=True
        )
        return [
            _line(points, name, "step", i, name.removeprefix(prefix))
            for i, name in enumerate(names)
        ]

    return [
        chart(
            "Coefficients of the directions", "steps", "α, mean over tensors", lines("outer.alpha.")
        ),
        chart(
            "Gain of the correction, on each batch", "steps", "share gained", lines("outer.gain.")
        ),
        chart("Each worker's loss", "steps", "loss", lines("outer.loss.")),
    ]


def _graph(found: Table) -> list[Any]:
    ranked = {
        f"{setting}, {side}": own
        for setting, sides in found["ranking"].items()
        for side, own in sides.items()
    }
    compared = {"this model": ranked["filtered, both"], "baseline: by frequency": found["baseline"]}
    classified = found["classification"]
    curves = found["probabilities"]
    diagonal = Line([0, 1], [0, 1], 0, "", True)
    roc = Line([x for x, _ in curves["roc"]], [y for _, y in curves["roc"]], label="model")
    bins = curves["reliability"]
    stated = Line(
        [row["probability"] for row in bins], [row["true"] for row in bins], label="model"
    )
    relations = [
        [
            name,
            own["category"],
            *map(own["ranking"]["filtered"]["both"].get, _RANKING),
            own["classification"]["auc"],
        ]
        for name, own in found["relations"].items()
    ]
    errors = [
        [name, *map(own.get, ("hits@1", *_ERRORS))]
        for name, own in ranked.items()
        if _ERRORS[0] in own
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
        errors
        and Sheet("Top answers against the ontology", ["setting", "right", *_ERRORS], errors),
        Sheet("By relation", ["relation", "category", *_RANKING, "auc"], relations),
    ]
