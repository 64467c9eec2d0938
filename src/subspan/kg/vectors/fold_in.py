"""Vectors for entities that training never saw, with no training."""

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import FactIndex, Ids, evenly
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor.ranker import Ranker
from subspan.kg.vectors.store import EntityStore
from subspan.kg.vectors.vectors import Vectors

_FACTS = 16  # of a new entity, that are consulted
_PEERS = 5
_TYPICAL = 1000


def fold_in(vectors: Vectors, ranker: Ranker, graph: Graph, directed: FactIndex) -> Vectors:
    """Return vectors for a `graph` that has more entities, whose facts are among `directed`.

    A new entity gets the mean of the old ones that `ranker` finds likeliest to have its facts. That
    works for every model. Without such facts it gets the mean of its stand-ins, or of anyone.
    """
    count = vectors.store.count
    rows = [vectors.entities(np.arange(count))]
    for entity in range(count, len(graph.entities)):
        relations, neighbours = directed.neighbours(entity)
        some = evenly(np.flatnonzero(neighbours < count), _FACTS)
        if len(some):
            peers = _peers(ranker, neighbours[some], graph.inverse(relations[some]))
        else:
            peers = graph.stand_ins.get(entity, evenly(ranker.everyone, _TYPICAL))
        rows.append(vectors.entities(peers).mean(0, keepdims=True))
    return vectors._replace(store=EntityStore(len(graph.entities), np.concatenate(rows)))


def _peers(ranker: Ranker, heads: Ids, relations: Ids) -> Ids:
    """Return the entities that best answer all these queries at once."""
    total: Floats = np.zeros(len(ranker.everyone), np.float32)
    for query in range(len(heads)):
        one = slice(query, query + 1)
        total += ranker.scores(heads[one], relations[one], ranker.everyone)[0]
    count = min(_PEERS, len(total))
    return np.sort(np.argpartition(-total, count - 1)[:count])
