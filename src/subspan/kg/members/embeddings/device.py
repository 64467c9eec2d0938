"""Score and rank embeddings with their torch definition, on any device."""

import numpy as np
import torch
from torch import Tensor

from subspan.cluster.devices import find_device
from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings import metrics
from subspan.kg.members.embeddings.model import Model, new_model
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.ranking.kernels import RankCounts

_NUMBERS_PER_TILE = 2**24


class TorchPredictor(VectorPredictor):
    """Scores in float64 and rounds to float32, so that summation order cannot break ties.

    Scores follow `model` as it trains. On a GPU, `vectors` is a copy made at construction.
    """

    def __init__(self, model: Model, graph: Graph, block: int = 512) -> None:
        super().__init__(model.vectors(), graph, block)
        self.ranked_at_once = self.block  # `rank` holds all of a block's scores
        self._model = model
        self._device = model.entities.device
        # MPS lacks float64.
        self._dtype = torch.float32 if self._device.type == "mps" else torch.float64

    @classmethod
    def of(cls, vectors: Vectors, graph: Graph, device: str | None) -> "TorchPredictor":
        """Return the predictor for stored embeddings."""
        return cls(stored_model(vectors, graph, device), graph)

    def threads_for(self, queries: int) -> int:
        return 1  # torch has its own threads

    def _put(self, ids: Ids) -> Tensor:
        return torch.tensor(ids, device=self._device)

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        return self.device_scores(heads, relations, candidates).cpu().numpy()

    @torch.no_grad()
    def device_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Tensor:
        """Return one block's scores [query, candidate] on the device. They may not be finite."""
        model = self._model
        shared = self._put(relations[:1])
        queries = model.query(
            model.entity_points(self._put(heads), shared, self._dtype),
            model.relation_points(self._put(relations), self._dtype),
        )
        per_candidate = queries.numel() if model.metric is metrics.modulus else max(queries.shape)
        tiles = self._put(candidates).split(max(1, _NUMBERS_PER_TILE // per_candidate))
        points = (model.entity_points(tile, shared, self._dtype) for tile in tiles)
        return torch.cat([model.metric(queries, tile).float() for tile in points], 1)

    def blocks_to_rank(self, relations: Ids) -> list[slice]:
        return self.blocks(relations, mixed=True, size=self.ranked_at_once)

    def rank(self, facts: Facts, rank_counts: RankCounts) -> None:
        """Rank on the device, so that only the ranks are copied back."""
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        scores = self.device_scores(heads, relations, self.everyone)
        is_unknown = torch.ones_like(scores, dtype=torch.bool)
        is_unknown[tuple(map(self._put, self.graph.known.answers(heads, relations)))] = False
        is_typed = torch.zeros_like(is_unknown)
        for relation in np.unique(relations):
            asking = self._put(np.flatnonzero(relations == relation))
            is_typed[asking[:, None], self._put(self.graph.types.tails(relation))] = True

        query_of = np.repeat(np.arange(len(heads)), np.diff(first_fact))
        for start in range(0, len(facts), self.block):  # a query may have any number of answers
            span = slice(start, start + self.block)
            row = self._put(query_of[span])
            tail = self._put(facts[span].tail)[:, None]
            table = scores[row]
            answer = table.gather(1, tail)
            others = torch.ones_like(table, dtype=torch.bool).scatter_(1, tail, False)
            typed = others & is_typed[row]
            masks = [others, typed, others & is_unknown[row], typed & is_unknown[row]]
            halves = (table > answer).byte() + (table >= answer)
            counts = torch.stack([(halves * mask).sum(1) for mask in masks], 1).cpu().numpy()
            if rank_counts.competitors.shape[1]:
                best = [
                    table.where(mask, -torch.inf).argmax(1).where(mask.any(1), -1) for mask in masks
                ]
                rank_counts.competitors[span] = torch.stack(best, 1).cpu().numpy()
            rank_counts.ranks[span] = 1 + counts / 2 if table.isfinite().all() else np.nan


def stored_model(vectors: Vectors, graph: Graph, device: str | None) -> Model:
    """Load stored embeddings into their torch definition, on a device."""
    model = new_model(vectors.settings, graph)
    model.load_state_dict({name: torch.from_numpy(w) for name, w in vectors.weights().items()})
    return model.to(find_device(device))
