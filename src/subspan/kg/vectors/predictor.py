"""Ranking with the CPU kernels, a block of queries to each thread."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from subspan.compiled.rows import Floats, Ids
from subspan.compiled.threads import run_on_threads
from subspan.kg.evaluation.ranks import Ranker, Standings
from subspan.kg.graph.graph import Graph
from subspan.kg.vectors.kernels.points import new_scene
from subspan.kg.vectors.kernels.ranking import TILE, count_ranks, score_entities
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.specs import parts_of

_SCORES_PER_THREAD = 2**18  # for less, waking a thread costs more than it gains


class CompiledRanker(Ranker):
    """Every score comes from the same arithmetic, wherever it falls in a block."""

    def __init__(self, model: Model, graph: Graph, block: int = 128) -> None:
        super().__init__(model, graph, block)
        self._parts = parts_of(model)
        self._types = graph.types
        self._known = graph.known
        self._scratch = threading.local()

    def _each(self, work: Callable[[slice], None], blocks: Sequence[slice]) -> None:
        waiting = iter(blocks)

        def job(_thread: int, _counter: Ids) -> None:
            try:
                for block in waiting:
                    work(block)
            finally:
                list(waiting)  # after an error or Ctrl-C, the other threads should stop too

        scores = (blocks[-1].stop - blocks[0].start) * len(self.everyone)
        run_on_threads(job, min(len(blocks), 1 + scores // _SCORES_PER_THREAD))

    def _score(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        return self._score_with_margins(heads, relations, candidates)[
            : len(heads), : len(candidates)
        ]

    def _score_with_margins(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        scratch = self._scratch
        if not hasattr(scratch, "room"):
            scratch.scene = new_scene(self._parts, max(TILE, self.block), self.block)
            scratch.room = np.empty((self.block + 4) * (len(self.graph.entities) + 4), np.float32)
        rows = len(heads) + 4
        columns = len(candidates) + 4  # the kernel writes whole tiles
        scores: Floats = scratch.room[: rows * columns].reshape(rows, columns)
        score_entities(
            self._parts, heads.copy(), relations.copy(), candidates.copy(), scratch.scene, scores
        )
        return scores

    def _rank(self, facts: Ids, first_fact: Ids, standings: Standings) -> None:
        heads, relations, _ = facts[first_fact[:-1]].T
        scores = self._score_with_margins(heads, relations, self.everyone)
        answers = np.empty(first_fact[-1] - first_fact[0], np.float32)
        count_ranks(
            scores,
            len(self.everyone),
            facts,
            first_fact,
            self._known,
            *self._types,
            answers,
            *standings,
        )
