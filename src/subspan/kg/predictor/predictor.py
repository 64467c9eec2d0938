"""What the answering commands know of a model."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor.calibration import Calibration, Numbers
from subspan.kg.predictor.kernels import Standings, count_ranks
from subspan.runtime.errors import Divergence
from subspan.runtime.progress import OnProgress

_SCORES_PER_BLOCK = 2**26


class NotFinite(Divergence):
    """Some score is NaN or infinite, so nothing can be ranked."""

    def __init__(self) -> None:
        super().__init__(
            "The model gives scores that are not finite. Train again with a lower optimizer.lr."
        )


class Assessment(NamedTuple):
    """What a calibrated predictor makes of some facts."""

    scores: Floats
    """[direction, fact]: as an answer to the tail query, and to the head query."""
    odds: Numbers
    """The log-odds of being true."""


class Predictor(ABC):
    """Scores candidates for queries, and says how likely whole facts are.

    A query is a head and a relation, which may be an inverse. A score orders the candidates of one
    query and means nothing outside it. Log-odds compare across the whole graph, and `calibration`
    turns them into probabilities.

    Queries are scored a block at a time, and no result depends on how they are cut into blocks.
    The caller decides on threads and workers; several threads may score at once.
    """

    calibration: Calibration
    """Set by `calibrated`, or from a run folder. Only log-odds need it."""
    mixes_relations = True
    """Whether one block may hold queries of several relations."""
    gains_from_threads = True

    def __init__(self, graph: Graph, block: int) -> None:
        self.graph = graph
        self.block = max(1, min(block, _SCORES_PER_BLOCK // len(graph.entities)))
        self.everyone = np.arange(len(graph.entities))

    @abstractmethod
    def _score(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        """Do the work of `scores`, in a contiguous table that may have spare rows and columns."""

    @abstractmethod
    def calibrated(
        self, facts: Facts, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        """Return a copy that is fitted to tell held-out `facts` from `negatives`."""

    @abstractmethod
    def assess(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        """Return the scores and log-odds of facts, given in any order and without inverses."""

    @abstractmethod
    def pair_odds(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        """Return a function from a block of `heads` to a number for each of them and each tail.

        Among the facts that training lacks, those numbers are in the order of the log-odds.
        """

    @abstractmethod
    def similarities(self, entity: int) -> Numbers:
        """Return how like `entity` each entity is."""

    @abstractmethod
    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Return plain tables, the entities' first, and the recipe that turns them into scores."""

    def on(self, graph: Graph) -> Self:
        """Return the same model for a graph that has the same names but knows other facts."""
        twin = copy.copy(self)
        twin.graph = graph
        return twin

    def blocks(self, relations: Ids, mixed: bool = False) -> list[slice]:
        """Cut queries that are sorted by relation into portions that can be scored at once.

        Each has one relation, unless they may be `mixed` and the model allows it.
        """
        is_one_run = mixed and self.mixes_relations
        changes = [] if is_one_run else (np.flatnonzero(np.diff(relations)) + 1).tolist()
        return [
            slice(first, min(first + self.block, end))
            for start, end in itertools.pairwise([0, *changes, len(relations)])
            for first in range(start, end, self.block)
        ]

    def scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        """Return one block's scores [query, candidate], valid until this thread's next call."""
        scores = self._score(heads, relations, candidates)[: len(heads), : len(candidates)]
        if not np.isfinite(scores).all():
            raise NotFinite
        return scores

    def rank(self, facts: Facts, standings: Standings) -> None:
        """Fill in the standings of one block's facts, which are in the order of an index."""
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        query, known = self.graph.known.answers(heads, relations)
        count_ranks(
            self._score(heads, relations, self.everyone),
            len(self.everyone),
            relations,
            (facts.tail, first_fact),
            (known, query.searchsorted(np.arange(len(first_fact)))),
            (self.graph.types.members, self.graph.types.starts),
            np.empty(len(facts), np.float32),
            standings,
        )
