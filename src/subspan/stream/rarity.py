"""A score's rarity: the share of recent events that scored as high."""

import numpy as np

from subspan.compiled.jit import inline, kernel
from subspan.stream.detectors.detector import Numbers


class Rarity:
    """Ranks each score among the `window` before it, and itself.

    While the scores are steady, a rarity of p or less falls to at most a share p of events, however
    the scores are distributed. That is what lets one threshold serve any stream.
    """

    def __init__(self, window: int) -> None:
        self._window = window
        self.recent: Numbers = np.empty(0, np.float32)

    def __call__(self, scores: Numbers) -> Numbers:
        """Return the rarity of each of the next scores, or NaN for NaN."""
        is_scored = ~np.isnan(scores)
        joined = np.concatenate([self.recent, scores[is_scored]])
        levels, ranks = np.unique(-joined, return_inverse=True)
        shares = np.empty(int(is_scored.sum()))
        _count(ranks, self._window, np.zeros(len(levels) + 1, np.int32), shares)
        self.recent = joined[-self._window :]
        rarities = np.full(len(scores), np.nan)
        rarities[is_scored] = shares
        return rarities


@inline
def _add(tree: Numbers, rank: int, amount: int) -> None:
    node = rank + 1
    while node < len(tree):
        tree[node] += amount
        node += node & -node


@kernel("ranks scores")
def _count(ranks: Numbers, window: int, tree: Numbers, shares: Numbers) -> None:
    """Slide the window along, with its ranks in a Fenwick tree. `shares` are of the last ones."""
    first = len(ranks) - len(shares)
    for i in range(len(ranks)):
        _add(tree, ranks[i], 1)
        if i > window:
            _add(tree, ranks[i - window - 1], -1)
        if i >= first:
            as_high = 0
            node = ranks[i] + 1
            while node > 0:
                as_high += tree[node]
                node -= node & -node
            shares[i - first] = as_high / (min(i, window) + 1)
