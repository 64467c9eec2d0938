"""Give each column of a table a role, from the user's options, its name or its position."""

import json
from collections.abc import Sequence

from subspan.kg.io import headers
from subspan.kg.io.denials import MARKERS
from subspan.kg.io.options import ReadOptions, names_in
from subspan.runtime.errors import InputError, listed, suggest
from subspan.tables.table import Table

PARTS = ("head", "relation", "tail")
GIVEN_ROLES = (*MARKERS, "list", "ignore")
"""The values of the option `roles`. Others are `PARTS`, `time`, `tails`, `labels` and `nodes`."""
_APOC_PARTS = ("_start", "_type", "_end")
OTHER_SHAPES = 'A list of pairs needs `as_relation="NAME"`, and a wide table `subject="COLUMN"`.'


class ColumnOptions:
    """The user's options about columns, validated.

    Args:
        options: The reading options.
        first_three: Use the first three columns if nothing says which are meant. This is safe only
            if the caller checks every name.
        file_relation: The relation of a list of pairs, unless `as_relation` is given.
        names_only: Do not guess that any other column marks facts as false.
        as_written: Keep cells such as `nan` and `7.0`, because the caller looks them up in a graph.
    """

    def __init__(
        self,
        options: ReadOptions,
        first_three: bool = False,
        file_relation: str | None = None,
        names_only: bool = False,
        as_written: bool = False,
    ) -> None:
        self.as_written = as_written
        nulls = options.get("null_values")
        self.null_values = (
            None if nulls is None else [w for w in names_in("null_values", nulls or "") if w]
        )
        self.skips_bad_rows = options.get("skip_bad_rows", False)
        self._first_three = first_three
        self.names_only = names_only
        self._file_relation = file_relation
        self.separate_ids = options.get("separate_ids", False)
        self.relation = options.get("as_relation")
        self.subject = None if options.get("subject") is None else str(options["subject"])
        self.time = None if options.get("time") is None else str(options["time"]).strip()
        self.roles = {str(name): role for name, role in (options.get("roles") or {}).items()}
        columns = options.get("columns")
        given = columns.split(",") if isinstance(columns, str) else columns or ()
        self.wanted = [str(column).strip() for column in given]
        self.least_width = count = 3 if self.relation is None and self.subject is None else 2
        if self.subject is not None and (columns is not None or self.relation is not None):
            raise InputError(
                "With `subject`, the table is wide: its other columns are its relations. "
                "Leave out `columns` and `as_relation`, and drop a column with "
                f"{role_option('NAME', 'ignore')}."
            )
        if self.relation is not None and not str(self.relation).strip():
            raise InputError("The option `as_relation` is empty. Give a name, such as bought.")
        if columns is not None and not count == len(self.wanted) == len(set(self.wanted)):
            raise InputError(
                f"The option `columns` is {columns!r}. Give three different ones, for head, "
                "relation and tail, such as from,type,to or 1,3,2. "
                "With `as_relation`, give head and tail."
            )
        for name, role in self.roles.items():
            if role not in GIVEN_ROLES:
                raise InputError(
                    f"Unknown role {role!r} for the column {name!r}. {suggest(role, GIVEN_ROLES)}"
                )
            if role == "list" and self.subject is None:
                raise InputError("The role list is for the columns of a wide table. Add `subject`.")

    def is_header(self, cells: list[str]) -> bool:
        """Say whether a row is the header. Look for the user's column names, or else usual ones."""
        if self.time and not self.time.isdecimal() and _find(self.time, cells) is not None:
            return True
        given = [*self.wanted, *self.roles, self.subject or "0"]
        if names := [name for name in given if not name.isdecimal()]:
            return any(_find(name, cells) is not None for name in names)
        is_pairs = self.relation is not None or self._file_relation is not None
        return self.subject is not None or headers.is_header(cells, 2 if is_pairs else 3)

    def assign(self, table: Table) -> "Roles":
        """Give each column of a table its role."""
        roles = Roles(table, self.relation)
        for column, role in self.roles.items():
            roles.of[_place_of(column, table)] = role
        if self.time is not None:
            self._assign_time(self.time, table, roles)
        if self.subject is not None:
            roles.of[_place_of(self.subject, table)] = "head"
            _assign_wide(table, roles)
            return roles
        if self.wanted:
            places = [_place_of(column, table) for column in self.wanted]
        else:
            places = self._by_name(table, roles) or self._by_position(table, roles)
        if len(places) == 2:
            roles.relation = roles.relation or self._file_relation
        if len(set(places) - roles.of.keys()) < len(places):
            raise InputError(f"{table.name}: `columns` and `roles` give one column two roles.")
        roles.of |= zip(places, PARTS if len(places) == 3 else ("head", "tail"), strict=True)
        others = [] if self.names_only else roles.free()
        for place in others:
            marker = headers.marker_role(table.names[place])
            if marker or (not table.header and len(others) == 1):
                roles.of[place] = marker or "truth"
                roles.guessed.add(place)
        return roles

    def _assign_time(self, column: str, table: Table, roles: "Roles") -> None:
        """Find the column of dates. Only some of a graph's tables need to have it."""
        if self._first_three and table.width <= self.least_width:
            return
        try:
            place = _place_of(column, table)
        except InputError as error:
            roles.no_time_column = str(error)
            return
        others = filter(None, [*self.wanted, *self.roles, self.subject])
        if any(_place_of(other, table) == place for other in others):
            raise InputError(
                f"{table.name}: `time` names a column that `columns`, `subject` or `roles` names "
                "too. Give it one role."
            )
        if table.width <= (2 if self._file_relation else self.least_width):
            raise InputError(
                f"{table.name} has too few columns for both a fact and its `time`. {OTHER_SHAPES}"
            )
        roles.of[place] = "time"

    def _by_name(self, table: Table, roles: "Roles") -> list[int] | None:
        taken = {*roles.of, *table.nested}
        names = ["" if place in taken else name for place, name in enumerate(table.header or ())]
        if self.relation is None and set(_APOC_PARTS) <= set(names):  # a property may be `type`
            return [names.index(name) for name in _APOC_PARTS]
        if not (ends := headers.find_ends(names)):
            return None
        head, tail = ends
        relation = headers.find_relation(names, head)
        if relation is None and headers.is_graphrag(table.names):
            roles.relation = self.relation or headers.GRAPHRAG_RELATION
            return [head, tail]
        # If only one column is left, it is the relation, whatever its name.
        ordinary = _ordinary_columns(table, roles)
        others = [p for p in ordinary if not (p in ends or headers.is_prose(names[p]))]
        if len(others) == 1 and relation is None and self.relation is None:
            relation = others[0]
            roles.is_relation_guessed = True
        if self.relation is None and relation is not None:
            if headers.are_in_doubt(names, head, relation, tail):
                raise ambiguous_columns(table)
            return [head, relation, tail]
        if self.relation is None and self._file_relation is None:
            if table.width == 2:
                raise ambiguous_columns(table)
            raise InputError(
                f"{table.name} has a head and a tail, in {names[head]!r} and {names[tail]!r}, "
                "but no column that is surely a relation. Name one for all its rows with "
                '`as_relation="NAME"`, or choose three columns with `columns`.'
            )
        return [head, tail]

    def _by_position(self, table: Table, roles: "Roles") -> list[int]:
        free = roles.free()
        plain = _ordinary_columns(table, roles)
        if self.relation is not None or (self._file_relation and len(plain) == 2):
            if len(plain) == 2 or (len(plain) > 2 and not table.header):
                roles.must_be_figures = plain[2:]
                return plain[:2]
        else:
            unmarked = [place for place in free if not headers.marker_role(table.names[place])]
            roles.is_by_position = True
            for places in (free, unmarked):
                if len(places) == 3 or (len(places) > 3 and self._first_three):
                    return places[:3]
            if len(free) == 4 and not table.header:
                roles.must_be_marker = free[3]
                return free[:3]
        raise ambiguous_columns(table, self.relation is not None)


class Roles:
    """The roles of one table's columns. `of` maps a column's place to its role."""

    def __init__(self, table: Table, relation: str | None) -> None:
        self.names = table.names
        self.of: dict[int, str] = {}
        self.relation = relation
        """The relation of every row, if the table is a list of pairs."""
        self.guessed: set[int] = set()
        """The marker columns whose guessed roles must still be checked against their cells."""
        self.no_time_column = ""
        """Why the column that `time` names was not found."""
        self.is_by_position = False
        self.is_relation_guessed = False
        # Without a header, an extra column is accepted only if it holds markers or numbers.
        # Otherwise it could be a part of the fact.
        self.must_be_marker: int | None = None
        self.must_be_figures: Sequence[int] = ()

    def places(self, *roles: str) -> list[int]:
        """Return the places of the columns with any of these roles."""
        return [place for place, role in sorted(self.of.items()) if role in roles]

    def free(self) -> list[int]:
        """Return the places of the columns that have no role, except those with an empty name."""
        return [place for place, name in enumerate(self.names) if name and place not in self.of]


def _assign_wide(table: Table, roles: Roles) -> None:
    if not table.header or table.width < 2:
        raise InputError(
            f"{table.name} needs a header, which names the subject and then each relation."
        )
    for place in roles.free():
        if place not in table.nested:
            roles.of[place] = "tails"


def _ordinary_columns(table: Table, roles: Roles) -> list[int]:
    """Return the free columns that are not named like a marker or a measure."""
    names = table.names
    return [
        place
        for place in roles.free()
        if not (headers.marker_role(names[place]) or headers.is_measure(names[place]))
    ]


def ambiguous_columns(table: Table, is_pairs: bool = False) -> InputError:
    """Return the error for a table whose columns' roles cannot be guessed."""
    found = f"the columns {listed(table.names)}"
    if not table.header or table.width < 3:
        count = {1: "one column", 2: "two columns"}.get(table.width, f"{table.width} columns")
        found = f"{count} and no known header" if table.width > 2 else count
    if table.width == 2 and not is_pairs:
        advice = 'If its rows are pairs, name their relation with `as_relation="NAME"`.'
    elif table.width < 2:
        advice = "Give head, relation and tail."
    elif is_pairs:
        advice = 'Say which are head and tail with `columns`, such as `columns="1,2"`.'
    else:
        advice = (
            "Say which are head, relation and tail with `columns`, by name or by position, "
            f'such as `columns="1,2,3"`. {OTHER_SHAPES}'
        )
    return InputError(f"{table.name} has {found}. {advice}")


def role_option(column: str, role: str) -> str:
    """Spell the option that gives a column a role, for a message."""
    return f"`roles={json.dumps({column: role}, ensure_ascii=False)}`"


def _place_of(column: str, table: Table) -> int:
    if column.isdecimal():
        if not 1 <= int(column[:9]) <= table.width:
            raise InputError(
                f"{table.name} has no column {column}. A position counts from 1 to {table.width}."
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
