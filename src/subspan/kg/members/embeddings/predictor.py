"""Embeddings as a Predictor, scored by the CPU kernels."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.calibration import features
from subspan.kg.calibration.claims import Calibration, fit_for_embeddings
from subspan.kg.calibration.embeddings import Regression, fit_regression
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, groups, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import Prior, prior_from_counts
from subspan.kg.graph.sparse import Sparse
from subspan.kg.members.embeddings.fold_in import fold_in
from subspan.kg.members.embeddings.kernels.points import new_scene
from subspan.kg.members.embeddings.kernels.ranking import new_work, rank_answers
from subspan.kg.members.embeddings.kernels.scoring import TILE, score_entities, score_facts
from subspan.kg.members.embeddings.tile_buffer import TileBuffer
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.predictor import Assessment, Predictor
from subspan.kg.ranking.kernels import RankCounts
from subspan.runs.settings import Table
from subspan.runtime import machine
from subspan.runtime.cache import bounded_cache
from subspan.runtime.progress import OnProgress

_RANKED_AT_ONCE = 2048
_NUMBERS_PER_TILE = 2**20
PROPOSALS = 4  # for each query; assessing one costs another query


class VectorPredictor(Predictor):
    """Every score comes from the same arithmetic, wherever it falls in a block."""

    similarity = "by the vectors"

    def __init__(self, vectors: Vectors, graph: Graph, block: int = 128) -> None:
        super().__init__(graph, block)
        self.vectors = vectors
        self.mixes_relations = not vectors.settings.spec.projects
        self.inverse_temperature = np.float32(vectors.settings.sharpness)
        self.ranked_at_once = _RANKED_AT_ONCE
        self._tile = max(_NUMBERS_PER_TILE // vectors.store.table.shape[1], 1)
        self._parts = vectors.parts()
        self._scratch = threading.local()
        self._evidence: FactIndex | None = None
        self._priors = _cached_priors(graph, lambda: graph.directed_train)
        self._weights: Numbers = np.empty(0)
        """Those of the regression, which `with_logits` sets."""
        self.query_cost = 2 * PROPOSALS * len(self.everyone) * vectors.relations.shape[1] // 4

    def _room(self) -> threading.local:
        scratch = self._scratch
        if not hasattr(scratch, "room"):
            scratch.scene = new_scene(self._parts, max(TILE, self.block), self.block)
            scratch.room = np.empty((self.block + 4) * (len(self.everyone) + 4), np.float32)
        return scratch

    def fact_scores(self, heads: Ids, relation: int, tails: Ids) -> Floats:
        """Return the scores of one relation's facts. `heads` and `tails` may broadcast."""
        pairs = self.vectors.store.rows(np.stack(np.broadcast_arrays(heads, tails), -1))
        scores = np.empty(pairs.shape[:-1], np.float32)
        score_facts(self._parts, pairs.ravel(), relation, self._room().scene, scores.ravel())
        return scores

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        scratch = self._room()
        shape = len(heads) + 4, len(candidates) + 4  # the kernel writes whole tiles
        scores: Floats = scratch.room[: math.prod(shape)].reshape(shape)
        store = self.vectors.store
        # Copies are contiguous and writable, so that one compiled kernel serves every caller.
        ids = [array.copy() for array in (store.rows(heads), relations, store.rows(candidates))]
        score_entities(self._parts, ids[0], ids[1], ids[2], scratch.scene, scores)
        return scores

    def blocks_to_rank(self, relations: Ids) -> list[slice]:
        threads = machine.thread_count()
        count = threads * -(-len(relations) // (threads * self.ranked_at_once))
        bounds = np.unique(np.linspace(0, len(relations), count + 1).astype(int)).tolist()
        return list(map(slice, bounds, bounds[1:]))

    def rank(self, facts: Facts, rank_counts: RankCounts) -> None:
        """Loading and rounding entities is slow, so each tile of them serves many queries."""
        all_heads, all_relations, tails = facts.ids()
        answers = np.empty(len(facts), np.float32)
        for relation, rows in groups(all_relations).items():
            answers[rows] = self.fact_scores(all_heads[rows], relation, tails[rows])
        first_fact = facts.query_starts()
        heads, relations, _ = facts[first_fact[:-1]].ids()
        blocks = self.blocks(relations, mixed=True, size=len(heads))
        spans = [slice(first_fact[block.start], first_fact[block.stop]) for block in blocks]
        rankings = [self._start_ranking(facts[span], answers[span], rank_counts) for span in spans]
        tile = min(self._tile, len(self.everyone))
        buffer = TileBuffer(self.vectors, heads, tile)
        work = new_work(buffer.parts, tile)
        types = self.graph.types.members, self.graph.types.starts
        for first in range(0, len(self.everyone), tile):
            rows = buffer.load(self.everyone[first : first + tile])
            for block, ranking in zip(blocks, rankings, strict=True):
                rank_answers(buffer.parts, buffer.heads[block], rows, first, types, ranking, work)
        for span, ranking in zip(spans, rankings, strict=True):
            rank_counts.part(span).fill(ranking.rank_counts)

    def fit_logits(self, on_progress: OnProgress | None) -> Table:
        return fit_regression(self, self.query_prior, on_progress).to_state()

    def with_logits(self, state: Table) -> Self:
        twin = self.with_known(self.graph)
        twin._weights, twin.scaling = Regression.from_state(state)
        return twin

    def fit_calibration(
        self, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
    ) -> Calibration:
        return fit_for_embeddings(self, facts, negatives, on_progress)

    def for_graph(self, graph: Graph, evidence: FactIndex) -> Self:
        twin = self.with_known(graph)
        if len(graph.entities) > len(self.everyone):
            kind: Any = VectorPredictor if self.vectors.store.is_whole else type(self)
            twin = kind(fold_in(self.vectors, graph, evidence, kind), graph)
            twin._weights = self._weights
            twin.scaling = self.scaling
            twin.corrector = self.corrector
        twin._evidence = evidence
        twin._priors = _cached_priors(graph, lambda: evidence)
        return twin

    def assess(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        scores, logits = self._regress(
            self._weights, self.evidence, facts, self._priors, on_progress
        )
        return Assessment(scores, self.corrected(facts, self.scaling.of_missing(logits)))

    def assess_claims(
        self, facts: Facts, calibration: Calibration, on_progress: OnProgress | None = None
    ) -> Assessment:
        training = self.graph.directed_train
        return self._regress(calibration.weights, training, facts, None, on_progress)

    def _regress(
        self,
        weights: Numbers,
        evidence: FactIndex,
        facts: Facts,
        prior: Prior | None,
        on_progress: OnProgress | None,
    ) -> Assessment:
        scores = np.empty(len(facts), np.float32)
        logits = np.empty(len(facts))
        order = facts.order()
        for block in facts[order].blocks() if facts else ():
            rows, order = np.split(order, [len(block)])
            both, inputs = features.scores_and_features(self, evidence, block, prior, on_progress)
            scores[rows] = both[0]
            logits[rows] = features.logits_of(weights, block, inputs)
        return Assessment(scores, logits)

    @property
    def evidence(self) -> FactIndex:
        return self.graph.directed_train if self._evidence is None else self._evidence

    def member_logits(self, heads: Ids, relation: int, candidates: Ids) -> Iterator[Floats]:
        scores = self.scores(heads, np.full(len(heads), relation), candidates)
        yield scores * self.inverse_temperature

    def query_prior(self, relation: int) -> Sparse:
        return self._priors(relation)

    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        tails = self.graph.allowed_tails(relation)
        scores = self.scores(heads, np.full(len(heads), relation), tails)
        for settled in (self.graph.known, self.graph.denied):
            scores[settled.cells(heads, relation, tails)] = -np.inf
        best = np.argsort(-scores, kind="stable")[:, :PROPOSALS]
        facts = self.graph.facts_of(heads[:, None], relation, tails[best]).converted(np.ravel)
        return facts, self.assess(facts.forward()).logits

    def pair_logits(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        inverse = self.graph.inverse(relation)
        slopes = self._weights[relation, 1:].reshape(2, -1).astype(np.float32)
        forward = self._one_way(heads, relation, slopes[0], on_progress)
        backward = self._one_way(tails, inverse, slopes[1], on_progress)

        def logits(block: slice) -> Numbers:
            found = forward(block, tails)
            for some in self.blocks(np.full(len(tails), inverse)):
                found[:, some] += backward(some, heads[block]).T
            return found

        return logits

    def _one_way(
        self, heads: Ids, relation: int, slopes: Numbers, on_progress: OnProgress | None
    ) -> Callable[[slice, Ids], Numbers]:
        """Return a function that gives one direction's part of the logits, for new facts."""
        any_facts = self.graph.facts_of(heads, relation, 0)
        _, context = features.scores_in_context(
            self, self.evidence, any_facts, self._priors, on_progress
        )
        context.answers[:] += self.evidence.holds(any_facts)

        def logits(block: slice, candidates: Ids) -> Numbers:
            given = heads[block]
            (own,) = self.member_logits(given, relation, candidates)
            _, is_typed = locate(candidates, self.graph.types.tails(relation))
            by_row = features.Context(*(np.asarray(column)[block, None] for column in context))
            is_incompatible = features.has_incompatible_tail(
                self.graph, self.graph.facts_of(0, relation, candidates)
            )
            inputs = features.features(
                own, by_row, given[:, None] == candidates, is_typed, is_incompatible
            )
            total = np.zeros_like(own)
            for slope, values in zip(slopes, inputs, strict=True):
                total += slope * values
            return total

        return logits

    def similarities(self, entity: int, others: Ids) -> Numbers:
        return self.vectors.similarities(entity, others)

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        return self.vectors.export()


def _cached_priors(graph: Graph, evidence: Callable[[], FactIndex]) -> Prior:
    """Return the function that gives query priors. The evidence is indexed only when it is used."""

    @bounded_cache
    def priors(relation: int) -> Sparse:
        return prior_from_counts(evidence(), relation, graph.affinity(graph.inverse(relation)))

    return priors
