"""The default audit: judge each fact by counts of all the others."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.audit import typos
from subspan.kg.audit.corruptions import SHARE, Corrupted, Error, corrupted
from subspan.kg.audit.features import Sides, describe
from subspan.kg.audit.layout import Layout
from subspan.kg.calibration.audit import fit_rates
from subspan.kg.calibration.classifier import Classifier
from subspan.kg.calibration.logistic import fit_logistic, sigmoid
from subspan.kg.graph.facts import FactIndex, Facts, Flags, Ids, Numbers
from subspan.kg.graph.graph import Graph
from subspan.runtime.progress import OnProgress, labelled

NAMED = 0.5
"""A replacement counts as named by the evidence if it is this likely, given an error."""
_PLANTED = 3000  # errors to learn from
_MOST_COPIES = 10
_FEWEST_EXAMPLES = 10
_KEPT = 25_000  # of the other facts in all copies
# The shares of a table's cells that are taken to be errors before any is seen: of each kind, and
# then typing errors. A graph's facts are less reliable. So many of a table's links between rows are
# unusual but true that they count as more reliable, unless they follow a pattern.
_PRIOR_RATES = np.array([0.001, 0.001, 0.0005, 0.0001, 0.001, 0.001])
_IN_GRAPHS = 3
_IN_LINKS = 0.1
_CONTESTED = 0.3  # the chance of a competitor
_DETERMINED = 0.9  # the share of a relation's facts that have no such competitor
_REGULAR = 0.9  # the share of an entity's links that are expected, on average
_CLEAR = 3  # the log of a likelihood ratio
_CLEAR_TYPO = 5
_DISTRUSTED = 0.05  # the weight of a likely error, as an example of a true fact


class Verdicts(NamedTuple):
    """What the audit makes of each fact."""

    logits: Numbers
    """Of being true."""
    side: Ids
    """0 if its tail is the likelier end to be wrong, and 1 if its head is."""
    meant: Ids
    """The entity that is likeliest to belong there, or −1."""
    meant_share: Numbers
    """The chance of that, if the fact is wrong."""
    is_typo: Flags
    sides: Sides


class _Examples(NamedTuple):
    """Facts of corrupted copies."""

    features: Numbers
    is_column: Flags
    error: Ids
    source: Ids
    weight: Numbers
    repair_features: Numbers
    is_repaired: Flags
    """Whether the best competitor is the fact that was replaced."""


def judge(
    graph: Graph, negatives: Facts | None, base_rate: float | None, on_progress: OnProgress | None
) -> Verdicts:
    """Judge all facts of a graph."""
    facts = graph.facts
    layout = Layout.of(graph)
    misspelt = typos.possible_typos(graph, layout.is_text)
    more = typos.as_competitors(facts, misspelt)
    features, sides, cases = describe(facts, layout, more, on_progress)
    misspelt = typos.with_ratios(facts, misspelt, cases)
    del cases
    typo_ratios = np.zeros(len(facts))
    np.add.at(typo_ratios, misspelt["row"].to_numpy(), misspelt["ratio"].to_numpy())
    examples = _examples(facts, layout, negatives, on_progress)

    odds = _odds(facts, layout, examples, features, sides, typo_ratios, base_rate)
    chances = odds / (odds.sum(0) + 1e-300)  # of each kind, if the fact is wrong

    side, repair_features = _repairs(sides)
    is_replacing = (examples.error >= 0) & (examples.error != Error.ADDED)
    weights = np.zeros(repair_features.shape[1] + 1)
    if is_replacing.any():
        inputs, truth = examples.repair_features[is_replacing], examples.is_repaired[is_replacing]
        (weights,) = fit_logistic(inputs, truth, np.zeros(len(truth), np.int64), 1)
    meant = sides.competitor[side, np.arange(len(facts))]
    by_counts = sigmoid(weights[0] + repair_features @ weights[1:]) * chances[: Error.ADDED].sum(0)
    respelled, by_spelling = _best_spellings(misspelt, typo_ratios)
    by_spelling *= chances[-1]
    is_typo = by_spelling > by_counts
    are_same = (side == 0) & (meant == respelled)
    return Verdicts(
        -np.log(odds.sum(0) + 1e-12),
        np.where(is_typo, 0, side),
        np.where(is_typo, respelled, meant),
        np.where(are_same, by_counts + by_spelling, np.maximum(by_counts, by_spelling)),
        is_typo | are_same,
        sides,
    )


def _odds(
    facts: FactIndex,
    layout: Layout,
    examples: _Examples,
    features: Numbers,
    sides: Sides,
    typo_ratios: Numbers,
    base_rate: float | None,
) -> Numbers:
    """Return the odds [kind, fact] of each kind of `Error`, and last of a typing error."""
    relation = facts.relation
    is_column = layout.is_column[relation]
    surprise = sides.surprise.max(0)
    is_regular = _are_regular(facts, layout, surprise < 0)[relation]
    priors = _PRIOR_RATES[:, None] * np.where(
        is_column | is_regular, 1, _IN_LINKS if layout.tables else _IN_GRAPHS
    )
    # Exceptions are taken for errors, and counted, only where they are few.
    is_contested = sides.best[0] > np.log(_CONTESTED)
    shares = np.bincount(relation, ~is_contested) / np.bincount(relation).clip(1)
    is_exception = is_contested & (shares >= _DETERMINED)[relation]
    breaks_pattern = is_regular & (surprise > _CLEAR)
    is_exception |= breaks_pattern
    trust = np.ones(len(facts))
    # The copies have the graph's own errors too. The second fit does not take those as true.
    for _ in range(2):
        ratios = _ratios(examples, trust, features, is_column)
        ratios = np.vstack([ratios, np.log(typo_ratios + 1e-30)])
        is_clear = (is_exception & (ratios[:-1].max(0) > _CLEAR)) | (ratios[-1] > _CLEAR_TYPO)
        rates = fit_rates(ratios, relation, priors, is_clear)
        likelihoods = np.exp(ratios.clip(max=30))
        # The classifier blames a row's cells first, but such a link is as likely to be the error.
        odds = (likelihoods * rates).sum(0)
        likelihoods[:, breaks_pattern] /= odds[breaks_pattern].clip(max=1)
        is_clear |= breaks_pattern
        trust = np.where(is_clear & ((likelihoods * rates).sum(0) > 0.1), _DISTRUSTED, 1)
    if base_rate:
        rates = rates * (1 - base_rate) / base_rate / rates.sum(0).mean()
    return np.asarray(likelihoods * rates)


def _are_regular(facts: FactIndex, layout: Layout, is_expected: Flags) -> Flags:
    """Say of each relation whether it links a table's rows by a pattern that holds for most rows.

    Each entity counts once, so that a few with very many links do not decide.
    """
    heads, relations, tails = facts.ids()
    is_regular = ~layout.is_column & bool(layout.tables)
    for relation in np.flatnonzero(is_regular).tolist():
        rows = relations == relation
        for ends in (heads, tails):
            _, entity, sizes = np.unique(ends[rows], return_inverse=True, return_counts=True)
            shares = np.bincount(entity, is_expected[rows]) / sizes
            is_regular[relation] &= shares.sum() >= _REGULAR * len(shares)
    return is_regular


def _examples(
    facts: FactIndex, layout: Layout, negatives: Facts | None, on_progress: OnProgress | None
) -> _Examples:
    count = min(math.ceil(_PLANTED / (SHARE * len(facts))), _MOST_COPIES)
    kept = min(_KEPT / (count * len(facts)), 1)
    parts = []
    for seed in range(count):
        copy = corrupted(facts, layout, negatives, seed)
        progress = labelled(on_progress, f"Copy {seed + 1} of {count}")
        features, sides, _ = describe(copy.facts, layout, on_progress=progress)
        side, repair_features = _repairs(sides)
        draws = np.random.default_rng(seed).random(len(side))
        is_planted = copy.error >= 0
        rows = np.where(is_planted, draws * SHARE * len(facts) < 2 * _PLANTED, draws < kept)
        is_column = layout.is_column[copy.facts.relation]
        is_repaired = _are_repaired(facts, copy, sides, side)
        columns = features, is_column, copy.error, copy.source, copy.weight, repair_features
        parts.append([column[rows] for column in (*columns, is_repaired)])
    return _Examples._make(map(np.concatenate, zip(*parts, strict=True)))


def _are_repaired(facts: FactIndex, copy: Corrupted, sides: Sides, side: Ids) -> Flags:
    heads, _, tails = facts[copy.source.clip(max=len(facts) - 1)].ids()
    meant = sides.competitor[side, np.arange(len(side))]
    is_repaired: Flags = (side == copy.side) & (meant == np.where(side, heads, tails))
    return is_repaired


def _ratios(examples: _Examples, trust: Numbers, features: Numbers, is_column: Flags) -> Numbers:
    """Return the log [kind, fact] of how much likelier a fact is among errors than true ones."""
    is_true = examples.error < 0
    counts = np.where(is_true, trust[examples.source * is_true] * examples.weight, 1)
    labels = examples.error + 1
    logits = Classifier.fit(examples.features, labels, counts, len(Error) + 1).logits(features)
    totals = np.zeros((2, len(Error) + 1))
    np.add.at(totals, (examples.is_column.astype(np.int64), labels), counts)
    totals = totals[is_column.astype(np.int64)]
    logits -= np.log(totals + 1)
    return np.where(totals >= _FEWEST_EXAMPLES, logits - logits[:, :1], -30)[:, 1:].T


def _repairs(sides: Sides) -> tuple[Ids, Numbers]:
    """Return the side of each fact's likeliest replacement, and features of that choice."""
    is_asked = sides.competitor >= 0
    best = np.where(is_asked, sides.surprise + sides.best, -50)
    side = best.argmax(0)
    chosen = side, np.arange(len(side))
    either = np.logaddexp(*np.where(is_asked, sides.surprise + sides.others, -40))
    share = np.exp(best[chosen] - either).clip(1e-4, 0.999)
    columns = (
        np.log(share / (1 - share)),
        sides.best[chosen].clip(-8),
        sides.excess.sum(0).clip(0, 4),
        is_asked.all(0),
        best[chosen].clip(-3, 8),
    )
    return side, np.column_stack(columns)


def _best_spellings(misspelt: pl.DataFrame, totals: Numbers) -> tuple[Ids, Numbers]:
    """Return each fact's likeliest right spelling or −1, and its chance if the fact has a typo."""
    best = misspelt.unique("row", keep="last", maintain_order=True)
    rows = best["row"].to_numpy()
    meant, shares = np.full(len(totals), -1), np.zeros(len(totals))
    meant[rows] = best["meant"].to_numpy()
    # After two slips, the right value may well be one that the graph lacks.
    shares[rows] = best["ratio"].to_numpy() / totals[rows].clip(1e-300) / best["slips"].to_numpy()
    return meant, shares
