"""The interface through which queries, the audit and evaluation use any trained model."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from subspan.compiled.rows import Floats
from subspan.kg.calibration.blend import Scaling
from subspan.kg.calibration.claims import Calibration
from subspan.kg.counts.fills import Fills
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.sparse import Sparse
from subspan.kg.ranking.ranker import Ranker
from subspan.kg.ranking.ranks import for_each_block
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress


class Assessment(NamedTuple):
    """A predictor's output for some facts."""

    scores: Floats
    """The score of each fact, as an answer to the query that `asked_as` gives it."""
    logits: Numbers
    """The logit of being true."""


class Path(NamedTuple):
    """Facts that lead from a head to a tail, and the rule that they follow."""

    rule: str
    confidence: float
    support: int
    facts: Facts


class Predictor(Ranker):
    """Ranks candidates, says how likely whole facts are, and why.

    A score orders the candidates of one query. A logit compares facts across the whole graph. It is
    that of the chance that a fact is true, given that the evidence lacks it.
    """

    scaling = Scaling()
    """The last step from a score to a logit."""
    corrector: Callable[[Facts, Numbers], Numbers] | None = None
    """What a reviewer's decisions have taught, as a function of facts and their logits."""
    fills: Fills | None = None
    """The values of empty cells. Their probabilities take the place of the model's own."""
    similarity: str
    """What `similarities` goes by, as a reason puts it."""
    uses_types = False
    """Whether entity types are among its features, so that it needs no type filter."""
    member_count = 1
    """How many tables `member_logits` gives."""
    query_cost: int
    """The time that `propose` takes for one query, counted in multiply-adds."""

    def fit_logits(self, on_progress: OnProgress | None) -> Table:
        """Return what its logits need and training did not store, as plain values."""
        return {}

    def with_logits(self, state: Table) -> Self:
        """Return a predictor that can give logits, from what `fit_logits` returned."""
        return self

    def for_trial(self) -> Self:
        """Return a copy whose logits are those of being a test fact, while those are hidden."""
        twin = self.with_known(self.graph)
        twin.scaling = self.scaling._replace(others=0.0)
        twin.corrector = None
        twin.fills = None
        return twin

    def corrected(self, facts: Facts, logits: Numbers) -> Numbers:
        """Apply the `fills` and the `corrector`, if there are any. The facts may be inverses."""
        if self.fills:
            logits = self.fills.applied_to(self.graph, facts.forward(), logits)
        return self.corrector(facts.forward(), logits) if self.corrector else logits

    def with_decisions(self, graph: Graph, evidence: FactIndex) -> Self:
        """Like `for_graph`, for the same graph with some facts accepted or rejected."""
        return self.for_graph(graph, evidence)

    @abstractmethod
    def fit_calibration(
        self, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
    ) -> Calibration:
        """Learn to tell held-out `facts` from `negatives`, or by default from corruptions."""

    @abstractmethod
    def assess_claims(
        self, facts: Facts, calibration: Calibration, on_progress: OnProgress | None = None
    ) -> Assessment:
        """Like `assess`, but with the logits that a calibration for claims takes."""

    @abstractmethod
    def for_graph(self, graph: Graph, evidence: FactIndex) -> Self:
        """Return the same model for a graph with the same relations, drawing on `evidence`.

        `evidence` must include each fact's inverse. Nothing is fitted.
        If the model has embeddings, its entities must come first in that graph.
        """

    def asked_as(self, relations: Ids) -> Ids:
        """Return each relation, or its inverse if its facts are assessed from their tails."""
        return relations

    def oriented(self, facts: Facts) -> Facts:
        """Return each fact or its inverse, as `asked_as` says."""
        return facts.inverted_where(self.asked_as(facts.relation) != facts.relation)

    @abstractmethod
    def assess(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        """Return the scores and logits of whole facts, in any order and without inverses."""

    def answer_scores(self, facts: Facts, on_progress: OnProgress | None = None) -> Floats:
        """Return each fact's score as an answer to its own query. It may be an inverse."""
        order = facts.order()
        ordered = facts[order]
        first_fact = ordered.query_starts()
        heads, relations, _ = ordered[first_fact[:-1]].ids()
        scores = np.empty(len(facts), np.float32)

        def work(block: slice) -> None:
            span = slice(first_fact[block.start], first_fact[block.stop])
            given, _, tails = ordered[span].ids()
            candidates, column = np.unique(tails, return_inverse=True)
            table = self.scores(heads[block], relations[block], candidates)
            scores[order[span]] = table[heads[block].searchsorted(given), column]

        for_each_block(self, work, self.blocks(relations), "Scoring", on_progress)
        return scores

    @abstractmethod
    def member_logits(self, heads: Ids, relation: int, candidates: Ids) -> Iterator[Floats]:
        """Yield a block's softmax logits: the model's own, and then each scoring member's."""

    @abstractmethod
    def query_prior(self, relation: int) -> Sparse:
        """Say for each plausible head, how likely its query is to show a missing fact."""

    @abstractmethod
    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        """Return the likeliest answers to one block of queries, and their logits."""

    @abstractmethod
    def pair_logits(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        """Return a function from a block of `heads` to a number for each of them and each tail.

        Among the facts that training lacks, those numbers are in the order of the logits.
        `relation` is one that `asked_as` gave.
        """

    @property
    @abstractmethod
    def evidence(self) -> FactIndex:
        """The facts from which answers are drawn, and their inverses. Reasons name only these."""

    def paths(self, fact: Facts, most: int) -> list[Path]:
        """Return the best paths that support one fact, and do not use it."""
        return []

    def attribute_reasons(self, fact: Facts) -> list[str]:
        """Return how the entities' attributes support one fact, in a line for each kind."""
        return []

    def rules(self, relations: Ids, top: int = 0) -> pl.DataFrame | None:
        """Return the best rules of these relations, if the model has rules."""
        return None

    @abstractmethod
    def similarities(self, entity: int, others: Ids) -> Numbers:
        """Return how similar each of the others is to `entity`."""

    @abstractmethod
    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Return plain tables, the entities' first, and the recipe that turns them into scores."""
