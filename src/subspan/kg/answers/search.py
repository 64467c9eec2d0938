"""The likeliest completions of a query: of its tail, of its relation, or of both of its entities."""

import numbers
from dataclasses import dataclass

import numpy as np

from subspan.kg.evaluation.ranks import Ranker
from subspan.kg.graph.graph import Ids, answers_among, is_among, locate, pack
from subspan.kg.vectors.calibration import Calibration
from subspan.kg.vectors.evidence import Context, Numbers, features, survey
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
        """Return the places of the highest values, best first, and the earliest first among equals."""
        places = np.arange(len(values))
        if 0 < self.top < len(values):
            places = places[values >= np.partition(values, -self.top)[-self.top]]
        return places[np.argsort(-values[places], kind="stable")[: self.top or None]]

    def require_few(self, candidates: Ids) -> None:
        """Refuse queries whose answers, from that many candidates each, would not fit in memory."""
        count = int(
            (np.minimum(candidates, min(self.top, 2**62)) if self.top else candidates).sum()
        )
        if count > MAX_ANSWERS:
            raise InputError(
                f"That is {count:,} answers, and the limit is {MAX_ANSWERS:,}. Lower --top."
            )

    def candidates(self, ranker: Ranker, relation: int) -> Ids:
        """Return the entities that may answer a relation, which may be an inverse."""
        return ranker.everyone if self.any_type else ranker.graph.typed(relation)


def best_tails(ranker: Ranker, heads: Ids, relations: Ids, search: Search) -> list[Ids]:
    """Return the tails of each query in order of score. A relation may be an inverse."""
    size = len(ranker.everyone)
    order = np.argsort(relations, kind="stable")
    search.require_few(
        np.full(len(heads), size) if search.any_type else np.diff(ranker.graph.types[1])[relations]
    )
    found = [heads[:0]] * len(heads)

    def work(block: slice) -> None:
        asked = order[block]
        candidates = search.candidates(ranker, relations[asked[0]])
        table = ranker.scores(heads[asked], relations[asked], candidates)
        if not search.keep_known:
            _strike_known(ranker, table, heads[asked], relations[asked[0]], candidates)
        for query, scores in zip(asked, table, strict=True):
            best = search.best(scores)
            found[query] = candidates[best[scores[best] > -np.inf]]

    ranker.run(work, ranker.blocks(relations[order]), "Predicting", search.on_progress)
    return found


def best_relations(calibration: Calibration, heads: Ids, tails: Ids, search: Search) -> list[Ids]:
    """Return the facts that might link each pair, in order of probability."""
    graph = calibration.ranker.graph
    found = []
    count = len(graph.relations)
    search.require_few(np.full(len(heads), count))
    step = max(1, _FACTS_PER_BLOCK // count)
    for start in range(0, len(heads), step):
        pairs = slice(start, start + step)
        keys = pack(heads[pairs, None], np.arange(count), tails[pairs, None], len(graph.entities))
        allowed = (graph.fits_types(keys) | search.any_type) & (
            ~is_among(keys, graph.known) | search.keep_known
        )
        odds = np.zeros(keys.shape)
        odds[allowed] = calibration.judge(keys[allowed], search.on_progress).odds
        found += [
            row[kept][search.best(own[kept])]
            for row, own, kept in zip(keys, odds, allowed, strict=True)
        ]
    return found


def best_facts(calibration: Calibration, relation: int, search: Search) -> Ids:
    """Return a relation's facts in order of probability. Every pair is weighed, a block of heads at a time."""
    ranker = calibration.ranker
    graph = ranker.graph
    size = len(ranker.everyone)
    inverse = relation + len(graph.relations)
    heads = search.candidates(ranker, inverse)
    tails = search.candidates(ranker, relation)
    if len(heads) * len(tails) > MAX_PAIRS:
        raise InputError(
            f"This relation has {len(heads):,} possible heads and {len(tails):,} tails, past the limit of "
            f"{MAX_PAIRS:,} pairs. Ask about the entities that matter to you with --queries."
        )
    search.require_few(np.array([len(heads) * len(tails)]))
    by_head, by_tail = (
        _contexts(ranker, ends, r, search.on_progress)
        for ends, r in ((heads, relation), (tails, inverse))
    )
    sharpness = np.float32(ranker.model.settings.sharpness)
    slopes = calibration.slopes[relation].astype(np.float32)
    kept: list[tuple[Ids, Numbers]] = []
    floor = -np.inf  # a pair below this cannot make the list

    def one_way(ends: Ids, asked: int, context: Context, rows: slice, candidates: Ids) -> Numbers:
        logits = ranker.scores(ends[rows], np.full(len(ends[rows]), asked), candidates) * sharpness
        own = Context(*(part[rows, None] for part in context))
        is_typed = is_among(candidates, graph.typed(asked))
        inputs = features(logits, own, ends[rows, None] == candidates, is_typed)
        odds = np.zeros_like(logits)
        for slope, values in zip(slopes[int(asked == inverse)], inputs, strict=True):
            odds += slope * values
        return odds

    def work(block: slice) -> None:
        nonlocal floor
        odds = one_way(heads, relation, by_head, block, tails)
        for some in ranker.blocks(np.full(len(tails), inverse)):
            odds[:, some] += one_way(tails, inverse, by_tail, some, heads[block]).T
        _strike_known(ranker, odds, heads[block], relation, tails)
        places = np.flatnonzero((odds >= floor) & (odds > -np.inf))
        places = places[search.best(odds.ravel()[places])]
        row, column = np.divmod(places, len(tails))
        kept.append((pack(heads[block][row], relation, tails[column], size), odds[row, column]))
        if 0 < search.top == len(places):
            floor = max(floor, float(odds[row[-1], column[-1]]))

    ranker.run(work, ranker.blocks(np.full(len(heads), relation)), "Searching", search.on_progress)
    keys = np.concatenate([heads[:0], *(keys for keys, _ in kept)])
    order = np.argsort(keys)
    keys = keys[order][
        search.best(np.concatenate([np.empty(0), *(odds for _, odds in kept)])[order])
    ]
    if search.keep_known:  # these have their own context, so they are judged one by one
        known = graph.known[
            slice(*np.searchsorted(graph.known, [relation * size**2, (relation + 1) * size**2]))
        ]
        keys = np.concatenate([keys, known[graph.fits_types(known) | search.any_type]])
    keys.sort()
    return keys[search.best(calibration.judge(keys).odds)]


def _contexts(ranker: Ranker, heads: Ids, relation: int, on_progress: OnProgress | None) -> Context:
    """Return the context that each query gives to an answer that is no training fact."""
    size = len(ranker.everyone)
    keys = (relation * size + heads) * size
    context = survey(ranker, keys, on_progress)[1]
    return context._replace(answers=context.answers + is_among(keys, ranker.graph.directed_train))


def _strike_known(
    ranker: Ranker, table: Numbers, heads: Ids, relation: int, candidates: Ids
) -> None:
    size = len(ranker.everyone)
    row, answer = answers_among(relation * size + heads, ranker.graph.known, size)
    column, is_candidate = locate(answer, candidates)
    table[row[is_candidate], column[is_candidate]] = -np.inf
