"""A blend as a Predictor. Without vectors it is the model `rules`."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from subspan.compiled.rows import Floats
from subspan.kg.blend.calibration import BlendCalibration
from subspan.kg.blend.members import Evidence, Members
from subspan.kg.blend.reranker import Weights, weigh
from subspan.kg.blend.settings import BlendSettings
from subspan.kg.calibration.blend import Scaling
from subspan.kg.calibration.classification import thresholds
from subspan.kg.calibration.logistic import fit_logistic
from subspan.kg.calibration.negatives import opposing
from subspan.kg.graph.facts import FactIndex, Facts, Ids, Numbers, evenly, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.query_prior import MISSING, within
from subspan.kg.members.attributes import Content
from subspan.kg.members.embeddings.settings import GraphSettings
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.members.rules.rules import Rules
from subspan.kg.members.text.encoder import Encodings
from subspan.kg.predictor import Assessment, Path, Predictor
from subspan.kg.ranking.ranks import for_each_block
from subspan.runs.settings import Table
from subspan.runtime.errors import DamagedFile
from subspan.runtime.progress import OnProgress

_KNOWN = 100  # the score of a fact that is among the evidence
_UNLIKELY = -7  # an answer that nobody proposed scores less than this
_EVIDENCE_COST = 10**7  # apart from the vectors' proposing
_CALIBRATED = 700
_COMPARED = 1000


class BlendPredictor(Predictor):
    """A score is the weigher's log-odds, so in one query scores and probabilities have one order.

    The weigher sees only the proposed candidates. The others follow them all, in the order of the
    proposer's scores.
    """

    mixes_relations = False
    uses_types = True
    calibration: BlendCalibration

    def __init__(self, graph: Graph, members: Members, weights: Weights, scaling: Scaling) -> None:
        super().__init__(graph, members.proposer.block)
        self.members = members
        self.weights = weights
        self.scaling = scaling
        self._odds = scaling.of_test
        self.member_count = 1 + len(members.scorers)
        if not members.vectors:
            self.similarity = "by its facts"
        width = members.first.relations.shape[1] if members.first else 16
        self.query_cost = _EVIDENCE_COST + width * len(graph.entities) // 4
        # A fact is asked from the end whose queries have far fewer answers, if one has.
        sizes = graph.training_types.sizes.reshape(2, -1)
        self._is_turned = sizes[0] > 2 * sizes[1]
        self._promise = functools.lru_cache(members.side.cache_info().maxsize)(self._find_promise)

    def to_state(self) -> Table:
        """Return the whole model, as a run folder stores it."""
        members = self.members
        vectors = {
            name: {"settings": each.settings.model_dump(mode="json"), "weights": each.weights()}
            for name, each in members.vectors.items()
        }
        rules = {name: getattr(members.rules.rules, name) for name in Rules.__annotations__}
        content = members.content
        encodings = content.encodings and content.encodings._asdict()
        weighed = {"content": {"kinds": list(content.kinds), "encodings": encodings}}
        return {
            **(weighed if content.kinds else {}),
            "vectors": vectors,
            "rules": rules,
            "weigher": self.weights,
            "scaling": self.scaling,
        }

    @classmethod
    def from_state(cls, graph: Graph, state: Mapping[str, Any], settings: BlendSettings) -> Self:
        """Return the model that `to_state` described, with the training facts as its evidence."""
        vectors = {
            name: Vectors.of(GraphSettings.parse(each["settings"]), each["weights"], graph)
            for name, each in state["vectors"].items()
        }
        rules = Rules(**state["rules"])
        if not rules.is_sound(len(graph.relations)):
            raise DamagedFile("The run's rules do not fit its graph. Restore its files.")
        weighed = state.get("content", {})
        encodings = weighed.get("encodings") and Encodings(**weighed["encodings"])
        content = Content(graph, weighed.get("kinds", ()), encodings)
        members = Members(graph.with_splits(graph.train), vectors, rules, content, settings)
        return cls(graph, members, state["weigher"], Scaling(*state["scaling"]))

    def with_all_evidence(self) -> Self:
        members = self.members.with_known(self.graph.with_splits(self.graph.facts))
        twin = type(self)(self.graph, members, self.weights, self.scaling)
        twin.calibration = self.calibration
        twin._odds = self.scaling.of_missing
        return twin

    def for_graph(self, graph: Graph, evidence: FactIndex) -> Self:
        members = self.members.for_graph(graph.with_splits(evidence))
        twin = type(self)(graph, members, self.weights, self.scaling)
        twin.calibration = self.calibration
        twin._odds = self._odds
        twin._is_turned = self._is_turned
        return twin

    def threads_for(self, queries: int) -> int:
        return queries

    @property
    def evidence(self) -> FactIndex:
        return self.members.graph.directed_train

    def _weigh(self, heads: Ids, relation: int) -> tuple[Evidence, Floats, Floats]:
        """Return the evidence, the candidates' scores, and for each query a score below them."""
        evidence = self.members.evidence(heads, relation)
        is_real = evidence.candidates >= 0
        scores = weigh(self.weights, evidence.features, is_real, relation)
        # The least score would be an erratic place for the other entities to follow from, so the
        # worse half of the scores are pressed into the unit below their median.
        middle = np.sort(scores)[np.arange(len(heads)), -1 - is_real.sum(1) // 2, None]
        level = middle.clip(-_KNOWN, _UNLIKELY)
        below = (level - scores).clip(0)
        scores = np.where(below > 0, level - below / (1 + below), scores.clip(max=_KNOWN / 2))
        return evidence, scores, level - 1

    def padded_scores(self, heads: Ids, relations: Ids, candidates: Ids) -> Floats:
        return self._table(heads, int(relations[0]), candidates)

    def scores_to_rank(self, facts: Facts, heads: Ids, relations: Ids) -> Floats:
        return self._table(heads, int(relations[0]), self.everyone, facts)

    def _table(self, heads: Ids, relation: int, among: Ids, ranked: Facts | None = None) -> Floats:
        """Return the scores of some entities, or those that the ranks of some facts depend on."""
        evidence, scores, level = self._weigh(heads, relation)
        # No entity that was not proposed scores more than `level`.
        table = np.repeat(level, len(among), 1)
        is_needed = np.ones(len(heads), np.bool_)
        if ranked is not None:
            given, _, tails = ranked.ids()
            query = heads.searchsorted(given)
            is_ahead = (evidence.candidates[query] == tails[:, None]) & (scores > level)[query]
            is_needed = np.bincount(query[~is_ahead.any(1)], minlength=len(heads)) > 0
        if is_needed.any():
            others = self._unproposed(heads[is_needed], relation, among, evidence.cut[is_needed])
            others += level[is_needed] - 1
            table[is_needed] = others
        columns, is_there = locate(evidence.candidates, among)
        table[np.nonzero(is_there)[0], columns[is_there]] = scores[is_there]
        table[self.evidence.cells(heads, relation, among)] = _KNOWN
        return table

    def _unproposed(self, heads: Ids, relation: int, among: Ids, cut: Floats) -> Floats:
        """Return scores under 1 that are in the proposer's order."""
        proposer = self.members.proposer
        padded = proposer.padded_scores(heads, np.full(len(heads), relation), among)
        table = padded[: len(heads), : len(among)]
        table -= cut[:, None]
        table *= proposer.sharpness
        # The few that score above the cut are implausible, and are pressed into the unit above it.
        is_above = table > 0
        table[is_above] /= 1 + table[is_above]
        return table

    def asked_as(self, relations: Ids) -> Ids:
        return np.where(self._is_turned[relations], self.graph.inverse(relations), relations)

    def assess_answers(self, facts: Facts, on_progress: OnProgress | None = None) -> Assessment:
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
        return Assessment(scores, self._odds(scores))

    def calibrated(
        self, facts: Facts, negatives: Facts | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        share = min(1, _CALIBRATED * _EVIDENCE_COST / self.query_cost / len(facts))
        facts = facts.sample(max(1, round(share * len(facts))))
        given = negatives.sample(max(1, round(share * len(negatives)))) if negatives else facts[:0]
        false, known = (given, 0) if given else opposing(self.graph, facts)
        cases = facts + false
        truth = np.arange(len(cases)) < len(facts)
        logits = self.assess(cases, on_progress).logits
        weights = fit_logistic(logits[:, None], truth, np.zeros(len(cases), np.int64), 1)[0]
        weights[1] = max(weights[1], 0.01)  # on a tiny graph, the order must still be kept
        logits = weights[0] + weights[1] * logits
        cuts = thresholds(logits, truth, cases.relation, len(self.graph.relations))
        accuracy = float(np.mean((logits > cuts[cases.relation]) == truth))
        counts = len(facts), len(cases) - len(facts), len(given)
        twin = self.with_known(self.graph)
        twin.calibration = BlendCalibration(*counts, weights, cuts, accuracy, known)
        return twin

    def restored(self, state: dict[str, Any]) -> Self:
        twin = self.with_known(self.graph)
        twin.calibration = BlendCalibration(**state)
        return twin

    def member_logits(self, heads: Ids, relation: int, candidates: Ids) -> Iterator[Floats]:
        relations = np.full(len(heads), relation)
        yield self.scores(heads, relations, candidates)
        for scorer in self.members.scorers:
            yield scorer.scores(heads, relations, candidates) * scorer.sharpness

    def query_prior(self, relation: int) -> Numbers:
        return self._promise(relation)

    def _find_promise(self, relation: int) -> Numbers:
        query_prior = self.members.side(relation).query_prior.copy()
        if self.asked_as(np.array(relation % len(self.graph.relations))) == relation:
            # A confidence is for queries that lack an answer, and only so many can.
            heads = np.flatnonzero(query_prior)
            missing = MISSING * len(self.evidence.of_relations(relation))
            by_rules = within(self.members.rules.strongest(heads, relation), missing)
            query_prior[heads] = np.maximum(query_prior[heads], by_rules)
        return query_prior

    def propose(self, heads: Ids, relation: int) -> tuple[Facts, Numbers]:
        evidence, scores, _ = self._weigh(heads, relation)
        facts = self.graph.facts_of(heads[:, None], relation, evidence.candidates)
        is_real = evidence.candidates >= 0
        return facts[is_real], self._odds(scores[is_real])

    def pair_logits(
        self, heads: Ids, relation: int, tails: Ids, on_progress: OnProgress | None = None
    ) -> Callable[[slice], Numbers]:
        return lambda block: self.scores(heads[block], np.full(len(heads[block]), relation), tails)

    def paths(self, fact: Facts, most: int) -> list[Path]:
        return self.members.rules.paths(self.oriented(fact), most)

    def remarks(self, fact: Facts) -> list[str]:
        head, relation, tail = (int(ids[0]) for ids in fact.ids())
        found = (witness.reason(head, relation, tail) for witness in self.members.witnesses)
        return list(dict.fromkeys(filter(None, found)))

    def rules(self, relations: Ids, top: int = 0) -> pl.DataFrame:
        return self.members.rules.rules.table(self.asked_as(relations), self.graph.relations, top)

    def similarities(self, entity: int, others: Ids) -> Numbers:
        """By the vectors, or else by the cosine of the two entities' sets of facts."""
        if vectors := self.members.first:
            return vectors.similarities(entity, others)
        relations, neighbours = self.evidence.neighbours(entity)
        some = evenly(np.arange(len(relations)), _COMPARED)
        _, peers = self.evidence.answers(neighbours[some], self.graph.inverse(relations[some]))
        shared = np.bincount(peers, minlength=len(self.everyone))[others]
        degrees = self.members.adjacency.degrees.clip(1)
        scale = len(relations) / max(len(some), 1)
        cosines: Numbers = shared * scale / np.sqrt(degrees[entity] * degrees[others])
        return cosines.clip(max=1)

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        return self.members.first.export() if self.members.first else ({}, {"model": "rules"})
