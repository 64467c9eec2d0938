"""Ranking with the CPU kernels, a block of queries to each thread."""

from collections.abc import Sequence

import numpy as np

from subspan.compiled.rows import Floats, Ids
from subspan.compiled.threads import share
from subspan.kg.evaluation.ranker import Ranker, Ranks
from subspan.kg.graph.graph import Graph
from subspan.kg.kernels.points import Scene, new_scene
from subspan.kg.kernels.ranking import TILE, count_ranks, score_entities
from subspan.kg.models.compiled import parts_of
from subspan.kg.models.model import Model


class CompiledRanker(Ranker):
    """Every score comes from the same arithmetic, wherever it falls in a block."""

    def __init__(self, model: Model, graph: Graph, block: int = 128) -> None:
        super().__init__(model, graph, block)
        self._parts, self._types = parts_of(model), graph.types
        self._scratch: dict[int, tuple[Scene, Ids, Floats]] = {}  # by thread

    def scores(self, heads: Ids, relations: Ids) -> Floats:
        return self._score(0, heads, relations)[: len(heads), : len(self.graph.entities)]

    def _score(self, thread: int, heads: Ids, relations: Ids) -> Floats:
        if thread not in self._scratch:
            scores = np.empty((self.block + 4, len(self.graph.entities) + 4), np.float32)
            scene = new_scene(self._parts, max(TILE, self.block), self.block)
            self._scratch[thread] = scene, np.empty(TILE, np.int64), scores
        scene, tile, scores = self._scratch[thread]
        score_entities(self._parts, heads.copy(), relations.copy(), scene, tile, scores)
        return scores

    def _rank_blocks(self, facts: Ids, first_facts: Sequence[Ids], ranks: Ranks) -> None:
        waiting, answers, known = iter(first_facts), np.empty(len(facts), np.float32), self.graph.known

        def job(thread: int, _: Ids) -> None:
            for first_fact in waiting:
                scores = self._score(thread, facts[first_fact[:-1], 0], facts[first_fact[:-1], 1])
                count_ranks(scores, len(self.graph.entities), facts, first_fact, known, *self._types, answers, ranks)

        share(job, len(first_facts))
