"""A sparse vector, for numbers that only some entities have under each relation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.kg.graph.facts import Flags, Ids, Numbers, locate


class Sparse(NamedTuple):
    """A value for each of some sorted ids. All other ids have 0.

    >>> Sparse(np.array([1, 3]), np.float32([0.5, 0.25])).of(np.arange(4)).tolist()
    [0.0, 0.5, 0.0, 0.25]
    """

    ids: Ids
    values: NDArray[np.float32]

    @classmethod
    def where(cls, dense: Numbers, is_kept: Flags) -> "Sparse":
        """Return some places of a dense vector."""
        ids = np.flatnonzero(is_kept)
        return cls(ids, dense[ids].astype(np.float32))

    def of(self, ids: Ids) -> NDArray[np.float32]:
        """Return the values of any ids."""
        if not len(self.ids):
            return np.zeros(ids.shape, np.float32)
        places, is_there = locate(ids, self.ids)
        return self.values.take(places, mode="clip") * is_there
