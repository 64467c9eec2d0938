"""An update trains on the new facts, and on a sample of old ones, which it would else forget."""

import numpy as np

from subspan.kg.graph.change import Change
from subspan.kg.graph.facts import Facts
from subspan.kg.members.embeddings.sampling import Selection
from subspan.runtime import seeds

_GOLDEN = (5**0.5 - 1) / 2  # offsets that grow by this never bunch, however many epochs there are


def replay(change: Change, count: int, seed: int) -> Selection:
    """Select for each epoch all new facts and `count` old ones, evenly spaced and new each time.

    Favouring the neighbours of what changed does worse: an uneven sample skews the vectors.
    """
    graph = change.graph
    offset = seeds.derive(seed, "replay") / 2**63
    old = graph.train.without(change.train)
    count = min(count, len(old))

    def facts(epoch: int) -> Facts:
        places = (np.arange(count) + (offset + epoch * _GOLDEN) % 1) * (len(old) / max(count, 1))
        return change.train + old[places.astype(np.int64).clip(max=len(old) - 1)]

    if not count:
        return Selection(facts)
    # A new entity is an answer in every epoch, and an old one only now and then. Unless it is a
    # negative as much more often, it comes to outrank the true answers of old queries.
    rate = count / len(old)
    weights = rate + (1 - rate) * graph.degrees(change.train) / graph.degrees(graph.train).clip(1)
    return Selection(facts, weights)
