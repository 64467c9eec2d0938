"""Search a whole graph for its likeliest missing facts, and measure how often they are right."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, Numbers
from subspan.kg.graph.query_prior import Chosen, choose_queries
from subspan.kg.predictor import Predictor
from subspan.kg.queries.search import Search
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.progress import OnProgress

_WORK = 5 * 10**11  # in a search, unless more is asked for; about half a minute of one core


def queries_to_search(
    predictor: Predictor, relations: Ids, most: int | None, on_progress: OnProgress | None
) -> Chosen:
    """Return the queries to search: `most` of them, all for 0, or by default a bounded amount."""
    if most is None:
        most = max(_WORK // predictor.query_cost, 1000)
    asked = predictor.asked_as(relations).tolist()
    return choose_queries(predictor.graph, asked, predictor.query_prior, most or 2**62, on_progress)


def likeliest(
    predictor: Predictor,
    queries: Facts,
    excluded: Sequence[FactIndex],
    search: Search,
    is_unwanted: Callable[[Facts], Flags] | None = None,
) -> tuple[Facts, Numbers]:
    """Return the `search.top` likeliest answers to sorted queries, and their logits.

    `excluded` must include each fact's inverse. Only the best facts so far are kept in memory.
    """
    graph = predictor.graph
    heads, relations, _ = queries.ids()
    best: Facts = graph.train[:0]
    best_logits: Numbers = np.empty(0)
    lock = threading.Lock()

    def work(block: slice) -> None:
        nonlocal best, best_logits
        facts, logits = predictor.propose(heads[block], int(relations[block.start]))
        with lock:
            floor = best_logits[-1] if len(best_logits) == search.top else -np.inf
            rows = np.flatnonzero(logits >= floor)
            head, relation, tail = facts[rows].ids()
            rows = rows[(head != tail) | graph.has_loops[relation]]
            for index in excluded:
                rows = rows[~index.holds(facts[rows])]
            rows = rows[~graph.is_mistyped(facts[rows])]
            if is_unwanted:
                rows = rows[~is_unwanted(facts[rows])]
            facts = best + facts[rows].forward()
            order = facts.order()  # so that ties do not depend on which thread came first
            logits = np.concatenate([best_logits, logits[rows]])
            kept = order[search.best(logits[order])]
            best = facts[kept]
            best_logits = logits[kept]

    for_each_block(predictor, work, predictor.blocks(relations), "Searching", search.on_progress)
    return best, best_logits
