"""Types: which entities may answer each relation."""

from typing import Self

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, distinct, locate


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
