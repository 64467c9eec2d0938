"""Score all entities for queries, and rank known answers among them. Prediction and evaluation share this."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from subspan.errors import RunError
from subspan.kg.graph.graph import Graph, Ids, unpack
from subspan.kg.models.model import Model
from subspan.progress import OnProgress, Progress

SETTINGS = ("raw", "raw_typed", "filtered", "filtered_typed")
Ranks = NDArray[np.float64]
_SCORES_PER_BLOCK = 2**26
_BLOCKS_PER_REPORT = 64


class NotFinite(RunError):
    """Some score is NaN or infinite, so nothing can be ranked."""

    def __init__(self) -> None:
        super().__init__("The model gives scores that are not finite. Train again with a lower optimizer.lr.")


class Ranker(ABC):
    """Ranks with a model's current weights, `block` queries at a time. No result depends on `block`."""

    def __init__(self, model: Model, graph: Graph, block: int = 128) -> None:
        self.model, self.graph = model, graph
        self.block = max(1, min(block, _SCORES_PER_BLOCK // len(graph.entities)))

    @abstractmethod
    def scores(self, heads: Ids, relations: Ids) -> NDArray[np.float32]:
        """Return every entity's score for each query of one of `blocks`, valid until the next call."""

    @abstractmethod
    def _rank_blocks(self, facts: Ids, first_facts: Sequence[Ids], ranks: Ranks) -> None:
        """Fill in `ranks` for some blocks. Each is given as the first fact of each query, and one past the end."""

    def blocks(self, relations: Ids) -> list[slice]:
        """Cut queries that are sorted by relation into the portions that can be scored at once."""
        changes = (np.flatnonzero(np.diff(relations)) + 1).tolist() if self.model.projections is not None else []
        runs = itertools.pairwise([0, *changes, len(relations)])
        return [slice(i, min(i + self.block, end)) for start, end in runs for i in range(start, end, self.block)]

    def ranks(self, keys: Ids, on_progress: OnProgress | None = None) -> Ranks:
        """Return the rank of each fact's tail in each of SETTINGS. Ties share their mean rank. `keys` is sorted."""
        facts = np.stack(unpack(keys, len(self.graph.entities)), 1)
        first_fact = np.flatnonzero(np.diff(keys // len(self.graph.entities), prepend=-1, append=-1))
        blocks = [first_fact[block.start : block.stop + 1] for block in self.blocks(facts[first_fact[:-1], 1])]
        ranks = np.empty((len(keys), len(SETTINGS)))
        for start in range(0, len(blocks), _BLOCKS_PER_REPORT):
            self._rank_blocks(facts, some := blocks[start : start + _BLOCKS_PER_REPORT], ranks)
            if on_progress:
                on_progress(Progress("Ranking", int(some[-1][-1]), len(keys)))
        if np.isnan(ranks).any():
            raise NotFinite
        return ranks
