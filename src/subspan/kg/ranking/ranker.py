"""The interface of anything that scores and ranks candidates."""

import copy
import itertools
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.kernels import RankCounts, RankingState, count_ranks
from subspan.runtime.errors import Divergence

_SCORES_PER_THREAD = 2**18  # for less, waking a thread costs more than it gains
_LAST = -1e28  # a row of these still has a finite sum


class NotFinite(Divergence):
    """Some score is NaN or infinite, so nothing can be ranked."""

    def __init__(self) -> None:
        super().__init__(
            "The model gives scores that are not finite. Train again with a lower optimizer.lr."
        )


class Ranker(ABC):
    """Scores candidates for queries. A query is a head and a relation, which may be an inverse.

    Queries are scored a block at a time, and no result depends on how they are cut into blocks.
    The caller decides on threads and workers; several threads may score at once.
    """

    mixes_relations = True
    """Whether one block may hold queries of several relations."""
    scores_per_block = 2**26
    inverse_temperature = np.float32(1)
    """The factor that turns scores into the logits of a softmax."""
    most_competitors = 2**62
    """A softmax is estimated from an even sample of at most this many candidates."""

    def __init__(self, graph: Graph, block: int) -> None:
        self.graph = graph
        self.block = max(1, min(block, self.scores_per_block // len(graph.entities)))
        self.ranked_at_once = self.block
        self.everyone = np.arange(len(graph.entities))

    @abstractmethod
    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        """Return `scores` unchecked, in a contiguous table that may have spare rows and columns."""

    def with_known(self, graph: Graph) -> Self:
        """Return the same model for a graph that has the same names but knows other facts."""
        twin = copy.copy(self)
        twin.graph = graph
        return twin

    def threads_for(self, queries: int) -> int:
        """Return how many threads that many queries can keep busy."""
        return 1 + queries * len(self.everyone) // _SCORES_PER_THREAD

    def blocks(self, relations: Ids, mixed: bool = False, size: int = 0) -> list[slice]:
        """Cut queries that are sorted by relation into portions that can be scored at once.

        Each has one relation, unless they may be `mixed` and the model allows it.
        """
        size = size or self.block
        is_one_run = mixed and self.mixes_relations
        changes = [] if is_one_run else (np.flatnonzero(np.diff(relations)) + 1).tolist()
        return [
            slice(first, min(first + size, end))
            for start, end in itertools.pairwise([0, *changes, len(relations)])
            for first in range(start, end, size)
        ]

    def scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        """Return one block's scores [query, candidate], valid until this thread's next call."""
        scores = self.padded_scores(heads, relations, candidates)[: len(heads), : len(candidates)]
        if not np.isfinite(scores).all():
            raise NotFinite
        return scores

    def blocks_to_rank(self, relations: Ids) -> list[slice]:
        """Cut queries into the portions that `rank` takes."""
        return self.blocks(relations, mixed=True)

    def scores_to_rank(self, facts: Facts, heads: Ids, relations: Ids) -> Floats:
        """Return `padded_scores` of all entities, or any that give these facts the same ranks."""
        return self.padded_scores(heads, relations, self.everyone)

    def rank(self, facts: Facts, rank_counts: RankCounts) -> None:
        """Fill in the rank counts of one portion's facts, which are in the order of an index."""
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        if rank_counts.competitors.shape[1]:
            scores = self.padded_scores(heads, relations, self.everyone)
        else:
            scores = self.scores_to_rank(facts, heads, relations)
        query = np.repeat(np.arange(len(heads)), np.diff(first_fact))
        ranking = self._start_ranking(facts, scores[query, facts.tail], rank_counts)
        types = self.graph.types
        count_ranks(scores, len(self.everyone), (types.members, types.starts), ranking)
        rank_counts.fill(ranking.rank_counts)

    def _start_ranking(self, facts: Facts, answers: Floats, like: RankCounts) -> RankingState:
        """Start all facts at rank 1. These are new arrays, since any rank marks a fact as done."""
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        query, known = self.graph.known.answers(heads, relations)
        rank_counts = RankCounts.blank(len(facts), like.competitors.shape[1] > 0)
        rank_counts.ranks[:] = 1
        return RankingState(
            relations,
            (facts.tail, first_fact),
            (known, query.searchsorted(np.arange(len(first_fact)))),
            answers,
            rank_counts,
            np.full(rank_counts.competitors.shape, -np.inf, np.float32),
        )


class Limited(Ranker):
    """Wraps a ranker, and gives the lowest score to every entity that is not `among`."""

    def __init__(self, ranker: Ranker, among: Ids) -> None:
        super().__init__(ranker.graph, ranker.block)
        self.mixes_relations = ranker.mixes_relations
        self._ranker = ranker
        self._is_out = ~np.isin(self.everyone, among)

    def threads_for(self, queries: int) -> int:
        return self._ranker.threads_for(queries)

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        scores = self._ranker.padded_scores(heads, relations, candidates)
        np.copyto(scores[:, : len(candidates)], _LAST, where=self._is_out[candidates])
        return scores
