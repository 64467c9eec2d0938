"""Rewrite Markdown tables and lists of tuples as delimited text, line for line."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress

from subspan.runtime.errors import InputError

_SAMPLE = 200  # lines
_RULE = re.compile(r"(?=.*(--|:-|-:|\| -))\|? *:?-+:? *(\| *:?-+:? *)+\|?")
_BAR = re.compile(r"(?<!\\)\|")
_EMPHASIS = re.compile(r"(\*\*|`)(.+)\1")
_TUPLE = re.compile(r"(?:[-*] |\d+[.)] |\[(?=[(\[]))?([(\[<{])(.+?)[)\]>}]\]?[,;.]?")
_CLOSING = dict(zip("([<{", ")]>}", strict=True))
_ROUND_TUPLES = re.compile(r"```\w*|(\w+ *= *)?\[|\]")


class Markup(ABC):
    """How a file's lines wrap their cells."""

    has_header: bool | None = None

    def rewritten(self, first_line: int, text: str) -> str:
        """Return whole lines as delimited text. A line that holds no row becomes empty."""
        lines = enumerate(text.split("\n"), first_line)
        return "\n".join(self._row(number, line.strip()) for number, line in lines)

    @abstractmethod
    def _row(self, number: int, line: str) -> str:
        """Rewrite one line, which has no blanks round it."""


def find_markup(name: str, opening: str) -> Markup | None:
    """Return the markup that a file's first lines show, if any."""
    lines = [line.strip() for line in opening[: 2**20].split("\n", _SAMPLE)[:_SAMPLE]]
    for above, line in enumerate(lines[1:]):
        if "|" in lines[above] and _RULE.fullmatch(line):
            return _Markdown(name, lines[above], above + 1)
    rows = [line for line in lines if line and not _ROUND_TUPLES.fullmatch(line)]
    return _Tuples(name) if 2 * sum(map(_is_tuple, rows)) > len(rows) else None


class _Markdown(Markup):
    """A table, and any later ones that have its header. The text round them is left out."""

    def __init__(self, name: str, header: str, header_line: int) -> None:
        self._name = name
        self._header = _markdown_cells(header)
        self._header_line = header_line
        self._has_border = header.startswith("|")
        self._above = self._header
        self.has_header = any(self._header)

    def _row(self, number: int, line: str) -> str:
        is_row = line.startswith("|") if self._has_border else "|" in line
        if not is_row or number < self._header_line:
            return ""
        if not _RULE.fullmatch(line):
            self._above = _markdown_cells(line)
            return _as_csv(self._above)
        if self._above != self._header and number > self._header_line + 1:
            raise InputError(
                f"{self._name}, line {number - 1}: a second Markdown table, with another header. "
                "Give each table a file of its own."
            )
        return ""


def _markdown_cells(line: str) -> list[str]:
    cells = _BAR.split(line.removeprefix("|").removesuffix("|"))
    cells = [cell.strip().replace(r"\|", "|") for cell in cells]
    return [found[2] if (found := _EMPHASIS.fullmatch(cell)) else cell for cell in cells]


class _Tuples(Markup):
    """A row in brackets on each line, with or without Python's quotes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _row(self, number: int, line: str) -> str:
        found = _TUPLE.fullmatch(line)
        if not found:
            return "" if _ROUND_TUPLES.fullmatch(line) else line
        cells = found[2].strip()
        where = f"{self._name}, line {number}"
        if re.search(rf"\{_CLOSING[found[1]]},? *\{found[1]}", cells):
            raise InputError(f"{where}: several tuples. Put each on a line of its own.")
        if not re.search(r"""^['"]|, *'.*'(,|$)""", cells):
            return cells
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            values = ast.literal_eval(f"[{cells}]")
            return _as_csv(str(value).replace("\r", " ").replace("\n", " ") for value in values)
        raise InputError(
            f"{where}: brackets, but no tuple. Write ('a', 'r', 'b') or (a, r, b), or save as JSON."
        )


def _is_tuple(line: str) -> bool:
    """Say whether brackets enclose a whole row, unlike those of `(a),r,(b)`."""
    found = _TUPLE.fullmatch(line)
    if not found:
        return False
    first, *others = re.split(r"[,;|\s]", found[2])
    closing = _CLOSING[found[1]]
    is_open = first.count(found[1]) >= first.count(closing)
    # In `<a,b> <r> <c>` or `(a, b)\tr\t(c)`, the bracket closes before another separator.
    is_one_name = re.match(rf"[^\{found[1]}]*\{closing}([\t;|]|,? ?[^\s,\{found[1]}]| <)", found[2])
    return bool(others) and is_open and not is_one_name


def _as_csv(cells: Iterable[str]) -> str:
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells)
