"""A blend as a Predictor: members propose, the reranker scores, and the scaling calibrates."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from subspan.compiled.rows import Floats
from subspan.kg.blend.ensemble import Candidates, Ensemble
from subspan.kg.blend.reranker import Reranker
from subspan.kg.calibration.blend import Scaling
from subspan.kg.calibration.claims import Calibration, fit_for_blend
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import MISSING, scaled_down
from subspan.kg.graph.sparse import Sparse
from subspan.kg.members.evidence import Evidence
from subspan.kg.members.member import block_size
from subspan.kg.members.settings import MemberSettings
from subspan.kg.predictor import Assessment, Path, Predictor
from subspan.runs.settings import Table
from subspan.runtime.cache import bounded_cache
from subspan.runtime.progress import OnProgress

_KNOWN = 100  # the score of a fact that is among the evidence
_UNLIKELY = -7  # an answer that no member proposed scores less than this
_FEATURES_COST = 10**7  # multiply-adds for one query, besides the lead's scores
_CALIBRATED_FACTS = 700  # if a query costs no more than that


class BlendPredictor(Predictor):
    """A score is the reranker's logit, so in one query scores and probabilities have one order.

    The reranker sees only the proposed candidates. All other entities rank below those, in the
    order of the lead's scores.
    """

    mixes_relations = False
    uses_types = True

    def __init__(
        self, graph: Graph, ensemble: Ensemble, reranker: Reranker, scaling: Scaling
    ) -> None:
        super().__init__(graph, block_size(graph))
        self.ensemble = ensemble
        self.reranker = reranker
        self.scaling = scaling
        self.similarity = ensemble.lead.similarity
        self.member_count = 1 + len(ensemble.scorers)
        self.query_cost = _FEATURES_COST + ensemble.lead.width * len(graph.entities) // 4
        # A fact is asked from the end whose queries have far fewer possible answers, if one has.
        sizes = graph.training_types.sizes.reshape(2, -1)
        self._is_inverted = sizes[0] > 2 * sizes[1]
        self._query_prior = bounded_cache(self._prior)

    def to_state(self) -> Table:
        """Return the whole model, as a run folder stores it."""
        return {
            "members": self.ensemble.to_state(),
            "reranker": self.reranker.to_state(),
            "scaling": self.scaling,
        }

    @classmethod
    def from_state(cls, graph: Graph, state: Mapping[str, Any], settings: MemberSettings) -> Self:
        """Return the model that `to_state` described, with the training facts as its evidence."""
        ensemble = Ensemble.from_state(state["members"], Evidence(graph, settings))
        return cls(graph, ensemble, Reranker(**state["reranker"]), Scaling(*state["scaling"]))

    def for_graph(self, graph: Graph, evidence: FactIndex) -> Self:
        return self._with_evidence(graph, self._evidence_in(graph, evidence))

    def with_decisions(self, graph: Graph, evidence: FactIndex) -> Self:
        # Counting types and rules again after each decision would be slow, and change little.
        changed = self._evidence_in(graph, evidence)
        changed.graph.share_types(self.ensemble.evidence.graph)
        twin = self._with_evidence(graph, changed)
        twin.ensemble.rules.share_counts(self.ensemble.rules)
        return twin

    def _evidence_in(self, graph: Graph, directed: FactIndex) -> Evidence:
        facts = directed.of_relations(0, len(graph.relations))
        vars(facts)["directed"] = directed  # to spare sorting the inverses again
        return Evidence(graph.with_splits(facts), self.ensemble.evidence.settings)

    def _with_evidence(self, graph: Graph, evidence: Evidence) -> Self:
        twin = type(self)(graph, self.ensemble.with_evidence(evidence), self.reranker, self.scaling)
        twin._is_inverted = self._is_inverted
        twin.corrector = self.corrector
        return twin

    def threads_for(self, queries: int) -> int:
        return queries

    @property
    def evidence(self) -> FactIndex:
        return self.ensemble.evidence.facts

    def _rerank(self, heads: Ids, relation: int) -> tuple[Candidates, Floats, Floats]:
        """Return the candidates, their scores, and for each query a floor below those scores."""
        candidates = self.ensemble.candidates(heads, relation, self.reranker.features)
        is_real = candidates.ids >= 0
        scores = self.reranker.logits(candidates.features, is_real, relation)
        # The lowest score is too noisy to serve as the floor. So the worse half of the scores are
        # squeezed into the unit interval below their median, and the floor lies under that.
        median = np.sort(scores)[np.arange(len(heads)), -1 - is_real.sum(1) // 2, None]
        level = median.clip(-_KNOWN, _UNLIKELY)
        below = (level - scores).clip(0)
        scores = np.where(below > 0, level - below / (1 + below), scores.clip(max=_KNOWN / 2))
        return candidates, scores, level - 1

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        return self._scores(heads, int(relations[0]), candidates)

    def scores_to_rank(self, facts: Facts, heads: Ids, relations: Ids) -> Floats:
        return self._scores(heads, int(relations[0]), self.everyone, facts)

    def _scores(self, heads: Ids, relation: int, among: Ids, ranked: Facts | None = None) -> Floats:
        """Return the scores of the entities `among`.

        If only the ranks of the facts `ranked` are wanted, entities that were not proposed are
        scored only for the queries where they can matter.
        """
        candidates, scores, floor = self._rerank(heads, relation)
        table = np.repeat(floor, len(among), 1)
        is_needed = np.ones(len(heads), np.bool_)
        if ranked is not None:
            given, _, tails = ranked.ids()
            query = heads.searchsorted(given)
            is_ahead = (candidates.ids[query] == tails[:, None]) & (scores > floor)[query]
            is_needed = np.bincount(query[~is_ahead.any(1)], minlength=len(heads)) > 0
        if is_needed.any():
            cutoff = candidates.cutoff[is_needed]
            others = self._unproposed(heads[is_needed], relation, among, cutoff)
            others += floor[is_needed] - 1
            table[is_needed] = others
        columns, is_there = locate(candidates.ids, among)
        table[np.nonzero(is_there)[0], columns[is_there]] = scores[is_there]
        table[self.evidence.cells(heads, relation, among)] = _KNOWN
        return table

    def _unproposed(self, heads: Ids, relation: int, among: Ids, cutoff: Floats) -> Floats:
        """Return scores under 1 that are in the order of the lead's scores."""
        lead = self.ensemble.lead
        table = lead.scores(heads, relation, among)
        table -= cutoff[:, None]
        table *= lead.inverse_temperature
        # The few that score above the cutoff have an implausible type. They are squeezed below 1.
        is_above = table > 0
        table[is_above] /= 1 + table[is_above]
        return table

    def asked_as(self, relations: Ids) -> Ids:
        return np.where(self._is_inverted[relations], self.graph.inverse(relations), relations)

    def assess(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
        scores = self.answer_scores(self.oriented(facts), on_progress)
        return Assessment(scores, self.corrected(facts, self.scaling.of_missing(scores)))

    def fit_calibration(
        self, facts: Facts, negatives: Facts | None, on_progress: OnProgress | None
    ) -> Calibration:
        def logits_of(cases: Facts) -> Numbers:
            return self.for_trial().assess(cases, on_progress).logits

        most = _CALIBRATED_FACTS * _FEATURES_COST / self.query_cost
        return fit_for_blend(self.graph, logits_of, facts, negatives, most)

    def assess_claims(
        self, facts: Facts, calibration: Calibration, on_progress: OnProgress | None = None
    ) -> Assessment:
        scores, logits = self.for_trial().assess(facts, on_progress)
        offset, slope = calibration.weights
        return Assessment(scores, offset + slope * logits)

    def member_logits(self, heads: Ids, relation: int, candidates: Ids) -> Iterator[Floats]:
        yield self.scores(heads, np.full(len(heads), relation), candidates)
        for scorer in self.ensemble.scorers:
            yield scorer.scores(heads, relation, candidates) * scorer.inverse_temperature

    def query_prior(self, relation: int) -> Sparse:
        return self._query_prior(relation)

    def _prior(self, relation: int) -> Sparse:
        """Return the prior from counts, raised where a strong rule finds a new answer."""
        prior = self.ensemble.evidence.query_prior(relation)
        if self.asked_as(np.array(relation % len(self.graph.relations))) != relation:
            return prior
        confidences = self.ensemble.rules.strongest(prior.ids, relation)
        # A confidence assumes that the query lacks an answer, and only so many queries can.
        missing = MISSING * len(self.evidence.of_relations(relation))
        return Sparse(prior.ids, np.maximum(prior.values, scaled_down(confidences, missing)))

    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        candidates, scores, _ = self._rerank(heads, relation)
        facts = self.graph.facts_of(heads[:, None], relation, candidates.ids)
        is_real = candidates.ids >= 0
        facts = facts[is_real]
        return facts, self.corrected(facts, self.scaling.of_missing(scores[is_real]))

    def pair_logits(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        return lambda block: self.scores(heads[block], np.full(len(heads[block]), relation), tails)

    def paths(self, fact: Facts, most: int) -> list[Path]:
        asked = self.oriented(fact)
        return [path for each in self.ensemble.members for path in each.paths(asked, most)][:most]

    def attribute_reasons(self, fact: Facts) -> list[str]:
        head, relation, tail = (int(ids[0]) for ids in fact.ids())
        found = (member.reason(head, relation, tail) for member in self.ensemble.members)
        return list(dict.fromkeys(filter(None, found)))

    def rules(self, relations: Ids, top: int = 0) -> pl.DataFrame:
        return self.ensemble.rules.table(self.asked_as(relations), top)

    def similarities(self, entity: int, others: Ids) -> Numbers:
        return self.ensemble.lead.similarities(entity, others)

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        return self.ensemble.lead.export()
