"""The member that compares a candidate with the known answers, by their places in a hierarchy."""

import functools
import itertools
from typing import NamedTuple, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Flags, Ids, locate, spans
from subspan.kg.graph.hierarchy import hierarchy_of
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import Features, Member, Queries, Training, filled

_PROPOSALS = 16
# These limits bound the work in a deep or wide hierarchy.
_ANCESTORS = 48
_ANSWERS = 128
_RELATIVES = 24
_UP, _DOWN = 0, 1


class _Profiles(NamedTuple):
    """For one relation, a row for each head and each class at or above one of its answers."""

    keys: Ids
    """head · classes + class, sorted."""
    answers: Ids
    """How many of the head's answers are the class or lie under it."""
    is_answer: Flags
    is_parent: Flags
    rarity: Floats
    """For each class, the negative log of the share of heads that have a row for it."""


class HierarchyMember(Member):
    """Proposes the parents, children and siblings of the known answers."""

    name = "hierarchy"

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        hierarchy = hierarchy_of(self.graph)
        entities = len(self.graph.entities)
        self._classes = entities - min(hierarchy.classes | {0})
        # A row for each entity and each of its ancestors, and one for each class with itself.
        rows = (
            (entity, ancestor, distance)
            for entity in sorted(each for each in hierarchy.classes if each >= 0)
            for ancestor, distance in [
                (entity, 0),
                *itertools.islice(hierarchy.climb(entity), _ANCESTORS),
            ]
            if ancestor != entity or not distance
        )
        lower, upper, self._distance = np.fromiter(rows, np.dtype((np.int64, 3))).T
        self._upper = upper % self._classes  # classes that are no entities follow the entities
        self._starts = lower.searchsorted(np.arange(entities + 1))
        is_link = self._distance == 1
        links = Facts.of(lower[is_link], _UP, self._upper[is_link], self._classes, 1)
        self._links = links.index().directed
        self._profiles = functools.lru_cache(8)(self._profiles_of)

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> list[Self]:
        has_hierarchy = any(each >= 0 for each in hierarchy_of(evidence.graph).classes)
        return [cls(evidence)] if has_hierarchy else []

    def refit(self, evidence: Evidence, training: Training) -> Self:
        return self.with_evidence(evidence)  # even if the fold holds out the whole hierarchy

    def _lineage(self, entities: Ids) -> tuple[Ids, Ids, Ids]:
        """Return rows of an entity's position, a class at or above it, and their distance."""
        row, places = spans(self._starts[entities], self._starts[entities + 1])
        return row, self._upper[places], self._distance[places]

    def _profiles_of(self, relation: int) -> _Profiles:
        heads = self.graph.training_types.tails(self.graph.inverse(relation)).astype(np.int64)
        query, answers = self.evidence.facts.some_answers(heads, relation, _ANSWERS)
        row, upper, distance = self._lineage(answers)
        keys = heads[query[row]] * self._classes + upper
        keys, place, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_answer = np.bincount(place, distance == 0) > 0
        is_parent = np.bincount(place, distance == 1) > 0
        having = np.bincount(keys % self._classes, minlength=self._classes)
        rarity = np.log((len(heads) + 1) / (having + 1), dtype=np.float32)
        return _Profiles(keys, counts, is_answer, is_parent, rarity)

    def _relatives(self, entities: Ids) -> tuple[Ids, Ids]:
        """Return rows of an entity's position, and a parent, child or sibling that is an entity."""
        up, parents = self._links.some_answers(entities, _UP, _RELATIVES // 4)
        down, children = self._links.some_answers(entities, _DOWN, _RELATIVES)
        across, siblings = self._links.some_answers(parents, _DOWN, _RELATIVES)
        row = np.concatenate([up, down, up[across]])
        relatives = np.concatenate([parents, children, siblings])
        is_kept = (relatives < len(self.graph.entities)) & (relatives != entities[row])
        return row[is_kept], relatives[is_kept]

    def propose(self, queries: Queries, given: Ids) -> Ids:
        facts = self.evidence.facts
        heads = queries.heads
        relation = queries.relation
        # The classes may be at either end of the relation. So the candidates are the relatives
        # of the head's answers, and the answers of the head's relatives.
        asker, answers = facts.some_answers(heads, relation, _ANSWERS)
        answer, relatives = self._relatives(answers)
        owner, peers = self._relatives(heads)
        peer, theirs = facts.some_answers(peers, relation, _RELATIVES)
        query = np.concatenate([asker[answer], owner[peer]])
        entities = len(self.graph.entities)
        keys = query * entities + np.concatenate([relatives, theirs])
        keys, votes = np.unique(keys, return_counts=True)
        query, found = np.divmod(keys, entities)
        is_new = ~facts.holds(self.graph.facts_of(heads[query], relation, found))
        is_new &= ~(given[query] == found[:, None]).any(1)
        frequency = facts.count_answers(found, self.graph.inverse(relation))
        order = np.lexsort([-votes * (frequency + 0.1), query])
        order = order[is_new[order]]
        rank = np.arange(len(order)) - query[order].searchsorted(query[order])
        best = order[rank < _PROPOSALS]
        proposals = np.full((len(heads), _PROPOSALS), -1)
        proposals[query[best], rank[rank < _PROPOSALS]] = found[best]
        return proposals

    def features(self, queries: Queries, candidates: Ids) -> Features:
        tails = filled(queries, candidates).ravel()
        heads = np.repeat(queries.heads, candidates.shape[1])
        ends = {
            "tail": self._compare(heads, queries.relation, tails),
            "head": self._compare(tails, self.graph.inverse(queries.relation), heads),
        }
        return {
            f"{end}_{name}": values.reshape(candidates.shape)
            for end, features in ends.items()
            for name, values in features.items()
        }

    def _compare(self, heads: Ids, relation: int, tails: Ids) -> Features:
        """Compare each tail with the known answers of its head."""
        profiles = self._profiles(relation)
        row, upper, distance = self._lineage(tails)
        place, is_shared = locate(heads[row] * self._classes + upper, profiles.keys)
        unshared = np.bincount(row[~is_shared], minlength=len(tails))
        row, upper, distance, place = (each[is_shared] for each in (row, upper, distance, place))

        def total(values: Floats | Flags) -> Floats:
            return np.bincount(row, values, len(tails)).astype(np.float32)

        rarity = profiles.rarity[upper]
        rarest = np.zeros(len(tails), np.float32)
        np.maximum.at(rarest, row, rarity)
        return {
            "is_ancestor": total(distance == 0) > 0,
            "is_descendant": total((distance > 0) & profiles.is_answer[place]) > 0,
            "is_child": total((distance == 1) & profiles.is_answer[place]) > 0,
            "is_sibling": total((distance == 1) & profiles.is_parent[place]) > 0,
            "rarest_shared": rarest,
            "similarity": rarest / (profiles.rarity[tails] + 0.1),
            "shared_weight": np.log1p(total(rarity * np.log1p(profiles.answers[place]))),
            "unshared_ancestors": np.log1p(unshared),
            "rarity": profiles.rarity[tails],
            "children": np.log1p(self._links.count_answers(tails, _DOWN)),
        }

    def reason(self, head: int, relation: int, tail: int) -> str | None:
        label = self.graph.entities.label
        _, answers = self.evidence.facts.answers(np.array([head]), relation)
        _, upper, _ = self._lineage(np.array([tail]))
        # A sibling is no reason, because siblings often exclude each other.
        for other in upper[np.isin(upper, answers) & (upper != tail)].tolist():
            theirs = f"{label(head)} {self.graph.relations.label(relation)} {label(other)}"
            return f"in the hierarchy {label(tail)} is a kind of {label(other)}: {theirs}"
        return None
