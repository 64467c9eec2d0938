"""The best facts of a whole graph: searched once, kept, and brought up to date with decisions."""

import logging
from typing import NamedTuple

import numpy as np

from subspan.kg.graph.facts import Facts, Ids, distinct
from subspan.kg.io.decisions import ids_in
from subspan.kg.predictor import Predictor
from subspan.kg.queries.top_facts import Ranked, is_suggestible, likeliest, queries_to_search
from subspan.kg.run import Run
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_SIZE = 20_000
_SPARE = 2000  # undecided facts that a pool has beyond the end of a list
_MARGIN = 50  # of those, that are assessed again, since some may move up
_LATEST_ACCEPTED = 4  # facts, whose entities' queries are searched again
_LATEST_QUERIES = 48


class Scope(NamedTuple):
    """What a search of a whole graph covers."""

    relations: Ids
    max_queries: int | None = None
    implied: bool = True

    def search(self, predictor: Predictor, top: int, on_progress: OnProgress | None) -> Table:
        """Search the likeliest queries, and return the result as plain values."""
        queries, _, eligible = queries_to_search(
            predictor, self.relations, self.max_queries, on_progress
        )
        facts, logits = likeliest(predictor, queries, top, on_progress, self.implied)
        return {
            "facts": [ids.tolist() for ids in facts.ids()],
            "logits": logits.tolist(),
            "searched": len(queries),
            "eligible": eligible,
        }


def ranked_in(predictor: Predictor, found: Table) -> Ranked:
    """Return the facts that a search found, and say what share of the queries it took."""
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


class Pool:
    """A search that takes no notice of decisions, so that it stays valid while they come and go."""

    def __init__(self, run: Run, scope: Scope, length: int, evidence: str = "all") -> None:
        """The pool is large enough for a list of `length` undecided facts."""
        self._run = run
        self._scope = scope
        self._length = length
        self._evidence = evidence
        self._size = _SIZE
        while self._size < length + _SPARE + run.decisions.standing().height:
            self._size *= 4
        self.key = ["pool", scope.relations.tolist(), *scope[1:], evidence, self._size]
        """What the run caches the search under."""

    def search(self, on_progress: OnProgress | None) -> Table:
        """Return the result of the search, which is made only once."""
        scope = self._scope

        def search() -> Table:
            predictor = self._run.undecided(self._evidence, on_progress)
            return scope.search(predictor, self._size, on_progress)

        # Only the usual searches go to disk, so that the folder cannot grow without end.
        is_usual = len(scope.relations) in (1, len(self._run.graph.relations))
        found: Table = self._run.cached(self.key, search, is_usual and scope.max_queries is None)
        return found

    def undecided(self, on_progress: OnProgress | None) -> tuple[Predictor, Ranked]:
        """Return the model with the decisions, and the pool's undecided facts as it corrects them."""
        run = self._run
        pool = ranked_in(run.predictor, self.search(on_progress))
        if self._evidence == "all" and run.decisions.standing().height:
            run.feedback.describe(*pool)  # most decided facts are here, with their logits
        predictor = run.answering(self._evidence, on_progress)
        graph = predictor.graph
        pool = Ranked(pool.facts, predictor.corrected(*pool))
        return predictor, pool.at(~graph.known.holds(pool.facts) & ~graph.denied.holds(pool.facts))

    def best(self, on_progress: OnProgress | None) -> tuple[Predictor, Ranked]:
        """Return the model with the decisions, and its likeliest facts."""
        length = self._length
        implied = self._scope.implied
        predictor, pool = self.undecided(on_progress)
        if predictor.graph is self._run.graph:
            return predictor, pool.best(length)
        # Decisions are evidence too, which only assessing a fact again can show.
        facts = pool.best(length + _MARGIN).facts
        near = likeliest(predictor, self._queries_near_decisions(predictor), length, None, implied)
        facts = (facts[is_suggestible(predictor.graph, facts, implied)] + near.facts).index()
        return predictor, Ranked(facts, predictor.assess(facts, on_progress).logits).best(length)

    def _queries_near_decisions(self, predictor: Predictor) -> Facts:
        """Return the queries that the entities of the latest accepted facts have answers to."""
        graph = predictor.graph
        latest = self._run.decisions.standing().filter(decision="accept").tail(_LATEST_ACCEPTED)
        found = [graph.train[:0]]
        for head, relation, tail in ids_in(graph, latest).T[::-1]:
            if min(head, relation, tail) >= 0:
                # The fact's mirror image comes first, since it is the likeliest consequence.
                found.append(graph.facts_of(np.array([tail]), relation, 0))
                found += [
                    graph.facts_of(end, distinct(graph.known.neighbours(end)[0]), 0)
                    for end in (head, tail)
                ]
        queries = Facts.join(found)
        return queries[np.isin(queries.forward_relation, self._scope.relations)][
            :_LATEST_QUERIES
        ].index()
