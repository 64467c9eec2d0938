"""Vectors as a Predictor, when their table is on disk. It is read a tile of rows at a time."""

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor.classification import groups
from subspan.kg.predictor.kernels import Standings
from subspan.kg.vectors.kernels.points import new_scene
from subspan.kg.vectors.kernels.scoring import score_entities, score_facts
from subspan.kg.vectors.predictor import VectorPredictor
from subspan.kg.vectors.vectors import Vectors
from subspan.runs import arrays
from subspan.runtime import machine, progress

_NUMBERS_PER_TILE = 2**23
_MOST_ROWS = 2**15
_QUERIES = 128  # that the kernel scores at once


class TiledPredictor(VectorPredictor):
    """Gives the scores and ranks of `VectorPredictor`, bit for bit, in bounded memory.

    Reading the table is dear, so ranking lets many queries meet each tile.
    """

    scores_per_block = 2**23
    most_rivals = scores_per_block // _QUERIES

    def __init__(self, vectors: Vectors, graph: Graph) -> None:
        super().__init__(vectors, graph, _QUERIES)
        self.ranked_at_once = 16 * _QUERIES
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
        meeting = _Meeting(self, heads, relations, min(self._tile, len(candidates)))
        for first in range(0, len(candidates), self._tile):
            count = meeting.bring(candidates[first : first + self._tile])
            scores[:, first : first + count] = meeting.scores(slice(None))[: len(heads), :count]
        return scores

    def blocks_to_rank(self, relations: Ids) -> list[slice]:
        threads = machine.thread_count()
        count = threads * -(-len(relations) // (threads * self.ranked_at_once))
        bounds = np.unique(np.linspace(0, len(relations), count + 1).astype(int)).tolist()
        return list(map(slice, bounds, bounds[1:]))

    def rank(self, facts: Facts, standings: Standings) -> None:
        progress.announce("Ranking against every entity")
        all_heads, all_relations, tails = facts.ids()
        answers = np.empty(len(facts), np.float32)
        for relation, rows in groups(all_relations).items():
            answers[rows] = self.fact_scores(all_heads[rows], relation, tails[rows])
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        blocks = self.blocks(relations, mixed=True, size=_QUERIES)
        spans = [slice(first_fact[block.start], first_fact[block.stop]) for block in blocks]
        races = [self._race(facts[span], answers[span], standings) for span in spans]
        meeting = _Meeting(self, heads, relations, min(self._tile, len(self.everyone)))
        for first in range(0, len(self.everyone), self._tile):
            count = meeting.bring(self.everyone[first : first + self._tile])
            for block, race in zip(blocks, races, strict=True):
                self._compete(race, meeting.scores(block), first, count)
        for span, race in zip(spans, races, strict=True):
            standings.part(span).fill(race.standings)


class _Meeting:
    """A small table in which some queries' heads meet one tile of candidates after another."""

    def __init__(self, predictor: TiledPredictor, heads: Ids, relations: Ids, tile: int) -> None:
        self._vectors = vectors = predictor.vectors
        self._relations = relations.copy()
        self._heads = np.arange(len(heads))
        table = np.empty((len(heads) + tile, vectors.store.table.shape[1]), np.float32)
        table[: len(heads)] = vectors.entities(heads)
        self._parts = vectors.parts()._replace(entities=table)
        self._scene = new_scene(self._parts, _QUERIES, _QUERIES)
        # The kernel writes past the last row and column.
        self._scores = np.empty((min(len(heads), _QUERIES) + 4, tile + 4), np.float32)

    def bring(self, candidates: Ids) -> int:
        """Read a tile, and return its size."""
        first = len(self._heads)
        self._parts.entities[first : first + len(candidates)] = self._vectors.entities(candidates)
        self._candidates = np.arange(first, first + len(candidates))
        arrays.release()
        return len(candidates)

    def scores(self, block: slice) -> Floats:
        """Return the padded scores of a block of the queries."""
        ids = self._heads[block], self._relations[block], self._candidates
        score_entities(self._parts, *ids, self._scene, self._scores)
        return self._scores


def predictor_of(vectors: Vectors, graph: Graph) -> VectorPredictor:
    """Return the predictor that suits the place where the vectors are."""
    return (VectorPredictor if vectors.store.is_whole else TiledPredictor)(vectors, graph)
