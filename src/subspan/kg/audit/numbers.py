"""Judge each number by what its entity's other numbers, and similar entities, lead one to expect.

Numbers are compared by their logarithms, because a wrong unit or decimal point multiplies them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.counts.phrases import having
from subspan.kg.graph.facts import Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.kg.io.literals import are_dates
from subspan.kg.io.numbers import as_text
from subspan.kg.io.wide import numbers_of

_FEWEST = 20  # values, to say what is usual
_RATE = 0.003  # the share of numbers that are taken to be wrong
_POWERS = np.array([-6, -3, -2, -1, 1, 2, 3, 6])  # of ten, by which a number may be off
_SOURCES = 12  # relations and other attributes that are tried, of each
_BEST = 3  # of those, that are used
_WIDE = 30  # how much more other errors vary than the numbers do
_COMMON = 0.01  # a share of the numbers. So many near each other are no errors
SCHEMA = {
    "entity": pl.Int64,
    "relation": pl.String,
    "tail": pl.String,
    "logit": pl.Float64,
    "meant": pl.String,
    "meant_share": pl.Float64,
    "reason": pl.String,
}


class _Expectation(NamedTuple):
    """One guess at each number, and the Student's t distribution of its misses."""

    centres: Numbers
    scale: float
    freedom: float
    attribute: str | None = None
    relation: int | None = None

    def density(self, logs: Numbers) -> Numbers:
        return _student((logs - self.centres) / self.scale, self.freedom) / self.scale


def judge_numbers(graph: Graph, least: float) -> pl.DataFrame:
    """Return the numbers whose `logit` of being right is at most `least`, with the `SCHEMA`."""
    numbers = graph.entities.matched(graph.attributes.numbers)
    numbers = pl.concat([numbers, numbers_of(graph)], how="diagonal_relaxed")
    # Rows of a wide table that share a name have several values, and none of them is the cell's.
    numbers = numbers.filter(pl.col("name").is_null() | pl.struct("place", "attribute").is_unique())
    numbers = numbers.filter(pl.len().over("attribute") >= _FEWEST)
    numbers = numbers.with_columns(log=_signed_log(pl.col("value"), _unit(pl.col("value"))))
    rows = [
        row
        for _, column in numbers.sort("attribute", "place").group_by(
            "attribute", maintain_order=True
        )
        for row in _findings(graph, column, numbers, least)
    ]
    return pl.DataFrame(rows, SCHEMA, orient="row")


def _unit(values: pl.Expr) -> pl.Expr:
    """Below this size, the scale is linear. So zero is not infinitely far from the rest."""
    return (values.abs().filter(values != 0).quantile(0.02).over("attribute") / 3).fill_null(1)


def _signed_log(values: pl.Expr, unit: pl.Expr) -> pl.Expr:
    return (values / unit).arcsinh()


def _findings(
    graph: Graph, column: pl.DataFrame, numbers: pl.DataFrame, least: float
) -> Iterator[tuple[object, ...]]:
    entities, values, logs = (column[name].to_numpy() for name in ("place", "value", "log"))
    if not np.ptp(logs):
        return
    unit = column.select(_unit(pl.col("value")))[0, 0]
    usual = _fitted(logs, np.full(len(logs), np.median(logs)), None)
    guesses = [usual, *_guesses(graph, column, numbers, usual)]
    guesses.sort(key=lambda guess: -np.log(guess.density(logs)).mean())
    guesses = guesses[:_BEST]

    def density(at: Numbers) -> Numbers:
        """A number is doubtful only if no good guess fits it."""
        by_guesses = sum(guess.density(at) for guess in guesses) / len(guesses)
        return 0.9 * by_guesses + 0.1 * usual.density(at) + _crowding(at, logs, usual.scale)

    is_date = column["name"].has_nulls() and are_dates(column["value"])
    originals = values / 10.0 ** _POWERS[:, None]
    shifted = np.array([density(np.arcsinh(each / unit)) for each in originals]) / len(_POWERS)
    shifted *= (values != 0) & (not is_date)
    wide = usual._replace(scale=_WIDE * usual.scale, freedom=1).density(logs)
    logits = np.log(density(logs) / (_RATE * (shifted.sum(0) + wide) / 2))
    are_whole = bool((values == values.round()).all())
    for row in np.flatnonzero(logits <= least).tolist():
        best = shifted[:, row].argmax()
        meant = float(f"{originals[best, row]:.15g}")
        share = shifted[best, row] / (shifted[:, row].sum() + wide[row])
        share *= meant.is_integer() or not are_whole
        expected = np.sinh(guesses[0].centres[row]) * unit
        reason = _reason(graph, int(entities[row]), guesses[0], expected, values, row, is_date)
        attribute, name, prefix = column.select("attribute", "name", "prefix").row(row)
        value = name or as_text(float(values[row]), is_date)
        replacement = (prefix or "") + as_text(meant, False)
        yield entities[row], attribute, value, logits[row], replacement, share, reason


def _guesses(
    graph: Graph, column: pl.DataFrame, numbers: pl.DataFrame, usual: _Expectation
) -> Iterator[_Expectation]:
    entities, logs = column["place"].to_numpy(), column["log"].to_numpy()
    others = numbers.join(column.select("place", own="log"), on="place")
    others = others.filter(pl.col("attribute") != column["attribute"][0])
    counts = others["attribute"].value_counts().sort("count", "attribute", descending=True)
    for attribute in counts.filter(pl.col("count") >= _FEWEST)["attribute"][:_SOURCES]:
        both = others.filter(attribute=attribute)
        centres = usual.centres.copy()
        line = _robust_line(both["log"].to_numpy(), both["own"].to_numpy())
        centres[entities.searchsorted(both["place"].to_numpy())] = line
        yield _fitted(logs, centres, usual)._replace(attribute=attribute)
    heads, relations, _ = graph.facts.ids()
    # A wide table's numbers are facts too, but only their values say something.
    columns = numbers.drop_nulls("name")["attribute"].unique()
    is_used = np.isin(heads, entities) & ~np.isin(relations, graph.relations.ids(columns))
    uses = np.bincount(relations[is_used])
    for relation in np.argsort(-uses, kind="stable")[
        : min(_SOURCES, np.count_nonzero(uses))
    ].tolist():
        rows, groups = graph.known.some_answers(entities, relation, 1)
        centres = usual.centres.copy()
        medians = _medians_of_others(logs[rows], groups)
        centres[rows] = np.where(np.isnan(medians), centres[rows], medians)
        yield _fitted(logs, centres, usual)._replace(relation=relation)


def _fitted(logs: Numbers, centres: Numbers, usual: _Expectation | None) -> _Expectation:
    misses = np.abs(logs - centres)
    # Most misses can be 0, as when most numbers are equal.
    least = 0.01 * usual.scale if usual else np.median(misses[misses > 0]) / 10
    scale = max(1.3 * float(np.median(misses)), float(least))
    choices = (_Expectation(centres, scale, freedom) for freedom in (1, 2, 4))
    # The worst hundredth is left out, or the errors themselves would choose long tails.
    return max(
        choices, key=lambda each: np.sort(np.log(each.density(logs)))[len(logs) // 100 :].sum()
    )


def _student(misses: Numbers, freedom: float) -> Numbers:
    height = math.gamma((freedom + 1) / 2) / math.gamma(freedom / 2) / math.sqrt(freedom * math.pi)
    densities: Numbers = height * (1 + misses**2 / freedom) ** (-(freedom + 1) / 2)
    return densities


def _crowding(at: Numbers, logs: Numbers, width: float) -> Numbers:
    """Return the density of a second cluster of numbers, such as zeros or another unit."""
    ordered = np.sort(logs)
    near = ordered.searchsorted(at + width, "right") - ordered.searchsorted(at - width) - 2
    densities: Numbers = 0.1 * (near / len(logs) - _COMMON).clip(0) / width
    return densities


def _robust_line(inputs: Numbers, targets: Numbers) -> Numbers:
    """Return the fitted values of a line with the least absolute misses."""
    design = np.column_stack([np.ones(len(inputs)), inputs])
    weights = np.ones(len(inputs))
    for _ in range(10):
        line = np.linalg.lstsq(design * weights[:, None], targets * weights)[0]
        misses = np.abs(targets - design @ line)
        weights = (misses + 0.1 * np.median(misses) + 1e-9) ** -0.5
    fitted: Numbers = design @ line
    return fitted


def _medians_of_others(logs: Numbers, groups: Ids) -> Numbers:
    """Return the median of the others in each number's group, or NaN if there are under two."""
    order = np.lexsort((logs, groups))
    ordered = groups[order]
    starts = ordered.searchsorted(ordered)
    others = ordered.searchsorted(ordered, "right") - starts - 1
    middles = starts + np.array([(others - 1) // 2, others // 2])
    middles += middles >= np.arange(len(order))
    medians = np.empty(len(logs))
    medians[order] = np.where(others > 1, logs[order].take(middles, mode="clip").mean(0), np.nan)
    return medians


def _reason(
    graph: Graph,
    entity: int,
    guess: _Expectation,
    expected: float,
    values: Numbers,
    row: int,
    is_date: bool,
) -> str:
    def shown(value: float) -> str:
        is_long = abs(value) >= 1000
        return (
            as_text(value, True)[:10] if is_date else f"{value:.0f}" if is_long else f"{value:.4g}"
        )

    low, high = np.quantile(np.delete(values, row), [0.01, 0.99], method="nearest").tolist()
    usual = f"98% of the others are between {shown(low)} and {shown(high)}"
    if guess.attribute:
        return f"its {guess.attribute} suggests about {shown(expected)}; {usual}"
    if guess.relation is not None:
        for value in graph.known.some_answers(np.array([entity]), guess.relation, 1)[1].tolist():
            peers = having(graph, guess.relation, value)
            return f"others with {peers} have about {shown(expected)}; {usual}"
    return usual
