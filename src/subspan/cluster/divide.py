"""Divide independent pieces of work among workers and their threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from subspan.cluster.group import Group, T
from subspan.compiled.threads import for_each

Piece = TypeVar("Piece")


def sync_map(
    work: Callable[[Piece], T],
    pieces: Sequence[Piece],
    group: Group,
    at_once: int = 32,
    cost: Callable[[Piece], int] = lambda _: 0,
) -> Iterator[T]:
    """Yield `work` of each piece, in order, on every worker. All must take every result.

    A result is a tree of NumPy arrays and plain values, in which a tuple may become a list. Workers
    exchange results after `at_once` pieces each, which bounds their memory and their waiting. The
    pieces of highest `cost` go first, so that no worker ends on a long one.
    """
    found: dict[str, Any] = {}

    def compute(place: int) -> None:
        found[str(place)] = work(pieces[place])

    for first in range(0, len(pieces), at_once * group.size):
        places = range(len(pieces))[first : first + at_once * group.size]
        mine = group.claim(sorted(places, key=lambda place: -cost(pieces[place])))  # sync
        group.agree(partial(for_each, compute, mine, len(places)))  # sync
        for theirs in group.gather_arrays(found):  # sync
            found.update(theirs)
        yield from (found.pop(str(place)) for place in places)


def length(block: slice) -> int:
    """Return the length of a slice, which serves as its `cost`."""
    return len(range(block.start, block.stop))
