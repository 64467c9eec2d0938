"""Which facts an update trains on: the new ones, and a sample of old ones so that those are not forgotten."""

import numpy as np

from subspan.kg.graph.change import Change
from subspan.kg.graph.graph import Ids, is_among, unpack
from subspan.kg.vectors.sampling import Selection
from subspan.runtime import seeds

_GOLDEN = (5**0.5 - 1) / 2  # offsets that grow by this never bunch, however many epochs there are


def replay(change: Change, count: int, seed: int) -> Selection:
    """Select for each epoch all new facts and `count` old ones, evenly spaced and other ones each time.

    Favouring the neighbours of what changed does worse: any uneven sample skews the vectors that it touches.
    """
    graph = change.graph
    offset = seeds.derive(seed, "replay") / 2**63
    old = graph.train[~is_among(graph.train, change.train)]
    count = min(count, len(old))

    def facts(epoch: int) -> Ids:
        marks = (np.arange(count) + (offset + epoch * _GOLDEN) % 1) * (len(old) / max(count, 1))
        return np.concatenate([change.train, old[marks.astype(np.int64).clip(max=len(old) - 1)]])

    def degrees(keys: Ids) -> Ids:
        head, _, tail = unpack(keys, len(graph.entities))
        return np.bincount(head, minlength=len(graph.entities)) + np.bincount(
            tail, minlength=len(graph.entities)
        )

    if not count:
        return Selection(facts)
    # A new entity is an answer in every epoch, and an old one only now and then. Unless it is a negative
    # as much more often, it comes to outrank the true answers of old queries.
    rate = count / len(old)
    return Selection(
        facts, rate + (1 - rate) * degrees(change.train) / degrees(graph.train).clip(1)
    )
