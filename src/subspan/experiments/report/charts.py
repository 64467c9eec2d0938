"""Line charts, as SVG to be set inside a page."""

import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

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
    """`group` picks the colour, and links the line to a row of the comparison unless it has a `label`."""

    x: Sequence[float]
    y: Sequence[float]
    group: int = 0
    label: str = ""
    is_reference: bool = False


def colour(group: int) -> str:
    """Return the colour of a group. Past the first ten, all are grey."""
    return (
        matplotlib.colors.to_hex(matplotlib.colormaps["tab10"](group)) if group < 10 else "#c4c4c4"
    )


def chart(title: str, x_label: str, y_label: str, lines: Sequence[Line]) -> Markup:
    """Draw lines, on a logarithmic scale if they are losses that span a wide range. No lines give no chart."""
    if not (lines := [line for line in lines if len(line.x)]):
        return Markup()
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": title}):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 3.1), layout="constrained")
        axes = figure.subplots()
        for number, line in reversed(list(enumerate(lines))):  # the best on top
            x, y = ([*own[: -1 : len(own) // _POINTS + 1], own[-1]] for own in (line.x, line.y))
            style: dict[str, Any] = (
                {"color": "grey", "linestyle": ":"}
                if line.is_reference
                else {"color": colour(line.group)}
            )
            name = (
                re.sub(r"\W", "", title) + f"-{number}" + f"-group{line.group}" * (not line.label)
            )
            axes.plot(
                x, y, gid=name, label=line.label, linewidth=1.3, marker="." * (len(x) < 12), **style
            )
        values = [value for line in lines for value in line.y]
        if "loss" in y_label and 0 < 20 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
        if labelled := [
            own for own in axes.lines[::-1] if not str(own.get_label()).startswith("_")
        ][:10]:
            figure.legend(handles=labelled, frameon=False, loc="outside right center")
        axes.set(xlabel=x_label, ylabel=y_label)
        figure.savefig(
            text := io.StringIO(),
            format="svg",
            metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
        )
    drawing = text.getvalue()
    return Markup("<figure><figcaption>{}</figcaption>{}</figure>").format(
        title, Markup(drawing[drawing.index("<svg") :])
    )
