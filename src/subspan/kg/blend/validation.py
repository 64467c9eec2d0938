"""A blend's validation metrics. They are out of fold, as the reranker learns from those facts."""

import numpy as np

from subspan.cluster.group import Group
from subspan.compiled.rows import Floats
from subspan.kg.blend.examples import Examples
from subspan.kg.blend.predictor import BlendPredictor
from subspan.kg.graph.facts import Facts, evenly, locate
from subspan.kg.ranking.metrics import Metrics, summarize
from subspan.kg.ranking.ranks import filtered_ranks


class Validation:
    """Ranks a sample of validation facts by networks that never learned from their queries."""

    def __init__(
        self, blend: BlendPredictor, examples: Examples, size: int, networks: int, group: Group
    ) -> None:
        """`examples` are those of the validation facts, and `blend` may have any reranker."""
        graph = blend.graph
        facts: Facts = graph.valid.with_inverses()
        queries = graph.facts_of(examples.heads, examples.relations, 0)
        rows, is_example = locate(facts.query, queries.query)
        is_example[is_example] = examples.parts()[rows[is_example]] < networks
        taken = evenly(np.flatnonzero(is_example), 2 * size)
        facts = facts[taken]
        self.rows = rows[taken]
        heads, relations, tails = facts.ids()
        candidates = examples.candidates[self.rows]
        self._is_answer = candidates == tails[:, None]
        is_known = graph.known.holds(facts.like(heads[:, None], relations[:, None], candidates))
        self._is_competitor = (candidates >= 0) & ~is_known
        # An answer that was not proposed follows all that were, whatever the reranker.
        self._is_missed = ~self._is_answer.any(1)
        self._missed_ranks = filtered_ranks(blend, facts[self._is_missed], None, group)  # sync

    def metrics(self, logits: Floats) -> Metrics:
        """Return filtered ranking metrics, given the logits of the examples at `rows`."""
        answer = logits.max(1, keepdims=True, where=self._is_answer, initial=-np.inf)
        halves = ((logits > answer).astype(np.int64) + (logits >= answer)) * self._is_competitor
        ranks = 1 + halves.sum(1) / 2
        ranks[self._is_missed] = self._missed_ranks
        return summarize(ranks)
