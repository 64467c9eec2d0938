"""The paths of one or two steps that lead from a head to its answer."""

import numpy as np

from subspan.kg.counts.context import Context
from subspan.kg.graph.facts import Flags, Ids, Numbers, distinct

_SAMPLE = 1000  # facts, in which the common bodies are found
_BODIES = 8
_ANSWERS = 3  # that one path of two steps proposes
_DOUBT = 3  # false facts, that each rule is assumed to lead to


def bodies_of(context: Context, heads: Ids, relation: int, tails: Ids) -> tuple[Ids, Ids]:
    """Return a row for each case and each body of a path that leads to its tail.

    A body is first · `field_count` + second. A single step has `field_count` as its first.
    """
    known = np.flatnonzero(tails >= 0)
    heads, tails = heads[known], tails[known]
    case, first, middle = context.of(heads)
    second = context.first_link(middle, tails[case])
    is_path = (second >= 0) & (middle != heads[case]) & (middle != tails[case])
    direct, only = context.links(heads, tails)
    is_other = only != relation
    count = context.field_count
    bodies = np.append((first * count + second)[is_path], count * count + only[is_other])
    return known[np.append(case[is_path], direct[is_other])], bodies


def proposals(context: Context, heads: Ids, relation: int) -> tuple[Ids, Ids, Numbers]:
    """Return rows of a head's position, an answer that a common path leads to, and a weight."""
    sample, _, tails = context.facts.of_relations(relation).sample(_SAMPLE).ids()
    count = context.field_count
    case, bodies = bodies_of(context, sample, relation, tails)
    bodies, uses = np.unique(distinct(bodies * _SAMPLE + case) // _SAMPLE, return_counts=True)
    head, fields, middles = context.of(heads)
    found = [(head[:0], head[:0], np.empty(0))]
    for place in np.argsort(-uses, kind="stable")[:_BODIES]:
        first, second = divmod(int(bodies[place]), count)
        share = uses[place] / len(sample)
        if first == count:
            row, tails = context.facts.answers(heads, second)
            found.append((row, tails, np.full(len(row), share)))
        else:
            rows = np.flatnonzero(fields == first)
            row, tails = context.facts.some_answers(middles[rows], second, _ANSWERS)
            reached = context.facts.count_answers(middles[rows], second)[row]
            found.append((head[rows[row]], tails, share / reached / 2))
    rows, tails, weights = map(np.concatenate, zip(*found, strict=True))
    return rows, tails, weights


def evidence(
    case: Ids, bodies: Ids, is_fact: Flags, weights: Numbers, priors: Numbers
) -> tuple[Numbers, Ids]:
    """Return each case's features, and its best body or −1.

    `weights` says how many false facts each case stands for.
    """
    count = len(priors)
    keys, repeats = np.unique(bodies * count + case, return_counts=True)
    bodies, case = np.divmod(keys, max(count, 1))
    body = np.unique(bodies, return_inverse=True)[1]
    true = np.bincount(body, is_fact[case])[body] - is_fact[case]
    false = np.bincount(body, weights[case])[body] - weights[case]
    confidence = true / (true + false + _DOUBT)
    lifts = np.log((confidence / priors[case]).clip(1))
    best = np.zeros(count)
    np.maximum.at(best, case, lifts)
    best_body = np.full(count, -1)
    is_best = (lifts == best[case]) & (lifts > 0)
    best_body[case[is_best]] = bodies[is_best]
    either = np.bincount(case, -np.log1p(-confidence) * np.sqrt(repeats), count)
    return np.column_stack([best, np.log1p(either / priors), either.clip(max=6)]), best_body
