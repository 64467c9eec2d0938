"""The base of the members that go by similarity: those for words, an encoder and types."""

from abc import abstractmethod

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Flags, Ids, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.members.attribute import AttributeMember, Index
from subspan.kg.members.member import Features, Queries, named
from subspan.kg.members.similarity import kernels
from subspan.kg.members.similarity.spaces import Nearest, Space

_VOTERS = 32
_VOTES = 8  # of each voter
_VOTED_PROPOSALS = 8
_ROUGH_CHANCE = 0.05  # of a candidate that has all the votes, or a perfect match
_TYPICAL = 256  # entities in the sample of a relation's answers
_CITED_VOTERS = 3  # a reason names one of the most similar voters


class SimilarityMember(AttributeMember[Index]):
    """Similar entities tend to be linked, and to have the same answers.

    So this proposes the entities most similar to the head. It also lets the head's nearest
    neighbours vote for their own answers, and proposes the winners.
    """

    pair_features = ("match", "vote_share", "best_voter", *kernels.COLUMNS)
    compared: str
    """What is compared, as a reason puts it."""
    proposes_similar = True

    @property
    @abstractmethod
    def space(self) -> Space:
        """The entities' vectors."""

    def nearest(self, heads: Ids, relation: int, is_wanted: Flags, count: int) -> Nearest:
        """Return the entities that look most like an answer to each query."""
        return self.space.nearest(heads, is_wanted, count)

    def matches(self, heads: Ids, relation: int, candidates: Ids) -> Features:
        """Return measures of how well each candidate fits its head. The main one is `match`."""
        return {"match": self.space.cosines(heads, candidates)}

    def propose(self, queries: Queries, given: Ids) -> Ids:
        asked = queries.heads, queries.relation
        similar = queries.no_candidates
        if self.proposes_similar:
            count = self.evidence.settings.text_proposals
            allowed = self.evidence.may_propose(queries.relation)
            found = self.nearest(*asked, allowed, 2 * count).entities
            similar = self.evidence.new_answers(*asked, given, found, count)
        leaders = self._votes(queries).leaders(4 * _VOTED_PROPOSALS)
        taken = np.hstack([given, similar])
        voted = self.evidence.new_answers(*asked, taken, leaders, _VOTED_PROPOSALS)
        return np.hstack([similar, voted])

    def _votes(self, queries: Queries) -> "_Votes":
        if self.name not in queries.cache:
            voters = self._voters(queries.heads, queries.relation)
            queries.cache[self.name] = _Votes(self.graph, voters, queries.relation)
        votes: _Votes = queries.cache[self.name]
        return votes

    def _voters(self, heads: Ids, relation: int) -> Nearest:
        has_answer = np.zeros(len(self.graph.entities), np.bool_)
        has_answer[self.graph.training_types.tails(self.graph.inverse(relation))] = True
        return self.space.nearest(heads, has_answer, _VOTERS)

    def features(self, queries: Queries, candidates: Ids) -> Features:
        heads = queries.heads
        relation = queries.relation
        share, best_voter = self._votes(queries).of(candidates)
        features = self.matches(heads, relation, candidates) | {"best_voter": best_voter}
        for name, values in list(features.items()):
            features[f"{name}_gap"] = values - values.max(1, keepdims=True)
        chance = _ROUGH_CHANCE * share
        if self.proposes_similar:
            chance += _ROUGH_CHANCE * features["match"].clip(0) ** 2
        partners = self.space.compare(self.evidence.adjacency, heads, relation, candidates)
        return features | {
            **named(kernels.COLUMNS, partners),
            "chance": chance,
            "vote_share": np.log(share + 0.003),
            # These are small, and the reranker does not scale small features up.
            "tail_typicality": 10 * self._typicality(candidates, relation),
            "head_typicality": 10 * self._typicality(heads[:, None], self.graph.inverse(relation)),
        }

    def _typicality(self, entities: Ids, relation: int) -> Floats:
        """Return how much closer the entities are to a relation's answers than to anything."""
        answers = evenly(self.graph.training_types.tails(relation), _TYPICAL)
        anyone = evenly(self.graph.training_types.members, _TYPICAL)
        return self.space.contrast(entities, answers, anyone)

    def reason(self, head: int, relation: int, tail: int) -> str | None:
        graph = self.graph
        label = graph.entities.label
        for end, step, other in ((head, relation, tail), (tail, graph.inverse(relation), head)):
            peers = self._voters(np.array([end]), step).entities[0, :_CITED_VOTERS]
            peers = peers[peers >= 0]
            for peer in peers[graph.directed_train.holds(graph.facts_of(peers, step, other))]:
                ends = (peer, tail) if step == relation else (head, peer)
                theirs = f"{label(ends[0])} {graph.relations.label(relation)} {label(ends[1])}"
                return f"by {self.compared} {label(end)} is like {label(peer)}: {theirs}"
        return None


class _Votes:
    """The neighbours of each head vote for their own answers. Nearer ones weigh more."""

    def __init__(self, graph: Graph, voters: Nearest, relation: int) -> None:
        self._entities = len(graph.entities)
        self._queries = len(voters.entities)
        query, place = np.nonzero(voters.entities >= 0)
        row, answers = graph.directed_train.some_answers(
            voters.entities[query, place], relation, _VOTES
        )
        similarity = voters.similarity[query, place][row]
        weights = (voters.similarity / (voters.similarity[:, :1] + 1e-6)) ** 4
        weights /= weights.sum(1, keepdims=True) + 1e-6
        keys = query[row] * self._entities + answers
        self._keys, first, ballot = np.unique(keys, return_index=True, return_inverse=True)
        self._shares = np.bincount(ballot, weights[query, place][row], len(first))
        self._strongest = similarity[first]  # since the voters come best first

    def leaders(self, count: int) -> Ids:
        """Return each query's answers with the most votes, best first."""
        query, answers = np.divmod(self._keys, self._entities)
        order = np.lexsort([-self._shares, query])
        place = np.arange(len(query)) - query.searchsorted(query)
        is_kept = place < count
        leaders = np.full((self._queries, count), -1)
        leaders[query[is_kept], place[is_kept]] = answers[order][is_kept]
        return leaders

    def of(self, candidates: Ids) -> tuple[Floats, Floats]:
        """Return each candidate's share of the votes, and the similarity of its nearest voter."""
        keys = np.arange(self._queries)[:, None] * self._entities + candidates
        places, is_voted = locate(keys, self._keys)
        places[~is_voted | (candidates < 0)] = -1
        return np.append(self._shares, 0)[places], np.append(self._strongest, 0)[places]
