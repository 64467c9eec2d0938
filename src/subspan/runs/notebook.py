"""How results show in a notebook."""

from collections.abc import Mapping
from html import escape


def metrics_as_html(caption: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    """Return a table with a row for each set of metrics that is not empty."""
    names = list(dict.fromkeys(name for metrics in rows.values() for name in metrics))
    lines = [["", *names]]
    lines += [
        [label, *(_figure(row.get(name)) for name in names)] for label, row in rows.items() if row
    ]
    cells = (
        "".join(
            f"<td>{escape(cell)}</td>" if i and j else f"<th>{escape(cell)}</th>"
            for j, cell in enumerate(line)
        )
        for i, line in enumerate(lines)
    )
    return f"<p>{escape(caption)}</p><table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
