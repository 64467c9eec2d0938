"""What the answering commands know of a model."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import polars as pl

from subspan.compiled.rows import Floats
from subspan.kg.calibration.probabilities import Calibration
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.ranking.ranker import Ranker
from subspan.runtime.progress import OnProgress


class Assessment(NamedTuple):
    """What a calibrated predictor makes of some facts."""

    scores: Floats
    """Of each fact's tail, as an answer to its head and relation."""
    logits: Numbers
    """The log-odds of being true."""


class Path(NamedTuple):
    """Facts that lead from a head to a tail, and the rule that they follow."""

    rule: str
    confidence: float
    support: int
    facts: Facts


class Predictor(Ranker):
    """Ranks candidates, says how likely whole facts are, and why. Vectors, rules and blends do.

    A score orders the candidates of one query. Log-odds compare across the whole graph, and
    `calibration` turns them into probabilities.
    """

    calibration: Calibration
    """Set by `calibrated`, or from a run folder. Only log-odds need it."""
    similarity = "by the vectors"
    """What `similarities` goes by, as a reason puts it."""
    uses_types = False
    """Whether a high probability can be trusted for a fact outside its relation's types."""
    member_count = 1
    """How many tables `logits` gives."""
    most_competitors = 2**62
    """A probability sets a fact against at most this many others of its type, evenly spaced."""
    query_cost: int
    """The work of `propose` for one query, counted in the multiply-adds that take as long."""

    @abstractmethod
    def calibrated(
        self, facts: Facts, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        """Return a copy that is fitted to tell held-out `facts` from `negatives`."""

    def restored(self, state: dict[str, Any]) -> Self:
        """Return a copy with the calibration that a run folder stored."""
        twin = self.with_known(self.graph)
        twin.calibration = Calibration(**state)
        return twin

    def with_all_evidence(self) -> Self:
        """Return a copy that draws on the facts of all splits, not only on those of training."""
        return self

    @abstractmethod
    def for_graph(self, graph: Graph, evidence: FactIndex) -> "Predictor":
        """Return the same model for a graph with the same relations, drawing on `evidence`.

        Nothing is fitted. If the model has vectors, its entities must come first in that graph.
        """

    def asked_as(self, relations: Ids) -> Ids:
        """Return the way in which each relation's facts are assessed: as it is, or its inverse."""
        return relations

    def oriented(self, facts: Facts) -> Facts:
        """Return each fact or its inverse, as `asked_as` says."""
        return facts.turned(self.asked_as(facts.relation) != facts.relation)

    def assess(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        """Return the scores and log-odds of whole facts, in any order and without inverses."""
        return self.assess_answers(self.oriented(facts), on_progress)

    @abstractmethod
    def assess_answers(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        """Assess each fact as an answer to its own query. Its relation may be an inverse."""

    @abstractmethod
    def member_logits(self, heads: Ids, relation: int, candidates: Ids) -> Iterator[Floats]:
        """Yield a block's scores on the scale of a softmax, and then those of any members."""

    @abstractmethod
    def query_prior(self, relation: int) -> Numbers:
        """Say for each head, from 0 to 1, how likely its query is to show a missing fact."""

    @abstractmethod
    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        """Return the likeliest answers to one block of queries, and their log-odds."""

    @abstractmethod
    def pair_logits(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        """Return a function from a block of `heads` to a number for each of them and each tail.

        Among the facts that training lacks, those numbers are in the order of the log-odds.
        `relation` is one that `asked_as` gave.
        """

    @property
    @abstractmethod
    def evidence(self) -> FactIndex:
        """The facts from which answers are drawn, and their inverses. Reasons name only these."""

    def paths(self, fact: Facts, most: int) -> list[Path]:
        """Return the best paths that speak for one fact, and do not use it."""
        return []

    def remarks(self, fact: Facts) -> list[str]:
        """Return what the entities' attributes say for one fact, a line for each kind."""
        return []

    def rules(self, relations: Ids, top: int = 0) -> pl.DataFrame | None:
        """Return the best rules of these relations, if the model has rules."""
        return None

    @abstractmethod
    def similarities(self, entity: int, others: Ids) -> Numbers:
        """Return how like `entity` each of the others is."""

    @abstractmethod
    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Return plain tables, the entities' first, and the recipe that turns them into scores."""
