"""Values for the empty cells of a table, from the rows that are like each one."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from subspan.kg.counts import phrases
from subspan.kg.counts.context import Context
from subspan.kg.counts.model import NEW, Cases, predict
from subspan.kg.graph.facts import Facts, Flags, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.graph.schema import tables_of
from subspan.runtime.progress import OnProgress

_MOST = 20_000
_LEAST = 0.01  # probability. No other value for an empty cell gets more than this
_LISTED = 0.1
_SCHEMA = {"head": int, "relation": int, "tail": int, "logit": float, "reason": str}


class Fills(NamedTuple):
    """The likely values of a graph's empty cells, the likeliest first."""

    table: pl.DataFrame
    cell_relations: Ids

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Take what `find_fills` returned."""
        return cls(pl.DataFrame(state["rows"], _SCHEMA), np.array(state["relations"], np.int64))

    def are_empty(self, graph: Graph, facts: Facts) -> Flags:
        """Say of each fact whether it would fill an empty cell."""
        heads, relations, _ = facts.ids()
        is_cell = np.isin(relations, self.cell_relations)
        is_cell[is_cell] = graph.known.count_answers(heads[is_cell], relations[is_cell]) == 0
        return is_cell

    def of(self, facts: Facts) -> pl.DataFrame:
        """Return the `logit` and the `reason` of each fact. They are null for an unlikely one."""
        asked = pl.DataFrame(dict(zip(_SCHEMA, facts.ids(), strict=False)))
        return asked.join(self.table, on=asked.columns, how="left", maintain_order="left")

    def applied_to(self, graph: Graph, facts: Facts, logits: Numbers) -> Numbers:
        """Replace the logits of the facts that would fill an empty cell."""
        is_empty = self.are_empty(graph, facts)
        if not is_empty.any():
            return logits
        logits = logits.copy()
        own = self.of(facts[is_empty])["logit"].to_numpy()
        others = logits[is_empty].clip(max=np.log(_LEAST))
        logits[is_empty] = np.where(np.isnan(own), others, own)
        return logits

    def best(self, graph: Graph) -> Facts:
        """Return the best value of each cell that is still empty, if it is worth a look."""
        table = self.table.filter(pl.col("logit") >= np.log(_LISTED / (1 - _LISTED)))
        facts = graph.facts_of(*table[:, :3].to_numpy().T)
        facts = facts[self.are_empty(graph, facts) & ~graph.denied.holds(facts)]
        return facts[np.sort(np.unique(facts.query, return_index=True)[1])]


def find_fills(graph: Graph, on_progress: OnProgress | None) -> dict[str, Any]:
    """Predict the empty cells of a graph's tables, and return the result as plain values."""
    tables = tables_of(graph)
    known = graph.known
    rows_of = {int(r): np.sort(table.rows) for table in tables for r in table.relations}
    asked = {r: rows for r, rows in rows_of.items() if not known.count_answers(rows, r).all()}
    asked = {r: np.union1d(rows, known.of_relations(r).ids()[0]) for r, rows in asked.items()}
    context = Context(known, [table.rows for table in tables])
    parts = [
        _fills_among(cases, context, relation, rows_of[relation])
        for relation, cases in predict(context, asked, on_progress=on_progress).items()
    ]
    rows = []
    if parts:
        found = pl.concat(parts).sort("probability", descending=True, maintain_order=True)[:_MOST]
        for head, relation, tail, probability, token, body in found.iter_rows():
            reason = _reason(graph, head, relation, tail, token, body)
            rows.append((head, relation, tail, np.log(probability / (1 - probability)), reason))
    columns = pl.DataFrame(rows, _SCHEMA, orient="row").to_dict(as_series=False)
    return {"rows": columns, "relations": list(rows_of)}


def _fills_among(cases: Cases, context: Context, relation: int, rows: Ids) -> pl.DataFrame:
    # A cell has one value, so the chances of its candidates add up to 1.
    totals = np.bincount(cases.head, cases.chance * cases.weight)[cases.head]
    is_filled = np.zeros(context.count, np.bool_)
    is_filled[cases.head[cases.is_fact]] = True
    probabilities = (
        cases.chance / totals * _needs_value(context, relation, rows, is_filled)[cases.head]
    )
    table = pl.DataFrame({"head": cases.head}).with_columns(
        relation=pl.lit(relation, pl.Int64),
        tail=cases.tail,
        probability=probabilities.clip(max=0.999),
        token=cases.support,
        body=cases.body,
    )
    is_wanted = ~is_filled[cases.head] & (cases.tail != NEW) & (probabilities >= _LEAST)
    return table.filter(is_wanted).unique(["head", "tail"], keep="first", maintain_order=True)


def _needs_value(context: Context, relation: int, rows: Ids, is_filled: Flags) -> Numbers:
    """Return the chance that each row's cell should have a value. A German address has no state.

    It is the least share of filled cells among the other rows that have a value in common with it.
    """
    row, fields, values = context.of(rows)
    is_used = (fields != relation) & (fields < context.relations // 2)
    row = rows[row[is_used]]
    _, token = np.unique((fields * context.count + values)[is_used], return_inverse=True)
    usual = is_filled[rows].sum() / max(len(rows) - 1, 1)
    shares = (np.bincount(token, is_filled[row]) + usual) / np.bincount(token)
    chances = np.zeros(context.count)
    chances[rows] = min(usual, 1)
    np.minimum.at(chances, row, shares[token])
    return chances


def _reason(graph: Graph, head: int, relation: int, tail: int, token: int, body: int) -> str:
    points = [phrases.by_token(graph, head, relation, tail, token)] if token >= 0 else []
    if body >= 0 and (
        not points or body // (2 * len(graph.relations) + 2) >= 2 * len(graph.relations)
    ):
        points.append(phrases.by_path(graph, head, tail, body))
    return "The cell is empty; " + "; ".join(points or ["this is a common value of its column"])
