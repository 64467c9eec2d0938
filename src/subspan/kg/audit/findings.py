"""The audit's findings: the least probable facts, the reasons, and their likely replacements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from subspan.kg.audit.errors import judge
from subspan.kg.calibration.audit import chances, estimate_rates
from subspan.kg.graph.facts import Facts, Numbers, evenly
from subspan.kg.predictor import Predictor
from subspan.kg.queries.reasons import as_text, conflicts
from subspan.kg.queries.search import Search
from subspan.runtime.progress import OnProgress, Progress

FINDINGS = "doubts"
"""The key under which the latest audit is stored. Released runs have it, so it cannot change."""
STORED = 1000
_EXPLAINED = 2000  # of each fold
_PROBABLY = 0.55
_RARE = 3


class Findings(NamedTuple):
    """One model's findings in the fold that it did not train on."""

    plain: Numbers
    """As in `Ratios`."""
    worst: pl.DataFrame
    """As `audit` returns them, but for the probabilities, which take all folds."""
    ratios: Numbers
    shares: Numbers


def findings_of(
    predictor: Predictor, facts: Facts, negatives: Facts | None, search: Search
) -> Findings:
    """Find the least likely of some facts that the predictor never trained on."""
    graph = predictor.graph
    ratios, plain, better, shares = judge(predictor, facts, negatives, search.on_progress)
    # A fact about a name that is in no other cannot be checked, so it is as likely as any.
    is_checked = graph.is_seen(facts)
    checked = ratios[:, is_checked]
    ratios[:, ~is_checked] = np.median(checked, 1, keepdims=True) if is_checked.any() else 0
    worst = np.union1d(*(search.best(-row) for row in ratios))
    worst = worst[np.argsort(ratios[:, worst].min(0), kind="stable")]
    replacements = graph.labelled(better[worst]).drop("^relation.*$")
    table = graph.labelled(facts[worst]).with_columns(
        score=predictor.answer_scores(predictor.oriented(facts[worst]), search.on_progress),
        probability=None,
        known=np.ones(len(worst), np.bool_),
        checked=is_checked[worst],
        **{f"replacement_{column.name}": column for column in replacements},
        replacement_probability=None,
        reason=_reasons(predictor, facts[worst], search.on_progress),
    )
    return Findings(plain, table, ratios[:, worst], (shares * is_checked)[worst])


def ranked(folds: Sequence[Findings], base_rate: float | None) -> tuple[pl.DataFrame, float]:
    """Return all folds' facts, the least probable first, and the share that is taken to be true."""
    rates = estimate_rates(np.hstack([fold.plain for fold in folds]))
    if base_rate:
        rates = rates * (1 - base_rate) / rates.sum()
    replaced, added = chances(np.hstack([fold.ratios for fold in folds]), rates)
    table = pl.concat(fold.worst for fold in folds).with_columns(
        probability=1 - replaced - added,
        replacement_probability=replaced * np.hstack([fold.shares for fold in folds]),
    )
    is_probable = pl.col("replacement_probability") >= _PROBABLY
    table = table.with_columns(pl.when(is_probable).then(pl.col("^replacement_.*$")))
    return table.sort("probability", maintain_order=True), 1 - float(rates.sum())


def _reasons(predictor: Predictor, facts: Facts, on_progress: OnProgress | None) -> pl.Series:
    count = min(len(facts), _EXPLAINED)
    lines = []
    for row in range(count):
        lines.append(" ".join("; ".join(_against(predictor, facts[row : row + 1])).splitlines()))
        if on_progress:
            on_progress(Progress("Explaining", row + 1, count))
    return pl.Series(
        lines + ["not among the most doubtful"] * (len(facts) - count), dtype=pl.String
    )


def _against(predictor: Predictor, fact: Facts) -> list[str]:
    """Return what speaks against a fact. Counts are of the whole graph, so they can be checked."""
    graph = predictor.graph
    (head,), (relation,), (tail,) = fact.ids()
    if not graph.is_seen(fact)[0]:
        return ["one of its names is in too few other facts to check it"]
    points = ["it links an entity to itself"] * int(head == tail)
    points += [
        f"{as_text(graph, other)}, and {why}" for other, why in conflicts(predictor, fact)[:1]
    ]
    its_facts = graph.known.of_relations(relation)
    reverse = fact.like(fact.tail, relation, head)
    heads, _, tails = its_facts.sample(1000).ids()
    mutual = np.mean(graph.known.holds(fact.like(tails, relation, heads)))
    if mutual >= 0.8 and not graph.known.holds(reverse)[0]:
        points.append(
            f"{mutual:.0%} of this relation's facts hold both ways, and this one does not"
        )
    for entity, side, end in ((tail, graph.inverse(relation), "tail"), (head, relation, "head")):
        others = int(graph.known.count_answers(np.array([entity]), side)[0]) - 1
        usual = len(its_facts) / max(graph.types.sizes[graph.inverse(side)], 1)
        if others < _RARE and usual >= 2 * _RARE:
            times = ("no other fact", "only one other fact", "only two other facts")[others]
            points.append(
                f"{graph.entities.label(entity)} is the {end} of {times} of this relation"
            )
    if points:
        return points[:2]
    return [_unlike(predictor, fact)]


def _unlike(predictor: Predictor, fact: Facts) -> str:
    """Name what the entities that are most like one end have in place of the other."""
    graph = predictor.graph
    sizes = graph.types.sizes
    asked = fact.inverted_where(sizes[fact.relation] > sizes[graph.inverse(fact.relation)])
    (head,), (relation,), (tail,) = asked.ids()
    peers = evenly(graph.types.tails(graph.inverse(relation)), 5000)
    peers = peers[peers != head]
    peers = peers[Search(10).best(predictor.similarities(head, peers))] if len(peers) else peers
    answers, counts = np.unique(graph.known.answers(peers, relation)[1], return_counts=True)
    if not len(answers):
        return "no other fact speaks for it"
    label = graph.entities.label
    same = int(counts[answers == tail].sum())
    is_outnumbered = counts.max() > max(2 * same, 1)
    if 10 * same > len(peers) and not is_outnumbered:  # the similar entities speak for the fact
        return "no single fact speaks against it, but the model scores it low"
    have = ("none has", "only one has")[same] if same < 2 else f"only {same} have"
    line = f"of the {len(peers)} entities most like {label(head)}, {have} {label(tail)}"
    usual = answers[counts.argmax()]
    return f"{line}, while {counts.max()} have {label(usual)}" if is_outnumbered else line
