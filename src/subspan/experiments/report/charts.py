"""Line charts, as SVG to be set inside a page."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "font.size": 9,
}
_POINTS = 500  # of a line, at most


class Line(NamedTuple):
    """`group` picks the colour. A line without a `label` is linked to that row of the table."""

    x: Sequence[float]
    y: Sequence[float]
    group: int = 0
    label: str = ""
    is_reference: bool = False


def colour(group: int) -> str:
    """Return the colour of a group. Past the first ten, all are grey."""
    if group >= 10:
        return "#c4c4c4"
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab10"](group))


def chart(title: str, x_label: str, y_label: str, lines: Sequence[Line]) -> Markup:
    """Draw lines, if there are any. Losses that span a wide range get a logarithmic scale."""
    lines = [line for line in lines if len(line.x)]
    if not lines:
        return Markup()
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": title}):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 3.1), layout="constrained")
        axes = figure.subplots()
        for number, line in reversed(list(enumerate(lines))):  # the best on top
            name = re.sub(r"\W", "", title) + f"-{number}"
            axes.plot(
                _thinned(line.x),
                _thinned(line.y),
                gid=name if line.label else f"{name}-group{line.group}",
                label=line.label,
                linewidth=1.3,
                marker="." if len(line.x) < 12 else "",
                color="grey" if line.is_reference else colour(line.group),
                linestyle=":" if line.is_reference else None,
            )
        values = [value for line in lines for value in line.y]
        if "loss" in y_label and 0 < 20 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
        handles, _ = axes.get_legend_handles_labels()
        if handles:
            figure.legend(handles=handles[::-1][:10], frameon=False, loc="outside right center")
        axes.set(xlabel=x_label, ylabel=y_label)
        text = io.StringIO()
        no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=no_metadata)
    drawing = text.getvalue()
    svg = Markup(drawing[drawing.index("<svg") :])
    return Markup("<figure><figcaption>{}</figcaption>{}</figure>").format(title, svg)


def _thinned(values: Sequence[float]) -> list[float]:
    return [*values[: -1 : len(values) // _POINTS + 1], values[-1]]
