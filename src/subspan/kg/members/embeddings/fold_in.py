"""Embeddings for new entities, without training."""

import logging
from collections.abc import Callable

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import FactIndex, Ids, evenly
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.store import EntityStore, Overlay
from subspan.kg.members.embeddings.vectors import Vectors
from subspan.kg.ranking.ranker import Ranker
from subspan.runs import arrays
from subspan.runtime.errors import listed

log = logging.getLogger(__name__)
_ROUNDS = 3
_FACTS = 16  # of a new entity, that are consulted
_PEERS = 5
_TYPICAL = 1000


def fold_in(
    vectors: Vectors,
    graph: Graph,
    directed: FactIndex,
    ranker_of: Callable[[Vectors, Graph], Ranker],
) -> Vectors:
    """Return vectors for a `graph` that has more entities, whose facts are among `directed`.

    A new entity gets the mean of the old ones that are likeliest to have its facts, which works for
    every model. Without such facts it gets the mean of its `similar_entities`, or of all.
    """
    old = np.arange(vectors.store.count)
    waiting = list(range(len(old), len(graph.entities)))
    if not waiting:
        return vectors
    typical = vectors.entities(evenly(old, _TYPICAL)).mean(0)
    new = np.tile(typical, (len(waiting), 1))
    store: EntityStore = Overlay.of(vectors.store, np.array(waiting), new)
    if vectors.store.is_whole:
        blocks = map(store.take, vectors.entity_blocks(np.arange(store.count)))
        store = EntityStore(
            store.count, arrays.joined(blocks, arrays.is_mapped(vectors.store.table))
        )
        new = store.table[len(old) :]
    grown = vectors._replace(store=store)
    ranker = ranker_of(grown, graph)
    is_placed = np.arange(store.count) < len(old)
    for _ in range(_ROUNDS):  # each reaches the new entities that are one more fact away
        placed = []
        for entity in waiting:
            relations, neighbours = directed.neighbours(entity)
            some = evenly(np.flatnonzero(is_placed[neighbours]), _FACTS)
            peers = graph.similar_entities.get(entity)
            if len(some):
                peers = _peers(ranker, neighbours[some], graph.inverse(relations[some]), old)
            if peers is not None:
                new[entity - len(old)] = vectors.entities(peers).mean(0)
                placed.append(entity)
        is_placed[placed] = True
        waiting = [entity for entity in waiting if not is_placed[entity]]
    if waiting:
        names = listed([graph.entities.label(entity) for entity in waiting], 5)
        log.warning("Nothing ties %s to the graph, so the embeddings only guess.", names)
    return grown


def _peers(ranker: Ranker, heads: Ids, relations: Ids, among: Ids) -> Ids:
    """Return the entities that best answer all these queries at once."""
    total: Floats = np.zeros(len(among), np.float32)
    for query in range(len(heads)):
        one = slice(query, query + 1)
        total += ranker.scores(heads[one], relations[one], among)[0]
    count = min(_PEERS, len(total))
    return np.sort(np.argpartition(-total, count - 1)[:count])
