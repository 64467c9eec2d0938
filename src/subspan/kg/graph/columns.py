"""Which columns of a table are the head, the relation and the tail."""

import re
from collections.abc import Sequence

from subspan.runtime.errors import InputError, suggest
from subspan.tables.table import Table

ROLES = ("head", "relation", "tail")
Columns = str | Sequence[str | int]
"""Three names, or positions from 1. As one string, they are separated by commas."""

_HEADER_WORDS = {
    "head": "head|h|subject|subj|s|source|src|from|start|lhs|entity1|node1|e1",
    "relation": "relation|rel|r|predicate|pred|p|property|relationship|edge|type|label",
    "tail": "tail|t|object|obj|o|target|dst|destination|to|end|rhs|entity2|node2|e2",
}


def usual_places(names: Sequence[str]) -> list[int] | None:
    """Return the places of head, relation and tail, if the row has their usual names."""
    bare = (re.sub(r"[\W_]", "", name.lower()) for name in names)
    words = [re.sub(r"(?<=.)(id|name|label|entity|node|type)$", "", word) for word in bare]
    places = []
    for role in ROLES:
        matches = [i for i, word in enumerate(words) if re.fullmatch(_HEADER_WORDS[role], word)]
        if not matches:
            return None
        # Of `label` and `relation`, or of `head_type` and `head`, the plainer is meant.
        places.append(
            min(matches, key=lambda i: (words[i] in ("type", "label"), "type" in names[i].lower()))
        )
    return places


class Choice:
    """The user's `--columns`, or else the usual names, or else the `first_three` if allowed."""

    def __init__(self, columns: Columns | None, first_three: bool) -> None:
        self._first_three = first_three
        given = columns.split(",") if isinstance(columns, str) else columns or ()
        self.wanted = [str(column).strip() for column in given]
        if columns is not None and (len(set(self.wanted)) != 3 or len(self.wanted) != 3):
            raise InputError(
                f"--columns is {columns!r}. Give three different ones, for head, relation and "
                "tail, such as from,type,to or 1,3,2."
            )
        self.names = [column for column in self.wanted if not column.isdecimal()]

    def is_header(self, cells: list[str]) -> bool:
        """Say whether a row is the header: it has a wanted name, or else the usual ones."""
        if self.names:
            return any(_find(name, cells) is not None for name in self.names)
        return usual_places(cells) is not None

    def places(self, table: Table) -> list[int]:
        """Return the places of head, relation and tail."""
        if table.width < 3:
            raise InputError(
                f"{table.name} has {table.width} column(s). Give head, relation and tail."
            )
        if self.wanted:
            return [_place_of(column, table) for column in self.wanted]
        if places := usual_places(table.header or []):
            return places
        if table.width == 3 or self._first_three:
            return [0, 1, 2]
        found = f"{table.width} columns and no known header"
        if table.header:
            found = f"the columns {', '.join(table.header)}"
        raise InputError(
            f"{table.name} has {found}. Say which are head, relation and tail with --columns, "
            "by name or by position, such as --columns 1,2,3."
        )


def _place_of(column: str, table: Table) -> int:
    if column.isdecimal():
        if not 1 <= int(column[:9]) <= table.width:
            raise InputError(
                f"{table.name} has no column {column}. --columns counts from 1 to {table.width}."
            )
        return int(column) - 1
    place = _find(column, table.header or [])
    if place is None:
        hint = "No header has that name; give positions, such as 1,2,3."
        if table.header:
            hint = suggest(column, table.header)
        raise InputError(f"{table.name} has no column {column!r}. {hint}")
    return place


def _find(name: str, header: Sequence[str]) -> int | None:
    if name in header:
        return header.index(name)
    folded = [cell.strip().casefold() for cell in header]
    return folded.index(name.casefold()) if name.casefold() in folded else None
