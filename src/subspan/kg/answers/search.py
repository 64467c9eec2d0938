"""The likeliest completions of a query: of its tail, of its relation, or of both its entities."""

import numbers
from dataclasses import dataclass

import numpy as np

from subspan.kg.graph.facts import Facts, Flags, Ids, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor.calibration import Numbers
from subspan.kg.predictor.predictor import Predictor
from subspan.kg.predictor.ranks import for_each_block
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

MAX_PAIRS = 10**10
MAX_ANSWERS = 20_000_000
_FACTS_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Search:
    """Which answers are wanted."""

    top: int
    keep_known: bool = False
    any_type: bool = False
    on_progress: OnProgress | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.top, numbers.Integral) and self.top >= 0):
            raise InputError(
                f"top is {self.top}. Give the number of answers to list, or 0 for all."
            )

    def best(self, values: Numbers) -> Ids:
        """Return the places of the highest values, best first, and the earliest among equals."""
        places = np.arange(len(values))
        if 0 < self.top < len(values):
            places = places[values >= np.partition(values, -self.top)[-self.top]]
        return places[np.argsort(-values[places], kind="stable")[: self.top or None]]

    def require_few(self, candidates: Ids) -> None:
        """Refuse queries whose answers, from that many candidates each, would not fit in memory."""
        count = int(np.minimum(candidates, min(self.top or 2**62, 2**62)).sum())
        if count > MAX_ANSWERS:
            raise InputError(
                f"That is {count:,} answers, and the limit is {MAX_ANSWERS:,}. Lower --top."
            )

    def candidates(self, predictor: Predictor, relation: int) -> Ids:
        """Return the entities that may answer a relation, which may be an inverse."""
        return predictor.everyone if self.any_type else predictor.graph.types.tails(relation)

    def admits(self, graph: Graph, facts: Facts) -> Flags:
        """Say of each fact whether it may be listed."""
        fits = graph.types.allow(facts) | self.any_type
        return fits & (~graph.known.holds(facts) | self.keep_known)


def best_tails(predictor: Predictor, heads: Ids, relations: Ids, search: Search) -> list[Ids]:
    """Return the tails of each query in order of score. A relation may be an inverse."""
    graph = predictor.graph
    sizes = graph.types.sizes[relations]
    search.require_few(np.full_like(sizes, len(graph.entities)) if search.any_type else sizes)
    order = np.argsort(relations, kind="stable")
    found = [heads[:0]] * len(heads)

    def work(block: slice) -> None:
        asked = order[block]
        relation = relations[asked[0]]
        candidates = search.candidates(predictor, relation)
        table = predictor.scores(heads[asked], relations[asked], candidates)
        if not search.keep_known:
            _strike_known(graph, table, heads[asked], relation, candidates)
        for query, scores in zip(asked, table, strict=True):
            best = search.best(scores)
            found[query] = candidates[best[scores[best] > -np.inf]]

    blocks = predictor.blocks(relations[order])
    for_each_block(predictor, work, blocks, "Predicting", search.on_progress)
    return found


def best_relations(predictor: Predictor, heads: Ids, tails: Ids, search: Search) -> list[Facts]:
    """Return the facts that might link each pair, in order of probability."""
    graph = predictor.graph
    count = len(graph.relations)
    search.require_few(np.full(len(heads), count))
    step = max(1, _FACTS_PER_BLOCK // count)
    found = []
    for start in range(0, len(heads), step):
        pairs = slice(start, start + step)
        facts = graph.facts_of(heads[pairs, None], np.arange(count), tails[pairs, None])
        is_wanted = search.admits(graph, facts)
        odds = np.zeros(is_wanted.shape)
        odds[is_wanted] = predictor.assess(facts[is_wanted], search.on_progress).odds
        for pair, wanted in enumerate(is_wanted):
            found.append(facts[pair, wanted][search.best(odds[pair, wanted])])
    return found


def best_facts(predictor: Predictor, relation: int, search: Search) -> Facts:
    """Return a relation's facts in order of probability, weighing a block of heads at a time."""
    graph = predictor.graph
    heads = search.candidates(predictor, relation + len(graph.relations))
    tails = search.candidates(predictor, relation)
    if len(heads) * len(tails) > MAX_PAIRS:
        raise InputError(
            f"This relation has {len(heads):,} possible heads and {len(tails):,} tails, past the "
            f"limit of {MAX_PAIRS:,} pairs. "
            "Ask about the entities that matter to you with --queries."
        )
    search.require_few(np.array([len(heads) * len(tails)]))
    odds_of = predictor.pair_odds(heads, relation, tails, search.on_progress)
    kept: list[tuple[Facts, Numbers]] = [(graph.train[:0], np.empty(0))]
    floor = -np.inf  # a pair below this cannot make the list

    def work(block: slice) -> None:
        nonlocal floor
        odds = odds_of(block)
        _strike_known(graph, odds, heads[block], relation, tails)
        places = np.flatnonzero((odds >= floor) & (odds > -np.inf))
        row, column = np.divmod(places[search.best(odds.ravel()[places])], len(tails))
        kept.append((graph.facts_of(heads[block][row], relation, tails[column]), odds[row, column]))
        if 0 < search.top == len(row):
            floor = max(floor, float(odds[row[-1], column[-1]]))

    blocks = predictor.blocks(np.full(len(heads), relation))
    for_each_block(predictor, work, blocks, "Searching", search.on_progress)
    facts = Facts.join(facts for facts, _ in kept)
    order = facts.order()  # so that ties do not depend on which thread came first
    facts = facts[order][search.best(np.concatenate([odds for _, odds in kept])[order])]
    known = graph.known.of_relations(relation)  # these were struck, and are assessed one by one
    facts = (facts + known[search.admits(graph, known)]).index()
    return facts[search.best(predictor.assess(facts).odds)]


def _strike_known(graph: Graph, table: Numbers, heads: Ids, relation: int, candidates: Ids) -> None:
    row, answer = graph.known.answers(heads, relation)
    column, is_candidate = locate(answer, candidates)
    table[row[is_candidate], column[is_candidate]] = -np.inf
