"""The likeliest completions of a query: of its tail, of its relation, or of both its entities."""

import logging
import numbers
from dataclasses import dataclass, replace

import numpy as np

from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, Numbers, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor import Predictor
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.errors import InputError
from subspan.runtime.progress import OnProgress

log = logging.getLogger(__name__)
MAX_PAIRS = 10**10
MAX_ANSWERS = 20_000_000
_FACTS_PER_BLOCK = 2**18
# The logit of 0.05. Above it, a predictor that uses types as features overrules the type filter.
_CONVINCING = -3


@dataclass(frozen=True)
class Search:
    """Which answers are wanted."""

    top: int
    keep_known: bool = False
    any_type: bool = False
    on_progress: OnProgress | None = None
    among: Ids | None = None
    """The only entities that may answer, sorted. They take the place of the type filter."""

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
                f"That is {count:,} answers, and the limit is {MAX_ANSWERS:,}. Lower `top`."
            )

    def candidates(self, predictor: Predictor, relation: int) -> Ids:
        """Return the entities that may answer a relation, which may be an inverse."""
        if self.among is not None:
            return self.among
        graph = predictor.graph
        return graph.entities.used if self.any_type else graph.allowed_tails(relation)

    def admits(self, graph: Graph, facts: Facts) -> Flags:
        """Say of each fact whether it may be listed, if its types are in order."""
        head, relation, tail = facts.ids()
        is_allowed: Flags = (head != tail) | graph.has_loops[relation] | self.any_type
        for unwanted in self._unwanted(graph):
            is_allowed &= ~unwanted.holds(facts)
        return is_allowed

    def _unwanted(self, graph: Graph) -> list[FactIndex]:
        return [graph.denied] if self.keep_known else [graph.denied, graph.known]

    def mask(self, graph: Graph, table: Numbers, heads: Ids, relation: int, tails: Ids) -> None:
        """In a table of heads and sorted tails, set to −inf the facts that `admits` refuses."""
        for unwanted in self._unwanted(graph):
            table[unwanted.cells(heads, relation, tails)] = -np.inf
        if not (self.any_type or graph.has_loops[relation]):
            column, is_tail = locate(heads, tails)
            table[np.flatnonzero(is_tail), column[is_tail]] = -np.inf

    def convincing(self, predictor: Predictor, heads: Ids, relation: int) -> Facts:
        """Return the answers that are likely enough to be listed despite the type filter."""
        if self.any_type or self.among is not None or not predictor.uses_types:
            return predictor.graph.train[:0]
        facts, logits = predictor.propose(heads, relation)
        facts = facts[logits > _CONVINCING]
        return facts[~predictor.graph.has_mistyped_tail(facts)]


def best_tails(predictor: Predictor, heads: Ids, relations: Ids, search: Search) -> list[Ids]:
    """Return the tails of each query in order of score. A relation may be an inverse."""
    graph = predictor.graph
    asked, counts = np.unique(relations, return_counts=True)
    search.require_few(np.repeat([len(search.candidates(predictor, r)) for r in asked], counts))
    order = np.argsort(relations, kind="stable")
    found = [heads[:0]] * len(heads)

    def work(block: slice) -> None:
        asked = order[block]
        given = heads[asked]
        relation = int(relations[asked[0]])
        typed = search.candidates(predictor, relation)
        convincing = search.convincing(predictor, given, relation).index()
        candidates = np.union1d(typed, convincing.tail) if convincing else typed
        table = predictor.scores(given, relations[asked], candidates)
        untyped = np.flatnonzero(~locate(candidates, typed)[1])
        row, column = np.nonzero(
            ~convincing.holds(graph.facts_of(given[:, None], relation, candidates[untyped]))
        )
        table[row, untyped[column]] = -np.inf
        search.mask(graph, table, given, relation, candidates)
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
    unfit = 0
    for start in range(0, len(heads), step):
        pairs = slice(start, start + step)
        facts = graph.facts_of(heads[pairs, None], np.arange(count), tails[pairs, None])
        is_typed = graph.allows(facts) | search.any_type
        is_wanted = search.admits(graph, facts) & (is_typed | predictor.uses_types)
        logits = np.zeros(is_wanted.shape)
        logits[is_wanted] = _logits(predictor, facts[is_wanted], search.on_progress)
        is_wanted &= is_typed | ((logits > _CONVINCING) & ~graph.is_mistyped(facts))
        unfit += int((~is_typed & ~is_wanted).sum())
        for pair, wanted in enumerate(is_wanted):
            found.append(facts[pair, wanted][search.best(logits[pair, wanted])])
    if unfit:
        message = "%s answer(s) do not fit the types, and are left out. `any_type=True` ranks all."
        log.info(message, f"{unfit:,}")
    return found


def best_facts(predictor: Predictor, relation: int, search: Search) -> Facts:
    """Return a relation's facts in order of probability, scoring a block of heads at a time."""
    graph = predictor.graph
    known: Facts = graph.known.of_relations(relation)
    unlimited = replace(search, among=None)
    heads = unlimited.candidates(predictor, graph.inverse(relation))
    tails = search.candidates(predictor, relation)
    known = known[locate(known.ids()[0], heads)[1] & locate(known.tail, tails)[1]]
    if predictor.asked_as(np.array(relation)) != relation:
        relation = graph.inverse(relation)
        heads, tails = tails, heads
    if len(heads) * len(tails) > MAX_PAIRS:
        raise InputError(
            f"This relation has {len(heads):,} possible heads and {len(tails):,} tails, past the "
            f"limit of {MAX_PAIRS:,} pairs. "
            "Ask about the entities that matter to you with `queries`."
        )
    search.require_few(np.array([len(heads) * len(tails)]))
    logits_of = predictor.pair_logits(heads, relation, tails, search.on_progress)
    kept: list[tuple[Facts, Numbers]] = [(graph.train[:0], np.empty(0))]
    floor = -np.inf  # a pair below this cannot make the list

    def work(block: slice) -> None:
        nonlocal floor
        logits = logits_of(block)
        replace(search, keep_known=False).mask(graph, logits, heads[block], relation, tails)
        places = np.flatnonzero((logits >= floor) & (logits > -np.inf))
        row, column = np.divmod(places[search.best(logits.ravel()[places])], len(tails))
        kept.append(
            (graph.facts_of(heads[block][row], relation, tails[column]), logits[row, column])
        )
        if 0 < search.top == len(row):
            floor = max(floor, float(logits[row[-1], column[-1]]))

    blocks = predictor.blocks(np.full(len(heads), relation))
    for_each_block(predictor, work, blocks, "Searching", search.on_progress)
    facts = Facts.join(facts for facts, _ in kept)
    order = facts.order()  # so that ties do not depend on which thread came first
    facts = facts[order][search.best(np.concatenate([logits for _, logits in kept])[order])]
    # Known facts were masked, and are assessed one by one, as are those outside the types.
    others = known
    if predictor.uses_types:
        heads = predictor.query_prior(relation).ids
        for block in predictor.blocks(np.full(len(heads), relation)):
            others += unlimited.convincing(predictor, heads[block], relation).forward()
    if search.among is not None:
        others = others[locate(others.tail, search.among)[1]]
    facts = (facts.forward() + others[search.admits(graph, others)]).index()
    return facts[search.best(_logits(predictor, facts))]


def _logits(predictor: Predictor, facts: Facts, on_progress: OnProgress | None = None) -> Numbers:
    """A fact among the evidence has a probability of 1, whatever the model makes of it."""
    logits = predictor.assess(facts, on_progress).logits
    return np.where(predictor.evidence.holds(facts), np.inf, logits)
