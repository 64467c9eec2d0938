"""Ranking through the torch definitions, on the model's device. Only the ranks come back."""

import numpy as np
import torch
from torch import Tensor

from subspan.kg.evaluation.ranks import Ranker, Scores, Standings
from subspan.kg.graph.graph import Graph, Ids
from subspan.kg.vectors import metrics
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.sampling import ranges

_NUMBERS_PER_TILE = 2**24


class TorchRanker(Ranker):
    """Scores in float64 and rounds to float32, so that a matrix product's order of sums breaks no tie."""

    def __init__(self, model: Model, graph: Graph, block: int = 512) -> None:
        super().__init__(model, graph, block)
        self._device = model.entities.device
        self._dtype = (
            torch.float32 if self._device.type == "mps" else torch.float64
        )  # which it lacks
        self._known = self._put(graph.known)
        self._typed, self._first_typed = map(self._put, graph.types)

    def _put(self, ids: Ids) -> Tensor:
        return torch.tensor(ids, device=self._device)

    def _score(self, heads: Ids, relations: Ids, candidates: Ids) -> Scores:
        return (
            self._score_here(self._put(heads), self._put(relations), self._put(candidates))
            .cpu()
            .numpy()
        )

    @torch.no_grad()
    def _score_here(self, heads: Tensor, relations: Tensor, candidates: Tensor) -> Tensor:
        model = self.model
        shared = relations[:1]
        queries = model.query(
            model.entity_points(heads, shared, self._dtype),
            model.relation_points(relations, self._dtype),
        )
        per_candidate = queries.numel() if model.metric is metrics.modulus else max(queries.shape)
        tiles = candidates.split(max(1, _NUMBERS_PER_TILE // per_candidate))
        return torch.cat(
            [
                model.metric(queries, model.entity_points(tile, shared, self._dtype)).float()
                for tile in tiles
            ],
            1,
        )

    def _rank(self, facts: Ids, first_fact: Ids, standings: Standings) -> None:
        size = len(self.graph.entities)
        head, relation, _ = self._put(facts[first_fact[:-1]]).unbind(1)
        scores = self._score_here(head, relation, torch.arange(size, device=self._device))
        key = (relation * size + head) * size
        typed = self._marks(
            self._typed, self._first_typed[relation], self._first_typed[relation + 1]
        )
        unknown = ~self._marks(
            self._known,
            torch.searchsorted(self._known, key),
            torch.searchsorted(self._known, key + size),
        )
        rows = np.repeat(np.arange(len(head)), np.diff(first_fact))
        for start in range(0, len(rows), self.block):  # a query may have any number of answers
            row = self._put(rows[start : start + self.block])
            span = slice(first_fact[0] + start, first_fact[0] + start + len(row))
            tail = self._put(facts[span, 2])[:, None]
            own = scores[row]
            answer = own.gather(1, tail)
            others = torch.ones_like(own, dtype=torch.bool).scatter_(1, tail, False)
            masks = [
                others & mask
                for mask in (others, typed[row], unknown[row], typed[row] & unknown[row])
            ]
            halves = (own > answer).byte() + (own >= answer)
            counts = torch.stack([(halves * mask).sum(1) for mask in masks], 1)
            if standings.rivals.shape[1]:
                best = [
                    torch.where(mask.any(1), own.where(mask, -torch.inf).argmax(1), -1)
                    for mask in masks
                ]
                standings.rivals[span] = torch.stack(best, 1).cpu().numpy()
            standings.ranks[span] = 1 + counts.cpu().numpy() / 2 if own.isfinite().all() else np.nan

    def _marks(self, keys: Tensor, first: Tensor, end: Tensor) -> Tensor:
        """Return for each query a row that is true at the entities of `keys[first:end]`."""
        marks = torch.zeros(
            len(first), len(self.graph.entities), dtype=torch.bool, device=self._device
        )
        marks[
            torch.repeat_interleave(end - first), keys[ranges(first, end - first)] % marks.shape[1]
        ] = True
        return marks
