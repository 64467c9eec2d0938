"""The audit's findings as a table: the doubtful facts and numbers, and their replacements."""

import numpy as np
import polars as pl

from subspan.kg.audit.counted import NAMED, Verdicts
from subspan.kg.audit.reasons import Reasons
from subspan.kg.audit.support import Support
from subspan.kg.calibration.logistic import sigmoid
from subspan.kg.graph.facts import Ids
from subspan.kg.graph.graph import Graph
from subspan.kg.io.numbers import are_numbers
from subspan.kg.io.roles import PARTS
from subspan.runtime.progress import OnProgress, Progress

_OFFERED = 0.3  # the least probability of a replacement
_EXPLAINED = 10_000


def of_facts(
    graph: Graph, verdicts: Verdicts, rows: Ids, on_progress: OnProgress | None
) -> pl.DataFrame:
    """Return the findings for some rows of the graph's facts, the least probable first."""
    facts = graph.facts[rows]
    heads, relations, tails = facts.ids()
    meant, is_head = verdicts.meant[rows], verdicts.side[rows] == 1
    shares = verdicts.meant_share[rows] * (meant >= 0)
    ends = np.where(is_head, meant, heads).clip(0), np.where(is_head, tails, meant).clip(0)
    replacements = graph.labelled(graph.facts_of(ends[0], relations, ends[1]))
    reasons = Reasons(graph, verdicts)
    support = Support(graph, verdicts)
    is_offered = (shares >= NAMED) & (sigmoid(-verdicts.logits[rows]) * shares >= _OFFERED)
    explained = np.flatnonzero(is_offered | (np.arange(len(rows)) < _EXPLAINED))
    lines = ["not among the most doubtful"] * len(rows)
    for done, place in enumerate(explained.tolist(), 1):
        row = int(rows[place])
        evidence = support.of(row) if is_offered[place] else None
        lines[place] = reasons.against(row, evidence)
        if graph.schema and not (evidence or verdicts.is_typo[row]):
            shares[place] = min(shares[place], NAMED)  # too little to change a table's cell
        if on_progress:
            on_progress(Progress("Explaining", done, len(explained)))
    is_checked = graph.degrees(graph.facts)[heads] > 1
    columns = {"logit": verdicts.logits[rows], "checked": is_checked, "meant_share": shares}
    judged = pl.DataFrame(columns).with_columns(reason=pl.Series(lines, dtype=pl.String))
    return _table(graph.labelled(facts), replacements, judged)


def of_numbers(graph: Graph, numbers: pl.DataFrame) -> pl.DataFrame:
    """Return the findings for rows that `judge_numbers` gave."""

    def stated(tails: pl.Series) -> pl.DataFrame:
        table = graph.labelled(graph.facts_of(numbers["entity"].to_numpy(), 0, 0))
        texts = {"relation": numbers["relation"], "tail": tails}
        texts |= {f"{part}_label": column for part, column in texts.items()}
        return table.with_columns(**{name: texts[name] for name in table.columns if name in texts})

    judged = numbers.with_columns(checked=True)
    return _table(stated(numbers["tail"]), stated(numbers["meant"]), judged)


def merged(facts: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Return all findings, the least probable first.

    A wide table's number is also a fact. Of its two findings, that with the likelier repair stays.
    """
    table = facts.vstack(numbers).with_row_index("place")
    table = table.sort(
        "replacement_probability", -pl.col("score"), descending=True, nulls_last=True
    )
    return table.unique(PARTS, keep="first").sort("score", "place").drop("place")


def decidable(graph: Graph, table: pl.DataFrame) -> pl.DataFrame:
    """Drop the replacements that a reviewer cannot accept: a wide table's numbers that are new."""
    is_known = graph.entities.look_up(table["replacement_tail"].fill_null("")) >= 0
    is_kept = pl.Series(is_known | are_numbers(graph, table))
    return table.with_columns(pl.when(is_kept).then(pl.col("^replacement_.*$")))


def _table(stated: pl.DataFrame, replacements: pl.DataFrame, judged: pl.DataFrame) -> pl.DataFrame:
    probabilities = sigmoid(judged["logit"].to_numpy())
    table = stated.with_columns(
        score=judged["logit"].cast(pl.Float32),
        probability=probabilities,
        known=pl.repeat(True, stated.height, eager=True),
        checked=judged["checked"],
        **{f"replacement_{column.name}": column for column in replacements.drop("^relation.*$")},
        replacement_probability=(1 - probabilities) * judged["meant_share"].to_numpy(),
        reason=judged["reason"],
    )
    is_named = (judged["meant_share"] >= NAMED) & (table["replacement_probability"] >= _OFFERED)
    return table.with_columns(pl.when(is_named).then(pl.col("^replacement_.*$")))
