"""The witness that goes by likeness: alike entities are linked, or have the same answers."""

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.adjacency import Adjacency
from subspan.kg.graph.facts import Flags, Ids, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.members.member import Testimony, Witness
from subspan.kg.members.similarity import kernels
from subspan.kg.members.similarity.spaces import Nearest, Space

_VOTERS = 32
_VOTES = 8  # of each voter
_ELECTED = 8
_ROUGH_CHANCE = 0.05  # of a candidate that has all the votes, or a perfect match
_TYPICAL = 256  # entities, that show what a relation's answers are like
_LIKEST = 3  # voters, of which a reason may name one


class Likeness(Witness):
    """Proposes the entities most like the head, and the answers that those vote for."""

    paired = 3 + kernels.COLUMNS

    def __init__(
        self, graph: Graph, adjacency: Adjacency, space: Space, what: str, proposals: int
    ) -> None:
        """`what` is compared, as a reason puts it. `proposals` counts the alike entities."""
        super().__init__(graph, adjacency)
        self.space = space
        self._what = what
        self._proposals = proposals

    def nearest(self, heads: Ids, relation: int, is_wanted: Flags, count: int) -> Nearest:
        """Return the entities that look most like an answer to each query."""
        return self.space.nearest(heads, is_wanted, count)

    def matches(self, heads: Ids, relation: int, candidates: Ids) -> list[Floats]:
        """Return the measures of how well each candidate goes with its head."""
        return [self.space.cosines(heads, candidates)]

    def testify(self, heads: Ids, relation: int, given: Ids, may_propose: Flags) -> Testimony:
        votes = _Votes(self.graph, self._voters(heads, relation), relation)
        if alike := self._proposals:
            found = self.nearest(heads, relation, may_propose, 2 * alike).entities
            given = self._with_new(heads, relation, given, found, alike)
        given = self._with_new(heads, relation, given, votes.leaders(4 * _ELECTED), _ELECTED)
        return Testimony(
            given, lambda candidates: self._describe(heads, relation, candidates, votes)
        )

    def _voters(self, heads: Ids, relation: int) -> Nearest:
        has_answer = np.zeros(len(self.graph.entities), np.bool_)
        has_answer[self.graph.training_types.tails(self.graph.inverse(relation))] = True
        return self.space.nearest(heads, has_answer, _VOTERS)

    def _with_new(self, heads: Ids, relation: int, given: Ids, found: Ids, count: int) -> Ids:
        """Add the first `count` of those found that are neither given nor known."""
        is_new = (found >= 0) & ~(found[:, :, None] == given[:, None]).any(2)
        facts = self.graph.facts_of(heads[:, None], relation, found)
        is_new &= ~self.graph.directed_train.holds(facts)
        first = np.argsort(~is_new, 1, "stable")[:, :count]
        return np.hstack([given, np.take_along_axis(np.where(is_new, found, -1), first, 1)])

    def _describe(self, heads: Ids, relation: int, candidates: Ids, votes: "_Votes") -> Floats:
        share, strongest = votes.of(candidates)
        match, *others = matches = self.matches(heads, relation, candidates)
        partners = self.space.compare(self.adjacency, heads, relation, candidates)
        of_head = self._typicality(heads[:, None], self.graph.inverse(relation))
        columns = [
            _ROUGH_CHANCE * share + _ROUGH_CHANCE * match.clip(0) ** 2 * bool(self._proposals),
            match,
            np.log(share + 0.003),
            strongest,
            *np.moveaxis(partners, -1, 0),
            *others,
            *(each - each.max(1, keepdims=True) for each in (*matches, strongest)),
            # These are small, and the weigher does not scale small features up.
            10 * self._typicality(candidates, relation),
            10 * of_head,
        ]
        return np.stack(np.broadcast_arrays(*columns), -1, dtype=np.float32)

    def _typicality(self, entities: Ids, relation: int) -> Floats:
        """Say how much more the entities are like a relation's answers than like anything."""
        answers = evenly(self.graph.training_types.tails(relation), _TYPICAL)
        anyone = evenly(self.graph.training_types.members, _TYPICAL)
        return self.space.contrast(entities, answers, anyone)

    def reason(self, head: int, relation: int, tail: int) -> str | None:
        graph = self.graph
        label = graph.entities.label
        for end, step, other in ((head, relation, tail), (tail, graph.inverse(relation), head)):
            peers = self._voters(np.array([end]), step).entities[0, :_LIKEST]
            peers = peers[peers >= 0]
            for peer in peers[graph.directed_train.holds(graph.facts_of(peers, step, other))]:
                ends = (peer, tail) if step == relation else (head, peer)
                theirs = f"{label(ends[0])} {graph.relations.label(relation)} {label(ends[1])}"
                return f"by {self._what} {label(end)} is like {label(peer)}: {theirs}"
        return None


class _Votes:
    """Entities that are like a query's head vote for their own answers, the likest most loudly."""

    def __init__(self, graph: Graph, voters: Nearest, relation: int) -> None:
        self._entities = len(graph.entities)
        self._queries = len(voters.entities)
        query, place = np.nonzero(voters.entities >= 0)
        row, answers = graph.directed_train.some_answers(
            voters.entities[query, place], relation, _VOTES
        )
        similarity = voters.similarity[query, place][row]
        voices = (voters.similarity / (voters.similarity[:, :1] + 1e-6)) ** 4
        voices /= voices.sum(1, keepdims=True) + 1e-6
        keys = query[row] * self._entities + answers
        self._keys, first, ballot = np.unique(keys, return_index=True, return_inverse=True)
        self._shares = np.bincount(ballot, voices[query, place][row], len(first))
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
        """Return each candidate's share of the votes, and the likeness of its likest voter."""
        keys = np.arange(self._queries)[:, None] * self._entities + candidates
        places, is_voted = locate(keys, self._keys)
        places[~is_voted | (candidates < 0)] = -1
        return np.append(self._shares, 0)[places], np.append(self._strongest, 0)[places]
