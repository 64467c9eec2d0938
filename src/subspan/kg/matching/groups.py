"""Form groups from pairs, by average linkage.

Two groups are joined only if their members are alike on average. So one likely pair cannot chain
two large groups together.
"""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from subspan.kg.graph.facts import Ids, Numbers

LEAST = -4.0
"""The lowest logit that is listed: a probability of about 0.02."""
_BOUND = 10  # on a logit, so that no one pair decides a mean
_REPEATED = 0.8  # how much more a conflict counts, for each factor of e in the smaller group's size
_NONE = np.empty(0, np.int64)


class Links(NamedTuple):
    """Scored pairs of entities, in order. `conflicts` is their part of each logit."""

    left: Ids
    right: Ids
    logits: Numbers
    conflicts: Numbers

    @classmethod
    def none(cls) -> Self:
        """Return no pairs."""
        return cls(_NONE, _NONE, np.empty(0), np.empty(0))


class Clustering(NamedTuple):
    """The group of each entity, and the pairs that stand for the links between groups."""

    groups: Ids
    """Each is numbered by its lowest member."""
    rows: Ids
    """A pair for each join, and for each link that was too weak for a join."""
    logits: Numbers
    """Of those joins and links."""


class _Link(NamedTuple):
    """The compared pairs between two groups: how many, and their means."""

    pairs: int
    logit: float
    conflicts: float
    typical: int
    """The row of a pair whose logit is near the mean."""


_BARRED = _Link(0, -math.inf, 0, -1)


def components(left: Ids, right: Ids, count: int) -> Ids:
    """Return for each of that many entities the lowest one that some pairs connect it to."""
    roots = np.arange(count)
    while (roots[left] != roots[right]).any():
        ends = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def clustered(links: Links, sources: Ids, same: Ids = _NONE, distinct: Ids = _NONE) -> Clustering:
    """Join the likeliest two groups, again and again, until no two are likely to be one.

    The packed pairs in `same` are joined too, and those in `distinct` never. Nor are two entities
    that share a bit of `sources`.
    """
    count = len(sources)
    left, right, logits, _ = links
    # A weak pair matters only as a part of the mean between entities that others connect.
    is_listed = logits >= LEAST
    roots = components(left[is_listed], right[is_listed], count)
    rows = np.flatnonzero(roots[left] == roots[right])
    linkage = _Linkage(sources, logits.clip(-_BOUND, _BOUND))
    for row in zip(rows.tolist(), *(column[rows].tolist() for column in links), strict=True):
        linkage.add(*row)
    for key in distinct.tolist():
        linkage.set(key // count, key % count, _BARRED)
    joins = list(linkage.joins())
    # These come last, so that each end brings its whole group.
    for key in same.tolist():
        linkage.join(*divmod(key, count))
    listed = np.array([*joins, *linkage.weak_links()]).reshape(-1, 2)
    groups = components(np.arange(count), linkage.parents, count)
    return Clustering(groups, listed[:, 0].astype(np.int64), listed[:, 1])


class _Linkage:
    """Groups, and the links between them."""

    def __init__(self, sources: Ids, logits: Numbers) -> None:
        self.parents = np.arange(len(sources))
        self._sources = sources.copy()
        self._sizes = np.ones(len(sources), np.int64)
        self._logits = logits
        self._links: dict[int, dict[int, _Link]] = {}
        self._queue: list[tuple[float, int, int]] = []

    def add(self, row: int, one: int, other: int, logit: float, conflicts: float) -> None:
        """Add a pair, before any join."""
        self.set(one, other, _Link(1, float(self._logits[row]), conflicts, row))
        if logit > 0:
            heapq.heappush(self._queue, (-logit, one, other))

    def set(self, one: int, other: int, link: _Link) -> None:
        """Link two groups."""
        self._links.setdefault(one, {})[other] = link
        self._links.setdefault(other, {})[one] = link

    def joins(self) -> Iterator[tuple[int, float]]:
        """Join groups, and yield the row and the logit of each join."""
        while self._queue:
            queued, one, other = heapq.heappop(self._queue)
            one, other = self._root(one), self._root(other)
            if one == other:
                continue
            logit = self._logit(one, other)
            if logit >= min(-queued, _BOUND):
                yield self._links[one][other].typical, logit
                self.join(one, other)
            elif logit > 0:  # the groups have grown since it was queued
                heapq.heappush(self._queue, (-logit, one, other))

    def weak_links(self) -> Iterator[tuple[int, float]]:
        """Yield the row and the logit of the links that are left, if they are worth a look."""
        for one, others in self._links.items():
            for other, link in others.items():
                if one < other and LEAST <= (logit := self._logit(one, other)) <= 0:
                    yield link.typical, logit

    def _logit(self, one: int, other: int) -> float:
        if self._sources[one] & self._sources[other]:
            return -math.inf
        link = self._links[one][other]
        # A conflict that many members repeat is less likely to be a slip.
        size = min(self._sizes[one], self._sizes[other])
        return link.logit + link.conflicts * _REPEATED * math.log(size)

    def _root(self, entity: int) -> int:
        parents = self.parents
        while parents[entity] != entity:
            parents[entity] = parents[parents[entity]]
            entity = int(parents[entity])
        return entity

    def join(self, one: int, other: int) -> None:
        """Join the groups of two entities."""
        links = self._links
        # Only the links of the group with fewer are moved, which keeps the work near linear.
        roots = self._root(one), self._root(other)
        gone, kept = sorted(roots, key=lambda group: len(links.setdefault(group, {})))
        if gone == kept:
            return
        self.parents[gone] = kept
        self._sources[kept] |= self._sources[gone]
        self._sizes[kept] += self._sizes[gone]
        for third, link in links.pop(gone).items():
            del links[third][gone]
            if third != kept:
                earlier = links[kept].get(third)
                self.set(kept, third, self._combined(link, earlier) if earlier else link)

    def _combined(self, one: _Link, other: _Link) -> _Link:
        if _BARRED in (one, other):
            return _BARRED
        pairs = one.pairs + other.pairs
        logit = (one.logit * one.pairs + other.logit * other.pairs) / pairs
        conflicts = (one.conflicts * one.pairs + other.conflicts * other.pairs) / pairs
        typical = min(one.typical, other.typical, key=lambda row: abs(self._logits[row] - logit))
        return _Link(pairs, logit, conflicts, typical)
