"""Vectors as a Predictor: calibrated by a logistic regression, and scored by the CPU kernels."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.calibration.classification import thresholds
from subspan.kg.calibration.embeddings import (
    Context,
    evidence,
    features,
    has_incompatible_tail,
    survey,
)
from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.calibration.negatives import corruptions, nonsense, opposing
from subspan.kg.calibration.probabilities import Calibration
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, groups, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import prior_from_counts
from subspan.kg.members.embeddings.fold_in import fold_in
from subspan.kg.members.embeddings.kernels.points import new_scene
from subspan.kg.members.embeddings.kernels.ranking import new_work, rank_answers
from subspan.kg.members.embeddings.kernels.scoring import TILE, score_entities, score_facts
from subspan.kg.members.embeddings.tile_buffer import TileBuffer
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.predictor import Assessment, Predictor
from subspan.kg.ranking.kernels import RankCounts
from subspan.runtime import machine
from subspan.runtime.progress import OnProgress

_MOST_SCORES = 1e9  # some seconds' work; where calibrating would take more, a sample is used
_FEWEST_FACTS = 500
_INCOMPATIBLE_PENALTY = 4  # on the log-odds, for each end that is of another kind
_RANKED_AT_ONCE = 2048
_NUMBERS_PER_TILE = 2**20
PROPOSALS = 4  # for each query; assessing one costs another query


class VectorPredictor(Predictor):
    """Every score comes from the same arithmetic, wherever it falls in a block.

    The log-odds are linear in the `evidence`. Each relation has its own weights, an offset and
    then slopes, which are drawn towards common ones.
    """

    def __init__(self, vectors: Vectors, graph: Graph, block: int = 128) -> None:
        super().__init__(graph, block)
        self.vectors = vectors
        self.mixes_relations = not vectors.settings.spec.projects
        self.sharpness = np.float32(vectors.settings.sharpness)
        self.ranked_at_once = _RANKED_AT_ONCE
        self._tile = max(_NUMBERS_PER_TILE // vectors.store.table.shape[1], 1)
        self._parts = vectors.parts()
        self._scratch = threading.local()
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
        """Fetching and rounding an entity is dear, so each tile of them meets many queries."""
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

    def calibrated(
        self, facts: Facts, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        graph = self.graph
        relations = len(graph.relations)
        candidates = graph.types.sizes.reshape(2, -1).sum(0)[facts.relation].sum()
        share = min(1, max(_MOST_SCORES / max(2.5 * candidates, 1), _FEWEST_FACTS / len(facts)))
        facts = facts.sample(math.ceil(share * len(facts)))
        given = negatives.sample(math.ceil(share * len(negatives))) if negatives else facts[:0]
        # A relation without negatives would seem to be always true.
        unopposed = facts[~np.isin(facts.relation, given.relation)]
        others, known = (
            (corruptions(graph, unopposed, seed=1), 0) if given else opposing(graph, facts)
        )
        real = facts + given + others

        # Plausible negatives alone would leave the fit free to believe an absurd fact. These extra
        # ones are so unlike the others that they hardly move their probabilities.
        examples = real + nonsense(graph, facts, seed=2)
        _, inputs = evidence(self, self.sharpness, examples, on_progress)
        truth = np.arange(len(examples)) < len(facts)
        weights = fit_logistic(inputs, truth, examples.relation, relations)
        # Those that are drawn score low, so the fit cannot learn that a high score is no excuse.
        weights[:, [inputs.shape[1] // 2, -1]] -= _INCOMPATIBLE_PENALTY

        odds = _odds(weights, real, inputs[: len(real)])
        truth = truth[: len(real)]
        cuts = thresholds(odds, truth, real.relation, relations)
        accuracy = float(np.mean((odds > cuts[real.relation]) == truth))
        twin = self.with_known(graph)
        counts = len(facts), len(real) - len(facts), len(given)
        twin.calibration = Calibration(*counts, weights, cuts, accuracy, known)
        return twin

    def for_graph(self, graph: Graph, evidence: FactIndex) -> "VectorPredictor":
        kind = VectorPredictor if self.vectors.store.is_whole else type(self)
        twin = kind(fold_in(self.vectors, graph, evidence.directed, kind), graph)
        twin.calibration = self.calibration
        return twin

    def assess_answers(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        scores = np.empty((2, len(facts)), np.float32)
        odds = np.empty(len(facts))
        forward = facts.forward()
        order = forward.order()
        for block in forward[order].blocks() if facts else ():
            rows, order = np.split(order, [len(block)])
            scores[:, rows], inputs = evidence(self, self.sharpness, block, on_progress)
            odds[rows] = _odds(self.calibration.weights, block, inputs)
        return Assessment(np.where(facts.relation == forward.relation, scores[0], scores[1]), odds)

    @property
    def evidence(self) -> FactIndex:
        return self.graph.directed_train

    def member_logits(self, heads: Ids, relation: int, candidates: Ids) -> Iterator[Floats]:
        yield self.scores(heads, np.full(len(heads), relation), candidates) * self.sharpness

    def query_prior(self, relation: int) -> Numbers:
        query_prior = np.zeros(len(self.everyone), np.float32)
        typed = self.graph.may_answer(self.graph.inverse(relation))
        query_prior[typed] = prior_from_counts(self.graph, relation)[typed]
        return query_prior

    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        tails = self.graph.may_answer(relation)
        scores = self.scores(heads, np.full(len(heads), relation), tails)
        for settled in (self.graph.known, self.graph.denied):
            scores[settled.cells(heads, relation, tails)] = -np.inf
        best = np.argsort(-scores, kind="stable")[:, :PROPOSALS]
        facts = self.graph.facts_of(heads[:, None], relation, tails[best]).converted(np.ravel)
        return facts, self.assess(facts).logits

    def pair_logits(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        inverse = self.graph.inverse(relation)
        slopes = self.calibration.weights[relation, 1:].reshape(2, -1).astype(np.float32)
        forward = self._one_way(heads, relation, slopes[0], on_progress)
        backward = self._one_way(tails, inverse, slopes[1], on_progress)

        def odds(block: slice) -> Numbers:
            found = forward(block, tails)
            for some in self.blocks(np.full(len(tails), inverse)):
                found[:, some] += backward(some, heads[block]).T
            return found

        return odds

    def _one_way(
        self, heads: Ids, relation: int, slopes: Numbers, on_progress: OnProgress | None
    ) -> Callable[[slice, Ids], Numbers]:
        """Return a function that gives one direction's part of the log-odds, for new facts."""
        any_facts = self.graph.facts_of(heads, relation, 0)
        _, context = survey(self, self.sharpness, any_facts, on_progress)
        context.answers[:] += self.graph.directed_train.holds(any_facts)

        def odds(block: slice, candidates: Ids) -> Numbers:
            given = heads[block]
            logits = self.scores(given, np.full(len(given), relation), candidates) * self.sharpness
            _, is_typed = locate(candidates, self.graph.types.tails(relation))
            by_row = Context(*(column[block, None] for column in context))
            is_incompatible = has_incompatible_tail(
                self.graph, self.graph.facts_of(0, relation, candidates)
            )
            inputs = features(
                logits, by_row, given[:, None] == candidates, is_typed, is_incompatible
            )
            total = np.zeros_like(logits)
            for slope, values in zip(slopes, inputs, strict=True):
                total += slope * values
            return total

        return odds

    def similarities(self, entity: int, others: Ids) -> Numbers:
        return self.vectors.similarities(entity, others)

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        return self.vectors.export()


def _odds(weights: Numbers, facts: Facts, inputs: Numbers) -> Numbers:
    by_fact = weights[facts.relation]
    odds: Numbers = by_fact[:, 0] + (by_fact[:, 1:] * inputs).sum(1)
    return odds
