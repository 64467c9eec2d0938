"""Which facts an update trains on: the new ones, and old ones so that those are not forgotten."""

import numpy as np

from subspan import seeds
from subspan.kg.graph.graph import Ids, is_among, unpack
from subspan.kg.updating.growth import Change
from subspan.kg.updating.inheriting import K

_GOLDEN = (5**0.5 - 1) / 2  # offsets that grow by this never bunch, however many epochs there are


class Replay:
    """Gives each epoch's facts: all new ones and `count` old ones, most of them near to what changed."""

    def __init__(self, change: Change, count: int, seed: int) -> None:
        graph, self._new = change.graph, change.train
        self._old = graph.train[~is_among(graph.train, change.train)]
        self._count, self._offset = min(count, len(self._old)), seeds.derive(seed, "replay") / 2**63

        def degrees(keys: Ids) -> Ids:
            head, _, tail = unpack(keys, len(graph.entities))
            return np.bincount(head, minlength=len(graph.entities)) + np.bincount(tail, minlength=len(graph.entities))

        # An entity's old facts are at risk in the measure that its facts have changed.
        changed = degrees(np.concatenate([change.train, change.retracted]))
        share = changed / np.maximum(changed + degrees(self._old), 1)
        head, _, tail = unpack(self._old, len(graph.entities))
        weights = share[head] + share[tail]
        weights += K["floor"] * weights.sum() / max(len(weights), 1) or 1
        self._bounds = np.cumsum(_chances(weights, self._count))

    def __call__(self, epoch: int) -> Ids:
        f = K["f"][min(epoch, len(K["f"]) - 1)]
        if f < 1:
            n = int(f * len(self._new)); c = min(self._count + len(self._new) - n, len(self._old)); n = self._count + len(self._new) - c
            pick = lambda k, m: k[((np.arange(m) + (self._offset + epoch * _GOLDEN) % 1) * len(k) / m).astype(int)]
            return np.concatenate([pick(self._new, n), pick(self._old, c)])
        marks = np.arange(self._count) + (self._offset + epoch * _GOLDEN) % 1
        return np.concatenate([self._new, self._old[np.searchsorted(self._bounds[:-1], marks, "right")]])


def _chances(weights: np.typing.NDArray[np.float64], count: int) -> np.typing.NDArray[np.float64]:
    """Scale weights so that they add up to `count`, with none over 1."""
    is_sure = np.zeros(len(weights), np.bool_)
    while not is_sure.all():
        chances = np.where(is_sure, 1, weights * ((count - is_sure.sum()) / weights[~is_sure].sum()))
        if (chances <= 1).all():
            return chances
        is_sure |= chances > 1
    return np.ones(len(weights))
