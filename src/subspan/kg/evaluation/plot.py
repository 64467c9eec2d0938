"""The picture of an evaluation: its ROC curve, and how its probabilities compare with the truth."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from subspan.runs import outputs
from subspan.runtime import files
from subspan.runtime.imports import require_extra
from subspan.tables import save

_FORMATS = ("png", "svg", "pdf")


def prepare(path: Path, inputs: Iterable[Path | None], force: bool) -> None:
    """Refuse a picture that could not be drawn, before the work that it is to show."""
    require_extra("matplotlib", "report", "A plot")
    save.format_of(path, _FORMATS)
    outputs.make_way(path, _is_plot, inputs, force)


def _is_plot(path: Path) -> bool:
    """Say whether Matplotlib drew a file, at this plot's size in pixels or in points."""
    content = outputs.opening_of(path, 2**22)
    sizes = b"IHDR" + struct.pack(">II", 1350, 675), b'viewBox="0 0 648 324"', b"[ 0 0 648 324 ]"
    return b"Matplotlib" in content and any(size in content for size in sizes)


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
