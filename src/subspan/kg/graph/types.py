"""Type constraints: which entities may be the tail of each relation."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, distinct, evenly, locate, spans
from subspan.kg.graph.sparse import Sparse
from subspan.runs import arrays
from subspan.runtime.cache import bounded_cache

PLAUSIBLE = 0.02
"""An entity with less `affinity` than this has an incompatible type for the relation."""
_SAMPLE = 2**18  # at most this many of a relation's answers are used for `affinity`
_AT_ONCE = 2**16  # entities
_SAMPLED_ROLES = 2**20  # of those answers
_PLAUSIBLE_PAIRS = 2**28  # of an entity and a role, that are visited for all relations together
_PER_TAIL = 8  # such pairs, that a large relation may visit in any case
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
        self._shares = bounded_cache(self._count_shares)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another worker fills its own caches."""
        return type(self), (self.pairs, self._entities, len(self.sizes) // 2)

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

    def affinity(self, relation: int, entities: Ids) -> NDArray[np.float32]:
        """Return how well each of `entities` fits as a tail of `relation`.

        An entity's *roles* are the relations that have it as a tail. For each other role, take the
        share of its entities that are also tails of `relation`. The affinity is the largest such
        share. For birthplaces, it is high for a person who has none yet, and zero for a film.
        """
        starts, roles = self._roles_of(entities)
        values = np.append(self._shares(relation).of(roles), np.float32(0))
        highest: NDArray[np.float32] = np.maximum.reduceat(values, starts)[:-1]
        return highest * (np.diff(starts) > 0)

    def plausible_affinities(self, relation: int) -> NDArray[np.float32]:
        """Return each entity's `affinity`, or 0 if that is not plausible.

        In a very large graph, the least fitting roles are left out. So the work for all relations
        grows with the facts, and not with entities times relations.
        """
        roles, shares = self._shares(relation)
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares >= PLAUSIBLE)]
        room = max(_PER_TAIL * self.sizes[relation], _PLAUSIBLE_PAIRS // len(self.sizes))
        sizes = self.sizes[roles[order]]
        order = order[sizes.cumsum() - sizes < room]
        affinities = np.zeros(self._entities, np.float32)
        rising = order[::-1]  # so that the highest share is written last
        for role, share in zip(roles[rising].tolist(), shares[rising].tolist(), strict=True):
            affinities[self.tails(role)] = share
        arrays.release()
        return affinities

    def _count_shares(self, relation: int) -> Sparse:
        """Return for each other role the share of its entities that are tails of `relation`."""
        starts, _ = self._roles
        answers = evenly(self.tails(relation), _SAMPLE)
        visits = int((starts[answers + 1] - starts[answers]).sum())
        answers = evenly(answers, len(answers) * _SAMPLED_ROLES // max(visits, 1))
        counts = np.bincount(self._roles_of(answers)[1], minlength=len(self.sizes))
        counts[relation] = 0
        shares = counts * (self.sizes[relation] / max(len(answers), 1)) / (self.sizes + 1)
        return Sparse.where(shares.clip(max=1), counts > 0)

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
