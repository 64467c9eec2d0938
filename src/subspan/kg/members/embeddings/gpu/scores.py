"""Score queries against candidates, for training and for ranking alike."""

import torch
from torch import Tensor

from subspan.kg.members.embeddings.gpu.kernels.pairs import score_pairs
from subspan.kg.members.embeddings.model import Model

_TILE = 32
_DEPTH = 8


def pair_scores(model: Model, queries: Tensor, rows: Tensor, chunks: int = 1) -> Tensor:
    """Return the scores [query, candidate] of the entities in some rows of the model's table.

    Queries and rows are each cut into `chunks`. A query is scored only against its chunk's rows.
    """
    size = len(queries) // chunks
    candidates = len(rows) // chunks
    scores = queries.new_empty(len(queries), candidates)
    with torch.cuda.device_of(queries):
        score_pairs[chunks * -(-candidates // _TILE), -(-size // _TILE)](
            queries,
            model.entities,
            rows,
            scores,
            size,
            candidates,
            METRIC=model.settings.metric.name,
            WIDTH=queries.shape[1],
            TILE=_TILE,
            DEPTH=_DEPTH,
            # Otherwise the compiler might fuse operations for only some pairs, and break ties.
            enable_fp_fusion=False,
        )
    return scores
