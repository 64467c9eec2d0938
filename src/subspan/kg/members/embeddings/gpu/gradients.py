"""Run the Triton gradient kernels. Nothing here synchronizes with the device."""

from typing import Any

import torch
from torch import Tensor

from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.gpu.kernels.facts import fact_gradients, make_queries
from subspan.kg.members.embeddings.gpu.kernels.losses import weigh_scores
from subspan.kg.members.embeddings.gpu.kernels.pairs import pair_gradients
from subspan.kg.members.embeddings.gpu.scores import pair_scores
from subspan.kg.members.embeddings.model import Model
from subspan.kg.members.embeddings.sampling import Batch
from subspan.kg.members.embeddings.specs import DOT, L2
from subspan.optim.gradients import Gradients, RowGradient

# The tile of a kernel that works on each fact alone.
_FACTS = 8
_COLUMNS = 128


class TritonGradients:
    """Like `AutogradGradients`, but with five Triton kernels. The loss stays on the device."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._model = model
        self._settings = settings = model.settings
        self._entity_count = size = len(graph.entities)
        self._width = model.entities.shape[1]
        known = graph.directed_train if settings.filter_negatives else graph.train[:0]
        head, relation, tail = known.ids()
        keys = (relation * size + head) * size + tail  # sorted, because the index is
        self._known = torch.from_numpy(keys).to(model.entities.device)
        self._constants: dict[str, Any] = {
            "MODEL": settings.model,
            "METRIC": settings.metric.name,
            "WIDTH": self._width,
            "FACTS": _FACTS,
            "COLUMNS": _COLUMNS,
        }

    def __call__(self, batch: Batch) -> tuple[Tensor, Gradients]:
        with torch.cuda.device_of(batch.facts):
            return self._differentiate(batch)

    def _differentiate(self, batch: Batch) -> tuple[Tensor, Gradients]:
        model = self._model
        chunks = len(batch.sizes)
        facts = batch.facts.contiguous().view(-1, 3)
        count = len(facts)
        negatives = batch.negatives.expand(chunks, -1).contiguous().view(-1)
        # Each of these ids gets a row of the sparse gradient. Padding gets zeros.
        rows = model.store.rows(torch.cat([facts[:, 0], facts[:, 2], negatives]))
        negative_rows = rows[2 * count :]
        inputs = model.entities, model.relations, model.inverse_signs, facts, rows
        counts = count, len(model.relations)
        tiles = -(-count // _FACTS)

        queries = self._empty(count, self._width)
        own_scores = self._empty(count, 3)
        relation_rows = rows.new_empty(count)
        make_queries[(tiles,)](
            *inputs, queries, own_scores, relation_rows, *counts, **self._constants
        )
        scores = pair_scores(model, queries, negative_rows, chunks)
        loss, weights, own_weights = self._d_loss(facts, batch.sizes, negatives, scores, own_scores)

        d_entities = self._empty(len(rows), self._width)
        d_relations = self._empty(count, self._width)
        d_queries = self._d_negatives(weights, queries, negative_rows, d_entities[2 * count :])
        fact_gradients[tiles, -(-self._width // _COLUMNS)](
            *inputs, own_weights, d_queries, d_entities, d_relations, *counts, **self._constants
        )
        return loss, {
            "entities": RowGradient(rows, d_entities),
            "relations": RowGradient(relation_rows, d_relations),
        }

    def _d_loss(
        self, facts: Tensor, sizes: Tensor, negatives: Tensor, scores: Tensor, own_scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, and its derivatives with respect to `scores` and `own_scores`."""
        settings = self._settings
        count, drawn = scores.shape
        weights = torch.empty_like(scores)
        own_weights = torch.empty_like(own_scores)
        losses = self._empty(count)
        weigh_scores[(-(-count // _FACTS),)](
            facts,
            sizes.contiguous(),
            negatives,
            self._known,
            scores,
            own_scores,
            weights,
            own_weights,
            losses,
            len(sizes),
            self._entity_count,
            len(self._known),
            float(settings.margin),
            float(settings.sharpness),
            float(settings.n3),
            LOSS=settings.loss,
            IS_L2=settings.metric is L2,
            IS_COMPLETE=settings.is_complete,
            ADDS_SELF=int(settings.adds_self),
            HALVINGS=len(self._known).bit_length(),
            CHUNK=count // len(sizes),
            NEGATIVES=drawn,
            FACTS=_FACTS,
            TILE=_COLUMNS,
        )
        return losses.sum(), weights, own_weights

    def _d_negatives(
        self, weights: Tensor, queries: Tensor, negative_rows: Tensor, d_negatives: Tensor
    ) -> Tensor:
        """Fill `d_negatives`, and return the negatives' contribution to the queries' gradients."""
        count, drawn = weights.shape
        chunks = len(negative_rows) // drawn
        size = count // chunks
        metric = self._settings.metric
        points = 32
        columns = 64
        tiles = -(-size // points) + -(-drawn // points)
        d_queries = torch.empty_like(queries)
        pair_gradients[chunks * tiles, -(-self._width // columns)](
            queries,
            self._model.entities,
            negative_rows,
            weights,
            d_queries,
            d_negatives,
            METRIC=metric.name,
            WIDTH=self._width,
            CHUNK=size,
            NEGATIVES=drawn,
            POINTS=points,
            COLUMNS=columns,
            DEPTH=16 if metric is DOT else 4,
        )
        return d_queries

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self._known.device)
