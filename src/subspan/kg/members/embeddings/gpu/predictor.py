"""Score, rank and propose candidates on the GPU, with Triton kernels."""

import numpy as np
import torch
from torch import Tensor

from subspan.kg.graph.facts import Facts, Ids, Numbers, spans
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.device import TorchPredictor
from subspan.kg.members.embeddings.gpu.kernels.ranks import count_ranks
from subspan.kg.members.embeddings.gpu.scores import pair_scores
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.predictor import PROPOSALS
from subspan.kg.ranking.kernels import SETTINGS, RankCounts
from subspan.kg.ranking.ranker import NotFinite

_MOST_RANKED = 2**14  # queries per block, even if memory allows more
_ENTITIES_PER_TILE = 512


class TritonPredictor(TorchPredictor):
    """Scores in float32, with a kernel that gives equal embeddings exactly equal scores."""

    def __init__(self, model: Model, graph: Graph, block: int = 512) -> None:
        super().__init__(model, graph, block)
        # Use large blocks: scores stay on the device, and each block costs a synchronization.
        affordable = self.scores_per_block // len(self.everyone)
        self.ranked_at_once = min(max(affordable, 1), _MOST_RANKED)

    @torch.no_grad()
    def device_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Tensor:
        model = self._model
        asked = self._put(relations)
        points = model.entity_points(self._put(heads), asked)
        queries = model.query(points, model.relation_points(asked)).contiguous()
        return pair_scores(model, queries, model.store.rows(self._put(candidates)))

    def rank(self, facts: Facts, rank_counts: RankCounts) -> None:
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        scores = self.device_scores(heads, relations, self.everyone)
        is_known = self._mask(len(heads), *self.graph.known.answers(heads, relations))
        types = self.graph.types
        distinct, type_rows = np.unique(relations, return_inverse=True)
        row, places = spans(types.starts[distinct], types.starts[distinct + 1])
        is_typed = self._mask(len(distinct), row, types.members[places])

        query = np.repeat(np.arange(len(heads)), np.diff(first_fact))
        asked = self._put(np.stack([query, type_rows[query], facts.tail], 1))
        halves = asked.new_empty(len(facts), len(SETTINGS))
        competitors = torch.empty_like(halves)
        with torch.cuda.device_of(scores):
            count_ranks[(len(facts),)](
                scores,
                is_known,
                is_typed,
                asked,
                halves,
                competitors,
                len(self.everyone),
                TILE=_ENTITIES_PER_TILE,
            )
        if rank_counts.competitors.shape[1]:
            rank_counts.competitors[:] = competitors.cpu().numpy()
        counts = halves.cpu().numpy()
        rank_counts.ranks[:] = np.where(counts < 0, np.nan, 1 + counts / 2)

    def _mask(self, count: int, rows: Ids, entities: Ids) -> Tensor:
        """Return a flattened matrix [count, all entities], with 1 in the given cells."""
        size = len(self.everyone)
        marks = torch.zeros(count * size, dtype=torch.int8, device=self._device)
        return marks.index_fill_(0, self._put(rows * size + entities), 1)

    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        tails = self.graph.allowed_tails(relation)
        scores = self.device_scores(heads, np.full(len(heads), relation), tails)
        if not scores.isfinite().all():
            raise NotFinite
        for excluded in (self.graph.known, self.graph.denied):
            row, column = excluded.cells(heads, relation, tails)
            scores[self._put(row), self._put(column)] = -torch.inf
        # `topk` would leave the order of equal scores to chance.
        best = scores.argsort(dim=1, descending=True, stable=True)[:, :PROPOSALS].cpu().numpy()
        facts = self.graph.facts_of(heads[:, None], relation, tails[best]).converted(np.ravel)
        return facts, self.assess(facts.forward()).logits
