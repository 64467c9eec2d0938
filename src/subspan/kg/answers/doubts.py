"""The audit's answer: which facts a model doubts, why, and what it would put in their place."""

import numpy as np
import polars as pl

from subspan.kg.answers.mistakes import judge
from subspan.kg.answers.reasons import conflicts, said
from subspan.kg.answers.search import Search
from subspan.kg.graph.facts import Facts, evenly
from subspan.kg.predictor.calibration import Numbers
from subspan.kg.predictor.predictor import Predictor
from subspan.runtime.progress import OnProgress, Progress

DOUBTS = "doubts"
"""The key under which the latest audit is stored."""
STORED = 1000
BASE_RATE = 0.98
_EXPLAINED = 2000  # of each fold
_PROBABLY = 0.55
_RARE = 3


def doubtful_facts(
    predictor: Predictor, facts: Facts, negatives: Facts | None, search: Search, base_rate: float
) -> pl.DataFrame:
    """Return the least likely of some facts that the predictor never trained on."""
    graph = predictor.graph
    odds, better, share = judge(predictor, facts, negatives, base_rate, search.on_progress)
    # A fact about a name that is in no other cannot be checked, so it is as likely as any.
    is_checked = graph.is_seen(facts)
    odds[~is_checked] = np.median(odds[is_checked]) if is_checked.any() else 0
    worst = search.best(-odds)
    facts = facts[worst]
    probability = np.exp(-np.logaddexp(0, -odds[worst]))
    chance = (1 - probability) * share[worst] * is_checked[worst]
    replacements = (
        graph.labelled(better[worst]).drop("^relation.*$").with_columns(probability=chance)
    )
    is_offered = pl.Series(chance >= _PROBABLY)
    return graph.labelled(facts).with_columns(
        score=predictor.assess(facts, search.on_progress).scores,
        probability=probability,
        known=np.ones(len(worst), np.bool_),
        checked=is_checked[worst],
        **{f"replacement_{c.name}": pl.when(is_offered).then(c) for c in replacements},
        reason=_reasons(predictor, facts, better[worst], chance, search.on_progress),
    )


def _reasons(
    predictor: Predictor,
    facts: Facts,
    better: Facts,
    chance: Numbers,
    on_progress: OnProgress | None,
) -> pl.Series:
    count = min(len(facts), _EXPLAINED)
    lines = []
    for row in range(count):
        one = slice(row, row + 1)
        points = _against(predictor, facts[one])
        if chance[row] >= _PROBABLY:
            points.append(f"the graph lacks the likelier {said(predictor.graph, better[one])}")
        lines.append(" ".join("; ".join(points).splitlines()))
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
    points += [f"{said(graph, other)}, and {why}" for other, why in conflicts(predictor, fact)[:1]]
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
            times = f"only {others} other fact(s)" if others else "no other fact"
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
    asked = fact.turned(sizes[fact.relation] > sizes[graph.inverse(fact.relation)])
    (head,), (relation,), (tail,) = asked.ids()
    peers = evenly(graph.types.tails(graph.inverse(relation)), 5000)
    peers = peers[peers != head]
    peers = peers[Search(10).best(predictor.similarities(head, peers))] if len(peers) else peers
    answers, counts = np.unique(graph.known.answers(peers, relation)[1], return_counts=True)
    if not len(answers):
        return "no other fact speaks for it"
    label = graph.entities.label
    same = int(counts[answers == tail].sum())
    line = f"of the {len(peers)} entities most like {label(head)}, {same} have {label(tail)} here"
    usual = answers[counts.argmax()]
    return (
        f"{line}, and {counts.max()} have {label(usual)}" if counts.max() > max(same, 1) else line
    )
