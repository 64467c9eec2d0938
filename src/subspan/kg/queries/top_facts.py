"""Search a graph for its likeliest missing facts."""

from typing import NamedTuple

import numpy as np

from subspan.cluster import divide
from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.hierarchy import is_redundant
from subspan.kg.graph.implied import is_implied
from subspan.kg.graph.query_prior import choose_queries
from subspan.kg.matching.twins import Twins
from subspan.kg.predictor import Predictor
from subspan.kg.queries.adaptive import MARGIN, ROUND, Rounds
from subspan.kg.queries.search import Search
from subspan.runtime.progress import OnProgress, Progress

_WORK = 5 * 10**11  # in a search at most, unless more is asked for; about 15 s of one core
_CHOICE = 8  # a search chooses among this many times the queries that it can afford
_BLOCKS_AT_ONCE = 64
_LOWEST = -1e30  # a logit; differences from it are still finite


class Ranked(NamedTuple):
    """Facts without inverses, and their logits."""

    facts: Facts
    logits: Numbers

    def best(self, top: int) -> "Ranked":
        """Return the `top` likeliest, best first. Ties are in the order of an index."""
        order = self.facts.order()
        return self.at(order[Search(top).best(self.logits[order])])

    def joined(self, other: "Ranked") -> "Ranked":
        """Return these rows, and then the other's."""
        return Ranked(self.facts + other.facts, np.append(self.logits, other.logits))

    def apart_from(self, twins: Twins, graph: Graph) -> "Ranked":
        """Return these, best first, without second spellings of known facts or of better ones."""
        ranked = self.best(0)
        return ranked.at(twins.are_new(ranked.facts, graph.known))

    def at(self, rows: Ids | Flags | slice) -> "Ranked":
        """Return some of the rows."""
        return Ranked(self.facts[rows], self.logits[rows])


def is_suggestible(graph: Graph, facts: Facts, implied: bool) -> Flags:
    """Say of each fact whether it is new and sensible, and is `implied` only if that is allowed."""
    head, relation, tail = facts.ids()
    is_allowed: Flags = (head != tail) | graph.has_loops[relation]
    is_allowed &= ~graph.known.holds(facts) & ~graph.denied.holds(facts)
    is_allowed &= ~graph.is_about_syntax(facts)
    rest = facts[is_allowed]
    is_unwanted = graph.is_mistyped(rest) | is_redundant(graph, rest)
    is_allowed[is_allowed] = ~(is_unwanted if implied else is_unwanted | is_implied(graph, rest))
    return is_allowed


class Shortlist:
    """The `top` likeliest answers to the queries so far. Only about that many are in memory."""

    def __init__(
        self, predictor: Predictor, top: int, implied: bool = True, group: Group = ALONE
    ) -> None:
        self.kept = Ranked(predictor.graph.train[:0], np.empty(0))
        """Best first."""
        self.searched = 0
        self._predictor = predictor
        self._top = top
        self._implied = implied
        self._group = group

    def floor(self, length: int) -> float:
        """Return the logit that a fact needs to be among the first `length`."""
        return float(self.kept.logits[length - 1]) if len(self.kept.logits) >= length else _LOWEST

    def add(
        self, queries: Facts, total: int, on_progress: OnProgress | None, floor: float = np.inf
    ) -> Numbers:
        """Search sorted queries, of about `total` in all. This is a collective call.

        Return each query's best logit, or −inf if that is below both the list and `floor`.
        """
        predictor = self._predictor
        graph = predictor.graph
        heads, relations, _ = queries.ids()
        floor = min(floor, self.floor(self._top))

        def work(block: slice) -> tuple[Ids, Ids, Numbers]:
            facts, logits = predictor.propose(heads[block], int(relations[block.start]))
            found = Ranked(facts, logits).at(logits >= floor)
            found = found.at(is_suggestible(graph, found.facts.forward(), self._implied))
            given, _, tails = found.facts.ids()
            return block.start + heads[block].searchsorted(given), tails, found.logits

        def report() -> None:
            if on_progress:
                on_progress(Progress("Searching", self.searched, max(total, self.searched)))

        blocks = predictor.blocks(relations)
        parts = []
        report()  # results come in batches, so a rate needs this start
        found = divide.sync_map(work, blocks, self._group, _BLOCKS_AT_ONCE, divide.length)
        for block, part in zip(blocks, found, strict=True):  # sync
            parts.append(part)
            self.searched += block.stop - block.start
            report()
        rows, tails, logits = map(np.concatenate, zip(*parts, strict=True))
        facts = graph.facts_of(heads[rows], relations[rows], tails).forward()
        self.kept = self.kept.joined(Ranked(facts, logits)).best(self._top)
        best = np.full(len(queries), -np.inf)
        np.maximum.at(best, rows, logits)
        return best

    def add_all(self, queries: Facts, on_progress: OnProgress | None) -> None:
        """Search any number of sorted queries. This is a collective call."""
        for start in range(0, len(queries), ROUND):
            self.add(queries[start : start + ROUND], len(queries), on_progress)  # sync


class Found(NamedTuple):
    """The result of a search of whole relations."""

    ranked: Ranked
    searched: int
    eligible: int
    """How many queries are plausible."""


class Scope(NamedTuple):
    """What a search of a whole graph covers."""

    relations: Ids
    max_queries: int | None = None
    """Search this many of the likeliest queries, or all for 0. By default, as many as pay."""
    implied: bool = True

    def search(
        self,
        predictor: Predictor,
        top: int,
        length: int,
        on_progress: OnProgress | None,
        group: Group = ALONE,
    ) -> Found:
        """Return the `top` likeliest facts that turn up. This is a collective call.

        By default, the search ends when it is unlikely to improve the first `length` of them.
        """
        budget = max(_WORK // predictor.query_cost, 1000)
        most = _CHOICE * budget if self.max_queries is None else self.max_queries or 2**62
        asked = predictor.asked_as(self.relations).tolist()
        queries, priors, _, eligible = choose_queries(
            predictor.graph, asked, predictor.query_prior, most, on_progress, group
        )  # sync
        shortlist = Shortlist(predictor, top, self.implied, group)
        if self.max_queries is not None:
            shortlist.add_all(queries, on_progress)  # sync
            return Found(shortlist.kept, shortlist.searched, eligible)
        rounds = Rounds(queries, priors, budget)
        total = min(budget, len(queries))
        while len(places := rounds.next(shortlist.floor(length))):
            floor = shortlist.floor(length) - MARGIN
            rounds.record(places, shortlist.add(queries[places], total, on_progress, floor))  # sync
        return Found(shortlist.kept, shortlist.searched, eligible)
