"""Members that can score every entity. The first of them is the blend's lead."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Ids, Numbers, locate
from subspan.kg.members import kernels
from subspan.kg.members.member import Features, Member, Queries, filled, gap_to_best

_LATER_PROPOSALS = 16  # of a scorer that is not the lead


class Totals(NamedTuple):
    """What a scorer finds for each query while it proposes."""

    cutoff: Floats
    """The score of its last proposal."""
    new: Floats
    """The log of the softmax's denominator, over the plausible answers that are not known."""
    all: Floats
    """The same, with the known answers."""


class Scorer(Member):
    """Proposes the plausible entities that have its highest scores.

    The lead also orders the entities that no member proposed, and says which entities are similar.
    """

    is_lead = True
    inverse_temperature = np.float32(1)
    """The factor that turns scores into the logits of a softmax."""
    width = 16
    """The multiply-adds that one score costs."""
    similarity: str
    """What `similarities` goes by, as a reason puts it."""

    @abstractmethod
    def padded_scores(self, heads: Ids, relation: int, candidates: Ids) -> Floats:
        """Return scores [query, candidate] in a writable table, which may be larger than that."""

    @abstractmethod
    def fact_scores(self, heads: Ids, relation: int, tails: Ids) -> Floats:
        """Return the scores of one relation's facts. `heads` and `tails` may broadcast."""

    @abstractmethod
    def similarities(self, entity: int, others: Ids) -> Numbers:
        """Return how similar each of the others is to `entity`."""

    def export(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Return its tables and their recipe, as `Predictor.export` does."""
        return {}, {"model": "rules"}

    def scores(self, heads: Ids, relation: int, candidates: Ids) -> Floats:
        """Return scores [query, candidate], which are valid until this thread's next call."""
        return self.padded_scores(heads, relation, candidates)[: len(heads), : len(candidates)]

    def propose(self, queries: Queries, given: Ids) -> Ids:
        heads = queries.heads
        plausible = self.evidence.plausible(queries.relation)
        scores = self.padded_scores(heads, queries.relation, plausible)

        def exclude(rows: Ids, columns: Ids) -> Floats:
            total = np.full(len(heads), -np.inf, np.float32)
            np.logaddexp.at(total, rows, scores[rows, columns] * self.inverse_temperature)
            scores[rows, columns] = -np.inf
            return total

        known_total = exclude(*self.evidence.facts.cells(heads, queries.relation, plausible))
        columns, is_there = locate(given, plausible)
        given_total = exclude(np.nonzero(is_there)[0], columns[is_there])
        count = self.evidence.settings.proposals if self.is_lead else _LATER_PROPOSALS
        best = np.full((len(heads), count), -1)
        values = np.full(best.shape, -np.inf, np.float32)
        new_total = np.empty(len(heads), np.float32)
        kernels.propose(scores, plausible, self.inverse_temperature, best, values, new_total)
        new_total = np.logaddexp(new_total, given_total)
        cutoff = np.where(best[:, 0] >= 0, values.min(1, where=best >= 0, initial=np.inf), 0)
        queries.cache[self.name] = Totals(cutoff, new_total, np.logaddexp(new_total, known_total))
        return best

    def totals(self, queries: Queries) -> Totals:
        """Return what `propose` found for these queries."""
        if self.name not in queries.cache:
            self.propose(queries, queries.no_candidates)
        totals: Totals = queries.cache[self.name]
        return totals

    def features(self, queries: Queries, candidates: Ids) -> Features:
        totals = self.totals(queries)
        heads = queries.heads[:, None]
        tails = filled(queries, candidates)
        inverse = self.graph.inverse(queries.relation)
        logit = self.fact_scores(heads, queries.relation, tails) * self.inverse_temperature
        inverse_logit = self.fact_scores(tails, inverse, heads) * self.inverse_temperature
        features = {
            "share_of_new": (logit - totals.new[:, None]).clip(-20, 2),
            "share_of_all": (logit - totals.all[:, None]).clip(-20, 2),
            "logit": logit,
            "inverse_logit": inverse_logit,
            "logit_gap": gap_to_best(logit, candidates),
            "inverse_logit_gap": gap_to_best(inverse_logit, candidates),
        }
        if self.is_lead:
            features["chance"] = 0.3 * np.exp(features["share_of_new"])
        return features
