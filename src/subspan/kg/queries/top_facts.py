"""Search a graph for its likeliest missing facts."""

import threading
from typing import NamedTuple

import numpy as np

from subspan.cluster.group import ALONE, Group
from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.hierarchy import is_redundant
from subspan.kg.graph.implied import is_implied
from subspan.kg.graph.query_prior import Chosen, choose_queries
from subspan.kg.matching.twins import Twins
from subspan.kg.predictor import Predictor
from subspan.kg.queries.search import Search
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.progress import OnProgress

_WORK = 5 * 10**11  # in a search, unless more is asked for; about half a minute of one core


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

    def gathered(self, group: Group) -> "Ranked":
        """Return the rows of all workers. This is a collective call."""
        ids = map(group.concatenate, self.facts.ids())
        return Ranked(self.facts.like(*ids), group.concatenate(self.logits))

    def apart_from(self, twins: Twins, graph: Graph) -> "Ranked":
        """Return these, best first, without second spellings of known facts or of better ones."""
        ranked = self.best(0)
        return ranked.at(twins.are_new(ranked.facts, graph.known))

    def at(self, rows: Ids | Flags | slice) -> "Ranked":
        """Return some of the rows."""
        return Ranked(self.facts[rows], self.logits[rows])


def queries_to_search(
    predictor: Predictor,
    relations: Ids,
    most: int | None,
    on_progress: OnProgress | None,
    group: Group = ALONE,
) -> Chosen:
    """Return the queries to search: `most` of them, all for 0, or by default a bounded amount."""
    if most is None:
        most = max(_WORK // predictor.query_cost, 1000)
    asked = predictor.asked_as(relations).tolist()
    prior = predictor.query_prior
    return choose_queries(predictor.graph, asked, prior, most or 2**62, on_progress, group)  # sync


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


def likeliest(
    predictor: Predictor,
    queries: Facts,
    top: int,
    on_progress: OnProgress | None,
    implied: bool = True,
    group: Group = ALONE,
) -> Ranked:
    """Return the `top` likeliest answers to sorted queries. Only about that many are in memory."""
    graph = predictor.graph
    heads, relations, _ = queries.ids()
    kept = Ranked(graph.train[:0], np.empty(0))
    floor = -np.inf  # a fact below this cannot make the list
    lock = threading.Lock()

    def work(block: slice) -> None:
        nonlocal kept, floor
        facts, logits = predictor.propose(heads[block], int(relations[block.start]))
        is_high = logits >= floor
        found = Ranked(facts[is_high].forward(), logits[is_high])
        with lock:
            kept = kept.joined(found.at(is_suggestible(graph, found.facts, implied)))
            if len(kept.facts) >= 2 * top:
                kept = kept.best(top)
                floor = kept.logits[-1]

    blocks = group.share(predictor.blocks(relations))
    group.agree(lambda: for_each_block(predictor, work, blocks, "Searching", on_progress))  # sync
    return kept.best(top).gathered(group).best(top)  # sync
