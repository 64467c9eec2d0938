"""What is measured out of fold: the validation metrics, and the scaling of the log-odds."""

import numpy as np

from subspan.cluster.group import Group
from subspan.compiled.rows import Floats
from subspan.kg.blend.calibration import scaling_terms
from subspan.kg.blend.examples import Examples
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.graph.facts import Facts, Flags, evenly, locate
from subspan.kg.predictor.calibration import Numbers
from subspan.kg.predictor.classification import Metrics
from subspan.kg.predictor.metrics import summarize
from subspan.kg.predictor.ranks import filtered_ranks

_LIKELY = -4  # only log-odds above this are scaled to fit, since the top of a list matters most
_LEAST_SLOPE = 0.1  # so that the order is kept
_PRIOR = np.diag([4.0, 25.0, 10.0])  # the precisions of the scaling's three numbers


class Validation:
    """Ranks a sample of validation facts by networks that never learned from their queries."""

    def __init__(self, blend: BlendPredictor, examples: Examples, size: int, group: Group) -> None:
        """`examples` are those of the validation facts, and `blend` may have any weigher."""
        graph = blend.graph
        facts: Facts = graph.valid.with_inverses()
        queries = graph.facts_of(examples.heads, examples.relations, 0)
        rows, is_example = locate(facts.query, queries.query)
        is_example[is_example] = (
            examples.parts()[rows[is_example]] < blend.members.settings.networks
        )
        taken = evenly(np.flatnonzero(is_example), 2 * size)
        facts = facts[taken]
        self.rows = rows[taken]
        heads, relations, tails = facts.ids()
        candidates = examples.candidates[self.rows]
        self._is_answer = candidates == tails[:, None]
        is_known = graph.known.holds(facts.like(heads[:, None], relations[:, None], candidates))
        self._is_rival = (candidates >= 0) & ~is_known
        # An answer that was not proposed follows all that were, whatever the weigher.
        self._is_missed = ~self._is_answer.any(1)
        self._missed_ranks = filtered_ranks(blend, facts[self._is_missed], None, group)  # sync

    def metrics(self, odds: Floats) -> Metrics:
        """Return filtered ranking metrics, given the log-odds of the examples at `rows`."""
        answer = odds.max(1, keepdims=True, where=self._is_answer, initial=-np.inf)
        halves = ((odds > answer).astype(np.int64) + (odds >= answer)) * self._is_rival
        ranks = 1 + halves.sum(1) / 2
        ranks[self._is_missed] = self._missed_ranks
        return summarize(ranks)


def fit_scaling(
    odds: Floats, is_answer: Flags, weights: Numbers, ratios: Numbers, offset: float
) -> list[float]:
    """Return the scaling of the log-odds that makes the held-out facts likeliest.

    The arguments are [query, candidate], or broadcast to that. The odds of being held out are a
    candidate's probability times its ratio. `offset` is where the prior puts it. This is Fisher's
    scoring.
    """
    is_used = odds > _LIKELY
    weights, ratios = (np.broadcast_to(each, odds.shape)[is_used] for each in (weights, ratios))
    x = scaling_terms(odds[is_used])
    start = np.array([offset, 1.0, 0.0])
    scaling = start.copy()
    for _ in range(50):
        missing = (1 + np.tanh(x @ scaling / 2)) / 2
        held = ratios * missing / (1 + ratios * missing)
        slopes = x * (1 - missing)[:, None]  # of the log-odds of being held out
        gradient = (weights * (is_answer[is_used] - held)) @ slopes - _PRIOR @ (scaling - start)
        information = slopes.T * (weights * held * (1 - held)) @ slopes + _PRIOR
        scaling += np.linalg.solve(information, gradient).clip(-0.2, 0.2)
    offset, slope, bend = scaling.tolist()
    slope = max(slope, _LEAST_SLOPE)
    return [offset, slope, max(bend, _LEAST_SLOPE - slope)]
