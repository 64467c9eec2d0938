"""Score queries against candidates, for training and for ranking alike."""

import torch
from torch import Tensor

from subspan.kg.members.embeddings.gpu.kernels.pairs import score_pairs
from subspan.kg.members.embeddings.model import Model

_TILE = 32
_DEPTH = 8


def pair_scores(model: Model, queries: Tensor, rows: Tensor, chunks: int = 1) -> Tensor:
    """Return the scores [query, candidate] of the entities in some rows of the model's table.

    The queries and the rows are each cut into `chunks`, and a query meets its own chunk's rows.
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
            # Left to choose, a compiler might fuse the sums of one pair and not those of another.
            enable_fp_fusion=False,
        )
    return scores
