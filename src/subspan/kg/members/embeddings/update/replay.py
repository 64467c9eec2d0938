"""Replay a sample of old facts during an update, so that the model does not forget them."""

import numpy as np

from subspan.kg.graph.change import Change
from subspan.kg.graph.facts import Facts
from subspan.kg.members.embeddings.sampling import Selection
from subspan.runtime import seeds

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), for any number of epochs


def replay(change: Change, count: int, seed: int) -> Selection:
    """Select for each epoch all new facts, and a different `count` evenly spaced old ones.

    Favouring the neighbours of changed facts works worse: an uneven sample biases the embeddings.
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
    # A new entity is a positive in every epoch, and an old one only sometimes. So it must be a
    # negative more often by the same factor, or it will outrank the true answers of old queries.
    rate = count / len(old)
    weights = rate + (1 - rate) * graph.degrees(change.train) / graph.degrees(graph.train).clip(1)
    return Selection(facts, weights)
