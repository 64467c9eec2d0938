"""A fact's competitors: the other answers that its queries could have."""

from typing import NamedTuple

import numpy as np

from subspan.compiled.rows import Floats
from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers, locate
from subspan.kg.graph.graph import Graph
from subspan.kg.predictor import Predictor
from subspan.kg.ranking.ranks import for_each_block
from subspan.runtime.progress import OnProgress

_LIKELY = 0.3  # an affinity
_NOTHING = -30  # the logit of a query that has no open answer


class Competitors(NamedTuple):
    """The unknown answers to each fact's query. Logits are [member, fact], less their median."""

    own: Numbers
    """The fact's own logit."""
    total: Numbers
    """The log of the sum of the others' exponentials."""
    best: Ids
    """The model's best competitor. If there is none, it is the fact's own tail."""
    best_logit: Numbers


def competitors_of(
    predictor: Predictor, facts: Facts, reopened: Ids, on_progress: OnProgress | None
) -> Competitors:
    """Score the competitors of facts or inverses.

    `reopened` has for each fact a known answer that competes too, or else the fact's own tail.
    """
    graph = predictor.graph
    order = facts.order()
    first_fact = facts[order].query_starts()
    heads, relations, _ = facts[order[first_fact[:-1]]].ids()
    own, total, best_logit = np.empty((3, predictor.member_count, len(facts)))
    best = np.empty(len(facts), np.int64)

    def work(block: slice) -> None:
        rows = order[first_fact[block.start] : first_fact[block.stop]]
        given, _, tails = facts[rows].ids()
        relation = int(relations[block.start])
        # An entity whose only such fact was replaced is no longer seen in that place.
        plausible, affinity = graph.affinity(relation)
        allowed = np.union1d(graph.allowed_tails(relation), plausible[affinity >= _LIKELY])
        candidates = np.union1d(allowed, np.append(tails, reopened[rows]))
        is_open = _open_cells(graph, heads[block], relation, candidates)
        is_open &= locate(candidates, allowed)[1]
        cells = _Cells(
            heads[block].searchsorted(given), *candidates.searchsorted([tails, reopened[rows]])
        )
        for number, table in enumerate(predictor.member_logits(heads[block], relation, candidates)):
            if not number:
                column = _best_column(table, is_open, cells)
            own[number, rows] = table[cells.query, cells.own]
            total[number, rows] = _log_total(table, is_open, cells)
            best_logit[number, rows] = np.where(
                column == cells.own, -np.inf, table[cells.query, column]
            )
        best[rows] = candidates[column]

    for_each_block(predictor, work, predictor.blocks(relations), "Scoring", on_progress)
    usual = np.median(own, 1, keepdims=True)
    own, total, best_logit = (
        np.maximum(each - usual, _NOTHING) for each in (own, total, best_logit)
    )
    return Competitors(own, total, best, best_logit)


class _Cells(NamedTuple):
    """For each fact, its row of a table, and two columns."""

    query: Ids
    own: Ids
    reopened: Ids

    def reopened_logits(self, table: Floats) -> Numbers:
        return np.where(self.reopened != self.own, table[self.query, self.reopened], -np.inf)


def _open_cells(graph: Graph, heads: Ids, relation: int, candidates: Ids) -> Flags:
    is_open = np.ones((len(heads), len(candidates)), np.bool_)
    for settled in (graph.known, graph.denied):
        is_open[settled.cells(heads, relation, candidates)] = False
    if not graph.has_loops[relation]:
        is_open &= heads[:, None] != candidates
    return is_open


def _log_total(table: Floats, is_open: Flags, cells: _Cells) -> Numbers:
    logits = np.where(is_open, table.astype(np.float64), -np.inf)
    top = logits.max(1, initial=-1e9)
    masses = np.exp(logits - top[:, None])
    others = masses.sum(1)[cells.query] - masses[cells.query, cells.own]
    total: Numbers = np.logaddexp(
        top[cells.query] + np.log(others.clip(1e-12)), cells.reopened_logits(table)
    )
    return total


def _best_column(table: Floats, is_open: Flags, cells: _Cells) -> Ids:
    logits = np.where(is_open, table, -np.inf)
    leaders = np.argpartition(-logits, min(1, logits.shape[1] - 1))[cells.query, :2]
    column = np.where(leaders[:, 0] == cells.own, leaders[:, -1], leaders[:, 0])
    is_better = logits[cells.query, column] > cells.reopened_logits(table)
    return np.where(is_better, column, cells.reopened)
