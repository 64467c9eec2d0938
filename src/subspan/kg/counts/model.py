"""The chance of each fact and of its competitors, if that fact were left out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.calibration.logistic import fit_logistic, sigmoid
from subspan.kg.counts import paths
from subspan.kg.counts.context import Context
from subspan.kg.counts.dependencies import Dependencies
from subspan.kg.graph.facts import Flags, Ids, Numbers, distinct
from subspan.runtime.progress import OnProgress, Progress

NEW = -1
"""The tail of a case that stands for any value which the relation does not have yet."""
_PROPOSED = 6
_SAMPLED = 4
_BLOCK = 2**16  # cases
_FITTED = 150_000  # cases


class Cases(NamedTuple):
    """One relation's facts, and for each head the other tails that it might have."""

    head: Ids
    tail: Ids
    is_fact: Flags
    weight: Numbers
    """How many tails a case stands for. It is above 1 for a sample of the unlikely ones."""
    uses: Ids
    """How many other facts have its tail."""
    support: Ids
    """The token that speaks most for it, or −1."""
    against: Ids
    body: Ids
    """Its best path, or −1."""
    features: Numbers
    """What its tokens and its paths say."""
    chance: Numbers
    """Of being the head's answer, if one answer is left out. For a new tail, of any new one."""


class _Examples(NamedTuple):
    features: Numbers
    offsets: Numbers
    is_fact: Flags
    weights: Numbers


def predict(
    context: Context,
    heads: Mapping[int, Ids],
    more: Mapping[int, tuple[Ids, Ids]] | None = None,
    on_progress: OnProgress | None = None,
) -> dict[int, Cases]:
    """Return the cases of some relations, which may be inverses.

    Args:
        context: The facts.
        heads: For each relation, the sorted heads to ask about. They must include all that have it.
        more: For some relations, the heads and tails of further competitors.
        on_progress: Told of each relation.
    """
    found = {}
    for done, (relation, asked) in enumerate(heads.items()):
        if on_progress:
            on_progress(Progress("Counting", done, len(heads)))
        others = (more or {}).get(relation, (asked[:0], asked[:0]))
        found[relation] = _described(context, relation, asked, others)
    if not found:
        return {}
    weights = _fit([examples for _, examples in found.values()])
    return {
        relation: cases._replace(chance=sigmoid(each.offsets + row[0] + each.features @ row[1:]))
        for row, (relation, (cases, each)) in zip(weights, found.items(), strict=True)
    }


def _described(
    context: Context, relation: int, asked: Ids, more: tuple[Ids, Ids]
) -> tuple[Cases, _Examples]:
    counts = Dependencies(context, relation)
    fact_heads, _, fact_tails = context.facts.of_relations(relation).ids()
    parts: list[tuple[Ids, Ids, Numbers]] = [(fact_heads, fact_tails, np.ones(len(fact_heads)))]
    for start in range(0, len(asked), _BLOCK):
        block = asked[start : start + _BLOCK]
        extra = [ids[np.isin(more[0], block)] for ids in more]
        parts.append(_competitors(context, counts, relation, block, extra))
    head, tail, weight = map(np.concatenate, zip(*parts, strict=True))
    is_fact = np.arange(len(head)) < len(fact_heads)
    uses = counts.uses_of(tail) - is_fact
    priors = counts.priors(uses)
    # A particular new tail is one of many. A fact's own is judged as any new one.
    priors[(uses == 0) & ~is_fact & (tail != NEW)] /= len(counts.values) + 1

    # Each of a head's facts is one trial, in which every competitor is a false answer.
    trials = context.facts.count_answers(head, relation).astype(float)
    new_heads = np.bincount(head[is_fact & (uses == 0)], minlength=context.count)
    trials[tail == NEW] -= new_heads[head[tail == NEW]]
    false = weight * trials * ~is_fact
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(head), _BLOCK)]
    by_block = [counts.evidence(head[b], tail[b], is_fact[b], priors[b]) for b in blocks]
    features, support, against = map(np.concatenate, zip(*by_block, strict=True))
    bodies = [paths.bodies_of(context, head[b], relation, tail[b]) for b in blocks]
    case = np.concatenate([rows + b.start for b, (rows, _) in zip(blocks, bodies, strict=True)])
    by_paths, body = paths.evidence(
        case, np.concatenate([each for _, each in bodies]), is_fact, false, priors
    )
    offsets = np.log(priors)
    features = np.column_stack([features, by_paths]).astype(np.float32)
    inputs = np.column_stack([features, offsets, uses == 0, head == tail]).astype(np.float32)
    cases = Cases(head, tail, is_fact, weight, uses, support, against, body, features, priors)
    return cases, _Examples(inputs, offsets, is_fact, false + is_fact)


def _competitors(
    context: Context, counts: Dependencies, relation: int, heads: Ids, more: list[Ids]
) -> tuple[Ids, Ids, Numbers]:
    """Return heads, tails that they lack, and weights: likely tails, a sample of others, NEW."""
    count = context.count
    everyone = np.arange(len(heads))
    common = np.argsort(-counts.uses, kind="stable")[:2]
    shares = counts.uses / max(counts.uses.sum(), 1)
    sources = [
        counts.proposals(heads),
        paths.proposals(context, heads, relation),
        *(np.broadcast_arrays(everyone, counts.values[each], shares[each]) for each in common),
    ]
    row, tail, score = map(np.concatenate, zip(*sources, strict=True))
    keys, key = np.unique(heads[row] * count + tail, return_inverse=True)
    scores = np.bincount(key, score)

    def is_open(keys: Ids) -> Flags:
        return ~context.facts.holds(context.like(keys // count, relation, keys % count))

    table = pl.DataFrame({"key": keys, "head": keys // count, "score": scores}).filter(
        is_open(keys)
    )
    table = table.filter(pl.col("score").rank("ordinal", descending=True).over("head") <= _PROPOSED)
    likely = distinct(np.append(table["key"].to_numpy(), more[0] * count + more[1]))
    likely = likely[is_open(likely)]
    sampled, weights = likely[:0], np.empty(0)
    if len(counts.values):
        chances = (shares + 1 / len(shares)) / 2
        drawn = np.random.default_rng(relation).choice(
            len(shares), len(heads) * _SAMPLED, p=chances
        )
        sampled = np.repeat(heads, _SAMPLED) * count + counts.values[drawn]
        is_new = is_open(sampled) & ~np.isin(sampled, likely)
        sampled, weights = sampled[is_new], 1 / (_SAMPLED * chances[drawn[is_new]])
    keys = np.append(likely, sampled)
    weights = np.concatenate([np.ones(len(likely)), weights, np.ones(len(heads))])
    return np.append(keys // count, heads), np.append(keys % count, [NEW] * len(heads)), weights


def _fit(relations: list[_Examples]) -> Numbers:
    """Fit a logistic regression for each relation, drawn towards a common one."""
    most = max(_FITTED // len(relations), 2000)
    random = np.random.default_rng(0)
    parts = []
    for each in relations:
        rows = np.flatnonzero(each.weights > 0)
        rows = random.permutation(rows)[:most]
        parts.append([column[rows] for column in each])
    group = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    features, offsets, is_fact, weights = map(np.concatenate, zip(*parts, strict=True))
    return fit_logistic(
        features, is_fact, group, len(parts), counts=weights, offsets=offsets, group_slope=0.3
    )
