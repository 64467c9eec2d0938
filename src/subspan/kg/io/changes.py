"""Changes to the cells of a database or a wide table."""

from typing import NamedTuple


class Change(NamedTuple):
    """One change to one cell, in the graph's names. Numbers and dates are text.

    For the relation of a junction table, `old=None` inserts a row and `new=None` deletes one.
    """

    row: str
    relation: str  # or a number attribute, such as Track.Milliseconds
    old: str | None  # None: the cell is empty
    new: str | None  # None: empty the cell
    probability: float | None
    reason: str
