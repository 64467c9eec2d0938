"""The best facts of a whole graph: searched once, kept, and brought up to date with decisions."""

import logging

import numpy as np

from subspan.kg.graph.facts import Facts
from subspan.kg.graph.implied import mirror_images
from subspan.kg.predictor import Predictor
from subspan.kg.queries.top_facts import Ranked, Scope, is_suggestible
from subspan.kg.run import Run
from subspan.runs.settings import Table
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
_SIZE = 20_000
AIM = 1000
"""A search goes on while it is likely to improve a list of at least this many facts."""
_DEPTHS = 50, 1000, 4000, 16_000  # the first is enough for the review page
_MARGIN = 15  # facts beyond a list that are assessed again, since some may move up
_LATEST = 20  # accepted facts
_NEAR = 20  # suggestions about their entities, that are assessed again too


def announce_coverage(searched: int, eligible: int) -> None:
    """Say what share of the queries a search took."""
    if searched < eligible:
        log.info(
            "Searched the %s most promising of %s plausible queries (%.2g%%). "
            "`kg suggest` with `max_queries=0` searches all.",
            f"{searched:,}",
            f"{eligible:,}",
            100 * searched / eligible,
        )


class Pool:
    """A search that takes no notice of decisions, so that it stays valid while they come and go."""

    def __init__(self, run: Run, scope: Scope, length: int, evidence: str = "all") -> None:
        """The pool is large enough for a list of `length` undecided facts."""
        self._run = run
        self._scope = scope
        self._length = length
        self._evidence = evidence
        self._aim = AIM
        while self._aim < max(length, run.decisions.standing().height):
            self._aim *= 4
        self.key = ["pool", scope.relations.tolist(), *scope[1:], evidence, self._aim]
        """What the run caches the search under."""

    def search(self, on_progress: OnProgress | None) -> Table:
        """Return the result of the search as plain values. It is made only once."""
        scope = self._scope

        def search() -> Table:
            predictor = self._run.undecided(self._evidence, on_progress)
            size = max(_SIZE, 3 * self._aim)
            found = scope.search(predictor, size, self._aim, on_progress, self._run.group)  # sync
            facts, logits = found.ranked
            return {
                "facts": [ids.tolist() for ids in facts.ids()],
                "logits": logits.tolist(),
                "searched": found.searched,
                "eligible": found.eligible,
            }

        # Only the usual searches go to disk, so that the folder cannot grow without end.
        is_usual = len(scope.relations) in (1, len(self._run.graph.relations))
        found: Table = self._run.cached(self.key, search, is_usual and scope.max_queries is None)
        return found

    def undecided(self, on_progress: OnProgress | None) -> tuple[Predictor, Ranked]:
        """Return the model with the decisions, and the undecided facts as it corrects them."""
        run = self._run
        found = self.search(on_progress)
        facts = run.graph.facts_of(*np.array(found["facts"], np.int64))
        pool = Ranked(facts, np.array(found["logits"]))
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
        length = self._length
        # Lists of similar length are cut from one ranking. A deeper one may find a few more facts.
        depths = [depth for depth in _DEPTHS if depth < length and offset]
        depths.append(next((depth for depth in _DEPTHS if depth >= length), length))
        found = Ranked(self._run.graph.train[:0], np.empty(0))
        for depth in depths:
            pool = Pool(self._run, self._scope, depth, self._evidence)
            predictor, deeper = pool._ranking(on_progress)
            found = found.joined(deeper.at(~found.facts.index().holds(deeper.facts)))
        search = pool.search(on_progress)
        announce_coverage(search["searched"], search["eligible"])
        return predictor, found.at(slice(length))

    def _ranking(self, on_progress: OnProgress | None) -> tuple[Predictor, Ranked]:
        reviewed = self._run.reviewed()
        if reviewed.graph is self._run.graph:
            predictor, pool = self.undecided(on_progress)
            return predictor, pool.best(self._length)
        key = repr([self.key, self._length])
        if key not in reviewed.lists:
            reviewed.lists[key] = self._assessed_again(self._length, on_progress)
        ranking: tuple[Predictor, Ranked] = reviewed.lists[key]
        return ranking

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
