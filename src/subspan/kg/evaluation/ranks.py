"""Score candidates for queries, and rank known answers among them. Prediction and evaluation share this."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from subspan.cluster.group import Group
from subspan.kg.graph.graph import Graph, Ids, unpack
from subspan.kg.vectors.model import Model
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress, Progress

SETTINGS = ("raw", "raw_typed", "filtered", "filtered_typed")
FILTERED = SETTINGS.index("filtered")
Ranks = NDArray[np.float64]
Scores = NDArray[np.float32]
_SCORES_PER_BLOCK = 2**26
_BLOCKS_PER_REPORT = 64


class NotFinite(Divergence):
    """Some score is NaN or infinite, so nothing can be ranked."""

    def __init__(self) -> None:
        super().__init__(
            "The model gives scores that are not finite. Train again with a lower optimizer.lr."
        )


class Standings(NamedTuple):
    """How facts fare, a row for each fact and a column for each of SETTINGS."""

    ranks: Ranks
    """NaN until the fact is ranked."""
    rivals: Ids
    """The best other candidate, the lowest id among equals, or −1. It has no columns unless it is wanted."""

    @classmethod
    def blank(cls, facts: int, with_rivals: bool = False) -> "Standings":
        """Return room for that many facts."""
        return cls(
            np.full((facts, len(SETTINGS)), np.nan),
            np.full((facts, len(SETTINGS) * with_rivals), -1),
        )

    def done(self) -> int:
        """Return how many facts are ranked before the first that is not."""
        return int(np.append(np.isnan(self.ranks).any(1), True).argmax())


class Ranker(ABC):
    """Ranks with a model's current weights, `block` queries at a time. No result depends on `block`."""

    def __init__(self, model: Model, graph: Graph, block: int = 128) -> None:
        self.model = model
        self.graph = graph
        self.block = max(1, min(block, _SCORES_PER_BLOCK // len(graph.entities)))
        self.everyone = np.arange(len(graph.entities))

    @abstractmethod
    def _score(self, heads: Ids, relations: Ids, candidates: Ids) -> Scores:
        """Do the work of `scores`."""

    @abstractmethod
    def _rank(self, facts: Ids, first_fact: Ids, standings: Standings) -> None:
        """Fill in the standings of one block, given as the first fact of each query, and one past the end."""

    def _each(self, work: Callable[[slice], None], blocks: Sequence[slice]) -> None:
        for block in blocks:
            work(block)

    def run(
        self,
        work: Callable[[slice], None],
        blocks: Sequence[slice],
        label: str,
        on_progress: OnProgress | None,
    ) -> None:
        """Call `work` on each of `blocks`, side by side if that is quicker. Progress counts queries, in order."""
        for first in range(0, len(blocks), _BLOCKS_PER_REPORT):
            self._each(work, some := blocks[first : first + _BLOCKS_PER_REPORT])
            if on_progress:
                on_progress(Progress(label, some[-1].stop, blocks[-1].stop))

    def scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Scores:
        """Return the scores [query, candidate] of one of `blocks`, valid until this thread's next call."""
        scores = self._score(heads, relations, candidates)
        if not np.isfinite(scores).all():
            raise NotFinite
        return scores

    def blocks(self, relations: Ids, mixed: bool = False) -> list[slice]:
        """Cut queries that are sorted by relation into portions that can be scored at once.

        Each has one relation, unless they may be `mixed` and the model allows it.
        """
        changes = (
            []
            if mixed and self.model.projections is None
            else (np.flatnonzero(np.diff(relations)) + 1).tolist()
        )
        runs = itertools.pairwise([0, *changes, len(relations)])
        return [
            slice(i, min(i + self.block, end))
            for start, end in runs
            for i in range(start, end, self.block)
        ]

    def ranks(
        self, keys: Ids, on_progress: OnProgress | None = None, group: Group | None = None
    ) -> Ranks:
        """Return the rank of each fact's tail in each of SETTINGS. Ties share their mean rank. `keys` is sorted."""
        standings = Standings.blank(len(keys))
        self.complete(standings, keys, on_progress, group)
        return standings.ranks

    def complete(
        self,
        standings: Standings,
        keys: Ids,
        on_progress: OnProgress | None = None,
        group: Group | None = None,
    ) -> None:
        """Fill in the standings of the facts from the first that has none. A `group` shares the work and the result."""
        if group is None or group.size == 1:
            self._complete(standings, keys, on_progress)
            return
        portion = group.size * self.block * _BLOCKS_PER_REPORT
        for start in range(standings.done(), len(keys), portion):
            some = keys[start : start + portion]
            own = some[group.part(len(some))]
            found = Standings.blank(len(own), standings.rivals.shape[1] > 0)
            group.agree(partial(self._complete, found, own, None))
            standings.rivals[start : start + portion] = group.concatenate(found.rivals)
            standings.ranks[start : start + portion] = group.concatenate(
                found.ranks
            )  # last, as it marks them done
            if on_progress:
                on_progress(Progress("Ranking", start + len(some), len(keys)))

    def _complete(self, standings: Standings, keys: Ids, on_progress: OnProgress | None) -> None:
        facts = np.stack(unpack(keys, len(self.graph.entities)), 1)
        start = standings.done()
        first_fact = start + np.flatnonzero(
            np.diff(keys[start:] // len(self.graph.entities), prepend=-1, append=-1)
        )

        def work(block: slice) -> None:
            self._rank(facts, first_fact[block.start : block.stop + 1], standings)
            if np.isnan(standings.ranks[first_fact[block.start] : first_fact[block.stop]]).any():
                raise NotFinite

        def report(progress: Progress) -> None:
            if on_progress:
                on_progress(progress._replace(done=int(first_fact[progress.done]), total=len(keys)))

        self.run(work, self.blocks(facts[first_fact[:-1], 1], mixed=True), "Ranking", report)
