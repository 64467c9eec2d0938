"""Which columns of a table are the head, the relation and the tail."""

import re
from collections.abc import Sequence

from subspan.runtime.errors import InputError, suggest

ROLES = ("head", "relation", "tail")
Columns = str | Sequence[str | int]
"""Three names, or positions from 1. As one string, they are separated by commas."""

_HEADER_WORDS = {
    "head": "head|h|subject|subj|s|source|src|from|start|lhs|entity1|node1|e1",
    "relation": "relation|rel|r|predicate|pred|p|property|relationship|edge|type|label",
    "tail": "tail|t|object|obj|o|target|dst|destination|to|end|rhs|entity2|node2|e2",
}


def usual_places(names: Sequence[str]) -> list[int] | None:
    """Return the places of head, relation and tail in a row of their usual names, or None if it is not one."""
    words = [
        re.sub(r"(?<=.)(id|name|label|entity|node|type)$", "", re.sub(r"[\W_]", "", n.lower()))
        for n in names
    ]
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
    """The user's `--columns`, if any."""

    def __init__(self, columns: Columns | None) -> None:
        given = columns.split(",") if isinstance(columns, str) else columns or ()
        self.wanted = [str(column).strip() for column in given]
        if columns is not None and (len(set(self.wanted)) != 3 or len(self.wanted) != 3):
            raise InputError(
                f"--columns is {columns!r}. Give three different ones, for head, relation and tail, "
                "such as from,type,to or 1,3,2."
            )
        self.names = [column for column in self.wanted if not column.isdecimal()]

    def is_header(self, cells: list[str]) -> bool:
        """Say whether a row is the header: it has a wanted name, or else the usual ones."""
        if self.names:
            return any(_find(name, cells) is not None for name in self.names)
        return usual_places(cells) is not None

    def places(self, where: object, header: Sequence[str] | None, width: int) -> list[int] | None:
        """Return the places of head, relation and tail, or None if nothing says which they are."""
        if not self.wanted:
            return usual_places(header or []) or ([0, 1, 2] if width <= 3 else None)
        places = []
        for column in self.wanted:
            if column.isdecimal() and not 1 <= int(column[:9]) <= width:
                raise InputError(
                    f"{where} has no column {column}. --columns counts from 1 to {width}."
                )
            if (
                place := int(column) - 1 if column.isdecimal() else _find(column, header or [])
            ) is None:
                hint = (
                    suggest(column, header)
                    if header
                    else "No header has that name; give positions, such as 1,2,3."
                )
                raise InputError(f"{where} has no column {column!r}. {hint}")
            places.append(place)
        return places


def _find(name: str, header: Sequence[str]) -> int | None:
    folded = [cell.strip().casefold() for cell in header]
    return (
        header.index(name)
        if name in header
        else folded.index(name.casefold())
        if name.casefold() in folded
        else None
    )
