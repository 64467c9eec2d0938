"""Choose the queries of a search in rounds, going on only where good facts turn up.

Each relation's queries are sorted by their prior, and cut into cells. The first round takes a
sample of the cells' queries. Each later round finishes the cells in or beside which the share of
good queries is highest. The search ends when no cell is likely to add to the list.

If there are very many relations, they are sampled in batches, for as long as the samples are good.
"""

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers, groups

ROUND = 4096  # queries
MARGIN = 2.0
"""A query whose best logit is further below the list than this says nothing of its neighbours."""
_CELL = 128
_STRIDE = 16  # of the sample
_OPENING = 8  # queries of each relation, that the sample has in any case
_RELATIONS = 512  # in a batch
_NEGLIGIBLE = -7.0  # the logit of facts that are not worth searching for
_NEIGHBOURS = -1, 1, 2, 3  # cells that a good cell speaks for; each step halves its weight
_SLOPE = 4.0  # how quickly a near miss stops counting, per logit
_LEAST_YIELD = 0.01  # good queries, as a share of a cell


class Rounds:
    """The state of one search. Its choices depend only on the logits that it is told."""

    def __init__(self, queries: Facts, priors: Numbers, budget: int) -> None:
        """`budget` is about the most queries that will be searched."""
        self._budget = budget
        # Ties are shuffled, or else neighbouring names would share a cell.
        self._order = np.lexsort([queries.hashes(0), -priors, queries.relation])
        self._places = np.argsort(self._order)
        relations = queries.relation[self._order]
        priors = priors[self._order]
        rank = np.arange(len(queries)) - relations.searchsorted(relations)
        is_first = rank % _CELL == 0
        self._cells = is_first.cumsum() - 1
        self._relations = relations[is_first]
        self._priors = priors[is_first]
        self._best = np.full(len(queries), np.nan)
        least = np.sort(priors)[-budget:].min(initial=1)  # of the queries that the budget covers
        is_sampled = (rank < _OPENING) | ((rank % _STRIDE == 0) & (priors >= least))
        sample = np.flatnonzero(is_sampled)
        batch = _places_by_prior(relations, priors)[relations[sample]] // _RELATIONS
        self._samples = [sample[rows] for rows in groups(batch).values()]
        if 0 < len(queries) <= ROUND:
            self._samples = [np.arange(len(queries))]
        self._sampled = 0

    @property
    def searched(self) -> int:
        """How many queries have been recorded."""
        return int(np.count_nonzero(~np.isnan(self._best)))

    def next(self, floor: float) -> Ids:
        """Return the sorted places of the next queries, if the list now ends at that logit."""
        if not len(self._order):
            return np.empty(0, np.int64)
        floor = max(floor, _NEGLIGIBLE)
        is_open = np.isnan(self._best)
        good = np.exp(-_SLOPE * np.where(is_open, np.inf, floor - self._best).clip(0))
        if self._is_sample_due(good):
            self._sampled += 1
            return np.sort(self._order[self._samples[self._sampled - 1]])
        sizes = np.bincount(self._cells, is_open)
        yields = self._yields(good, ~is_open) * (sizes > 0)
        cells = np.lexsort([-self._priors, -yields])[: np.count_nonzero(yields > _LEAST_YIELD)]
        before = sizes[cells].cumsum() - sizes[cells]
        cells = cells[before < min(ROUND, self._budget - self.searched)]
        return np.sort(self._order[is_open & np.isin(self._cells, cells)])

    def record(self, places: Ids, best: Numbers) -> None:
        """Note the logit of each query's best new fact, or −inf if it had none."""
        self._best[self._places[places]] = best

    def _is_sample_due(self, good: Numbers) -> bool:
        if self._sampled == len(self._samples):
            return False
        if not self._sampled:
            return True
        is_good = good[self._samples[self._sampled - 1]].mean() > _LEAST_YIELD
        return bool(is_good) and self.searched < self._budget

    def _yields(self, good: Numbers, is_done: Flags) -> Numbers:
        """Estimate for each cell the share of its queries that would reach the list."""
        own = np.bincount(self._cells, good) / np.bincount(self._cells, is_done).clip(1)
        yields: Numbers = own
        for step in _NEIGHBOURS:
            source = (np.arange(len(own)) - step).clip(0, len(own) - 1)
            is_same = self._relations[source] == self._relations
            yields = np.maximum(yields, own[source] * is_same / 2 ** abs(step))
        return yields


def _places_by_prior(relations: Ids, priors: Numbers) -> Ids:
    """Return each relation's place, in descending order of the sum of its priors."""
    return np.argsort(np.argsort(-np.bincount(relations, priors), kind="stable"))
