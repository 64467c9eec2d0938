"""Types: which entities may answer each relation."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, distinct, locate, spans

PLAUSIBLE = 0.02
"""With less `affinity` than this, an entity is of another kind than a relation's answers."""


class Types:
    """The allowed tails of each relation, inverses included, and so its allowed heads too.

    A run folder stores `pairs`, which are relation · E + entity for E entities.
    """

    def __init__(self, pairs: Ids, entities: int, relations: int) -> None:
        self.pairs = distinct(pairs)
        self._entities = entities
        self.members = self.pairs % entities
        self.starts = self.pairs.searchsorted(np.arange(2 * relations + 1) * entities)
        """Where each relation's entities begin among `members`."""
        self.sizes = np.diff(self.starts)

    @classmethod
    def of(cls, relation: Ids, entity: Ids, entities: int, relations: int) -> Self:
        """Return the types in which each entity may answer the relation beside it."""
        return cls(relation * entities + entity, entities, relations)

    @classmethod
    def seen_in(cls, directed: FactIndex) -> Self:
        """Return the types that facts and their inverses show."""
        # An answer is the head of an inverse, and one fact of each query shows all heads.
        _, relation, tail = directed[directed.query_starts()[:-1]].inverses().ids()
        return cls.of(relation, tail, directed.entities, directed.relations)

    @property
    def relation(self) -> Ids:
        """The relation that each of `members` may answer."""
        return self.pairs // self._entities

    def tails(self, relation: int) -> Ids:
        """Return the entities that may answer a relation, sorted."""
        return self.members[self.starts[relation] : self.starts[relation + 1]]

    def allow_tail(self, facts: Facts) -> Flags:
        """Say of each fact whether its tail may answer its relation."""
        return locate(facts.relation * self._entities + facts.tail, self.pairs)[1]

    def allow(self, facts: Facts) -> Flags:
        """Say of each fact whether both of its ends are allowed."""
        return self.allow_tail(facts) & self.allow_tail(facts.inverses())

    def has_alien_tail(self, facts: Facts) -> Flags:
        """Say of each fact whether its tail is known, and of another kind than its relation's."""
        starts, _ = self._roles
        is_alien: Flags = ~self.allow_tail(facts) & (starts[facts.tail + 1] > starts[facts.tail])
        rows = np.flatnonzero(is_alien)
        _, relations, tails = facts[rows].ids()
        for relation in distinct(relations):
            is_its = relations == relation
            is_alien[rows[is_its]] = self.affinity(relation, tails[is_its]) < PLAUSIBLE
        return is_alien

    def affinity(self, relation: int, entities: Ids | None = None) -> NDArray[np.float32]:
        """Say how well the other roles of these entities, or of all, go with answering a relation.

        A role is a relation that the entity answers. Of the entities with that role, some share
        also answer `relation`, and the affinity is the largest such share. So it is high for a
        person who has no birthplace yet, and zero for a film.
        """
        _, roles = self._roles_of(self.tails(relation))
        shares = np.bincount(roles, minlength=len(self.sizes)) / (self.sizes + 1)
        shares[relation] = 0
        starts, roles = self._roles if entities is None else self._roles_of(entities)
        values = np.append(shares.astype(np.float32)[roles], np.float32(0))
        best: NDArray[np.float32] = np.maximum.reduceat(values, starts)[:-1] * (np.diff(starts) > 0)
        return best

    @cached_property
    def _roles(self) -> tuple[Ids, Ids]:
        """Where each entity's roles begin, and all the roles."""
        relations = len(self.sizes)
        entity, roles = np.divmod(np.sort(self.members * relations + self.relation), relations)
        return entity.searchsorted(np.arange(self._entities + 1)), roles

    def _roles_of(self, entities: Ids) -> tuple[Ids, Ids]:
        starts, roles = self._roles
        row, places = spans(starts[entities], starts[entities + 1])
        return row.searchsorted(np.arange(len(entities) + 1)), roles[places]
