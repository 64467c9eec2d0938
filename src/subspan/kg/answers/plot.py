"""The picture of an evaluation: its ROC curve, and how its probabilities compare with the truth."""

from pathlib import Path
from typing import Any

from subspan.runtime import files
from subspan.runtime.imports import require_extra
from subspan.tables import save

_FORMATS = ("png", "svg", "pdf")


def prepare(path: Path) -> None:
    """Refuse a picture that could not be drawn, before the work that it is to show."""
    require_extra("matplotlib", "report", "A plot")
    save.format_of(path, _FORMATS)
    save.make_way(path)


def draw(report: dict[str, Any], path: Path) -> None:
    """Draw what `evaluate` returned."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    curves = report["probabilities"]
    roc, reliability = figure.subplots(1, 2)
    roc.plot(*zip(*curves["roc"], strict=True))
    roc.set(xlabel="False facts accepted", ylabel="True facts accepted")
    roc.set_title(f"ROC, AUC {report['classification']['auc']:.3f}")
    reliability.plot(
        *([row[key] for row in curves["reliability"]] for key in ("probability", "true")),
        marker="o",
    )
    reliability.set(xlabel="Stated probability", ylabel="Share that is true")
    reliability.set_title(f"Calibration, error {report['classification']['ece']:.3f}")
    for axes in (roc, reliability):
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    with files.replacing(path) as temporary:
        figure.savefig(temporary, format=save.format_of(path, _FORMATS), dpi=150)
