"""From a model's evidence to probabilities and verdicts, by a logistic model that is fitted on validation facts."""

import math
from typing import NamedTuple

import numpy as np

from subspan.kg.evaluation.classification import thresholds
from subspan.kg.evaluation.negatives import corruptions, nonsense
from subspan.kg.evaluation.ranks import Ranker, Scores
from subspan.kg.graph.graph import Ids, evenly
from subspan.kg.vectors.evidence import Flags, Numbers, evidence
from subspan.kg.vectors.logistic import fit_logistic
from subspan.runtime.progress import OnProgress

_MOST_SCORES = 1e9  # some seconds' work; where the facts would take more, a sample is used
_FEWEST_FACTS = 500
_FACTS_PER_BLOCK = 2**20


class Judgement(NamedTuple):
    """What a calibrated model makes of some facts."""

    scores: Scores
    """[direction, fact]: as an answer to the tail query, and to the head query."""
    odds: Numbers
    """The log-odds of being true."""


class Calibration:
    """Fitted to tell `facts` from `negatives`, or from typed corruptions for a relation that has none.

    Each relation has its own weights, which are drawn towards common ones.
    """

    def __init__(
        self,
        ranker: Ranker,
        facts: Ids,
        negatives: Ids | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.ranker = ranker
        graph = ranker.graph
        candidates = np.diff(graph.types[1]).reshape(2, -1).sum(0)[graph.relations_of(facts)].sum()
        share = min(1, max(_MOST_SCORES / max(2.5 * candidates, 1), _FEWEST_FACTS / len(facts)))
        facts = evenly(facts, math.ceil(share * len(facts)))
        given = (
            facts[:0] if negatives is None else evenly(negatives, math.ceil(share * len(negatives)))
        )
        # A relation without negatives would seem to be always true.
        is_unopposed = ~np.isin(graph.relations_of(facts), graph.relations_of(given))
        negatives = np.concatenate([given, corruptions(graph, facts[is_unopposed], seed=1)])
        self.facts = len(facts)
        self.negatives = len(negatives)
        self.given = len(given)

        # Plausible negatives alone would leave the fit free to believe an absurd fact. These extra ones are
        # so unlike the others that they hardly move their probabilities.
        keys = np.concatenate([facts, negatives, nonsense(graph, facts, seed=2)])
        inputs = evidence(ranker, keys, on_progress)[1]
        truth = np.arange(len(keys)) < len(facts)
        weights = fit_logistic(
            inputs.reshape(len(keys), -1), truth, graph.relations_of(keys), len(graph.relations)
        )
        self.offsets = weights[:, 0]
        self.slopes = weights[:, 1:].reshape(-1, *inputs.shape[1:])

        real = slice(len(facts) + len(negatives))
        odds = self._odds(keys[real], inputs[real])
        relations = graph.relations_of(keys[real])
        self._thresholds = thresholds(odds, truth[real], relations, len(graph.relations))
        self.accuracy = float((self.verdicts(keys[real], odds) == truth[real]).mean())
        """On the facts and negatives that were fitted."""

    @property
    def base_rate(self) -> float:
        """The share of true facts that the probabilities assume."""
        return (self.facts + 1) / (self.facts + self.negatives + 2)

    def judge(self, keys: Ids, on_progress: OnProgress | None = None) -> Judgement:
        """Return the scores and log-odds of facts, given in any order and without inverses."""
        found = Judgement(np.empty((2, len(keys)), np.float32), np.empty(len(keys)))
        order = np.argsort(keys)
        for start in range(0, len(keys), _FACTS_PER_BLOCK):
            rows = order[start : start + _FACTS_PER_BLOCK]
            found.scores[:, rows], inputs = evidence(self.ranker, keys[rows], on_progress)
            found.odds[rows] = self._odds(keys[rows], inputs)
        return found

    def probabilities(self, odds: Numbers, base_rate: float | None = None) -> Numbers:
        """Return the probabilities of log-odds, among facts of which that share is true.

        By Laplace's rule, n validation facts cannot make us surer than n + 1 to 1.
        """
        doubt = -math.log(self.facts + 1)
        bounded = np.logaddexp(odds, doubt) - np.logaddexp(odds + doubt, 0)
        probabilities: Numbers = 1 / (1 + np.exp(-bounded - self._shift(base_rate)))
        return probabilities

    def verdicts(self, keys: Ids, odds: Numbers, base_rate: float | None = None) -> Flags:
        """Say of each fact whether it passes its relation's threshold."""
        return (
            odds + self._shift(base_rate) > self._thresholds[self.ranker.graph.relations_of(keys)]
        )

    def _shift(self, base_rate: float | None) -> float:
        wanted = self.base_rate if base_rate is None else base_rate
        return math.log(wanted / (1 - wanted)) - math.log(self.base_rate / (1 - self.base_rate))

    def _odds(self, keys: Ids, inputs: Numbers) -> Numbers:
        relation = self.ranker.graph.relations_of(keys)
        odds: Numbers = self.offsets[relation] + (self.slopes[relation] * inputs).sum((1, 2))
        return odds
