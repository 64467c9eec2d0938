"""The best facts of a whole graph: searched once, kept, and brought up to date with decisions."""

import logging
from typing import NamedTuple

import numpy as np

from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.facts import Facts, Ids
from subspan.kg.graph.implied import mirror_images
from subspan.kg.predictor import Predictor
from subspan.kg.queries.top_facts import Ranked, is_suggestible, likeliest, queries_to_search
from subspan.kg.run import Run
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_SIZE = 20_000
_SPARE = 2000  # undecided facts that a pool has beyond the end of a list
_DEPTHS = 50, 1000, 4000, 16_000  # the first is enough for the review page
_MARGIN = 15  # facts beyond a list that are assessed again, since some may move up
_LATEST = 20  # accepted facts
_NEAR = 20  # suggestions about their entities, that are assessed again too


class Scope(NamedTuple):
    """What a search of a whole graph covers."""

    relations: Ids
    max_queries: int | None = None
    implied: bool = True

    def search(
        self, predictor: Predictor, top: int, on_progress: OnProgress | None, group: Group = ALONE
    ) -> Table:
        """Search the likeliest queries, and return the result as plain values."""
        queries, _, eligible = queries_to_search(
            predictor, self.relations, self.max_queries, on_progress, group
        )  # sync
        facts, logits = likeliest(predictor, queries, top, on_progress, self.implied, group)  # sync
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
            return scope.search(predictor, self._size, on_progress, self._run.group)  # sync

        # Only the usual searches go to disk, so that the folder cannot grow without end.
        is_usual = len(scope.relations) in (1, len(self._run.graph.relations))
        found: Table = self._run.cached(self.key, search, is_usual and scope.max_queries is None)
        return found

    def undecided(self, on_progress: OnProgress | None) -> tuple[Predictor, Ranked]:
        """Return the model with the decisions, and the undecided facts as it corrects them."""
        run = self._run
        pool = ranked_in(run.predictor, self.search(on_progress))
        if self._evidence == "all" and run.decisions.standing().height:
            run.feedback.describe(*pool)  # most decided facts are here, with their logits
        predictor = run.answering(self._evidence, on_progress)
        graph = predictor.graph
        pool = Ranked(pool.facts, predictor.corrected(*pool))
        pool = pool.at(~graph.known.holds(pool.facts) & ~graph.denied.holds(pool.facts))
        return predictor, pool.apart_from(run.twins(on_progress), graph)

    def best(self, on_progress: OnProgress | None, offset: int = 0) -> tuple[Predictor, Ranked]:
        """Return the model with the decisions, and its likeliest facts.

        `offset` facts were shown on earlier pages. They stay first, so none is shown twice.
        """
        reviewed = self._run.reviewed()
        length = self._length
        if reviewed.graph is self._run.graph:
            predictor, pool = self.undecided(on_progress)
            return predictor, pool.best(length)
        # Lists of similar length are cut from one ranking. A deeper one may find a few more facts.
        depths = [depth for depth in _DEPTHS if depth < length and offset]
        depths.append(next((depth for depth in _DEPTHS if depth >= length), length))
        found = Ranked(reviewed.graph.train[:0], np.empty(0))
        for depth in depths:
            key = repr([self.key, depth])
            if key not in reviewed.lists:
                reviewed.lists[key] = self._assessed_again(depth, on_progress)
            predictor, deeper = reviewed.lists[key]
            found = found.joined(deeper.at(~found.facts.index().holds(deeper.facts)))
        return predictor, found.at(slice(length))

    def _assessed_again(
        self, depth: int, on_progress: OnProgress | None
    ) -> tuple[Predictor, Ranked]:
        """Decisions are evidence too, which only assessing a fact again can show."""
        predictor, pool = self.undecided(on_progress)
        found = pool.at(slice(0))
        more = self._raised_by_accepted(pool) + pool.facts[: depth + _MARGIN]
        done = depth + _MARGIN
        while True:
            more = more.index().without(found.facts.index())
            more = more.select(is_suggestible(predictor.graph, more, self._scope.implied))
            found = found.joined(Ranked(more, predictor.assess(more, on_progress).logits))
            # Some have fallen, so go on until the rest of the pool lies below the list.
            if done >= len(pool.facts) or (found.logits >= pool.logits[done]).sum() >= depth:
                return predictor, found.best(depth)
            more = pool.facts[done : done + done // 2]
            done += done // 2

    def _raised_by_accepted(self, pool: Ranked) -> Facts:
        """Return the mirror images of accepted facts, and the best facts near the latest ones."""
        graph = self._run.graph
        examples = self._run.reviewed().examples
        accepted = examples.facts[examples.is_accepted]
        entities = np.concatenate(accepted[-_LATEST:].ids()[::2])
        heads, _, tails = pool.facts.ids()
        near = pool.facts[np.isin(heads, entities) | np.isin(tails, entities)][:_NEAR]
        images = mirror_images(graph, accepted)
        return near + images[np.isin(images.relation, self._scope.relations)]
