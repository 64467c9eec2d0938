"""Embeddings as a Predictor, when their table is on disk. It is read a tile of rows at a time."""

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.kernels.points import new_scene
from subspan.kg.members.embeddings.kernels.scoring import score_entities, score_facts
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.tile_buffer import TileBuffer
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.ranking.kernels import RankCounts
from subspan.runs import arrays
from subspan.runtime import progress

_NUMBERS_PER_TILE = 2**23
_MOST_ROWS = 2**15
_QUERIES = 128  # that the kernel scores at once


class TiledPredictor(VectorPredictor):
    """Gives the scores and ranks of `VectorPredictor`, bit for bit, in bounded memory."""

    scores_per_block = 2**23
    most_competitors = scores_per_block // _QUERIES

    def __init__(self, vectors: Vectors, graph: Graph) -> None:
        super().__init__(vectors, graph, _QUERIES)
        self.query_cost *= 1 + 32 // self.block  # a block reads its candidates anew
        self._tile = max(min(_NUMBERS_PER_TILE // vectors.store.table.shape[1], _MOST_ROWS), 1)

    def fact_scores(self, heads: Ids, relation: int, tails: Ids) -> Floats:
        pairs = np.stack(np.broadcast_arrays(heads, tails), -1)
        scene = new_scene(self._parts, _QUERIES, 1)
        scores = []
        for some in arrays.blocks(pairs.reshape(-1, 2), self._tile):
            parts = self._parts._replace(entities=self.vectors.entities(some.ravel()))
            scores.append(np.empty(len(some), np.float32))
            score_facts(parts, np.arange(some.size), relation, scene, scores[-1])
        return np.concatenate(scores).reshape(pairs.shape[:-1])

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        scores = np.empty((len(heads), len(candidates)), np.float32)
        tile = min(self._tile, len(candidates))
        buffer = TileBuffer(self.vectors, heads, tile)
        scene = new_scene(buffer.parts, _QUERIES, _QUERIES)
        padded = np.empty((len(heads) + 4, tile + 4), np.float32)  # the kernel writes whole tiles
        for first in range(0, len(candidates), self._tile):
            rows = buffer.load(candidates[first : first + tile])
            score_entities(buffer.parts, buffer.heads, relations.copy(), rows, scene, padded)
            scores[:, first : first + len(rows)] = padded[: len(heads), : len(rows)]
        return scores

    def rank(self, facts: Facts, rank_counts: RankCounts) -> None:
        progress.announce("Ranking against every entity")
        super().rank(facts, rank_counts)


def predictor_of(vectors: Vectors, graph: Graph) -> VectorPredictor:
    """Return the predictor that suits the place where the embeddings are."""
    return (VectorPredictor if vectors.store.is_whole else TiledPredictor)(vectors, graph)
