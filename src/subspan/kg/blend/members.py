"""A blend's members propose candidates for a query, and give their evidence on each."""

import functools
import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.blend.settings import BlendSettings
from subspan.kg.graph.adjacency import Adjacency, adjacency_of
from subspan.kg.graph.facts import Flags, Ids, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import prior_from_counts
from subspan.kg.graph.types import PLAUSIBLE
from subspan.kg.members import kernels
from subspan.kg.members.attributes import Content
from subspan.kg.members.embeddings.fold_in import fold_in
from subspan.kg.members.embeddings.predictor import VectorPredictor
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.members.frequency import Frequency
from subspan.kg.members.rules import walk
from subspan.kg.members.rules.member import RuleRanker
from subspan.kg.members.rules.rules import Rules

Scorer = VectorPredictor | Frequency
_LATER_PROPOSALS = 16
_CACHED_NUMBERS = 2**25
# These are added before a log is taken. They are about the least values that mean anything.
_LEAST_SUMMARY = np.full(walk.SUMMARIES, 1e-4, np.float32)
_LEAST_SUMMARY[[walk.COUNT, walk.SQUARES, walk.BY_CHANCE]] = 1, 1e-7, 1e-7
_LEAST_COLUMN = np.full(kernels.COLUMNS, 3e-3, np.float32)
_LEAST_COLUMN[: kernels.RARE_NEIGHBOURS] = 0.5


class Evidence(NamedTuple):
    """What the members say of one block of queries."""

    candidates: Ids
    """[query, candidate]. None makes a fact of the evidence, and an empty place holds −1."""
    features: Floats
    """[query, candidate, feature]. The first is a fixed formula's rough guess at the log-odds."""
    cut: Floats
    """For each query, the proposer's score for the last of its proposals."""


class _Proposal(NamedTuple):
    """One scorer's candidates for some queries. The totals are logs of Σ exp(sharpness · score)."""

    best: Ids
    cut: Floats  # the score of the last
    new_total: Floats  # over the plausible answers that are not known
    total: Floats  # and those that are


class _Side(NamedTuple):
    """What counts alone say of a relation, for each entity."""

    affinity: Floats
    query_prior: Floats
    plausible: Ids  # the entities among which answers are proposed


class Members:
    """Vectors, the witnesses of attributes, and rules. Their evidence is `graph`'s training facts.

    Each proposes in turn what those before it have not. Without vectors, the commonest answers
    stand in for them.
    """

    def __init__(
        self,
        graph: Graph,
        vectors: Mapping[str, Vectors],
        rules: Rules,
        content: Content,
        settings: BlendSettings,
        adjacency: Adjacency | None = None,
    ) -> None:
        self.graph = graph
        self.settings = settings
        self.vectors = vectors
        self.adjacency = adjacency or adjacency_of(graph.directed_train)
        self.rules = RuleRanker(rules, graph, self.adjacency)
        self.content = content
        self.witnesses = list(
            content.witnesses(graph, self.adjacency, settings.text_proposals).values()
        )
        self.scorers: list[Scorer] = [VectorPredictor(each, graph) for each in vectors.values()]
        self.scorers = self.scorers or [Frequency(graph)]
        self.proposer = self.scorers[0]
        self.first = next(iter(vectors.values()), None)
        """The first member's vectors, by which entities are compared."""
        self._directions = self.first and _directions_of(self.first)
        self.side = functools.lru_cache(4 + _CACHED_NUMBERS // len(graph.entities))(self._side)
        self._scratch = threading.local()

    def with_known(self, graph: Graph) -> "Members":
        """Return the same members, with other facts as their evidence."""
        return Members(graph, self.vectors, self.rules.rules, self.content, self.settings)

    def for_graph(self, graph: Graph) -> "Members":
        """Like `on`, for a graph with other entities. Vectors are made for those that follow."""
        vectors = {
            name: fold_in(each, graph, graph.directed_train, VectorPredictor)
            for name, each in self.vectors.items()
        }
        content = self.content.for_graph(graph)
        return Members(graph, vectors, self.rules.rules, content, self.settings)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The candidates of a query, and the features of each."""
        return self.evidence(np.zeros(1, np.int64), 0).features.shape[1:]

    def _side(self, relation: int) -> _Side:
        types = self.graph.training_types
        affinity = self.graph.affinity(relation)
        plausible = np.union1d(np.flatnonzero(affinity >= PLAUSIBLE), types.tails(relation))
        query_prior = prior_from_counts(self.graph, relation).astype(np.float32)
        return _Side(affinity, query_prior, plausible if len(plausible) else self.proposer.everyone)

    def evidence(self, heads: Ids, relation: int) -> Evidence:
        """Propose candidates for one block of queries, and describe them."""
        heads = heads.copy()  # contiguous and writable, so that one compiled kernel serves
        candidates = heads[:, None][:, :0]
        proposals = []
        for scorer in self.scorers:
            proposals.append(self._propose(scorer, heads, relation, candidates))
            candidates = np.hstack([candidates, proposals[-1].best])
        testimonies = []
        for witness in self.witnesses:
            testimonies.append(
                witness.testify(heads, relation, candidates, self._open_to(relation))
            )
            candidates = testimonies[-1].candidates
        more = self.settings.rule_proposals
        candidates, summaries = self.rules.propose(heads, relation, candidates, more)
        is_real = candidates >= 0
        tails = np.where(is_real, candidates, heads[:, None])
        by_rules = np.log(summaries + _LEAST_SUMMARY)
        by_facts = np.log(self._describe(heads, relation, candidates) + _LEAST_COLUMN)

        inverse = self.graph.inverse(relation)
        logits = []
        shares = []
        for scorer, proposal in zip(self.scorers, proposals, strict=True):
            forward = scorer.fact_scores(heads[:, None], relation, tails) * scorer.sharpness
            backward = scorer.fact_scores(tails, inverse, heads[:, None]) * scorer.sharpness
            logits += [forward, backward]
            totals = proposal.new_total, proposal.total
            shares += [(forward - total[:, None]).clip(-20, 2) for total in totals]
        leading = [*logits, *(by_rules[..., i] for i in (walk.BEST, walk.SUM, walk.SQUARES))]
        behind = [row - row.max(1, keepdims=True, where=is_real, initial=-99) for row in leading]

        side = self.side(relation)
        query_prior = np.log(side.query_prior[heads, None] + 1e-3)
        by_content = [testimony.describe(candidates) for testimony in testimonies]
        chance = summaries[..., walk.BEST] + 0.3 * np.exp(shares[0]) + 1e-4
        guess = np.log(sum((features[..., 0] for features in by_content), chance)) + query_prior
        of_candidate = [
            tails == heads[:, None],  # a self-link
            ~locate(tails, self.graph.training_types.tails(relation))[1],  # outside the type
            np.log(side.affinity[tails] + 0.01),
            np.log(
                self.side(inverse).query_prior[tails] + 1e-3
            ),  # whether it lacks such a fact too
        ]
        of_query = [
            query_prior,
            np.log(self.side(inverse).affinity[heads, None] + 0.01),
            np.log(self.graph.directed_train.count_answers(heads, relation) + 0.5)[:, None],
            np.log(self.adjacency.degrees[heads, None] + 0.5),
        ]
        # A stored weigher knows its features by their places, so this order must not change.
        columns = guess, *shares, *logits, *behind, *of_candidate, *of_query
        stacked = np.stack(np.broadcast_arrays(*columns), -1, dtype=np.float32)
        parts = stacked, by_rules, by_facts, self._compare(heads, relation, candidates)
        return Evidence(candidates, np.concatenate([*parts, *by_content], -1), proposals[0].cut)

    def _open_to(self, relation: int) -> Flags:
        """Say which entities a witness may propose: the plausible ones, and those without facts."""
        is_open = ~self.graph.is_trained & ~self.graph.declared.is_typed
        is_open[self.side(relation).plausible] = True
        return is_open

    def _propose(self, scorer: Scorer, heads: Ids, relation: int, given: Ids) -> _Proposal:
        plausible = self.side(relation).plausible
        scores = scorer.padded_scores(heads, np.full(len(heads), relation), plausible)

        def strike(rows: Ids, columns: Ids) -> Floats:
            total = np.full(len(heads), -np.inf, np.float32)
            np.logaddexp.at(total, rows, scores[rows, columns] * scorer.sharpness)
            scores[rows, columns] = -np.inf
            return total

        known_total = strike(*self.graph.directed_train.cells(heads, relation, plausible))
        columns, is_there = locate(given, plausible)
        given_total = strike(np.nonzero(is_there)[0], columns[is_there])
        count = self.settings.proposals if scorer is self.proposer else _LATER_PROPOSALS
        best = np.full((len(heads), count), -1)
        values = np.full(best.shape, -np.inf, np.float32)
        new_total = np.empty(len(heads), np.float32)
        kernels.propose(scores, plausible, scorer.sharpness, best, values, new_total)
        new_total = np.logaddexp(new_total, given_total)
        cut = np.where(best[:, 0] >= 0, values.min(1, where=best >= 0, initial=np.inf), 0)
        return _Proposal(best, cut, new_total, np.logaddexp(new_total, known_total))

    def _describe(self, heads: Ids, relation: int, candidates: Ids) -> Floats:
        if not hasattr(self._scratch, "marks"):
            sizes = candidates.shape[1], self.settings.peers
            self._scratch.marks = kernels.new_marks(self.adjacency, *sizes)
        found = np.zeros((*candidates.shape, kernels.COLUMNS), np.float32)
        kernels.describe(self.adjacency, relation, heads, candidates, self._scratch.marks, found)
        return found

    def _compare(self, heads: Ids, relation: int, candidates: Ids) -> Floats:
        columns = kernels.COSINES if self._directions else 0
        found = np.zeros((*candidates.shape, columns), np.float32)
        if self._directions:
            kernels.compare(self.adjacency, self._directions, relation, heads, candidates, found)
        return found


def _directions_of(vectors: Vectors) -> kernels.Directions:
    store = vectors.store
    squares = np.einsum("ij,ij->i", store.table, store.table).clip(1e-12)
    return kernels.Directions(store.table, store.rows(np.arange(store.count)), squares**-0.5)
