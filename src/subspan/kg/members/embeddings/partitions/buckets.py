"""The training facts, sorted on disk by the shards of their two ends."""

import numpy as np

from subspan.kg.graph.facts import Facts, Ids, index_of, spans
from subspan.kg.graph.graph import Graph
from subspan.kg.members.embeddings.partitions.schedule import Layout
from subspan.runs import arrays
from subspan.runtime import progress


class Buckets:
    """Looks up the facts among any shards. A *cell* is the facts from one shard to another."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self._layout = layout
        self._relations = graph.relations
        shards = layout.shards
        relations = len(graph.relations)
        counts = np.zeros(shards * shards, np.int64)

        def by_cell(facts: Facts) -> Facts:
            """Renumber facts so they sort by cell: each (cell, relation) becomes a relation."""
            progress.announce("Sorting facts into buckets", int(counts.sum()), len(graph.train))
            head, relation, tail = facts.ids()
            cell = head % shards * shards + tail % shards
            np.add.at(counts, cell, 1)
            ids = head // shards, cell * relations + relation, tail // shards
            return Facts.of(*ids, layout.rows, len(counts) * relations)

        self._facts = index_of(map(by_cell, graph.train.blocks()), graph.train.is_on_disk)
        self.counts = counts.reshape(shards, shards)
        """The number of facts in each cell."""
        self._ends = counts.cumsum().reshape(shards, shards)

    def empty(self) -> Graph:
        """Return a graph of two partitions, without facts."""
        return self.among(np.zeros(0, np.int64), np.zeros(0, np.int64))[0]

    def among(self, shards: Ids, wanted: Ids) -> tuple[Graph, Facts]:
        """Return the graph of two partitions' shards, and its facts in the `wanted` cells.

        Its entities are the rows of those shards, in order.
        """
        cells = np.ix_(shards, shards)
        ends = self._ends[cells].ravel()
        cell, places = spans(ends - self.counts[cells].ravel(), ends)
        head, relation, tail = self._facts[places].ids()
        arrays.release()
        head += cell // max(len(shards), 1) * self._layout.rows
        tail += cell % max(len(shards), 1) * self._layout.rows
        relations = len(self._relations)
        facts = Facts.of(head, relation % relations, tail, 2 * self._layout.size, relations)
        graph = Graph.unnamed(self._relations, facts.index())
        return graph, facts[wanted.ravel()[cell] > 0]
