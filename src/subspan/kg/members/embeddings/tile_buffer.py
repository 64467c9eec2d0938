"""Score queries against entities one tile at a time, wherever the embeddings are stored."""

import numpy as np

from subspan.compiled.rows import Floats, aligned_zeros
from subspan.kg.graph.facts import Ids
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.runs import arrays


class TileBuffer:
    """A small table that holds the queries' heads, and then one tile of candidates."""

    def __init__(self, vectors: Vectors, heads: Ids, tile: int) -> None:
        self._vectors = vectors
        self._table: Floats = aligned_zeros(len(heads) + tile, vectors.store.table.shape[1])
        self._table[: len(heads)] = vectors.entities(heads)
        self.parts = vectors.parts()._replace(entities=self._table)
        """The model as the kernels see it, with this buffer as its entity table."""
        self.heads = np.arange(len(heads))
        """The rows of the buffer that hold the heads."""

    def load(self, candidates: Ids) -> Ids:
        """Replace the current tile with these candidates, and return their rows in the buffer."""
        first = len(self.heads)
        self._table[first : first + len(candidates)] = self._vectors.entities(candidates)
        arrays.release()
        return np.arange(first, first + len(candidates))
