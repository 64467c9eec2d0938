"""Type constraints: which entities may be the tail of each relation."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, distinct, evenly, locate, spans
from subspan.runs import arrays

PLAUSIBLE = 0.02
"""An entity with less `affinity` than this has an incompatible type for the relation."""
_SAMPLE = 2**18  # at most this many of a relation's answers are used for `affinity`
_AT_ONCE = 2**16  # entities
_CACHED_NUMBERS = 2**23
_STATE = ("pairs", "members", "first_roles", "roles")


class Types:
    """The allowed tails of each relation. The allowed heads are the tails of its inverse.

    A run folder stores `pairs`. Each is relation · E + entity, for E entities.
    """

    def __init__(self, pairs: Ids, entities: int, relations: int) -> None:
        self._is_on_disk = arrays.is_mapped(pairs)  # pairs on disk are already sorted
        self.pairs = pairs if self._is_on_disk else distinct(pairs)
        self._entities = entities
        self.starts = self.pairs.searchsorted(np.arange(2 * relations + 1) * entities)
        """Where each relation's entities begin among `members`."""
        self.sizes = np.diff(self.starts)
        self._affinities: dict[int, NDArray[np.float32]] = {}

    @classmethod
    def of(cls, relation: Ids, entity: Ids, entities: int, relations: int) -> Self:
        """Return the types in which `entity[i]` is an allowed tail of `relation[i]`."""
        return cls(relation * entities + entity, entities, relations)

    @classmethod
    def seen_in(cls, directed: FactIndex) -> Self:
        """Return the types that occur in `directed`, which must include each fact's inverse."""
        # Each tail is the head of an inverse fact, so the first fact of each query is enough.
        answers = (first.inverses().ids() for _, first in directed.query_firsts())
        pairs = (relation * directed.entities + tail for _, relation, tail in answers)
        keep = arrays.merged if directed.is_on_disk else arrays.joined
        return cls(keep(pairs, directed.is_on_disk), directed.entities, directed.relations)

    def to_state(self) -> dict[str, Any]:
        """Return the arrays that are slow to compute for a large graph."""
        parts = self.pairs, self.members, *self._roles
        return dict(zip(_STATE, map(arrays.stored, parts), strict=True))

    @classmethod
    def from_state(cls, state: Mapping[str, Any], entities: int, relations: int) -> Self:
        """Undo `to_state`."""
        pairs, members, first_roles, roles = (arrays.opened(state[part]) for part in _STATE)
        types = cls(pairs, entities, relations)
        vars(types).update(members=members, _roles=(first_roles, roles))
        return types

    @cached_property
    def members(self) -> Ids:
        """The allowed tails of all relations, concatenated."""
        members = (pairs % self._entities for pairs in arrays.blocks(self.pairs))
        return arrays.joined(members, self._is_on_disk)

    @property
    def relation(self) -> Ids:
        """The relation of each of `members`."""
        return self.pairs // self._entities

    def tails(self, relation: int) -> Ids:
        """Return a relation's allowed tails, sorted."""
        return self.members[self.starts[relation] : self.starts[relation + 1]]

    def allow_tail(self, facts: Facts) -> Flags:
        """Say of each fact whether its tail is allowed."""
        return locate(facts.relation * self._entities + facts.tail, self.pairs)[1]

    def allow(self, facts: Facts) -> Flags:
        """Say of each fact whether both of its ends are allowed."""
        return self.allow_tail(facts) & self.allow_tail(facts.inverses())

    def has_incompatible_tail(self, facts: Facts) -> Flags:
        """Say of each fact whether its tail has roles, but none that fits the relation."""
        starts, _ = self._roles
        has_roles = starts[facts.tail + 1] > starts[facts.tail]
        is_incompatible: Flags = has_roles & ~self.allow_tail(facts)
        rows = np.flatnonzero(is_incompatible)
        _, relations, tails = facts[rows].ids()
        for relation in distinct(relations):
            has_relation = relations == relation
            affinity = self.affinity(relation, tails[has_relation])
            is_incompatible[rows[has_relation]] = affinity < PLAUSIBLE
        return is_incompatible

    def affinity(self, relation: int, entities: Ids | None = None) -> NDArray[np.float32]:
        """Return how well each of `entities` (by default all) fits as a tail of `relation`.

        An entity's *roles* are the relations that have it as a tail. For each other role, take the
        share of its entities that are also tails of `relation`. The affinity is the largest such
        share. For birthplaces, it is high for a person who has none yet, and zero for a film.
        """
        if entities is not None:
            return self._affinity(relation, entities)
        found = self._affinities.get(relation)
        if found is None:
            found = self._affinity(relation, None)
            if len(self._affinities) * self._entities < _CACHED_NUMBERS:
                self._affinities[relation] = found
        return found.copy()

    def _affinity(self, relation: int, entities: Ids | None) -> NDArray[np.float32]:
        answers = evenly(self.tails(relation), _SAMPLE)
        counts = np.zeros(len(self.sizes))
        for some in arrays.blocks(answers, _AT_ONCE):
            counts += np.bincount(self._roles_of(some)[1], minlength=len(counts))
        counts *= self.sizes[relation] / max(len(answers), 1)
        shares = (counts / (self.sizes + 1)).clip(max=1).astype(np.float32)
        shares[relation] = 0

        def best(starts: Ids, roles: Ids) -> NDArray[np.float32]:
            values = np.append(shares[roles], np.float32(0))
            highest: NDArray[np.float32] = np.maximum.reduceat(values, starts)[:-1]
            arrays.release()
            return highest * (np.diff(starts) > 0)

        if entities is not None:
            return best(*self._roles_of(entities))
        starts, roles = self._roles
        blocks = (starts[i : i + _AT_ONCE + 1] for i in range(0, self._entities, _AT_ONCE))
        return np.concatenate([best(some - some[0], roles[some[0] : some[-1]]) for some in blocks])

    @cached_property
    def _roles(self) -> tuple[Ids, Ids]:
        """The offset of each entity's roles, and all entities' roles, concatenated."""
        relations = len(self.sizes)
        on_disk = self._is_on_disk
        pairs = (np.divmod(block, self._entities) for block in arrays.blocks(self.pairs))
        keys = arrays.merged((entity * relations + role for role, entity in pairs), on_disk)
        bounds = arrays.blocks(np.arange(self._entities + 1), _AT_ONCE)
        starts = arrays.joined((keys.searchsorted(some * relations) for some in bounds), on_disk)
        return starts, arrays.joined((some % relations for some in arrays.blocks(keys)), on_disk)

    def _roles_of(self, entities: Ids) -> tuple[Ids, Ids]:
        starts, roles = self._roles
        row, places = spans(starts[entities], starts[entities + 1])
        return row.searchsorted(np.arange(len(entities) + 1)), arrays.take(roles, places)
