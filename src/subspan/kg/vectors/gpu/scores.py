"""Score queries against candidates, for training and for ranking alike."""

import torch
from torch import Tensor

from subspan.kg.vectors.gpu.kernels.pairs import score_pairs
from subspan.kg.vectors.model import Model
from subspan.kg.vectors.specs import DOT


def pair_scores(model: Model, queries: Tensor, rows: Tensor, chunks: int = 1) -> Tensor:
    """Return the scores [query, candidate] of the entities in some rows of the model's table.

    The queries and the rows are each cut into `chunks`, and a query meets its own chunk's rows.
    """
    size = len(queries) // chunks
    candidates = len(rows) // chunks
    scores = queries.new_empty(len(queries), candidates)
    metric = model.settings.metric
    is_product = metric is DOT
    tile = 64 if is_product else 32
    with torch.cuda.device_of(queries):
        score_pairs[chunks * -(-candidates // tile), -(-size // tile)](
            queries,
            model.entities,
            rows,
            scores,
            size,
            candidates,
            METRIC=metric.name,
            WIDTH=queries.shape[1],
            TILE=tile,
            DEPTH=16 if is_product else 4,
            # Left to choose, a compiler might fuse the sums of one pair and not those of another.
            enable_fp_fusion=is_product,
        )
    return scores
