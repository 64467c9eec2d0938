"""The best facts of a whole graph: searched once, kept, and brought up to date with decisions."""

import logging
from typing import NamedTuple

import numpy as np

from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.predictor import Predictor
from subspan.kg.queries.top_facts import Ranked, is_suggestible, likeliest, queries_to_search
from subspan.kg.run import Run
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_SIZE = 20_000
_MARGIN = 100  # facts past the end of a list that are assessed again, since some may move up
_LATEST_ENTITIES = 16  # of accepted facts, whose queries are searched again
_LATEST_QUERIES = 128


class Pool(NamedTuple):
    """A search that takes no notice of decisions, so that it stays valid while they come and go."""

    run: Run
    relations: Ids
    max_queries: int | None
    evidence: str
    size: int

    @classmethod
    def for_list(
        cls, run: Run, relations: Ids, max_queries: int | None, evidence: str, length: int
    ) -> "Pool":
        """Return a pool that has enough undecided facts for a list of that length."""
        size = _SIZE
        while size < length + _MARGIN + run.decisions.standing().height:
            size *= 4
        return cls(run, relations, max_queries, evidence, size)

    @property
    def key(self) -> list[object]:
        """What the run caches it under."""
        return ["pool", self.relations.tolist(), self.max_queries, self.evidence, self.size]

    def search(self, on_progress: OnProgress | None) -> Table:
        """Return the result of the search, which is made only once."""

        def search() -> Table:
            predictor = self.run.undecided(self.evidence, on_progress)
            return search_graph(predictor, self.relations, self.max_queries, self.size, on_progress)

        # Only the usual searches go to disk, so that the folder cannot grow without end.
        is_usual = len(self.relations) in (1, len(self.run.graph.relations))
        found: Table = self.run.cached(self.key, search, is_usual and self.max_queries is None)
        return found

    def best(self, predictor: Predictor, length: int, on_progress: OnProgress | None) -> Ranked:
        """Return the likeliest facts by `predictor`, which has the decisions as evidence."""
        graph = predictor.graph
        pool = ranked_in(predictor, self.search(on_progress))
        if graph is self.run.graph:
            return pool.at(slice(length))
        facts = pool.facts[is_suggestible(graph, pool.facts)][: length + _MARGIN]
        near = likeliest(predictor, self._queries_near_decisions(predictor), length, None)
        facts = (facts + near.facts).index()
        return Ranked(facts, predictor.assess(facts, on_progress).logits).best(length)

    def _queries_near_decisions(self, predictor: Predictor) -> Facts:
        """Return queries about the entities of the latest accepted facts."""
        graph = predictor.graph
        latest = self.run.decisions.standing().filter(decision="accept").tail(_LATEST_ENTITIES // 2)
        entities = graph.entities.ids([*latest["head"], *latest["tail"]])
        entities = np.unique(entities[entities >= 0])
        relations = np.append(self.relations, graph.inverse(self.relations))
        queries = graph.facts_of(entities[:, None], relations, 0).converted(np.ravel)
        # If there are too many, those whose head has been seen in that place come first.
        is_seen = graph.types.allow_tail(queries.inverses())
        return queries[np.argsort(~is_seen, kind="stable")[:_LATEST_QUERIES]].index()


def search_graph(
    predictor: Predictor, relations: Ids, most: int | None, top: int, on_progress: OnProgress | None
) -> Table:
    """Search the likeliest queries of some relations, and return the result as plain values."""
    queries, _, eligible = queries_to_search(predictor, relations, most, on_progress)
    facts, logits = likeliest(predictor, queries, top, on_progress)
    return {
        "facts": [ids.tolist() for ids in facts.ids()],
        "logits": logits.tolist(),
        "searched": len(queries),
        "eligible": eligible,
    }


def ranked_in(predictor: Predictor, found: Table) -> Ranked:
    """Return the facts that `search_graph` found, and say what share of the queries it took."""
    if found["searched"] < found["eligible"]:
        log.info(
            "Searched the %s most promising of %s plausible queries (%.2g%%). "
            "`kg suggest` with `max_queries=0` searches all.",
            f"{found['searched']:,}",
            f"{found['eligible']:,}",
            100 * found["searched"] / found["eligible"],
        )
    ids = np.array(found["facts"], np.int64)
    return Ranked(predictor.graph.facts_of(*ids), np.array(found["logits"]))
